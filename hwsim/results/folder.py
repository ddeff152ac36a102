"""The folder that holds results.json. Other results in it are never replaced unasked."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from hwsim.errors import InputError
from hwsim.files import (
    MIB,
    OutputFolder,
    check_format,
    output_folder,
    prefix_errors,
    read_text,
    validated,
)
from hwsim.results.records import FORMAT, Results
from hwsim.tasks.task import Task

FILE_NAME = "results.json"
# A point of t5-small takes about 50 KB.
_MAX_BYTES = 256 * MIB
PAGE = "report.html"
CSV = "results.csv"
MARKDOWN = "results.md"
LATEX = "results.tex"
CHIP_LATEX = "chip.tex"
FIGURES = "figures"
FLOAT_OUTPUTS = "float32.txt"
POINTS = "points"
TIMELINE = "timeline.json"
# A paper's folder has figures of its own, so ours are known one by one.
_FIGURE_FILES = tuple(
    f"{FIGURES}/{name}.{suffix}"
    for name in (
        *("tradeoff", "trials", "sensitivity", "layers"),
        *("energy", "cycles", "roofline", "area", "memory", "quality", "generation"),
    )
    for suffix in ("svg", "pdf", "png")
)
VIEWS = (PAGE, CSV, MARKDOWN, LATEX, CHIP_LATEX, *_FIGURE_FILES)
_POINT_FILES = (
    *("checkpoint.safetensors", "design.toml", TIMELINE),
    *("rtl/hwsim_array.v", "rtl/README.md", "rtl/design.toml"),
)


def point_folder(name: str) -> str:
    return f"{POINTS}/{name}"


def outputs_file(name: str, task: Task) -> str:
    return f"{point_folder(name)}/{task.wording.outputs}.txt"


def open_folder(out: str | Path) -> AbstractContextManager[OutputFolder]:
    return output_folder(out, "results")


def check_points(folder: OutputFolder, names: Iterable[str], task: Task) -> None:
    """Refuse the folder now, if writing these points would replace a file of the user's."""
    for name in names:
        files = (f"{point_folder(name)}/{file}" for file in _POINT_FILES)
        folder.check([outputs_file(name, task), *files])


def earlier_results(
    folder: OutputFolder, overwrite: bool, objection: Callable[[Results], str | None]
) -> Results | None:
    """The results in the folder that are to be built on, or None if it is to be cleared.

    Refuses a folder that holds the user's files under our names, and without `overwrite`, one with
    results to which `objection` objects.
    """
    folder.check((FILE_NAME, FLOAT_OUTPUTS, *VIEWS))
    root, cure = folder.root, "choose another --out, or add --overwrite to replace"
    if overwrite or not (root / FILE_NAME).exists():
        return None
    try:
        earlier = read_results(root)
    except InputError as error:
        raise InputError(
            f"{root} holds a {FILE_NAME} that this release cannot read: {cure} it"
        ) from error
    if reason := objection(earlier):
        raise InputError(f"{root} holds results with {reason}: {cure} them")
    return earlier


def save(results: Results, folder: OutputFolder) -> None:
    folder.write(FILE_NAME, to_json(results.to_dict()) + "\n")


def read_results(path: str | Path) -> Results:
    """Read a results.json, or the one in a folder."""
    path, cure = results_file(path), f"give a {FILE_NAME} that hwsim wrote"
    text = read_text(path, _MAX_BYTES)
    try:
        # NaN and Infinity, which another program may have saved, are null in our own files.
        content = json.loads(text, parse_constant=lambda _: None)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}): {cure}") from error
    with prefix_errors(path):
        if isinstance(content, dict) and "format" in content:
            check_format(content["format"], FORMAT, "results")
        return validated(Results, content, missing=cure)


def results_file(path: str | Path) -> Path:
    path = Path(path).expanduser()
    return path / FILE_NAME if path.is_dir() else path


def to_json(value: Any, indent: str = "") -> str:
    """JSON with a key on each line and a list of numbers on one. What is not finite is null."""
    inner = indent + " "
    if isinstance(value, Mapping) and value:
        lines = (f"{inner}{to_json(key)}: {to_json(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list | tuple):
        separator = ", " if value and isinstance(value[0], Mapping) else ","
        return "[" + separator.join(to_json(item, indent) for item in value) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        return "null"
    return json.dumps(value, ensure_ascii=False)
