"""When the points of several runs can stand in one table, and how they are put there."""

from collections.abc import Mapping
from typing import Any

from hwsim.results.records import Question, Recipe, Results, Setup
from hwsim.results.warnings import warnings


def incompatibility(old: Results, new: Setup, recipes: Mapping[str, Recipe]) -> str | None:
    """Why `old` cannot take in new points, if it cannot. `recipes` has them by name."""
    ours, theirs = _conditions(old), _conditions(new)
    for condition, value in ours.items():
        if theirs[condition] != value:
            return f"another {condition}"
    if old.search and new.search and _question(old.search) != _question(new.search):
        return "a search for another goal, or on another development set"
    for point in old.points:
        recipe = recipes.get(point.name, point)
        if (recipe.calibration.sha256, recipe.learning) != (
            point.calibration.sha256,
            point.learning,
        ):
            return f"a {point.name} that was calibrated or learned in another way"
    return None


def merge(first: Results, second: Results) -> Results:
    """The points of both, which must not conflict.

    Where both have a value, the one that was measured on more examples holds, or else the second's.
    """
    points = {point.name: point for point in first.points}
    for point in second.points:
        if (point.examples or second.examples) >= (points.get(point.name, point).examples or 0):
            points[point.name] = point
    longer = max(second, first, key=lambda results: results.examples)
    versions: dict[str, dict[str, None]] = {}
    for tool, listed in (*first.tools.items(), *second.tools.items()):
        versions.setdefault(tool, {}).update(dict.fromkeys(listed.split(", ")))
    tools = {tool: ", ".join(seen) for tool, seen in versions.items()}
    joined = second.replace(examples=longer.examples, float32=longer.float32, tools=tools)
    return with_warnings(joined.replace(points=list(points.values())))


def with_warnings(results: Results) -> Results:
    return results.replace(warnings=warnings(results))


def published(results: Results) -> Results:
    """The results away from the run's other files: with no path, and no text of the test set."""
    gone = dict.fromkeys(("outputs", "checkpoint", "verilog", "timeline", "changed_sentences"))
    points = [
        point.replace(**gone, rtl_check=point.rtl_check.replace(waveform=None))
        for point in results.points
    ]
    return results.replace(float32=results.float32.replace(outputs=None), points=points)


def _conditions(setup: Setup) -> dict[str, Any]:
    # Releases that gave no power priced DRAM, SRAM and idle logic in another way.
    has_old_prices = isinstance(setup, Results) and setup.float32.power_w is None
    return {
        "task": setup.task,
        "language pair": setup.pair,
        "model": setup.model_sha256,
        "test set": setup.testset.sha256,
        "BLEU signature": setup.bleu_signature,
        "context length": setup.context,
        "number of tokens to cost": (setup.source_tokens, setup.output_tokens),
        "beam width": setup.beam,
        "batch size": setup.batch,
        "release's prices": has_old_prices,
        "technology": setup.technology,
    }


def _question(asked: Question) -> tuple[Any, ...]:
    return asked.minimize, asked.max_loss, asked.limits, asked.held, asked.development.sha256
