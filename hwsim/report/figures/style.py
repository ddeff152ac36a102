"""The look that all figures share."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, MUTED, RULE = "#1d2733", "#5d6b7a", "#dfe4ea"
# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "osD^vPX"
WIDTH_INCHES = 10.0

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
    "savefig.dpi": 120,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "hwsim",
}


def new_figure(height_inches: float, *footnotes: str | None) -> Figure:
    """A figure that carries its own footnotes, since it will be shown away from the page."""
    figure = Figure(figsize=(WIDTH_INCHES, height_inches), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.1, h_pad=0.08)  # type: ignore[union-attr, call-arg]
    footnote = "\n".join(filter(None, footnotes))
    figure.supxlabel(footnote, x=0.01, ha="left", fontsize=8, color=MUTED)
    return figure


def add_legend(figure: Figure, *panels: Axes) -> None:
    """One legend for the panels, above them, where it can hide no data."""
    handles, labels = [], []
    for axes in panels:
        more_handles, more_labels = axes.get_legend_handles_labels()
        handles += more_handles
        labels += more_labels
    columns = 4 if max(map(len, labels)) > 16 else 7
    figure.legend(handles, labels, loc="outside upper center", ncols=columns)
