"""Where the bytes, the energy, the cycles and the area go."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hwsim.report.figures.style import COLOURS, add_legend, new_figure
from hwsim.report.notes import IDEAL_FLOAT, batching, caption, distinct
from hwsim.report.points import in_order, with_float
from hwsim.report.tables import ENERGY_PARTS, figure
from hwsim.results.costs import Row
from hwsim.results.records import Point, Results

_GREY = "#aeb8c2"
_MOST_PARTS = 5
_LAYER_KINDS = {
    "self": "Self-attention",
    "cross": "Cross-attention",
    "ffn": "Feed-forward",
    "logits": "Logits",
}

# A row's amounts, by the name of the part.
Split = Callable[[Point], Mapping[str, float]]


def draw_memory(results: Results) -> Figure:
    rows = with_float(results)
    footnote = f"Packed at their true widths, {batching(results.batches)}."
    drawing, (model, working) = _panels(results, rows, 2, footnote)
    parts = {"matrix_bytes": ("Weights", COLOURS[0]), "scale_bytes": ("Scales", COLOURS[4])}
    stack(model, map(dict, rows), parts, 1e6)
    model.set(title="The model", xlabel="MB")
    parts = {
        "kv_cache_bytes": ("KV cache", COLOURS[2]),
        "peak_activation_bytes": ("Activations", COLOURS[5]),
    }
    if not results.float32.kv_cache_bytes:
        del parts["kv_cache_bytes"]
    stack(working, map(dict, rows), parts, 1e3)
    working.set(title="Working memory, at its largest", xlabel="kB")
    add_legend(drawing, model, working)
    return drawing


def draw_energy(results: Results) -> Figure:
    rows = [results.float32.replace(label="float32 (ideal)"), *in_order(results)]
    footnote = (
        f"Estimated for {results.technology.name}, {batching(results.batches)}. {IDEAL_FLOAT}"
    )
    drawing, panels = _panels(results, rows, 3, footnote)
    colours = (COLOURS[1], COLOURS[4], COLOURS[0], _GREY)
    parts = {
        f"{part}_energy_pj_per_token": (label, colour)
        for (part, label), colour in zip(ENERGY_PARTS.items(), colours, strict=True)
    }
    # Each memory dwarfs what is inside it, so each panel leaves out one more.
    for axes, title in zip(panels, ("Total energy", "On the chip", "Arithmetic"), strict=True):
        stack(axes, map(dict, rows), parts, 1e6)
        axes.set(title=title, xlabel=f"µJ per {results.wording.unit}")
        parts.popitem()
    add_legend(drawing, panels[0])
    return drawing


def draw_cycles(results: Results) -> Figure:
    rows = in_order(results)
    splits: dict[str, Split] = {
        "By program": _cycles_by_program,
        "By kind of layer": lambda row: _cycles_by(row, "layers", _layer_kind),
        "By unit that was waited for": lambda row: _cycles_by(row, "units", str),
    }
    footnote = (
        "Units work at the same time, so these are exposed cycles: each counts once, for what the "
        "next instruction waited for. "
        f"Cycles: {distinct(rows, 'cycles_basis')}, {batching(results.batches)}."
    )
    scale = 1e6 if max(row.cycles_per_token for row in rows) >= 1e6 else 1e3
    unit = f"{'Millions' if scale == 1e6 else 'Thousands'} of cycles per {results.wording.unit}"
    return _draw_splits(results, rows, splits, scale, unit, footnote)


def draw_area(results: Results) -> Figure:
    rows = in_order(results)
    splits: dict[str, Split] = {
        "By kind": _area_by_kind,
        "By unit, with its memories": lambda row: row.area_by_unit_mm2,
    }
    footnote = f"Area: {distinct(rows, 'area_basis')}."
    return _draw_splits(results, rows, splits, 1, "mm²", footnote)


def _area_by_kind(row: Row) -> dict[str, float]:
    kinds = {
        "SRAM": row.sram_area_mm2,
        "Logic": row.logic_area_mm2,
        "DRAM interfaces": row.dram_interface_mm2,
    }
    return {kind: mm2 for kind, mm2 in kinds.items() if mm2}


def _cycles_by_program(row: Row) -> dict[str, float]:
    return {name.title(): phase.cycles / row.tokens for name, phase in row.phases.items()}


def _cycles_by(row: Point, division: str, group_of: Callable[[str], str]) -> dict[str, float]:
    cycles: Counter[str] = Counter()
    for program in row.breakdown.values():
        for name, part in getattr(program, division).items():
            cycles[group_of(name)] += part.cycles
    return {group: count / row.tokens for group, count in cycles.items()}


def _layer_kind(layer: str) -> str:
    return _LAYER_KINDS.get(layer.rpartition(".")[2], "other")


def _draw_splits(
    results: Results,
    rows: Sequence[Point],
    splits: Mapping[str, Split],
    scale: float,
    unit: str,
    footnote: str,
) -> Figure:
    """A panel for each way of dividing one total, with a legend of its own."""
    drawing, panels = _panels(results, rows, len(splits), footnote)
    drawing.set_figheight(drawing.get_figheight() + 0.3)
    for axes, (title, split) in zip(panels, splits.items(), strict=True):
        amounts = _largest([split(row) for row in rows])
        colours = dict(zip(amounts[0], COLOURS, strict=False)) | {"other": _GREY}
        stack(axes, amounts, {name: (name, colours[name]) for name in amounts[0]}, scale)
        axes.set_title(title, pad=42 if len(splits) > 1 else 18)
        axes.set_xlabel(unit)
        look = {"fontsize": 8, "handlelength": 1, "columnspacing": 1, "borderaxespad": 0}
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, **look)
    return drawing


def _largest(amounts: Sequence[Mapping[str, float]]) -> list[dict[str, float]]:
    """The same parts for every row, largest first, with the small ones as `other`."""
    totals: Counter[str] = Counter()
    for row in amounts:
        totals.update(row)
    kept = [name for name, _ in totals.most_common() if name != "other"][:_MOST_PARTS]
    rows = [{name: row.get(name, 0) for name in kept} for row in amounts]
    if len(kept) < len(totals):
        for row, whole in zip(rows, amounts, strict=True):
            row["other"] = sum(whole.values()) - sum(row.values())
    return rows


def _panels(
    results: Results, rows: Sequence[Row], count: int, footnote: str
) -> tuple[Figure, list[Axes]]:
    drawing = new_figure(1.8 + 0.26 * len(rows), caption(results), footnote)
    panels = list(drawing.subplots(1, count, sharey=True, squeeze=False)[0])
    panels[0].set_yticks(range(len(rows)), [row.label for row in rows])
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    return drawing, panels


def stack(
    axes: Axes,
    amounts: Iterable[Mapping[str, float]],
    parts: Mapping[str, tuple[str, str]],
    unit: float,
) -> None:
    """One bar for each row, of the `parts` end to end, with its total."""
    rows = list(amounts)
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
