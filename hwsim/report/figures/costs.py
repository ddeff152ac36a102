"""Where the bytes and the energy go."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hwsim.report.figures.style import COLOURS, new_figure
from hwsim.report.tables import ENERGY_PARTS, Record, figure, subject, with_float

_DRAM_GREY = "#aeb8c2"


def draw_memory(results: Record) -> Figure:
    footnote = f"Packed at their true widths, at batch {results['batch']}."
    drawing, model, working, rows = _two_panels(results, footnote)
    parts = {"matrix_bytes": ("Weights", COLOURS[0]), "scale_bytes": ("Scales", COLOURS[4])}
    _stack(model, rows, parts, 1e6)
    model.set(title="The model", xlabel="MB")
    parts = {
        "kv_cache_bytes": ("KV cache", COLOURS[2]),
        "peak_activation_bytes": ("Activations", COLOURS[5]),
    }
    _stack(working, rows, parts, 1e3)
    working.set(title="Working memory, at its largest", xlabel="kB")
    for axes in (model, working):
        axes.legend(loc="lower right")
    return drawing


def draw_energy(results: Record) -> Figure:
    footnote = f"Estimated for {results['technology']['name']}, at batch {results['batch']}."
    drawing, total, onchip, rows = _two_panels(results, footnote)
    colours = (COLOURS[1], COLOURS[4], COLOURS[0], _DRAM_GREY)
    parts = {
        f"{part}_energy_pj_per_token": (label, colour)
        for (part, label), colour in zip(ENERGY_PARTS.items(), colours, strict=True)
    }
    _stack(total, rows, parts, 1e6)
    total.set(title="Total energy", xlabel="µJ a token")
    total.legend(loc="lower right")
    del parts["dram_energy_pj_per_token"]
    _stack(onchip, rows, parts, 1e6)
    onchip.set(title="On the chip alone", xlabel="µJ a token")
    return drawing


def _two_panels(results: Record, footnote: str) -> tuple[Figure, Axes, Axes, list[Record]]:
    rows = with_float(results)
    drawing = new_figure(max(1.4 + 0.28 * len(rows), 2.7), subject(results), footnote)
    left, right = drawing.subplots(1, 2, sharey=True)
    left.set_yticks(range(len(rows)), [row["name"] for row in rows])
    left.invert_yaxis()
    return drawing, left, right, rows


def _stack(
    axes: Axes, rows: Sequence[Record], parts: Mapping[str, tuple[str, str]], unit: float
) -> None:
    """One bar for each row, of the `parts` end to end, with its total."""
    totals = np.zeros(len(rows))
    for key, (label, colour) in parts.items():
        lengths = np.array([row[key] for row in rows]) / unit
        bars = axes.barh(range(len(rows)), lengths, 0.68, totals, label=label, color=colour)
        totals = totals + lengths
    axes.bar_label(bars, [figure(total) for total in totals], padding=4, fontsize=8.5)
    axes.set_xlim(0, 1.16 * totals.max())
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
