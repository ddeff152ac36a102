"""Where the bytes and the energy go."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hwsim.report.figures.style import COLOURS, add_legend, new_figure
from hwsim.report.tables import ENERGY_PARTS, Record, figure, subject, with_float

_DRAM_GREY = "#aeb8c2"


def draw_memory(results: Record) -> Figure:
    footnote = f"Packed at their true widths, at batch {results['batch']}."
    drawing, (model, working), rows = _panels(results, 2, footnote)
    parts = {"matrix_bytes": ("Weights", COLOURS[0]), "scale_bytes": ("Scales", COLOURS[4])}
    _stack(model, rows, parts, 1e6)
    model.set(title="The model", xlabel="MB")
    parts = {
        "kv_cache_bytes": ("KV cache", COLOURS[2]),
        "peak_activation_bytes": ("Activations", COLOURS[5]),
    }
    _stack(working, rows, parts, 1e3)
    working.set(title="Working memory, at its largest", xlabel="kB")
    add_legend(drawing, model, working)
    return drawing


def draw_energy(results: Record) -> Figure:
    footnote = f"Estimated for {results['technology']['name']}, at batch {results['batch']}."
    drawing, panels, rows = _panels(results, 3, footnote)
    colours = (COLOURS[1], COLOURS[4], COLOURS[0], _DRAM_GREY)
    parts = {
        f"{part}_energy_pj_per_token": (label, colour)
        for (part, label), colour in zip(ENERGY_PARTS.items(), colours, strict=True)
    }
    # Each memory dwarfs what is inside it, so each panel leaves out one more.
    for axes, title in zip(panels, ("Total energy", "On the chip", "Arithmetic"), strict=True):
        _stack(axes, rows, parts, 1e6)
        axes.set(title=title, xlabel="µJ a token")
        parts.popitem()
    add_legend(drawing, panels[0])
    return drawing


def _panels(results: Record, count: int, footnote: str) -> tuple[Figure, list[Axes], list[Record]]:
    rows = with_float(results)
    drawing = new_figure(1.8 + 0.26 * len(rows), subject(results), footnote)
    panels = list(drawing.subplots(1, count, sharey=True))
    panels[0].set_yticks(range(len(rows)), [row["name"] for row in rows])
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    return drawing, panels, rows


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
    axes.set_xlim(0, 1.25 * totals.max())
    axes.locator_params(axis="x", nbins=4)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
