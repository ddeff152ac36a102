"""Reading the TOML files that users write."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hwsim.errors import InputError


def read_toml(path: str | Path, kind: str) -> dict[str, Any]:
    """The content of a file. `kind`, such as "design", is for messages."""
    try:
        return tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(
            f"cannot read the {kind} file {path}: {error.strerror}; check the path"
        ) from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


def check_format(found: Any, known: int, kind: str) -> None:
    if type(found) is int and found > known:
        raise InputError(f"{kind} format {found} is newer than this release reads: upgrade hwsim")
    if type(found) is not int or found != known:
        raise InputError(f"{found!r} is not a {kind} format: write format = {known}")


@contextmanager
def naming(path: str | Path) -> Iterator[None]:
    """Put the file's name before any complaint about its content."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
