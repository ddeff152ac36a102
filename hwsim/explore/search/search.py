"""A search from end to end: check the input, choose on one set, and score on another."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hwsim import defaults
from hwsim.design import Design
from hwsim.errors import InputError
from hwsim.explore import provenance
from hwsim.explore.experiment import Experiment
from hwsim.explore.search.space import BASELINE_BITS, Space
from hwsim.explore.study import open_study
from hwsim.quantization.qat.options import Learning
from hwsim.report import recommendation
from hwsim.report.notebook import ResultsDict
from hwsim.results.goal import Goal
from hwsim.results.records import Development, Question, Role, Search
from hwsim.tasks.registry import task_of
from hwsim.tasks.task import DataOptions, Task, TestSet, leaked

if TYPE_CHECKING:
    from hwsim.explore.search.trials import Trials


def search(
    model: str | Path = defaults.MODEL,
    pair: str | None = None,
    *,
    max_bleu_loss: float,
    minimize: str = "energy",
    max_area_mm2: float | None = None,
    max_latency_ms: float | None = None,
    design: Design | str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    devset: str | None = None,
    dev_source: str | Path | None = None,
    dev_references: Sequence[str | Path] | str | Path = (),
    testset: str | None = None,
    source: str | Path | None = None,
    references: Sequence[str | Path] | str | Path = (),
    limit: int | None = None,
    calibration: str | Path | None = None,
    learning: Learning | None = None,
    beam: int = 1,
    batch: int = 1,
    technology: str | Path | None = None,
    out: str | Path = defaults.SEARCH_FOLDER,
    overwrite: bool = False,
    scheduler: Any = None,
) -> ResultsDict:
    """Find the cheapest design that loses at most `max_bleu_loss`, and write its report into `out`.

    `minimize` is `energy`, `onchip-energy`, `memory` or `area`. Whatever `design` and `settings`
    state is held fixed. The choice is made on sacreBLEU's `devset`, or on `dev_source` and
    `dev_references`. Only it and the baselines are then scored on the test set, if one is given.
    The result's `chosen` is the name of one of its points, or None if there is no recommendation.
    The other arguments are those of `sweep`.
    """
    task = task_of(model, pair, beam)
    max_loss = {"bleu": max_bleu_loss}[task.metric.key]
    goal = Goal(task.metric, max_loss, minimize, max_area_mm2, max_latency_ms)
    space = Space.holding(design, settings or {})
    development, test = _load_sets(
        task,
        DataOptions(devset, dev_source, dev_references),
        DataOptions(testset, source, references),
        limit,
    )
    question = Question(
        max_loss=max_loss,
        minimize=minimize,
        max_area_mm2=max_area_mm2,
        max_latency_ms=max_latency_ms,
        held=space.held,
        development=provenance.describe_data(development),
    )
    with open_study(
        model,
        task,
        [space.unified(BASELINE_BITS), space.design(BASELINE_BITS, BASELINE_BITS)],
        test or development,
        question,
        calibration=calibration,
        learning=learning,
        batch=batch,
        technology=technology,
        out=out,
        overwrite=overwrite,
        scheduler=scheduler,
    ) as study:
        from hwsim.explore.search.trials import Trials  # It imports PyTorch.

        choosing = Experiment(study, development, "development")
        scoring = Experiment(study, test) if test else choosing
        trials = Trials(choosing, space, goal)
        # Where float32 fails on either set, the report has the baseline alone.
        if choosing.check_float() and (test is None or scoring.check_float()):
            trials.try_unified()
            trials.try_finalists()
        _conclude(question, trials, scoring)
    return ResultsDict.of(study.results)


def _load_sets(
    task: Task, development: DataOptions, test: DataOptions, limit: int | None
) -> tuple[TestSet, TestSet | None]:
    """With no development set, it is the built-in sample. With no test set, there is none."""
    if development.name is not None and (development.source or development.references):
        raise InputError(
            "two development sets were given; keep --devset, or --dev-source and --dev-reference"
        )
    if bool(development.source) != bool(development.references):
        missing = "--dev-reference" if development.source else "--dev-source"
        raise InputError(
            f"a development set needs sentences and their translations; add {missing} FILE"
        )
    if not any(test):
        return task.load_data(development, limit), None
    if not any(development):
        raise InputError(
            "a search never chooses on the test set; add --devset NAME, or --dev-source FILE and "
            "--dev-reference FILE"
        )
    chosen_on, scored_on = task.load_data(development, limit), task.load_data(test, limit)
    if shared := leaked(scored_on.sources, chosen_on.sources):
        raise InputError(
            f"{shared} of the {len(scored_on.sources)} test {task.example_noun}s are also in the "
            "development set; a search never chooses on the test set, so keep the two apart"
        )
    return chosen_on, scored_on


def _conclude(question: Question, trials: "Trials", scoring: Experiment) -> None:
    """Score the choice and its baselines in full. It is made before `scoring` sees any design."""
    study, choosing, goal = scoring.study, trials.experiment, trials.goal
    best = trials.choose()
    chosen = None if choosing.data.caveat else best
    baseline = trials.space.unified(BASELINE_BITS)
    unified = [baseline, *trials.rivals()]
    roles: dict[Design, Role | None] = {}
    if best:
        roles[best.design] = "chosen" if chosen else best.trial.role
    for design in unified:
        roles.setdefault(design, "baseline")

    development = Development(
        **question.development.stated(),
        sentences=len(choosing.data.sources),
        score=choosing.float_score,
    )
    found = Search(
        **question.replace(development=development).stated(),
        verdict=None,
        recommendation=recommendation.UNFINISHED,
        baseline=study.name_of(baseline),
        best_unified=None,
        internal_widths=best.internal_widths if best else [],
        trials=trials.records,
        sensitivity=trials.sensitivity(chosen),
    )
    study.begin(scoring, baseline.machine, search=found, chosen=None)
    study.record(scoring, roles)

    points = dict(zip(roles, study.results.points, strict=True))
    if meeting := [points[design] for design in unified if points[design].verdict == "met"]:
        found.best_unified = min(meeting, key=goal.cost).name
    results = study.results.replace(search=found)
    if chosen:
        point = points[chosen.design]
        results.chosen, found.verdict = point.name, point.verdict
        found.recommendation = recommendation.for_choice(results, point, points[baseline])
    else:
        candidates = [each.trial for each in trials.candidates]
        found.recommendation = recommendation.for_no_choice(results, candidates)
    study.save(results)
