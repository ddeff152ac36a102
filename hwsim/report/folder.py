"""The folder that results go into. Other results in it are never replaced unasked."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from filelock import FileLock, Timeout

from hwsim.errors import InputError
from hwsim.report.results import FILE_NAME, Results, load_results, to_json
from hwsim.storage import remove_drafts, replacing

PAGE = "report.html"
CSV = "results.csv"
MARKDOWN = "results.md"
LATEX = "results.tex"
CHIP_LATEX = "chip.tex"
FIGURES = "figures"
FLOAT_TRANSLATIONS = "float32.txt"
_POINTS = "points"
_LOCK = ".hwsim.lock"
# A paper's folder has figures of its own, so ours are known one by one.
_FIGURE_FILES = tuple(
    f"{FIGURES}/{name}.{suffix}"
    for name in (
        *("tradeoff", "trials", "sensitivity", "layers"),
        *("energy", "cycles", "area", "memory", "quality"),
    )
    for suffix in ("svg", "pdf", "png")
)
_TABLES = (CSV, MARKDOWN, LATEX, CHIP_LATEX)
_OURS = (PAGE, *_TABLES, *_FIGURE_FILES, FLOAT_TRANSLATIONS, _POINTS, FILE_NAME)


def point_folder(name: str) -> str:
    return f"{_POINTS}/{name}"


@contextmanager
def holding(out: str | Path) -> Iterator[Path]:
    """Make the folder, see that it can be written, and keep other runs out of it meanwhile."""
    root = Path(out).expanduser()
    is_new = not root.exists()
    try:
        root.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=root).close()
    except OSError as error:
        raise InputError(
            f"cannot write into the folder {root}: {error.strerror}; choose another --out"
        ) from error
    # It is in the folder, so that it also keeps out a run with another cache or on another node.
    lock = FileLock(root / _LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise InputError(
            f"another run is writing into {root}: wait for it, or choose another --out"
        ) from error
    try:
        for place in (root, root / FIGURES, *root.glob(f"{_POINTS}/**/")):
            remove_drafts(place)
        yield root
    finally:
        (root / _LOCK).unlink(missing_ok=True)
        lock.release()
        if is_new and root.is_dir() and not any(root.iterdir()):
            root.rmdir()


def earlier_results(
    root: Path, overwrite: bool, objection: Callable[[Results], str | None]
) -> Results | None:
    """The results in the folder that are to be built on, or None if it is to be cleared.

    Refuses a folder that holds results to which `objection` objects, or a stranger's files under
    our names.
    """
    cure = "choose another --out, or add --overwrite to replace"
    present = [name for name in _OURS if (root / name).exists()]
    if overwrite or not present:
        return None
    if FILE_NAME not in present:
        raise InputError(f"{root} already holds {present[0]}, from no sweep: {cure} it")
    try:
        earlier = load_results(root)
    except InputError as error:
        raise InputError(
            f"{root} holds a {FILE_NAME} that this release cannot read: {cure} it"
        ) from error
    if reason := objection(earlier):
        raise InputError(f"{root} holds results with {reason}: {cure} them")
    return earlier


def clear(root: Path) -> None:
    """Remove what a sweep writes, and leave all else."""
    for path in (root / name for name in _OURS):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def save(results: Results, root: Path) -> None:
    write(root / FILE_NAME, to_json(results) + "\n")


def write(path: Path, content: str | bytes) -> None:
    # The name of a user's file may not be UTF-8, and that must not lose the run.
    data = content.encode(errors="replace") if isinstance(content, str) else content
    with replacing(path) as draft:
        draft.write_bytes(data)
