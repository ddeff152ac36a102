"""What a sweep and a search share: checking the input, recording points, and the report.

Importing PyTorch takes seconds, so that waits until all that can be refused without it has been.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hwsim import parallel, progress
from hwsim.compiler import check_fit
from hwsim.cost.technologies.loading import Technology, load_technology
from hwsim.design import Design, Numerics
from hwsim.design.limits import check_batch
from hwsim.eda.simulators import require_simulator
from hwsim.explore import provenance
from hwsim.explore.grid import Case, Running
from hwsim.files import OutputFolder
from hwsim.report.recommendation import progress_line
from hwsim.report.rendering import render
from hwsim.results import folder
from hwsim.results.merging import incompatibility, merge, with_warnings
from hwsim.results.records import FORMAT, Question, Recipe, Results, Role, Setup, TechnologyRecord
from hwsim.tasks.task import Task, TestSet, leaked

if TYPE_CHECKING:
    from hwsim.explore.experiment import Experiment
    from hwsim.explore.runner import Runner
    from hwsim.ir.checkpoint import Checkpoint
    from hwsim.ir.graph import Graph
    from hwsim.models.loading import Model
    from hwsim.quantization.qat.options import Learning


@dataclass(eq=False)
class Study:
    """One model at one task, and the folder that its results go into. `open_study` makes it."""

    task: Task
    runner: Runner
    # The model's graph for given numerics, with shapes and no weights.
    graph_of: Callable[[Numerics], Graph]
    technology: Technology
    setup: Setup
    recipe: Recipe
    # How many of the test set's lines the quantizer sees.
    leaked: int
    out: OutputFolder
    # The results of an earlier sweep into that folder, whose points are kept.
    earlier: Results | None
    results: Results = field(init=False)

    def name_of(self, case: Case) -> str:
        return _point_name(case, self.setup, self.runner.model, self.runner.learning)

    def filled(self, numerics: Numerics) -> Numerics:
        return _filled(numerics, self.task, self.runner.model)

    def quantize(self, numerics: Numerics) -> Checkpoint:
        return self.runner.quantize(self.filled(numerics))

    def begin(self, experiment: Experiment, design: Design, **more: Any) -> None:
        """Start results.json with float32 beside `design`, and with any `more` of its fields."""
        results = Results(
            **(self.setup.stated() | more), float32=experiment.float_row(design), points=[]
        )
        if self.earlier:
            results = merge(self.earlier, results)
        else:
            self.out.clear()
        self.save(results)
        experiment.write_float()

    def record(
        self, jobs: Sequence[tuple[Experiment, Design, Role | None]], begin: Callable[[], None]
    ) -> None:
        """Measure each design in full, and save its point as soon as it is finished.

        `begin` starts results.json. If there is room, the first designs do not wait for it.
        """
        if not self.runner.has_room:
            begin()
        points = self.runner.map(lambda job: job[0].point(*job[1:]), jobs)
        if self.runner.has_room:
            begin()
        for number, (point, files) in enumerate(points, start=1):
            self.out.replace_all(files, under=f"{folder.point_folder(point.name)}/")
            files.clear()  # The checkpoint's bytes need not outlast the next design's work.
            self.save(merge(self.results, self.results.replace(points=[point])))
            progress.note(f"[{number}/{len(jobs)}] {progress_line(point, self.results.goal)}")

    def save(self, results: Results) -> None:
        self.results = with_warnings(results)
        folder.save(self.results, self.out)


@contextmanager
def open_study(
    model: str | Path,
    task: Task,
    cases: Sequence[Case],
    data: TestSet,
    question: Question | None = None,
    *,
    calibration: str | Path | None,
    learning: Learning | None,
    batch: int,
    technology: str | Path | None,
    out: str | Path,
    overwrite: bool,
    scheduler: Any,
    threads: int | None,
) -> Iterator[Study]:
    """Refuse whatever can be refused before the work starts, and write the report when it ends.

    The points are scored on `data`. A search gives its `question`, and some typical `cases`.
    """
    check_batch(batch)
    parallel.check_threads(threads)
    prices = load_technology(technology)
    recipe = provenance.describe_recipe(calibration, learning, task)
    require_simulator()
    with folder.open_folder(out) as output, ExitStack() as stack:
        from hwsim.explore.cluster.runner import open_runner
        from hwsim.models.loading import check_model, load_model
        from hwsim.quantization.qat.training_text import training_sample
        from hwsim.quantization.shape_only import shape_only_graph

        stack.enter_context(parallel.cores(threads))  # It must find PyTorch imported.
        check_model(model, task.pair)
        progress.note(f"Loading {model}")
        loaded = load_model(model, task.pair)
        filled = [
            Case(replace(design, numerics=_filled(design.numerics, task, loaded)), running)
            for design, running in cases
        ]
        _check_cases(partial(shape_only_graph, model), filled)
        task.check_texts(loaded, data, calibration)
        if learning:
            training_sample(loaded, learning, calibration)  # Refuses text that cannot be used.
        setup = Setup(
            format=FORMAT,
            task=task.name,
            model=loaded.name,
            model_revision=loaded.revision,
            model_sha256=loaded.digest,
            parameters=loaded.parameters,
            testset=provenance.describe_data(data),
            examples=len(data.sources),
            beam=task.beam,
            batch=batch,
            technology=TechnologyRecord(**prices.to_dict()),
            tools=provenance.describe_tools(),
            **task.describe(loaded, data),
        )
        names = [_point_name(case, setup, loaded, learning) for case in cases]
        if question:
            setup.search = question
            # Which points a search will write is not known yet.
            names = [path.name for path in output.root.glob(f"{folder.POINTS}/[wm]*/")]
        # A search may calibrate on its development set.
        is_test_set = not question or question.development != setup.testset
        texts = (calibration, *(learning.text if learning else ()))
        shared = leaked(data, chain(*map(task.calibration_lines, texts))) if is_test_set else 0
        if shared:
            progress.note(
                f"warning: {shared} of the {len(data.lines)} lines of the test set are also in "
                "the text to calibrate or learn on, which flatters the scores; keep the two apart"
            )
        objection = partial(_objection, setup=setup, names=names, recipe=recipe)
        earlier = folder.earlier_results(output, overwrite, objection)
        folder.check_points(output, names, task)

        with open_runner(scheduler, loaded, calibration=calibration, learning=learning) as runner:
            graph_of, kept = cache(partial(shape_only_graph, model)), None if question else earlier
            study = Study(task, runner, graph_of, prices, setup, recipe, shared, output, kept)
            yield study
        # As `hwsim report` would find them, with null for what is not finite.
        study.results = folder.read_results(output.root)
        render(study.results, output)


def _point_name(case: Case, setup: Setup, model: Model, learning: Learning | None) -> str:
    from hwsim.quantization.recipes import design_name

    name = design_name(case.design, model) + (learning.suffix if learning else "")
    return name + case.running.suffix(Running(setup.batch, setup.beam))


def _filled(numerics: Numerics, task: Task, model: Model) -> Numerics:
    """With what the task needs, and the defaults of the model's family."""
    from hwsim.quantization.recipes import for_model

    return for_model(task.fitted(numerics), model)


def _check_cases(graph_of: Callable[[Numerics], Graph], cases: Sequence[Case]) -> None:
    """Refuse numerics that cannot be lowered for this model, and a machine that it does not fit."""
    for numerics in progress.track({d.numerics: None for d, _ in cases}, "checking", "design"):
        graph = graph_of(numerics)
        for design, running in cases:
            if design.numerics == numerics:
                check_fit(graph, design, running.batch, running.beam)


def _objection(old: Results, setup: Setup, names: Sequence[str], recipe: Recipe) -> str | None:
    """Why a run cannot go on in a folder that holds `old`, if it cannot."""
    if bool(old.search) != bool(setup.search):
        return "a search's recommendation" if old.search else "a sweep's points"
    replaced = [point.name for point in old.points] if setup.search else names
    reason = incompatibility(old, setup, dict.fromkeys(replaced, recipe))
    if not reason and old.examples != setup.examples:
        return "another --limit, which hwsim report can join to those of another folder"
    return reason
