"""What a sweep and a search share: checking the input, recording points, and the report.

Importing PyTorch takes seconds, so that waits until all that can be refused without it has been.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from sys import maxsize
from typing import TYPE_CHECKING, Any

from hwsim import progress
from hwsim.cost.estimate import check_fit
from hwsim.cost.technologies.loading import Technology, load_technology
from hwsim.design import Design, Machine, Numerics
from hwsim.design.limits import check_batch
from hwsim.eda.simulators import require_simulator
from hwsim.explore import provenance
from hwsim.files import OutputFolder
from hwsim.quantization.calibration.text import calibration_text
from hwsim.report.recommendation import progress_line
from hwsim.report.rendering import render
from hwsim.results import folder
from hwsim.results.merging import incompatibility, merge, with_warnings
from hwsim.results.records import FORMAT, Question, Recipe, Results, Role, Setup, TechnologyRecord
from hwsim.tasks.task import Task, TestSet, leaked

if TYPE_CHECKING:
    from hwsim.explore.experiment import Experiment
    from hwsim.explore.runner import Runner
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
    # How many of the test set's examples the quantizer sees.
    leaked: int
    out: OutputFolder
    # The results of an earlier sweep into that folder, whose points are kept.
    earlier: Results | None
    results: Results = field(init=False)

    def name_of(self, design: Design) -> str:
        return _point_name(design, self.runner.learning)

    def begin(self, experiment: Experiment, machine: Machine, **more: Any) -> None:
        """Start results.json with float32 on `machine`, and with any `more` of its fields."""
        results = Results(
            **(self.setup.stated() | more), float32=experiment.float_row(machine), points=[]
        )
        if self.earlier:
            results = merge(self.earlier, results)
        else:
            self.out.clear()
        self.save(results)
        experiment.write_float()

    def record(self, experiment: Experiment, roles: Mapping[Design, Role | None]) -> None:
        """Measure each design in full, and save its point as soon as it is finished."""
        points = self.runner.map(lambda design: experiment.point(design, roles[design]), roles)
        for number, point in enumerate(points, start=1):
            self.save(merge(self.results, self.results.replace(points=[point])))
            progress.note(f"[{number}/{len(roles)}] {progress_line(point, self.setup.goal)}")

    def save(self, results: Results) -> None:
        self.results = with_warnings(results)
        folder.save(self.results, self.out)


@contextmanager
def open_study(
    model: str | Path,
    task: Task,
    designs: Sequence[Design],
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
) -> Iterator[Study]:
    """Refuse whatever can be refused before the work starts, and write the report when it ends.

    The points are scored on `data`. A search gives its `question`, and some typical `designs`.
    """
    check_batch(batch)
    prices = load_technology(technology)
    recipe = provenance.describe_recipe(calibration, learning, task.language)
    require_simulator()
    with folder.open_folder(out) as output:
        from hwsim.explore.cluster.runner import open_runner
        from hwsim.quantization.shape_only import shape_only_graph

        loaded = task.load_model(model)
        _check_designs(partial(shape_only_graph, model), designs, batch, task.beam)
        seen = _checked_texts(loaded, data, calibration, learning, task.language)
        setup = Setup(
            format=FORMAT,
            task=task.name,
            model=loaded.name,
            model_revision=loaded.revision,
            model_sha256=loaded.digest,
            parameters=loaded.parameters,
            testset=provenance.describe_data(data),
            sentences=len(data.sources),
            unknown_tokens=sum(loaded.tokenizer.count_unknown(data.sources)),
            beam=task.beam,
            batch=batch,
            technology=TechnologyRecord(**prices.to_dict()),
            tools=provenance.describe_tools(),
            **task.describe(loaded, data),
        )
        names = [_point_name(design, learning) for design in designs]
        if question:
            setup.search = question
            # Which points a search will write is not known yet.
            names = [path.name for path in output.root.glob(f"{folder.POINTS}/w*/")]
        # A search may calibrate on its development set.
        is_test_set = not question or question.development != setup.testset
        shared = leaked(data.sources, seen) if is_test_set else 0
        if shared:
            progress.note(
                f"warning: {shared} of the {len(data.sources)} test {task.example_noun}s are also "
                "in the text to calibrate or learn on, which flatters the scores; "
                "keep the two apart"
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


def _point_name(design: Design, learning: Learning | None) -> str:
    return design.name + (learning.suffix if learning else "")


def _check_designs(
    graph_of: Callable[[Numerics], Graph], designs: Sequence[Design], batch: int, beam: int
) -> None:
    """Refuse numerics that cannot be lowered for this model, and a machine that it does not fit."""
    for numerics in progress.track({d.numerics: None for d in designs}, "checking", "design"):
        graph = graph_of(numerics)
        for design in designs:
            if design.numerics == numerics:
                check_fit(graph, design, batch, beam)


def _checked_texts(
    model: Model,
    data: TestSet,
    calibration: str | Path | None,
    learning: Learning | None,
    language: str,
) -> list[str]:
    """Refuse a line that is too long, and return every line that the quantizer may see."""
    from hwsim.quantization.calibration.examples import calibration_sentences
    from hwsim.quantization.qat.distillation import choose_text

    seen = calibration_text(calibration, language, maxsize)
    used = [*data.sources, *calibration_sentences(model, calibration)]
    if learning:
        used += [source for source, _ in choose_text(learning, seen)]
        seen = [*seen, *(source for source, _ in learning.pairs())]
    model.tokenize(used)
    return seen


def _objection(old: Results, setup: Setup, names: Sequence[str], recipe: Recipe) -> str | None:
    """Why a run cannot go on in a folder that holds `old`, if it cannot."""
    if bool(old.search) != bool(setup.search):
        return "a search's recommendation" if old.search else "a sweep's points"
    replaced = [point.name for point in old.points] if setup.search else names
    return incompatibility(old, setup, dict.fromkeys(replaced, recipe))
