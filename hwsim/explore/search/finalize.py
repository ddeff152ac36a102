"""Scores a search's choice and its baselines in full, and writes down what was found."""

from typing import Any

from hwsim import progress
from hwsim.explore.experiment import Experiment
from hwsim.explore.search import recommendation
from hwsim.explore.search.goal import with_memory
from hwsim.explore.search.space import BASELINE_BITS
from hwsim.explore.search.trials import Trials
from hwsim.report.recommendation import FAILED
from hwsim.results import folder
from hwsim.results.records import Results
from hwsim.results.warnings import failure_in, warnings


def conclude(results: Results, trials: Trials, scoring: Experiment) -> None:
    """Fill in `results` and save them. The choice is made before `scoring` sees any design."""
    goal, space, development = trials.goal, trials.space, trials.experiment.testset
    best = trials.choose()
    chosen = None if development.caveat else best
    baseline = space.unified(BASELINE_BITS)
    roles = dict.fromkeys((baseline, *trials.rivals()), "baseline")
    if best:
        roles.pop(best.design, None)
        roles = {best.design: "chosen" if chosen else best.record["role"], **roles}

    found = results["search"]
    found["development"].update(sentences=len(development.sources), bleu=trials.float_bleu)
    found.update(
        verdict=None,
        recommendation=recommendation.UNFINISHED,
        baseline=trials.name(baseline),
        best_unified=None,
        internal_widths=best.internal_widths if best else [],
        trials=trials.records,
        sensitivity=trials.sensitivity(chosen),
    )
    results.update(chosen=None, float=scoring.measure_float(baseline.machine), points=[])
    scoring.out.clear()
    folder.save(results, scoring.out)
    scoring.write_float()

    points: dict[str, dict[str, Any]] = {}
    measured = scoring.runner.map(
        lambda design: scoring.measure(trials.name(design), design), roles
    )
    for role, record in zip(roles.values(), measured, strict=True):
        point = {
            **with_memory(record),
            "role": role,
            "verdict": goal.verdict(record["bleu_delta_ci"]),
        }
        points[point["name"]] = point
        results["points"].append(point)
        folder.save(results, scoring.out)
        progress.note(recommendation.progress_line(point, goal))

    unified = (points[trials.name(design)] for design in (baseline, *trials.rivals()))
    meeting = [point for point in unified if point["verdict"] == "met"]
    if meeting:
        found["best_unified"] = min(meeting, key=goal.cost)["name"]
    if failure_in(results):
        sentence = FAILED
    elif chosen:
        point = points[trials.name(chosen.design)]
        results["chosen"], found["verdict"] = point["name"], point["verdict"]
        sentence = recommendation.recommend(point, points[found["baseline"]], goal, scoring.testset)
    elif development.caveat:
        sentence = recommendation.FROM_SAMPLE
    else:
        sentence = recommendation.explain_none([trial.record for trial in trials.candidates], goal)
    found["recommendation"] = sentence
    results["warnings"] = warnings(results)
    folder.save(results, scoring.out)
