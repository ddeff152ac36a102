"""What the figures of BLEU share: the axis, the intervals and each group's look."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

from matplotlib.axes import Axes

from hwsim.report.figures.style import COLOURS, MARKERS, MUTED
from hwsim.report.points import LONGEST_LABEL
from hwsim.report.tables import Record

# A width that collapses would flatten all the others, so beyond this the axis is logarithmic.
_LINEAR_BLEU = 1.0


class Series(NamedTuple):
    label: str
    points: list[Record]
    look: dict[str, Any]


def series_of(groups: Mapping[str, list[Record]]) -> list[Series]:
    looks = cycle(zip(COLOURS, MARKERS, strict=True))
    return [
        Series(
            label if len(label) <= LONGEST_LABEL else points[0]["label"],
            points,
            {"color": colour, "marker": marker, "markersize": 5},
        )
        for (label, points), (colour, marker) in zip(groups.items(), looks, strict=False)
        if points
    ]


def plot_intervals(axes: Axes, x: Sequence[float], points: Sequence[Record], colour: str) -> None:
    lows, highs = ([point["bleu_delta_ci"][end] for point in points] for end in (0, -1))
    axes.vlines(x, lows, highs, color=colour, alpha=0.35, linewidth=3.5)


def finish_bleu(axes: Axes, points: Sequence[Record], float_bleu: float, budget: float = 0) -> None:
    axes.axhline(0, color=MUTED, linewidth=1, linestyle=(0, (4, 3)))
    axes.set_ylabel(f"ΔBLEU (float32: {float_bleu:.2f})")
    axes.grid(axis="y")
    ends = [0, -budget, *(end for point in points for end in point["bleu_delta_ci"])]
    if min(ends) < -5 * _LINEAR_BLEU:
        axes.set_yscale("symlog", linthresh=_LINEAR_BLEU)
        sizes = (0.5, 1, 2, 5, 10, 20, 50)
        ticks = [0, *sizes, *(-size for size in sizes)]
        axes.set_yticks(ticks, [f"{tick:+g}" if tick else "0" for tick in ticks])
        axes.set_ylim(1.6 * min(ends), 1.3 * max(ends) + 0.25)
        axes.set_ylabel(f"{axes.get_ylabel()}\nlogarithmic beyond ±{_LINEAR_BLEU:g}")
    else:
        axes.margins(y=0.1)
