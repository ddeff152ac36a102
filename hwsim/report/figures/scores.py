"""What the figures of a task's score share: the axis, the intervals and each group's look."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

from matplotlib.axes import Axes

from hwsim.report.figures.style import COLOURS, MARKERS, MUTED
from hwsim.report.points import LONGEST_LABEL
from hwsim.results.records import Trial
from hwsim.tasks.metric import Metric


class Series(NamedTuple):
    label: str
    points: Sequence[Trial]
    look: dict[str, Any]


def series_of(groups: Mapping[str, Sequence[Trial]]) -> list[Series]:
    looks = cycle(zip(COLOURS, MARKERS, strict=True))
    return [
        Series(
            label if len(label) <= LONGEST_LABEL else points[0].label,
            points,
            {"color": colour, "marker": marker, "markersize": 5},
        )
        for (label, points), (colour, marker) in zip(groups.items(), looks, strict=False)
        if points
    ]


def plot_intervals(axes: Axes, x: Sequence[float], points: Sequence[Trial], colour: str) -> None:
    lows, highs = ([point.interval[end] for point in points] for end in (0, -1))
    axes.vlines(x, lows, highs, color=colour, alpha=0.35, linewidth=3.5)


def finish_scores(
    axes: Axes, points: Sequence[Trial], metric: Metric, float_score: float, budget: float = 0
) -> None:
    """`budget` is the largest loss that must be in view."""
    axes.axhline(0, color=MUTED, linewidth=1, linestyle=(0, (4, 3)))
    axes.set_ylabel(f"Δ{metric.name} (float32: {metric.text(float_score)})")
    axes.grid(axis="y")
    losses = [0, budget, *(metric.loss(end) for point in points for end in point.interval)]
    # A width that collapses would flatten all the others, so beyond this the axis is logarithmic.
    usual = metric.default_budget(float_score)
    linear = 10.0 ** math.ceil(math.log10(usual))
    if max(losses) > 5 * linear:
        decades = math.log10(max(losses) / linear)
        axes.set_yscale("symlog", linthresh=linear, linscale=max(decades / 4, 1))
        sizes = [size * linear for size in (0.5, 1, 2, 5, 10, 20, 50)]
        if decades > 2:
            least, most = (math.ceil(math.log10(size)) for size in (linear, max(losses)))
            sizes = [10.0**power for power in range(least, most + 1, math.ceil(decades / 5))]
        ticks = [0, *sizes, *(-size for size in sizes)]
        axes.set_yticks(ticks, [f"{tick:+.3g}" if tick else "0" for tick in ticks])
        ends = max(1.6, 10 ** (decades / 15)) * max(losses), 1.3 * min(losses) - linear / 4
        axes.set_ylim(*sorted(map(metric.loss, ends)))
        axes.set_ylabel(f"{axes.get_ylabel()}\nlogarithmic beyond ±{linear:g}")
    elif any(losses):
        axes.margins(y=0.1)
    else:
        axes.set_ylim(-usual, usual)
