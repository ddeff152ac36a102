"""Which layer breaks first."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

from hwsim.report.figures.style import INK, cell_map, new_figure
from hwsim.report.notes import caption
from hwsim.report.points import in_order
from hwsim.results.records import Point, Results

# A fixed scale, so that a colour means the same in every report.
_SNR_RANGE_DB = (0, 50)
_SATURATED_RANGE_PERCENT = (0, 10)
_MOST_LABELLED_COLUMNS = 40


def draw_layers(results: Results) -> Figure:
    points = in_order(results)
    names = (name for point in points for name in point.diagnostics.tensors.name)
    blocks = sorted(dict.fromkeys(map(_block, names)), key=_place)
    figure = new_figure(2.7 + 0.42 * len(points), caption(results))
    snr, saturated = figure.subplots(2, 1, sharex=True)

    lowest = _by_block(points, blocks, "snr_db", np.fmin)
    _heat_map(snr, lowest, "RdYlBu", Normalize(*_SNR_RANGE_DB), lambda value: f"{value:z.0f}")
    snr.set_title("Lowest signal-to-noise ratio of any tensor, dB")
    highest = 100 * _by_block(points, blocks, "saturated_share", np.fmax)
    _heat_map(saturated, highest, "Oranges", PowerNorm(0.5, *_SATURATED_RANGE_PERCENT), _percent)
    saturated.set_title("Largest share of saturated values in any tensor, %")

    for axes in (snr, saturated):
        axes.set_yticks(np.arange(len(points)) + 0.5, [point.label for point in points])
    size = 8 if len(blocks) <= _MOST_LABELLED_COLUMNS else 6
    saturated.set_xticks(np.arange(len(blocks)) + 0.5, blocks, rotation=90, fontsize=size)
    return figure


def _block(tensor: str) -> str:
    """The sublayer that a tensor is in, such as `decoder.3.cross`, or the stage around them."""
    parts = tensor.replace("/", ".").split(".")
    if len(parts) > 2 and parts[1].isdecimal():
        return ".".join(parts[:3])
    if len(parts) == 1 or parts[0] in ("logits", "pooler"):
        return parts[0]
    return f"{parts[0]}.{'final' if parts[1].startswith('final') else 'embed'}"


def _place(block: str) -> tuple[bool, bool, float, int]:
    """The order of the layers. That of execution has cross-attention's keys in the encoder."""
    side, _, rest = block.partition(".")
    layer, _, sublayer = rest.partition(".")
    depth = int(layer) if layer.isdecimal() else -1 if layer == "embed" else np.inf
    return (
        side == "logits",
        side in ("decoder", "pooler"),
        depth,
        {"cross": 1, "ffn": 2}.get(sublayer, 0),
    )


def _by_block(
    points: list[Point], blocks: list[str], key: str, worse: np.ufunc
) -> NDArray[np.float64]:
    values = np.full((len(points), len(blocks)), np.nan)
    for row, point in zip(values, points, strict=True):
        for tensor in point.diagnostics.tensors.rows():
            if (value := getattr(tensor, key)) is not None:
                column = blocks.index(_block(tensor.name))
                row[column] = worse(row[column], value)
    return values


def _heat_map(
    axes: Axes,
    values: NDArray[np.float64],
    colours: str,
    scale: Normalize,
    label: Callable[[float], str],
) -> None:
    mesh = cell_map(axes, values, colours, scale)
    if values.shape[1] > _MOST_LABELLED_COLUMNS:
        axes.figure.colorbar(mesh, ax=axes, pad=0.01, aspect=8)
        return
    lightness = mesh.to_rgba(values)[..., :3] @ np.array([0.3, 0.6, 0.1])
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value) and label(value):
            is_dark = lightness[row, column] < 0.5
            look = {"fontsize": 7, "color": "white" if is_dark else INK, "in_layout": False}
            axes.text(column + 0.5, row + 0.5, label(value), look, ha="center", va="center")


def _percent(value: float) -> str:
    return "" if value < 0.05 else f"{value:.1f}" if value < 9.95 else f"{value:.0f}"
