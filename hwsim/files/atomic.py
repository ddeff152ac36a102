"""Files that are never seen half written."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

_DRAFT = "hwsim-draft"


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which takes the place of `path` only once it is whole.

    It replaces whatever is there, so a path that a user chose goes through `ownership` instead.
    """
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


def remove_drafts(path: Path) -> None:
    """Remove what a killed run left of `path`. The caller must keep other writers of it out."""
    for draft in path.parent.glob(f".{path.stem[:32]}.{_DRAFT}-*{path.suffix}"):
        draft.unlink(missing_ok=True)
