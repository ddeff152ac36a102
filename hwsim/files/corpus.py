"""Plain-text corpora, with one sentence a line."""

import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from hwsim.errors import InputError
from hwsim.files import FilePath, read_text

MAX_LINES = 2_000_000
_MARKUP = re.compile(r"<(\?xml|(src|ref|tst)set|mteval|dataset|doc|seg|tmx)[\s>]", re.IGNORECASE)
# Far more than the 1,024 tokens of the longest source. A tokenizer needs gigabytes for a line of
# many megabytes, so the characters are counted first.
MAX_LINE_CHARACTERS = 32_768


def read_lines(path: FilePath) -> list[str]:
    """The sentences of a file, as `split_lines` gives them."""
    return split_lines(read_text(path), str(path))


def raw_lines(text: str, name: str) -> list[str]:
    """The lines of `text` without their ends, and otherwise as typed. `name` is for messages."""
    # Not str.splitlines(): it also breaks at U+0085 and U+2028, which corpora have in sentences.
    line_end = "\n" if "\n" in text else "\r"
    if text.count(line_end, 0, -1) >= MAX_LINES:
        raise InputError(f"{name} has more than {MAX_LINES:,} lines; give a part of it")
    lines = text.split(line_end)
    if not lines[-1]:
        lines.pop()
    check_lines(lines, name)
    # Joining files with `cat` leaves their byte-order marks in the middle.
    return [line.rstrip("\r").replace("\ufeff", "") for line in lines]


def split_lines(text: str, name: str) -> list[str]:
    """The sentences in `text`, with single spaces between words. `name` is for messages.

    Blank lines stay in place, so that parallel files stay aligned.
    """
    sentences = [" ".join(line.split()) for line in raw_lines(text, name)]
    if _MARKUP.match(next(filter(None, sentences), "")):
        raise InputError(
            f"{name} is SGML or XML, not plain text; extract its segments, one sentence a line"
        )
    return sentences


def read_parallel(paths: Sequence[FilePath], *, allow_gaps: bool = False) -> list[list[str]]:
    """The sentences of files that translate each other line for line, one list for each file.

    A line that is blank in every file is left out. One that is blank in only some is refused,
    unless `allow_gaps`, since the sentences after it may have shifted.
    """
    files = [read_lines(path) for path in paths]
    for path, lines in zip(paths, files, strict=True):
        if not any(lines):
            raise InputError(f"{path} holds no text; give a file with one sentence a line")
    for number, row in enumerate(zip_longest(*files), start=1):
        if not any(row):
            continue
        if None in row:
            counts = (
                f"{p} has {len(lines):,} lines" for p, lines in zip(paths, files, strict=True)
            )
            raise InputError(
                f"the files differ in length ({', '.join(counts)}); they must match line for line"
            )
        if "" in row and not allow_gaps:
            filled = next(path for path, line in zip(paths, row, strict=True) if line)
            raise InputError(
                f"line {number} is blank in {paths[row.index('')]} but not in {filled}; the files "
                "must match line for line, so remove a stray blank, or a pair that lacks a sentence"
            )
    rows = filter(any, zip(*files, strict=False))
    return [list(lines) for lines in zip(*rows, strict=True)]


def check_lines(lines: Iterable[str], name: str) -> None:
    """Refuse a line that is too long to tokenize. `name` says where the lines are from."""
    for number, line in enumerate(lines, start=1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"line {number} of {name} has {len(line):,} characters, and the limit is "
                f"{MAX_LINE_CHARACTERS:,}: put one sentence on each line"
            )
