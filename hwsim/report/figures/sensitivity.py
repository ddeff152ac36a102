"""How much each layer suffers at each width, as a search measured it."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from hwsim.progress import counted
from hwsim.report.figures.style import INK, cell_map, new_figure
from hwsim.report.notes import subject
from hwsim.results.records import Results, Sensitivity

# A fixed scale, so that a colour means the same in every report.
_KL_RANGE = (1e-6, 1e-1)


def draw_sensitivity(results: Results) -> Figure | None:
    if not results.search or not results.search.sensitivity.layers:
        return None
    found = results.search.sensitivity
    in_encoder = np.array([layer.startswith("encoder") for layer in found.layers])
    # A classifier has no decoder, and its pooler and logits stand with the encoder.
    in_encoder |= not any(layer.startswith("decoder") for layer in found.layers)
    sides = {"Encoder": np.flatnonzero(in_encoder), "Decoder": np.flatnonzero(~in_encoder)}
    sides = {side: columns for side, columns in sides.items() if len(columns)}
    noun = "short excerpt" if results.context else results.wording.example
    method = f"Measured on {counted(found.examples, noun)} of that set."
    if found.chosen:
        method += " A dot marks the width that was chosen."
    height = 0.5 + len(sides) * (1.8 + 0.135 * len(found.widths))
    figure = new_figure(height, subject(results, development=True), method)
    panels = figure.subplots(len(sides), 1, squeeze=False)[:, 0]
    for axes, (side, columns) in zip(panels, sides.items(), strict=True):
        image = _panel(axes, found, side, list(columns))
    bar = figure.colorbar(image, ax=panels, pad=0.015, aspect=45, extend="both", format="%g")
    bar.set_label(f"KL of this layer alone, nats per {results.wording.unit}")
    bar.outline.set_visible(False)
    bar.minorticks_off()
    return figure


def _panel(axes: Axes, found: Sensitivity, side: str, columns: list[int]) -> AxesImage:
    widths = found.widths
    kl = np.array(found.kl, dtype=float)[columns].T
    image = cell_map(axes, np.maximum(kl, _KL_RANGE[0]), "YlOrRd", LogNorm(*_KL_RANGE))
    names = [found.layers[column].removeprefix(f"{side.lower()}.") for column in columns]
    size = min(7.5, 480 / len(columns))
    axes.set_xticks(np.arange(len(columns)) + 0.5, names, rotation=90, fontsize=size)
    axes.set_yticks(np.arange(len(widths)) + 0.5, widths, fontsize=7.5)
    axes.set_title(side)
    if chosen := found.chosen:
        rows = [widths.index(chosen[n]) if chosen[n] in widths else np.nan for n in columns]
        x, y = np.arange(len(columns)) + 0.5, np.array(rows) + 0.5
        axes.plot(x, y, "o", color=INK, markeredgecolor="white", markeredgewidth=0.6, markersize=5)
    return image
