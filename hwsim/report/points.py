"""The points of a run: their order, their short names, and which of them no other beats."""

import re
from collections.abc import Callable, Sequence
from itertools import chain
from operator import attrgetter
from typing import TypeVar

from hwsim.design.limits import MAX_CONTEXT
from hwsim.results.costs import Row
from hwsim.results.records import Point, Results, Trial
from hwsim.results.warnings import failure_in
from hwsim.tasks.metric import Metric

LONGEST_LABEL = 32

AnyTrial = TypeVar("AnyTrial", bound=Trial)


def family(point: Point) -> str:
    """What the points that differ only in width have in common, such as `uniform a8 learned`."""
    weight_bits, activation_bits = point.weight_bits, point.activation_bits
    rest = re.sub(r"^(mx)?w\d+a\d+|^mxint\d+", "", point.name).split("-")
    activations = f"a{activation_bits}" if weight_bits != activation_bits else ""
    words = ["MX" if point.numerics.get("microscaling") else point.scheme, activations, *rest]
    return " ".join(dict.fromkeys(filter(None, words)))


def families(results: Results) -> dict[str, list[Point]]:
    """The points of each family by rising width, in whatever order they were measured."""
    members: dict[str, list[Point]] = {}
    for point in _labelled(results, results.points):
        members.setdefault(family(point), []).append(point)
    return {name: sorted(points, key=attrgetter("weight_bits")) for name, points in members.items()}


def in_order(results: Results) -> list[Point]:
    """The points, family by family."""
    return list(chain.from_iterable(families(results).values()))


def with_float(results: Results) -> list[Row]:
    return [results.float32.replace(label=results.float32.name), *in_order(results)]


def trials(results: Results) -> list[Trial]:
    """What a search tried on the development set. A sweep has none."""
    return _labelled(results, _trials(results))


def short_names(results: Results) -> dict[str, str]:
    """A stand-in for each name that is too long for a figure, as a searched design's is."""
    names = dict.fromkeys(point.name for point in (*_trials(results), *results.points))
    long = {name: name.split("-") for name in names if len(name) > LONGEST_LABEL}
    short = {}
    for number, (name, (width, *words)) in enumerate(long.items(), start=1):
        head = f"{width}-mixed" if any(word.startswith("mixed") for word in words) else width
        own = [word for word in words if not all(word in other for other in long.values())]
        brief = f"{head}…{'-'.join(own)}"
        fits = len(brief) <= LONGEST_LABEL and not results.search
        short[name] = brief if fits else f"{head} #{number}"
    return short


def context_lengths(results: Results) -> list[int]:
    """Those at which a language model's KV cache is shown, up to the longest that it can read."""
    longest = min(results.model_max_context or 0, MAX_CONTEXT)
    return sorted({longest // 16, longest // 4, longest, results.context or 0} - {0})


def pareto_front(
    points: Sequence[Trial], cost: Callable[[Trial], float], metric: Metric
) -> list[Trial]:
    """By rising cost, the points that have a better score than every cheaper one."""
    front: list[Trial] = []
    for point in sorted(points, key=lambda point: (cost(point), metric.loss(point.delta))):
        if not front or metric.loss(point.delta) < metric.loss(front[-1].delta):
            front.append(point)
    return front


def _labelled(results: Results, points: Sequence[AnyTrial]) -> list[AnyTrial]:
    labels = short_names(results)
    if (chosen := results.chosen) and not failure_in(results):
        labels[chosen] = f"{labels.get(chosen, chosen)} (chosen)"
    return [point.replace(label=labels.get(point.name, point.name)) for point in points]


def _trials(results: Results) -> list[Trial]:
    return results.search.trials if results.search else []
