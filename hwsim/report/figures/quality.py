"""Quality against width, and against cost."""

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from hwsim.report import tables
from hwsim.report.figures.style import COLOURS, MARKERS, MUTED, add_legend, new_figure
from hwsim.report.tables import Record, families, subject

# A width that collapses would flatten all the others, so beyond this the axis is logarithmic.
_LINEAR_BLEU = 1.0
_LEAST_KL = 1e-9


class _Mark(NamedTuple):
    name: str
    place: tuple[float, float]
    colour: str
    curve_falls: bool


def draw_quality(results: Record) -> Figure:
    points = results["points"]
    figure = new_figure(4.2, subject(results), results["testset"]["caveat"])
    bleu, kl = figure.subplots(1, 2)
    series = _series(results)
    widths = sorted({point["weight_bits"] for point in points})
    by_width = len(widths) > 1 and len(series) <= len(COLOURS)
    names = [point["name"] for _, members, _ in series for point in members]

    for number, (label, members, look) in enumerate(series):
        if by_width:
            nudge = 0.07 * (number - (len(series) - 1) / 2)  # so that intervals do not overlap
            x = [point["weight_bits"] + nudge for point in members]
        else:
            x = [names.index(point["name"]) for point in members]
        _plot_bleu(bleu, x, members, look)
        kl.plot(x, [max(point["kl"], _LEAST_KL) for point in members], label=label, **look)

    _finish_bleu(bleu, results)
    bleu.set_title("BLEU against float32, with 95% intervals")
    kl.set(title="Divergence from float32", ylabel="KL, nats a token", yscale="log")
    kl.set_ylim(_decades([max(point["kl"], _LEAST_KL) for point in points]))
    kl.yaxis.set(major_formatter=FuncFormatter(lambda y, _: f"{y:g}"), minor_locator=NullLocator())
    kl.grid(axis="y")
    for axes in (bleu, kl):
        if by_width:
            axes.set(xticks=widths, xlabel="Weight bits")
        else:
            axes.set_xticks(range(len(names)), names, rotation=30, ha="right")
            axes.set_xlim(-0.5, len(names) - 0.5)
    if by_width and len(series) > 1:
        add_legend(figure, kl)
    return figure


def draw_tradeoff(results: Record) -> Figure:
    footnote = f"{subject(results)}. Energy is estimated."
    figure = new_figure(4.2, footnote, results["testset"]["caveat"])
    series = _series(results)
    named = len(series) <= len(COLOURS)
    panels: list[tuple[str, str, Callable[[Record], float]]] = [
        ("BLEU against energy", "Total µJ a token", lambda p: p["energy_pj_per_token"] / 1e6),
        ("BLEU against memory", "Model MB", lambda p: p["weight_bytes"] / 1e6),
    ]
    for axes, (title, unit, cost) in zip(figure.subplots(1, 2), panels, strict=True):
        marks = []
        for label, members, look in series:
            _plot_bleu(axes, list(map(cost, members)), members, {**look, "label": label})
            for point, following in zip(members, [*members[1:], members[-1]], strict=True):
                name = point["name"].partition("-")[0] if named else point["name"]
                falls = following["bleu_delta"] < point["bleu_delta"]
                marks.append(_Mark(name, (cost(point), point["bleu_delta"]), look["color"], falls))
        _finish_bleu(axes, results)
        axes.set(title=title, xlabel=f"{unit} (float32: {tables.figure(cost(results['float']))})")
        axes.margins(x=0.16)
        _name_points(axes, marks)
    if named and len(series) > 1:
        add_legend(figure, axes)
    return figure


def _series(results: Record) -> list[tuple[str, list[Record], dict[str, Any]]]:
    """Each family's label, points and look."""
    looks = cycle(zip(COLOURS, MARKERS, strict=True))
    return [
        (label, members, {"color": colour, "marker": marker, "markersize": 5})
        for (label, members), (colour, marker) in zip(
            families(results).items(), looks, strict=False
        )
    ]


def _plot_bleu(
    axes: Axes, x: Sequence[float], points: Sequence[Record], look: dict[str, Any]
) -> None:
    lows, highs = ([point["bleu_delta_ci"][end] for point in points] for end in (0, -1))
    axes.vlines(x, lows, highs, color=look["color"], alpha=0.35, linewidth=3.5)
    axes.plot(x, [point["bleu_delta"] for point in points], **look)


def _name_points(axes: Axes, marks: Sequence[_Mark]) -> None:
    """Name each point to its right, on the side that its curve leaves free.

    A name that would lie on an earlier one is left out.
    """
    axes.autoscale_view()
    to_share_of_axes = axes.transScale + axes.transLimits
    taken: list[tuple[float, float]] = []
    for name, place, colour, falls in marks:
        x, y = to_share_of_axes.transform(place)
        if all(abs(x - x0) > 0.018 * len(name) or abs(y - y0) > 0.045 for x0, y0 in taken):
            taken.append((x, y))
            axes.annotate(
                name,
                place,
                xytext=(5, 5 if falls else -11),
                textcoords="offset points",
                fontsize=8,
                color=colour,
                bbox={"facecolor": "white", "linewidth": 0, "pad": 0.5, "alpha": 0.8},
                zorder=1.9,  # over the grid, and under the curves
            )


def _finish_bleu(axes: Axes, results: Record) -> None:
    axes.axhline(0, color=MUTED, linewidth=1, linestyle=(0, (4, 3)))
    axes.set_ylabel(f"ΔBLEU (float32: {results['float']['bleu']:.2f})")
    axes.grid(axis="y")
    ends = [0, *(end for point in results["points"] for end in point["bleu_delta_ci"])]
    if min(ends) < -5 * _LINEAR_BLEU:
        axes.set_yscale("symlog", linthresh=_LINEAR_BLEU)
        sizes = (0.5, 1, 2, 5, 10, 20, 50)
        ticks = [0, *sizes, *(-size for size in sizes)]
        axes.set_yticks(ticks, [f"{tick:+g}" if tick else "0" for tick in ticks])
        axes.set_ylim(1.6 * min(ends), 1.3 * max(ends) + 0.25)
        axes.set_ylabel(f"{axes.get_ylabel()}\nlogarithmic beyond ±{_LINEAR_BLEU:g}")


def _decades(values: Sequence[float]) -> tuple[float, float]:
    """Limits that take in the values and at least two powers of ten."""
    low, high = (int(f"{value:e}".partition("e")[2]) for value in (min(values), max(values)))
    return 0.8 * 10.0**low, 1.25 * 10.0 ** (high + 1)
