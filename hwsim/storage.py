"""Files that are never seen half written, and a cache of them keyed by content."""

import errno
import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path
from safetensors import SafetensorError

from hwsim import __version__

_DRAFT = "hwsim-draft"
_reading_only = ContextVar("reading_only", default=False)
_own_cache: ContextVar[tuple[Path, set[Path]] | None] = ContextVar("own_cache", default=None)


class NotCachedError(Exception):
    """Under `reading_only`, something would have had to be computed."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.stem[:32]}.{_DRAFT}-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        # Or a power cut could leave the name without the content.
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        # A failed write names no file, and the user has to know which disk is full.
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = str(path)
        raise
    except SafetensorError as error:  # how it reports a failed write
        raise OSError(errno.EIO, str(error), str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path, stem: str = "*") -> None:
    """Remove what a killed run left half written. The caller must keep other writers out."""
    for draft in folder.glob(f".{stem}.{_DRAFT}-*"):
        draft.unlink(missing_ok=True)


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


def cache_folder() -> Path:
    """`$HWSIM_CACHE`, or the user's cache folder. Deleting it loses only time."""
    if own := _own_cache.get():
        return own[0]
    return Path(os.environ.get("HWSIM_CACHE") or user_cache_path("hwsim"))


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


def cached_file(kind: str, key: str, suffix: str, write: Callable[[Path], None]) -> Path:
    """The cached file for `key`, which `write` makes first unless this release has made it."""
    return _entry(cache_folder() / __version__ / kind / f"{key[:32]}{suffix}", write)


def add_to_cache(name: str, content: bytes) -> None:
    """Take over the file at the path `name` of another machine's cache."""
    _entry(cache_folder() / name, lambda draft: draft.write_bytes(content))


def cached_json(kind: str, key: str, compute: Callable[[], Any]) -> Any:
    """The cached result of `compute`, as it reads back from JSON."""

    def write(path: Path) -> None:
        path.write_text(json.dumps(compute()), encoding="utf-8")

    path = cached_file(kind, key, ".json", write)
    try:
        return json.loads(path.read_bytes())
    except ValueError:  # cut short, as by a copy of the cache that was broken off
        path.unlink(missing_ok=True)
        return json.loads(cached_file(kind, key, ".json", write).read_bytes())


def _entry(path: Path, write: Callable[[Path], object]) -> Path:
    """Of several runs that want one file, one makes it while the others wait."""
    if not path.exists():
        if _reading_only.get():
            raise NotCachedError(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                remove_drafts(path.parent, path.stem)
                with replacing(path) as draft:
                    write(draft)
    if own := _own_cache.get():
        own[1].add(path)
    return path
