"""Decides which files hwsim may replace or remove: those that it wrote, and that are unchanged.

In an output folder, each job keeps a record of what it wrote, in the format of `sha256sum`. A file
that stands alone, such as a checkpoint, is known by its content.
"""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

from filelock import FileLock, Timeout

from hwsim import progress
from hwsim.errors import InputError
from hwsim.files.atomic import atomic_write, remove_drafts
from hwsim.files.reading import FilePath
from hwsim.files.recognition import SINGLE_FILES, unrecorded_files

Content = str | bytes | bytearray

_RECORD_LINE = re.compile(r"^([0-9a-f]{64})  (\w[^\r\n]*)", re.MULTILINE)


class OutputFolder:
    """One job's files in a folder that may also hold the user's. Names are relative to `root`."""

    def __init__(self, root: Path, job: str) -> None:
        self.root = root
        self._record = root / f".hwsim-{job}.sha256"
        # A name has two hashes while a new version replaces the old, so a kill loses neither.
        self._hashes: dict[str, set[str]] = defaultdict(set)
        if self._record.exists():
            text = self._record.read_text(encoding="utf-8", errors="replace")
            for digest, name in _RECORD_LINE.findall(text):
                if ".." not in Path(name).parts:
                    self._hashes[name].add(digest)
        else:
            for name in unrecorded_files(root, job):
                self._hashes[name].add(_sha256(root / name))

    def owns(self, name: str) -> bool:
        path = self.root / name
        is_plain_file = path.is_file() and not path.is_symlink()
        return name in self._hashes and is_plain_file and _sha256(path) in self._hashes[name]

    def check(self, names: Iterable[str]) -> None:
        """Refuse the folder if writing one of `names` would replace a file of the user's."""
        for name in names:
            path = self.root / name
            if os.path.lexists(path) and not self.owns(name):
                why = (
                    "was changed since hwsim wrote it" if name in self._hashes else "is not hwsim's"
                )
                raise InputError(
                    f"{path} {why} and would be lost: move it, or choose another --out"
                )
            for parent in Path(name).parents:
                if (self.root / parent).is_file():
                    raise InputError(
                        f"{self.root / parent} is a file, and hwsim needs a folder there: "
                        "move it, or choose another --out"
                    )

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a draft, which becomes the file `name` once it is whole."""
        remove_drafts(self.root / name)
        with atomic_write(self.root / name) as draft:
            yield draft
            self.check([name])
            self._add_to_record(name, _sha256(draft))

    def write(self, name: str, content: Content) -> Path:
        with self.writing(name) as draft:
            draft.write_bytes(_as_bytes(content))
        return self.root / name

    def replace_all(self, files: Mapping[str, Content], under: str = "") -> None:
        """Make these the job's only files whose names begin with `under`, or change nothing."""
        not_ours = [name for name in files if not self.owns(name)]
        # Such as a design.toml that the user edited, and from which these files were made.
        same = {name for name in not_ours if _holds(self.root / name, files[name])}
        self.check(name for name in not_ours if name not in same)
        self.clear(under, keep=files)
        for name, content in files.items():
            if name not in same:
                self.write(name, content)

    def clear(self, under: str = "", keep: Iterable[str] = ()) -> None:
        """Remove the job's files whose names begin with `under`. One that was changed stays."""
        for name in sorted(set(self._hashes).difference(keep)):
            if not name.startswith(under):
                continue
            if self.owns(name):
                (self.root / name).unlink()
                with suppress(OSError):  # at the first folder that holds something else
                    for parent in Path(name).parents[:-1]:
                        (self.root / parent).rmdir()
            elif (self.root / name).exists():
                progress.note(f"Kept {self.root / name}, which was changed since hwsim wrote it")
            del self._hashes[name]

    def _add_to_record(self, name: str, digest: str) -> None:
        if not self._record.exists():
            self._record.write_text(self._lines(), encoding="utf-8")
        self._hashes[name].add(digest)
        with self._record.open("a", encoding="utf-8") as record:
            record.write(f"{digest}  {name}\n")

    def _lines(self) -> str:
        named = sorted(self._hashes.items())
        return "".join(f"{digest}  {name}\n" for name, found in named for digest in sorted(found))

    def tidy_record(self) -> None:
        """Leave one line for each file that is still there."""
        if not self._record.exists():
            return
        for name, found in list(self._hashes.items()):
            if not (self.root / name).is_file():
                del self._hashes[name]
            elif len(found) > 1:
                self._hashes[name] = found & {_sha256(self.root / name)} or found
        with atomic_write(self._record) as draft:
            draft.write_text(self._lines(), encoding="utf-8")


@contextmanager
def output_folder(out: FilePath, job: str) -> Iterator[OutputFolder]:
    """Make the folder, see that it can be written, and keep out other runs of the same job."""
    root = Path(out).expanduser()
    if root.is_file():
        raise InputError(f"{out} is a file: give a folder")
    is_new = not root.exists()
    try:
        root.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=root).close()
    except OSError as error:
        raise InputError(
            f"cannot write into the folder {root}: {error.strerror}; choose another --out"
        ) from error
    # It is in the folder, so that it also keeps out a run with another cache or on another node.
    lock = FileLock(root / f".hwsim-{job}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise InputError(
            f"another run is writing into {root}: wait for it, or choose another --out"
        ) from error
    try:
        folder = OutputFolder(root, job)
        yield folder
        folder.tidy_record()
    finally:
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()
        if is_new and root.is_dir() and not any(root.iterdir()):
            root.rmdir()


@contextmanager
def output_file(out: FilePath, kind: str) -> Iterator[Path]:
    """Yield a draft of a `checkpoint` or a `design`, which replaces only one that hwsim wrote."""
    path = Path(out).expanduser()

    def check() -> None:
        if path.is_dir():
            raise InputError(f"{path} is a folder: give the name of a file")
        # An empty file, as mktemp makes, holds nothing to lose.
        is_ours = path.is_file() and (not path.stat().st_size or SINGLE_FILES[kind](path))
        if path.exists() and not is_ours:
            raise InputError(
                f"{path} is not a {kind} as hwsim wrote it, and would be lost: choose another name"
            )

    check()
    with atomic_write(path.resolve()) as draft:
        draft.touch()  # fails now, not after the work, if the place cannot be written
        yield draft
        check()


def _as_bytes(content: Content) -> bytes | bytearray:
    # The name of a user's file may not be UTF-8, and that must not lose the run.
    return content.encode(errors="replace") if isinstance(content, str) else content


def _holds(path: Path, content: Content) -> bool:
    return path.is_file() and _sha256(path) == hashlib.sha256(_as_bytes(content)).hexdigest()


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
