"""The folder that results go into. Other results in it are never replaced unasked."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from hwsim.errors import InputError
from hwsim.files import OutputFolder, output_folder
from hwsim.results.records import FILE_NAME, Results, load_results, to_json

PAGE = "report.html"
CSV = "results.csv"
MARKDOWN = "results.md"
LATEX = "results.tex"
CHIP_LATEX = "chip.tex"
FIGURES = "figures"
FLOAT_TRANSLATIONS = "float32.txt"
POINTS = "points"
# A paper's folder has figures of its own, so ours are known one by one.
_FIGURE_FILES = tuple(
    f"{FIGURES}/{name}.{suffix}"
    for name in (
        *("tradeoff", "trials", "sensitivity", "layers"),
        *("energy", "cycles", "area", "memory", "quality"),
    )
    for suffix in ("svg", "pdf", "png")
)
VIEWS = (PAGE, CSV, MARKDOWN, LATEX, CHIP_LATEX, *_FIGURE_FILES)
_POINT_FILES = (
    *("translations.txt", "checkpoint.safetensors", "design.toml"),
    *("rtl/hwsim_array.v", "rtl/README.md", "rtl/design.toml"),
)


def point_folder(name: str) -> str:
    return f"{POINTS}/{name}"


def open_folder(out: str | Path) -> AbstractContextManager[OutputFolder]:
    return output_folder(out, "results")


def check_points(folder: OutputFolder, names: Iterable[str]) -> None:
    """Refuse the folder now, if writing these points would replace a file of the user's."""
    folder.check(f"{point_folder(name)}/{file}" for name in names for file in _POINT_FILES)


def earlier_results(
    folder: OutputFolder, overwrite: bool, objection: Callable[[Results], str | None]
) -> Results | None:
    """The results in the folder that are to be built on, or None if it is to be cleared.

    Refuses a folder that holds the user's files under our names, and without `overwrite`, one with
    results to which `objection` objects.
    """
    folder.check((FILE_NAME, FLOAT_TRANSLATIONS, *VIEWS))
    root, cure = folder.root, "choose another --out, or add --overwrite to replace"
    if overwrite or not (root / FILE_NAME).exists():
        return None
    try:
        earlier = load_results(root)
    except InputError as error:
        raise InputError(
            f"{root} holds a {FILE_NAME} that this release cannot read: {cure} it"
        ) from error
    if reason := objection(earlier):
        raise InputError(f"{root} holds results with {reason}: {cure} them")
    return earlier


def save(results: Results, folder: OutputFolder) -> None:
    folder.write(FILE_NAME, to_json(results) + "\n")
