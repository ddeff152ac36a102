"""The cache: files keyed by their inputs and by the code that made them.

An entry is `RELEASE/KIND/KEY.SUFFIX`, with its checksum beside it. A damaged one is made again.
"""

import hashlib
import json
import os
import re
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from hwsim import __version__, parallel
from hwsim.errors import InputError
from hwsim.files import MIB, atomic_write, remove_drafts

DEFAULT_LIMIT_GB = 10
# Another run may be about to open an entry that it has just asked for.
_IN_USE_SECONDS = 60
_PACKAGES = ("hwsim", "hwsim_golden", "hwsim_rtl")
_SOURCE_SUFFIXES = (".py", ".c", ".h", ".cpp", ".v", ".jinja", ".toml")
_LIBRARIES = (
    *("amaranth", "cocotb", "numpy", "sacrebleu"),
    *("sentencepiece", "tokenizers", "torch", "transformers"),
)
# $HWSIM_CACHE may hold other files too. Only these are counted and removed.
_OUR_FILE = re.compile(r"\d+\.\d+\.\d+[^/]*/[\w-]+/\.?[0-9a-f]{32}\.[\w.-]+")
_CHECKSUM, _LOCK = ".crc32", ".lock"

_reading_only = ContextVar("reading_only", default=False)
_own_cache: ContextVar[tuple[Path, set[Path]] | None] = ContextVar("own_cache", default=None)


class NotCachedError(Exception):
    """Under `reading_only`, something would have had to be computed."""


class Entry(NamedTuple):
    path: Path
    size_bytes: int
    last_used: float

    @property
    def kind(self) -> str:
        return self.path.parent.name


def fingerprint(*parts: Any) -> str:
    """A SHA-256 over arrays, bytes and anything that JSON can hold."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            content: Any = np.ascontiguousarray(part).data
        else:
            content = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()


@cache
def code_digest() -> str:
    """A hash of hwsim's sources and of its libraries' versions. Every key covers it."""
    sources = []
    for package in _PACKAGES:
        spec = find_spec(package)
        assert spec and spec.origin
        paths = sorted(Path(spec.origin).parent.rglob("*"))
        sources += [path.read_bytes() for path in paths if path.suffix in _SOURCE_SUFFIXES]
    return fingerprint(*map(version, _LIBRARIES), *sources)


def cache_folder() -> Path:
    """`$HWSIM_CACHE`, or the user's cache folder."""
    if own := _own_cache.get():
        return own[0]
    return Path(os.environ.get("HWSIM_CACHE") or user_cache_path("hwsim")).expanduser()


def entry_path(kind: str, key: str, suffix: str) -> Path:
    return cache_folder() / __version__ / kind / (fingerprint(code_digest(), key)[:32] + suffix)


def cached_file(kind: str, key: str, suffix: str, write: Callable[[Path], None]) -> Path:
    """The cached file for `key`, which `write` makes first unless it is there and intact."""
    return _provide(entry_path(kind, key, suffix), write)


def cached_json(kind: str, key: str, compute: Callable[[], Any]) -> Any:
    """The cached result of `compute`, as it reads back from JSON."""

    def write(path: Path) -> None:
        path.write_text(json.dumps(compute()), encoding="utf-8")

    return json.loads(cached_file(kind, key, ".json", write).read_bytes())


def add_to_cache(name: str, content: bytes) -> None:
    """Take over the file at the path `name` of another machine's cache."""
    _provide(cache_folder() / name, lambda draft: draft.write_bytes(content))


def store(path: Path, write: Callable[[Path], object]) -> None:
    """Make or replace the entry at `path`."""
    limit = limit_bytes()
    with atomic_write(path) as draft:
        write(draft)
        path.with_suffix(_CHECKSUM).unlink(missing_ok=True)  # It may not be writable.
        path.with_suffix(_CHECKSUM).write_bytes(_checksum(draft))
    # Walking the cache for each of many small entries would cost more than making them.
    if path.stat().st_size >= MIB:
        _shrink(limit)


def is_intact(path: Path) -> bool:
    try:
        return path.with_suffix(_CHECKSUM).read_bytes() == _checksum(path)
    except OSError:  # It is missing, or cannot be read.
        return False


def remove(path: Path) -> None:
    for file in (path, path.with_suffix(_CHECKSUM), path.with_suffix(_LOCK)):
        file.unlink(missing_ok=True)


@contextmanager
def cache_in(folder: Path) -> Iterator[set[Path]]:
    """Give this thread another cache meanwhile. Yields the files of it that have been used."""
    used: set[Path] = set()
    token = _own_cache.set((folder, used))
    try:
        yield used
    finally:
        _own_cache.reset(token)


@contextmanager
def reading_only() -> Iterator[None]:
    """Meanwhile, in this thread, what the cache lacks raises `NotCachedError`."""
    token = _reading_only.set(True)
    try:
        yield
    finally:
        _reading_only.reset(token)


def limit_bytes() -> float:
    text = os.environ.get("HWSIM_CACHE_GB") or str(DEFAULT_LIMIT_GB)
    if not re.fullmatch(r"\d*\.?\d+", text.strip()):
        raise InputError(f"HWSIM_CACHE_GB cannot be {text!r}: give a number of GB, such as 20")
    return float(text) * 1e9


def entries() -> list[Entry]:
    """Every entry of every release, beginning with the one that has been unused for longest."""
    root, found = cache_folder(), []
    for path in root.glob("*/*/*"):
        is_ours = _OUR_FILE.fullmatch(path.relative_to(root).as_posix())
        if is_ours and path.suffix not in (_CHECKSUM, _LOCK):
            with suppress(FileNotFoundError):  # Another run has just removed it.
                status = path.stat()
                found.append(Entry(path, status.st_size, status.st_mtime))
    return sorted(found, key=lambda entry: entry.last_used)


def _shrink(size_bytes: float) -> None:
    """Remove the entries that have been unused for longest, until the rest fit in `size_bytes`."""
    found = entries()
    total = sum(entry.size_bytes for entry in found)
    for entry in found:
        is_in_use = time.time() - entry.last_used < _IN_USE_SECONDS
        if total <= size_bytes or is_in_use:
            return
        remove(entry.path)
        total -= entry.size_bytes


def _provide(path: Path, write: Callable[[Path], object]) -> Path:
    """Of several runs that want one file, one makes it while the others wait."""
    if not is_intact(path):
        if _reading_only.get():
            raise NotCachedError(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(path.with_suffix(_LOCK)):
            if not is_intact(path):
                remove_drafts(path)
                store(path, write)
    with suppress(OSError):  # A shared cache may be read-only.
        os.utime(path)
    if own := _own_cache.get():
        own[1].add(path)
    return path


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    lock = FileLock(path)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        with parallel.waiting():
            held = lock.acquire()
    with held:
        yield


def _checksum(path: Path) -> bytes:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(MIB):
            crc = zlib.crc32(block, crc)
        return f"{crc:08x} {file.tell()}\n".encode()
