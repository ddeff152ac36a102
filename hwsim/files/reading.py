"""Reading users' text, TOML and JSON, within stated limits."""

import gzip
import io
import json
import re
import tomllib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import IO, Any

from hwsim.errors import InputError

FilePath = str | PathLike[str]

MIB = 1 << 20
MAX_TEXT_BYTES = 64 * MIB
MAX_JSON_BYTES = 32 * MIB
MAX_TOML_BYTES = MIB // 4
MAX_NESTING = 32

_GZIP_MAGIC = b"\x1f\x8b"
_SAVE_AS_UTF8 = "save it as plain text in the UTF-8 encoding"


def read_text(path: FilePath, limit: int = MAX_TEXT_BYTES, errors: str = "strict") -> str:
    """The text of a file, as `decode_text` gives it."""
    try:
        with Path(path).expanduser().open("rb") as file:
            return decode_text(file, str(path), limit, errors)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from error


def decode_text(
    stream: IO[bytes], name: str, limit: int = MAX_TEXT_BYTES, errors: str = "strict"
) -> str:
    """UTF-8 text of at most `limit` bytes, gzipped or not, without its byte-order mark.

    Line ends stay as they are. `name` is for messages, and `errors` is that of `bytes.decode`.
    """
    data = stream.read(limit + 1)
    if data.startswith(_GZIP_MAGIC) and len(data) <= limit:
        try:
            data = gzip.open(io.BytesIO(data)).read(limit + 1)  # noqa: SIM115
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{name} is a damaged gzip file ({error}); copy it again") from error
    if len(data) > limit:
        raise InputError(
            f"{name} holds more than the limit of {limit / MIB:g} MiB; give a smaller file"
        )
    # UTF-16 without a byte-order mark can be valid UTF-8, so decoding alone would let it through.
    if b"\0" in data:
        raise InputError(
            f"{name} holds NUL bytes, so it is UTF-16, an archive or another binary format; "
            + _SAVE_AS_UTF8
        )
    try:
        return data.decode("utf-8-sig", errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        byte = error.object[error.start]
        raise InputError(
            f"{name} is not UTF-8 (byte 0x{byte:02x} on line {line}); {_SAVE_AS_UTF8}"
        ) from error


def read_json(path: FilePath) -> Any:
    """The content of a JSON file. NaN and Infinity, which other programs write, become None."""
    text = read_text(path, MAX_JSON_BYTES)
    try:
        content = json.loads(text, parse_constant=lambda _: None)
    except RecursionError:
        raise _too_deep(path) from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}): give the file as written") from error
    _check_nesting(content, path)
    return content


def read_toml(path: FilePath, kind: str) -> dict[str, Any]:
    """The content of a TOML file. `kind`, such as "design", is for messages."""
    text = read_text(path, MAX_TOML_BYTES)
    lines = text.split("\n")
    # tomllib's time and memory grow with the square of the parts of a dotted key.
    phrases = (phrase for line in lines for phrase in re.split("[=,]", line.partition("#")[0]))
    if any(phrase.count(".") > MAX_NESTING for phrase in phrases):
        raise _too_deep(path)
    try:
        content = tomllib.loads(text)
    except RecursionError:
        raise _too_deep(path) from None
    except ValueError as error:
        # Quoted as Python would, so that a no-break space or another unseen character shows.
        place = re.search(r"at line (\d+)", str(error))
        line = lines[int(place[1]) - 1 if place else -1].rstrip("\r")
        raise InputError(f"{path} is not valid TOML: {error}; mend {line[:80]!r}") from error
    if not content:
        raise InputError(f"{path} holds no settings: save the {kind} file again")
    _check_nesting(content, path)
    return content


def check_format(found: Any, known: int, kind: str) -> None:
    """Refuse a stored file whose format number this release does not read."""
    if type(found) is int and found > known:
        raise InputError(f"{kind} format {found} is newer than this release reads: upgrade hwsim")
    if type(found) is not int or found != known:
        raise InputError(f"{found!r} is not a {kind} format: write format = {known}")


@contextmanager
def prefix_errors(path: FilePath) -> Iterator[None]:
    """Put the file's name before any complaint about its content."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _check_nesting(content: Any, path: FilePath) -> None:
    level = [content]
    for _ in range(MAX_NESTING + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        level = [v for c in containers for v in (c.values() if isinstance(c, dict) else c)]
    if level:
        raise _too_deep(path)


def _too_deep(path: FilePath) -> InputError:
    return InputError(f"{path} is nested more than {MAX_NESTING} deep: check that it is the file")
