"""The points of a run: their order, their short names, and which of them no other beats."""

from collections.abc import Callable, Sequence
from itertools import chain
from operator import itemgetter

from hwsim.report.tables import Record
from hwsim.results.warnings import failure_in

LONGEST_LABEL = 32


def family(point: Record) -> str:
    """What the points that differ only in width have in common, such as `uniform a8 learned`."""
    weight_bits, activation_bits = point["weight_bits"], point["activation_bits"]
    rest = point["name"].removeprefix(f"w{weight_bits}a{activation_bits}").split("-")
    words = [point["scheme"], f"a{activation_bits}" * (weight_bits != activation_bits), *rest]
    return " ".join(dict.fromkeys(filter(None, words)))


def families(results: Record) -> dict[str, list[Record]]:
    """The points of each family by rising width, in whatever order they were measured."""
    members: dict[str, list[Record]] = {}
    for point in _labelled(results, results["points"]):
        members.setdefault(family(point), []).append(point)
    return {name: sorted(points, key=itemgetter("weight_bits")) for name, points in members.items()}


def in_order(results: Record) -> list[Record]:
    """The points, family by family."""
    return list(chain.from_iterable(families(results).values()))


def with_float(results: Record) -> list[Record]:
    return [{**results["float"], "name": "float32", "label": "float32"}, *in_order(results)]


def trials(results: Record) -> list[Record]:
    """What a search tried on the development set. A sweep has none."""
    return _labelled(results, _trials(results))


def short_names(results: Record) -> dict[str, str]:
    """A stand-in for each name that is too long for a figure, as a searched design's is."""
    names = dict.fromkeys(point["name"] for point in (*_trials(results), *results["points"]))
    long = {name: name.split("-") for name in names if len(name) > LONGEST_LABEL}
    short = {}
    for number, (name, (width, *words)) in enumerate(long.items(), start=1):
        head = width + "-mixed" * any(word.startswith("mixed") for word in words)
        own = [word for word in words if not all(word in other for other in long.values())]
        brief = f"{head}…{'-'.join(own)}"
        fits = len(brief) <= LONGEST_LABEL and "search" not in results
        short[name] = brief if fits else f"{head} #{number}"
    return short


def pareto_front(points: Sequence[Record], cost: Callable[[Record], float]) -> list[Record]:
    """By rising cost, the points that have a higher BLEU than every cheaper one."""
    front: list[Record] = []
    for point in sorted(points, key=lambda point: (cost(point), -point["bleu_delta"])):
        if not front or point["bleu_delta"] > front[-1]["bleu_delta"]:
            front.append(point)
    return front


def _labelled(results: Record, points: Sequence[Record]) -> list[Record]:
    labels = short_names(results)
    if (chosen := results.get("chosen")) and not failure_in(results):
        labels[chosen] = f"{labels.get(chosen, chosen)} (chosen)"
    return [{**point, "label": labels.get(point["name"], point["name"])} for point in points]


def _trials(results: Record) -> list[Record]:
    return list(results["search"]["trials"]) if "search" in results else []
