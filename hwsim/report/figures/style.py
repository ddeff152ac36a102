"""The look that all figures share."""

from math import ceil
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import NDArray

INK, MUTED, RULE = "#1d2733", "#5d6b7a", "#dfe4ea"
# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "osD^vPX"
WIDTH_INCHES = 10.0
_FOOTNOTE_CHARACTERS = 165
_LEGEND_CHARACTERS = 135

STYLE: dict[str, Any] = {
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.color": INK,
    "text.parse_math": False,
    "axes.edgecolor": MUTED,
    "axes.labelcolor": MUTED,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": RULE,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    # The layout and the PNG then share their measurements of the text.
    "figure.dpi": 120,
    "savefig.dpi": "figure",
    # Hinting takes longer than all the rest of drawing a letter, and the SVG and PDF have none.
    "text.hinting": "no_hinting",
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",
}


def new_figure(height_inches: float, *footnotes: str | None) -> Figure:
    """A figure that carries its own footnotes, since it will be shown away from the page."""
    figure = Figure(figsize=(WIDTH_INCHES, height_inches), layout="constrained")
    FigureCanvasAgg(figure)
    figure.get_layout_engine().set(w_pad=0.1, h_pad=0.08)  # type: ignore[union-attr, call-arg]
    footnote = "\n".join(fill(note, _FOOTNOTE_CHARACTERS) for note in footnotes if note)
    figure.supxlabel(footnote, x=0.01, ha="left", fontsize=8, color=MUTED)
    return figure


def lay_out(figure: Figure) -> None:
    """Fix the layout, which is slow, and which saving would otherwise do twice for each format."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)


def add_legend(figure: Figure, *panels: Axes) -> None:
    """One legend for the panels, above them, where it can hide no data."""
    handles, labels = [], []
    for axes in panels:
        more_handles, more_labels = axes.get_legend_handles_labels()
        handles += more_handles
        labels += more_labels
    most_columns = max(_LEGEND_CHARACTERS // (max(map(len, labels)) + 7), 1)
    columns = ceil(len(labels) / ceil(len(labels) / most_columns))
    figure.legend(handles, labels, loc="outside upper center", ncols=columns)


def cell_map(axes: Axes, values: NDArray[np.float64], colours: str, scale: Normalize) -> AxesImage:
    """A coloured unit square for each value, from the top left."""
    # An image and a few lines make a far smaller SVG than a shape for each cell.
    rows, columns = values.shape
    image = axes.imshow(
        values, colours, scale, aspect="auto", interpolation="none", extent=(0, columns, rows, 0)
    )
    axes.hlines(range(rows + 1), 0, columns, color="white", linewidth=1)
    axes.vlines(range(columns + 1), 0, rows, color="white", linewidth=1)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return image
