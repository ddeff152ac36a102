"""How soon a language model answers, how fast it goes on, and how its KV cache grows."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from hwsim.progress import abridged
from hwsim.report.figures.costs import stack
from hwsim.report.figures.style import COLOURS, MARKERS, new_figure
from hwsim.report.notes import caption, workload_note
from hwsim.report.points import context_lengths, in_order, with_float
from hwsim.results.costs import Row
from hwsim.results.records import Results


def draw_generation(results: Results) -> Figure | None:
    if results.task != "language_model":
        return None
    # float32 has no program, and so no speed to stand beside theirs.
    rows, footnote = in_order(results), workload_note(results)
    drawing = new_figure(max(1.8 + 0.26 * len(rows), 3.8), caption(results), footnote)
    first, rate, cache = drawing.subplots(1, 3, width_ratios=(1, 1, 1.4))
    for axes, key, title, unit in (
        (first, "first_token_ms", "Time to the first token", "ms"),
        (rate, "tokens_per_second", "Decoding", "Tokens per second"),
    ):
        stack(axes, map(dict, rows), {key: (title, COLOURS[0])}, 1)
        axes.set(title=title, xlabel=unit, ylim=(len(rows) - 0.4, -0.6), yticks=[])
    first.set_yticks(range(len(rows)), [row.label for row in rows])
    _draw_cache(cache, with_float(results), context_lengths(results))
    return drawing


def _draw_cache(axes: Axes, rows: list[Row], lengths: list[int]) -> None:
    """Designs whose keys and values have one width share a line."""
    sharing: dict[float, list[str]] = {}
    for row in rows:
        sharing.setdefault(row.kv_bytes_per_token or 0, []).append(row.label)
    for number, (size, labels) in enumerate(sorted(sharing.items(), reverse=True)):
        colour, marker = COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)]
        megabytes = [size * length / 1e6 for length in lengths]
        axes.plot(lengths, megabytes, marker=marker, ms=4, color=colour, label=abridged(labels, 2))
    axes.set(title="KV cache of one sequence", xlabel="Context, tokens", ylabel="MB")
    axes.set(xscale="log", yscale="log")
    axes.set_xticks(lengths, [f"{length:,}" for length in lengths])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set(major_formatter=lambda y, _: f"{y:,g}", minor_formatter=lambda y, _: "")
    axes.grid()
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, handlelength=1)
