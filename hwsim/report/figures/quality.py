"""Quality against width, and against cost."""

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from hwsim.report.figures.style import COLOURS, MARKERS, MUTED, new_figure
from hwsim.report.tables import Record, subject

# A width that collapses would flatten all the others, so beyond this the axis is logarithmic.
_LINEAR_BLEU = 1.0
_LEAST_KL = 1e-9


def draw_quality(results: Record) -> Figure:
    points = results["points"]
    figure = new_figure(4.2, subject(results), results["testset"]["caveat"])
    bleu, kl = figure.subplots(1, 2)
    series = _series(points)
    widths = sorted({point["weight_bits"] for point in points})
    by_width = len(widths) > 1 and len(series) <= len(COLOURS)
    names = [point["name"] for point in points]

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
        kl.legend(loc="upper right")
    return figure


def draw_tradeoff(results: Record) -> Figure:
    points = results["points"]
    footnote = f"{subject(results)}. Energy is estimated."
    figure = new_figure(4.2, footnote, results["testset"]["caveat"])
    series = _series(points)
    named = len(series) <= len(COLOURS)
    panels: list[tuple[str, str, Callable[[Record], float]]] = [
        ("BLEU against energy", "Total µJ a token", lambda p: p["energy_pj_per_token"] / 1e6),
        ("BLEU against memory", "Model MB", lambda p: p["weight_bytes"] / 1e6),
    ]
    for axes, (title, unit, cost) in zip(figure.subplots(1, 2), panels, strict=True):
        for number, (label, members, look) in enumerate(series):
            _plot_bleu(axes, list(map(cost, members)), members, {**look, "label": label})
            for point in members:
                axes.annotate(
                    point["name"].partition("-")[0] if named else point["name"],
                    (cost(point), point["bleu_delta"]),
                    xytext=(5, -12 if number % 2 else 5),
                    textcoords="offset points",
                    fontsize=8,
                    color=look["color"],
                )
        _finish_bleu(axes, results)
        axes.set(title=title, xlabel=f"{unit} (float32: {cost(results['float']):,.4g})")
        axes.margins(x=0.14)
    if named and len(series) > 1:
        axes.legend(loc="lower right")
    return figure


def _series(points: Sequence[Record]) -> list[tuple[str, list[Record], dict[str, Any]]]:
    """Points that differ only in width, with a label and a look for each such family."""
    families: dict[str, list[Record]] = {}
    for point in sorted(points, key=lambda point: point["weight_bits"]):
        weight_bits, activation_bits = point["weight_bits"], point["activation_bits"]
        rest = point["name"].removeprefix(f"w{weight_bits}a{activation_bits}").split("-")
        words = [point["scheme"], f"a{activation_bits}" * (weight_bits != activation_bits), *rest]
        families.setdefault(" ".join(dict.fromkeys(filter(None, words))), []).append(point)
    looks = cycle(zip(COLOURS, MARKERS, strict=True))
    return [
        (label, families[label], {"color": colour, "marker": marker, "markersize": 5})
        for label, (colour, marker) in zip(sorted(families), looks, strict=False)
    ]


def _plot_bleu(
    axes: Axes, x: Sequence[float], points: Sequence[Record], look: dict[str, Any]
) -> None:
    lows, highs = ([point["bleu_delta_ci"][end] for point in points] for end in (0, -1))
    axes.vlines(x, lows, highs, color=look["color"], alpha=0.35, linewidth=3.5)
    axes.plot(x, [point["bleu_delta"] for point in points], **look)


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
        axes.set_ylim(1.3 * min(ends), 1.3 * max(ends) + 0.25)
        axes.set_ylabel(f"{axes.get_ylabel()}, log beyond ±{_LINEAR_BLEU:g}")


def _decades(values: Sequence[float]) -> tuple[float, float]:
    """Limits that take in the values and at least two powers of ten."""
    low, high = (int(f"{value:e}".partition("e")[2]) for value in (min(values), max(values)))
    return 0.8 * 10.0**low, 1.25 * 10.0 ** (high + 1)
