"""A search from end to end: check the input, choose on one set, and score on another."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hwsim import defaults
from hwsim.design import Design
from hwsim.errors import InputError
from hwsim.explore import provenance
from hwsim.explore.experiment import Experiment
from hwsim.explore.grid import Case, Running
from hwsim.explore.search.space import BASELINE_BITS, Space
from hwsim.explore.study import open_study
from hwsim.quantization.qat.options import Learning
from hwsim.report import recommendation
from hwsim.report.notebook import ResultsDict
from hwsim.results.goal import Goal
from hwsim.results.records import Development, Question, Role, Search
from hwsim.tasks.registry import budget_of, task_of
from hwsim.tasks.task import DataOptions, Settings, Task, TestSet, leaked

if TYPE_CHECKING:
    from hwsim.explore.search.trials import Trials


def search(
    model: str | Path = defaults.MODEL,
    pair: str | None = None,
    *,
    max_bleu_loss: float | None = None,
    max_perplexity_loss: float | None = None,
    max_accuracy_loss: float | None = None,
    minimize: str = "energy",
    max_area_mm2: float | None = None,
    max_latency_ms: float | None = None,
    max_power_w: float | None = None,
    design: Design | str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    devset: str | None = None,
    dev_source: str | Path | None = None,
    dev_references: Sequence[str | Path] | str | Path = (),
    dev_text: str | Path | None = None,
    dev_examples: str | Path | None = None,
    testset: str | None = None,
    source: str | Path | None = None,
    references: Sequence[str | Path] | str | Path = (),
    text: str | Path | None = None,
    examples: str | Path | None = None,
    limit: int | None = None,
    context: int | None = None,
    calibration: str | Path | None = None,
    learning: Learning | None = None,
    beam: int = 1,
    batch: int = 1,
    source_tokens: int | None = None,
    output_tokens: int | None = None,
    technology: str | Path | None = None,
    out: str | Path = defaults.SEARCH_FOLDER,
    overwrite: bool = False,
    scheduler: Any = None,
    threads: int | None = None,
) -> ResultsDict:
    """Find the cheapest design within a budget of quality, and write its report into `out`.

    The budget is the `max_..._loss` of the model's own task, in its metric's own units.
    `minimize` is `energy`, `onchip-energy`, `memory` or `area`. Whatever `design` and `settings`
    state is held fixed. The choice is made on the set that `devset` or the `dev_...` arguments
    give. Only it and the baselines are then scored on the test set, if one is given. The result's
    `chosen` is the name of one of its points, or None if there is no recommendation. The other
    arguments are those of `sweep`.
    """
    choose_on = DataOptions(devset, dev_source, dev_references, dev_text, dev_examples)
    score_on = DataOptions(testset, source, references, text, examples)
    task_settings = Settings(pair, beam, context, source_tokens, output_tokens)
    task = task_of(model, task_settings, score_on, choose_on)
    max_loss = budget_of(
        task,
        model,
        {"bleu": max_bleu_loss, "perplexity": max_perplexity_loss, "accuracy": max_accuracy_loss},
    )
    limits = max_area_mm2, max_latency_ms, max_power_w
    goal = Goal(task.metric, max_loss, minimize, *limits, task.wording.unit)
    space = Space.holding(design, settings or {})
    development, test = _load_sets(task, choose_on, score_on, limit)
    question = Question(
        max_loss=max_loss,
        minimize=minimize,
        max_area_mm2=max_area_mm2,
        max_latency_ms=max_latency_ms,
        max_power_w=max_power_w,
        held=space.held,
        development=provenance.describe_data(development),
    )
    typical = space.unified(BASELINE_BITS), space.design(BASELINE_BITS, BASELINE_BITS)
    with open_study(
        model,
        task,
        [Case(each, Running(batch, beam)) for each in typical],
        test or development,
        question,
        calibration=calibration,
        learning=learning,
        batch=batch,
        technology=technology,
        out=out,
        overwrite=overwrite,
        scheduler=scheduler,
        threads=threads,
    ) as study:
        from hwsim.explore.search.trials import Trials  # It imports PyTorch.

        choosing = Experiment(study, development, task, batch, "development")
        scoring = Experiment(study, test, task, batch) if test else choosing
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
    if development.testset is not None and (development.source or development.references):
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
            f"a search never chooses on the test set; add {task.wording.development_options}"
        )
    chosen_on, scored_on = task.load_data(development, limit), task.load_data(test, limit)
    if shared := leaked(scored_on, chosen_on.lines):
        raise InputError(
            f"{shared} of the {len(scored_on.lines)} lines of the test set are also in the "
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
        examples=len(choosing.data.sources),
        score=choosing.float_score,
    )
    found = Search(
        **question.replace(development=development).stated(),
        verdict=None,
        recommendation=recommendation.UNFINISHED,
        baseline=scoring.name_of(baseline),
        best_unified=None,
        internal_widths=best.internal_widths if best else [],
        block_sizes=trials.block_sizes,
        trials=trials.records,
        sensitivity=trials.sensitivity(chosen),
    )
    begin = partial(study.begin, scoring, baseline, search=found, chosen=None)
    study.record([(scoring, design, role) for design, role in roles.items()], begin)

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
