"""Reading the TOML files that users write."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hwsim.errors import InputError


def read_toml(path: str | Path, kind: str) -> dict[str, Any]:
    """The content of a file. `kind`, such as "design", is for messages."""
    try:
        text = Path(path).expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(
            f"cannot read the {kind} file {path}: {error.strerror}; check the path"
        ) from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    try:
        content = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # Quoted as Python would, so that a no-break space or another unseen character shows.
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1]
        raise InputError(f"{path} is not valid TOML: {error}; mend {line[:80]!r}") from error
    if not content:
        raise InputError(f"{path} holds no settings: save the {kind} file again")
    return content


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
