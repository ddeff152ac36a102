"""The figures of a report, drawn without touching matplotlib's global state."""

import io
import warnings

import matplotlib.style

from hwsim.report.figures import costs, layers, quality
from hwsim.report.figures.style import STYLE
from hwsim.report.tables import Record

_FIGURES = {
    "quality": quality.draw_quality,
    "tradeoff": quality.draw_tradeoff,
    "memory": costs.draw_memory,
    "energy": costs.draw_energy,
    "layers": layers.draw_layers,
}
# Without a date, the same results give the same bytes.
_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


def draw_all(results: Record) -> dict[str, bytes]:
    """Each figure in each format, by file name. The SVGs are for the page."""
    images = {}
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # in a name that the user chose
        for name, draw in _FIGURES.items():
            figure = draw(results)
            for suffix, metadata in _METADATA.items():
                image = io.BytesIO()
                figure.savefig(image, format=suffix, metadata=metadata)
                images[f"{name}.{suffix}"] = image.getvalue()
                figure.set_layout_engine("none")  # the first layout serves every format
    return images
