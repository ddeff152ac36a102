"""Each program of each design, under the two roofs of its machine."""

from collections.abc import Iterable, Sequence
from itertools import pairwise, product
from math import atan, degrees
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from hwsim.report.figures.style import COLOURS, MUTED, add_legend, new_figure
from hwsim.report.notes import batching, caption, distinct
from hwsim.report.points import LONGEST_LABEL, in_order
from hwsim.results.costs import Row
from hwsim.results.records import Results

_MARKERS = {"encoder": "o", "prefill": "o", "decoder": "^", "classifier": "^"}
# A design's outline and filling. With more designs than looks, none is named.
_LOOKS = [(colour, fill or colour) for fill, colour in product((None, "white"), COLOURS)]


def draw_roofline(results: Results) -> Figure:
    return draw_designs(in_order(results), caption(results), results.batches)


def draw_designs(rows: Sequence[Row], subject: str, batches: Iterable[int]) -> Figure:
    footnote = (
        "A dotted line joins a point to the roof of its own machine. "
        f"Cycles and traffic: {distinct(rows, 'cycles_basis')}, {batching(batches)}."
    )
    is_named = len(rows) <= len(_LOOKS)
    drawing = new_figure(5.2 + 0.1 * (len(rows) if is_named else 0), subject, footnote)
    axes = drawing.subplots()
    axes.set(xscale="log", xlabel="Useful MACs for each byte to or from DRAM")
    axes.set_yscale("log", base=2)
    axes.set_ylabel("Useful MACs per cycle")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda value, _: f"{value:,.12g}")
        axis.set_minor_formatter(NullFormatter())
    axes.grid()
    for name in rows[0].phases:
        axes.plot([], [], _MARKERS[name], color=MUTED, label=name.title())

    for number, row in enumerate(rows):
        colour, fill = _LOOKS[number if is_named else 0]
        look: dict[str, Any] = {"color": colour, "markerfacecolor": fill, "markersize": 7}
        for name, phase in row.phases.items():
            intensity, rate = phase.macs / phase.dram_bytes, phase.macs / phase.cycles
            roof = min(row.machine.multipliers, intensity * _bytes_per_cycle(row))
            axes.plot([intensity, intensity], [rate, roof], ":", color=colour, linewidth=1)
            axes.plot(intensity, rate, _MARKERS[name], zorder=3, **look)
        if is_named:
            axes.plot([], [], "s", label=_shortened(row.label or row.name), **look)
    _draw_roofs(axes, {(row.machine.multipliers, _bytes_per_cycle(row)) for row in rows})
    add_legend(drawing, axes)
    return drawing


def _bytes_per_cycle(row: Row) -> float:
    """What the DRAM sustains. In older results it always keeps up with the bus."""
    return row.dram_bytes_per_cycle or row.machine.bus_bits / 8


def _draw_roofs(axes: Axes, machines: set[tuple[int, float]]) -> None:
    """Each machine is its multipliers and its bytes per cycle. Both roofs of each are in view."""
    arrays, rates = (sorted(set(sizes)) for sizes in zip(*machines, strict=True))
    ridges = [multipliers / rate for multipliers, rate in machines]
    points = axes.dataLim.frozen()
    left, right = min(points.x0, *ridges) / 5, max(points.x1, *ridges) * 6
    for multipliers, rate in sorted(machines):
        corners = [left, multipliers / rate, right]
        axes.plot(corners, [left * rate, multipliers, multipliers], color=MUTED)
    axes.set(xlim=(left, right), ylim=(min(points.y0 / 1.5, left * rates[0]), 2 * arrays[-1]))

    look: dict[str, Any] = {"textcoords": "offset points", "color": MUTED, "fontsize": 8.5}
    for multipliers in arrays:
        label = f"{multipliers:,} multipliers"
        axes.annotate(label, (right, multipliers), (0, 3), ha="right", **look)
    along: dict[str, Any] = {
        "rotation_mode": "anchor",
        "transform_rotates_text": True,
        "color": MUTED,
    }
    x = 1.15 * left
    for lower, rate in pairwise([0, *rates]):
        # Beside a close roof, a label moves along so as to stay clear of the other's.
        x = 2.6 * x if rate < 1.4 * lower else 1.15 * left
        slope = 1.12 * rate
        label, angle = f"{rate:.3g} bytes/cycle", degrees(atan(slope))
        axes.text(x, slope * x, label, rotation=angle, fontsize=8.5, **along)


def _shortened(name: str) -> str:
    """The middle goes, since the names of a grid's designs differ at either end."""
    half = LONGEST_LABEL // 2
    return name if len(name) <= 2 * LONGEST_LABEL else f"{name[:half]}…{name[-3 * half :]}"
