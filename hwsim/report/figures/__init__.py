"""The figures of a report, drawn without leaving a trace in matplotlib's global state."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import matplotlib.style
from fontTools import subset
from matplotlib.figure import Figure

from hwsim import parallel, progress
from hwsim.report.figures import costs, generation, layers, quality, roofline, sensitivity, tradeoff
from hwsim.report.figures.helpers import shared_out
from hwsim.report.figures.style import STYLE, lay_out
from hwsim.report.figures.tradeoff import Spot
from hwsim.results.records import Results

# Each gives None where the results hold nothing for it to show.
_FIGURES: dict[str, Callable[[Results], Figure | None]] = {
    "tradeoff": tradeoff.draw_tradeoff,
    "trials": tradeoff.draw_trials,
    "sensitivity": sensitivity.draw_sensitivity,
    "layers": layers.draw_layers,
    "energy": costs.draw_energy,
    "cycles": costs.draw_cycles,
    "roofline": roofline.draw_roofline,
    "area": costs.draw_area,
    "memory": costs.draw_memory,
    "generation": generation.draw_generation,
    "quality": quality.draw_quality,
}
# Each has to import matplotlib, and there are only so many figures.
_MOST_HELPERS = 3
# Without a date, the same results give the same bytes.
_METADATA = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


class Drawing(NamedTuple):
    """A figure in each format, by suffix, and the places of its points."""

    files: dict[str, bytes]
    spots: list[Spot]


def draw_all(results: Results) -> dict[str, Drawing]:
    helpers = min(parallel.threads() - 1, _MOST_HELPERS)
    # The slowest goes first, so that the processes end together.
    names = sorted(_FIGURES, key=lambda name: name != "layers")
    drawings = {}
    with progress.bar("drawing", len(names), "figure") as bar:
        for name, drawing in shared_out(partial(_draw_named, results), names, helpers):
            drawings[name] = drawing
            bar.update()
    return {name: drawing for name in _FIGURES if (drawing := drawings[name])}


def _draw_named(results: Results, name: str) -> Drawing | None:
    return draw(name, partial(_FIGURES[name], results))


def draw(name: str, make: Callable[[], Figure | None]) -> Drawing | None:
    # The salt keeps apart the ids of the SVGs, which share one page.
    style: list[str | dict[str, Any]] = ["default", STYLE, {"svg.hashsalt": name}]
    with matplotlib.style.context(style), _lean_fonts(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # in a name that the user chose
        figure = make()
        return Drawing(_files(figure), tradeoff.spots(figure)) if figure else None


@contextmanager
def _lean_fonts() -> Iterator[None]:
    """A PDF's text is already shaped, and cutting down a font's rules for that is slow.

    matplotlib has no setting for the tables that it embeds, so this changes fontTools' default.
    """
    usual = subset.Options._drop_tables_default
    subset.Options._drop_tables_default = [*usual, "GDEF", "GPOS", "GSUB", "MATH", "kern"]
    try:
        yield
    finally:
        subset.Options._drop_tables_default = usual


def _files(figure: Figure) -> dict[str, bytes]:
    files = {}
    lay_out(figure)
    for suffix, metadata in _METADATA.items():
        image = io.BytesIO()
        figure.savefig(image, format=suffix, metadata=metadata)
        files[suffix] = image.getvalue()
    return files
