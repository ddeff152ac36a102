"""A search from end to end: check the input, choose on one set, and score on another."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hwsim import defaults, progress
from hwsim.cost.estimate import float_shape_only_graph
from hwsim.cost.technologies.loading import load_technology
from hwsim.design import Design
from hwsim.design.limits import check_batch, check_beam
from hwsim.eda.simulators import require_simulator
from hwsim.explore import provenance
from hwsim.explore.search import datasets
from hwsim.explore.search.goal import Goal
from hwsim.explore.search.space import BASELINE_BITS, Space
from hwsim.models.languages import parse_pair
from hwsim.report.rendering import render
from hwsim.results import folder
from hwsim.results.records import Results, conflict, load_results
from hwsim.tasks.translation.bleu import Scorer

if TYPE_CHECKING:
    from hwsim.quantization.qat.options import Learning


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
    dev_references: datasets.Paths = (),
    testset: str | None = None,
    source: str | Path | None = None,
    references: datasets.Paths = (),
    limit: int | None = None,
    calibration: str | Path | None = None,
    learning: "Learning | None" = None,
    beam: int = 1,
    batch: int = 1,
    technology: str | Path | None = None,
    out: str | Path = defaults.SEARCH_FOLDER,
    overwrite: bool = False,
    scheduler: Any = None,
) -> Results:
    """Find the cheapest design that loses at most `max_bleu_loss`, and write its report into `out`.

    `minimize` is `energy`, `onchip-energy`, `memory` or `area`. Whatever `design` and `settings`
    state is held fixed. The choice is made on sacreBLEU's `devset`, or on `dev_source` and
    `dev_references`. Only it and the baselines are then scored on the test set, if one is given.
    The result's `chosen` is the name of one of its points, or None if there is no recommendation.
    The other arguments are those of `sweep`.
    """
    goal = Goal(max_bleu_loss, minimize, max_area_mm2, max_latency_ms)
    space = Space.holding(design, settings or {})
    check_beam(beam)
    check_batch(batch)
    prices = load_technology(technology)
    pair = provenance.language_pair(model, pair)
    source_language, target_language = parse_pair(pair)
    development, test = datasets.load_sets(
        pair, (devset, dev_source, dev_references), (testset, source, references), limit
    )
    scored = test or development
    scorer = Scorer(scored.references, target_language)
    recipe = provenance.describe_recipe(calibration, learning, source_language)
    require_simulator()

    with folder.open_folder(out) as output:
        # These import PyTorch, which takes seconds: all that can be refused without it has been.
        from hwsim.explore import preflight
        from hwsim.explore.cluster.runner import open_runner
        from hwsim.explore.experiment import Experiment
        from hwsim.explore.search.finalize import conclude
        from hwsim.explore.search.trials import Trials
        from hwsim.models.baseline import tokenize
        from hwsim.models.loading import check_model, load_model
        from hwsim.quantization.calibration.calibrate import calibration_sentences
        from hwsim.quantization.shape_only import shape_only_graph

        check_model(model, pair)
        progress.note(f"Loading {model}")
        loaded = load_model(model, pair)
        usual = [space.unified(BASELINE_BITS), space.design(BASELINE_BITS, BASELINE_BITS)]
        preflight.check_designs(model, usual, batch, beam)
        preflight.check_texts(loaded, test.sources if test else [], calibration, learning)
        tokenize(loaded, development.sources)
        results = provenance.describe_run(loaded, scored, scorer, prices, beam, batch)
        results["search"] = {
            **asdict(goal),
            "held": space.held,
            "development": provenance.describe_testset(development),
        }
        folder.earlier_results(output, overwrite, lambda old: _objection(old, results, recipe))
        # Which points the search will write is not known yet.
        folder.check_points(output, (p.name for p in output.root.glob(f"{folder.POINTS}/w*/")))

        with open_runner(scheduler, loaded, calibration=calibration, learning=learning) as runner:
            on = partial(
                Experiment,
                runner,
                float_shape_only_graph(model),
                technology=prices,
                beam=beam,
                batch=batch,
                out=output,
            )
            choosing = on(
                development, Scorer(development.references, target_language), role="development"
            )
            float_bleu = choosing.measure_float(space.unified(BASELINE_BITS).machine)["bleu"]
            scoring = on(test, scorer) if test else choosing

            sentences = datasets.unseen(
                development.sources, calibration_sentences(loaded, calibration)
            )
            graph_of = cache(partial(shape_only_graph, model))
            trials = Trials(choosing, graph_of, space, goal, sentences, float_bleu)
            # Where float32 fails on either set, the report has the baseline alone.
            if choosing.check_float() and (test is None or scoring.check_float()):
                trials.try_unified()
                trials.try_finalists()
            conclude(results, trials, scoring)
        results = load_results(output.root)
        render(results, output)
    return results


def _objection(old: Results, new: Results, recipe: Mapping[str, Any]) -> str | None:
    """A search replaces only the results of the same search."""
    points = [{"name": point["name"], **recipe} for point in old["points"]]
    return conflict(old, {**new, "points": points})
