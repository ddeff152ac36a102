"""Files that are never seen half written, and a cache of them keyed by content."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from hwsim import __version__


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    finally:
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
    return Path(os.environ.get("HWSIM_CACHE") or user_cache_path("hwsim"))


def cached_file(kind: str, key: str, suffix: str, write: Callable[[Path], None]) -> Path:
    """The cached file for `key`, which `write` makes first unless this release has made it."""
    path = cache_folder() / __version__ / kind / f"{key[:32]}{suffix}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                with replacing(path) as draft:
                    write(draft)
    return path


def cached_json(kind: str, key: str, compute: Callable[[], Any]) -> Any:
    """The cached result of `compute`, as it reads back from JSON."""

    def write(path: Path) -> None:
        path.write_text(json.dumps(compute()), encoding="utf-8")

    return json.loads(cached_file(kind, key, ".json", write).read_text(encoding="utf-8"))
