"""Plain-text corpora: UTF-8, one sentence a line, gzipped or not."""

import gzip
import re
import zlib
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from hwsim import progress
from hwsim.errors import InputError

FilePath = str | PathLike[str]

_GZIP_MAGIC = b"\x1f\x8b"
_MARKUP = re.compile(r"<(\?xml|(src|ref|tst)set|mteval|dataset|doc|seg|tmx)[\s>]", re.IGNORECASE)


def read_lines(path: FilePath) -> list[str]:
    """The sentences of a file, as `split_lines` gives them."""
    try:
        data = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from error
    return split_lines(data, str(path))


def split_lines(data: bytes, name: str) -> list[str]:
    """The sentences in `data`, with single spaces between words. `name` is for messages.

    Blank lines stay in place, so that parallel files stay aligned.
    """
    # Joining files with `cat` leaves their byte-order marks in the middle.
    text = _decode(_decompress(data, name), name).replace("\ufeff", "")
    # Not str.splitlines(): it also breaks at U+0085 and U+2028, which corpora have in sentences.
    line_end = "\n" if "\n" in text else "\r"
    lines = text.removesuffix(line_end).split(line_end) if text else []
    sentences = [" ".join(line.split()) for line in lines]
    if _MARKUP.match(next(filter(None, sentences), "")):
        raise InputError(
            f"{name} is SGML or XML, not plain text; extract its segments, one sentence a line"
        )
    return sentences


def read_parallel(paths: Sequence[FilePath]) -> list[list[str]]:
    """The sentences of files that translate each other line for line, one list for each file.

    Blank lines that only space the text out are dropped. Where the files are equally long, a line
    that is blank in only some of them is taken as a missing sentence, and stays.
    """
    files = [_without_trailing_blanks(read_lines(path)) for path in paths]
    for path, lines in zip(paths, files, strict=True):
        if not lines:
            raise InputError(f"{path} holds no text; give a file with one sentence a line")
    without_blanks = [list(filter(None, lines)) for lines in files]

    if not _equally_long(files):
        if _equally_long(without_blanks):
            return without_blanks
        counts = ", ".join(
            f"{path} has {len(lines)} lines" for path, lines in zip(paths, files, strict=True)
        )
        raise InputError(f"the files differ in length ({counts}); they must match line for line")

    rows = list(zip(*files, strict=True))
    gaps = [
        f"line {number} of {paths[row.index('')]} is blank but its counterpart is not"
        for number, row in enumerate(rows, 1)
        if any(row) and not all(row)
    ]
    if gaps and _equally_long(without_blanks):
        raise InputError(
            f"{gaps[0]}, so the files line up in two ways; "
            "remove the blank lines, or the whole pairs that lack a sentence"
        )
    if gaps:
        progress.note(f"warning: {gaps[0]} ({len(gaps)} such in all); check the alignment")
    return [list(lines) for lines in zip(*filter(any, rows), strict=True)]


def _equally_long(files: list[list[str]]) -> bool:
    return len(set(map(len, files))) == 1


def _without_trailing_blanks(lines: list[str]) -> list[str]:
    while lines and not lines[-1]:
        lines.pop()
    return lines


def _decompress(data: bytes, name: str) -> bytes:
    if not data.startswith(_GZIP_MAGIC):
        return data
    try:
        return gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name} is a damaged gzip file ({error}); copy it again") from error


def _decode(data: bytes, name: str) -> str:
    # UTF-16 without a byte-order mark can be valid UTF-8, so decoding alone would let it through.
    if b"\0" in data:
        raise InputError(
            f"{name} holds NUL bytes, so it is UTF-16, an archive or another binary format; "
            "save it as plain text in the UTF-8 encoding"
        )
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{name} is not UTF-8 (byte 0x{error.object[error.start]:02x} on line {line}); "
            "save it as plain text in the UTF-8 encoding"
        ) from error
