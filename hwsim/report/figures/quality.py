"""Quality against width."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from hwsim.report.figures.scores import finish_scores, plot_intervals, series_of
from hwsim.report.figures.style import COLOURS, add_legend, new_figure
from hwsim.report.notes import caption
from hwsim.report.points import families
from hwsim.results.records import Results

_LEAST_KL = 1e-9


def draw_quality(results: Results) -> Figure:
    points = results.points
    figure = new_figure(4.2, caption(results), results.testset.caveat)
    score, kl = figure.subplots(1, 2)
    series = series_of(families(results))
    widths = sorted({point.weight_bits for point in points})
    # A searched design has no one width.
    by_width = len(widths) > 1 and len(series) <= len(COLOURS) and not results.search
    names = [point.label for _, members, _ in series for point in members]

    for number, (label, members, look) in enumerate(series):
        if by_width:
            nudge = 0.07 * (number - (len(series) - 1) / 2)  # so that intervals do not overlap
            x = [point.numerics["weight_bits"] + nudge for point in members]
        else:
            x = [names.index(point.label) for point in members]
        plot_intervals(score, x, members, look["color"])
        score.plot(x, [point.delta for point in members], **look)
        kl.plot(x, [max(point.kl, _LEAST_KL) for point in members], label=label, **look)

    finish_scores(score, points, results.metric, results.float32.score)
    score.set_title(f"{results.metric.title} against float32, with 95% intervals")
    kl.set(
        title="Divergence from float32", ylabel=f"KL, nats per {results.wording.unit}", yscale="log"
    )
    kl.set_ylim(_decades([max(point.kl, _LEAST_KL) for point in points]))
    kl.yaxis.set(major_formatter=FuncFormatter(lambda y, _: f"{y:g}"), minor_locator=NullLocator())
    kl.grid(axis="y")
    for axes in (score, kl):
        if by_width:
            axes.set(xticks=widths, xlabel="Weight bits")
        else:
            axes.set_xticks(range(len(names)), names, rotation=30, ha="right")
            axes.set_xlim(-0.5, len(names) - 0.5)
    if by_width and len(series) > 1:
        add_legend(figure, kl)
    return figure


def _decades(values: Sequence[float]) -> tuple[float, float]:
    """Limits that take in the values and at least two powers of ten."""
    low, high = (int(f"{value:e}".partition("e")[2]) for value in (min(values), max(values)))
    return 0.8 * 10.0**low, 1.25 * 10.0 ** (high + 1)
