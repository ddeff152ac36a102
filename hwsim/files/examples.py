"""A classifier's examples: a TSV or CSV file with a `label` column and one or two of text."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from hwsim.errors import InputError
from hwsim.files import FilePath, read_text
from hwsim.files.corpus import MAX_LINE_CHARACTERS, MAX_LINES, split_lines
from hwsim.progress import abridged

_LABEL = "label"
# A spreadsheet may have a title and a few notes above its header.
_MOST_LINES_ABOVE = 10
_INDEX = re.compile(r"(.*\b)?(id|idx|index)|unnamed: \d+|")
_NUMBER = re.compile(r"[-+]?[\d.,]*")
# These are known by name, so they may stand in any order and beside other columns.
_PAIRS = (
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("premise", "hypothesis"),
    ("text", "text pair"),
    ("text a", "text b"),
    ("text1", "text2"),
)
_HALF_OF_A_PAIR = re.compile(r"(sentence|question|text)[12]|premise|hypothesis")
# A field as a spreadsheet writes it: wholly in quotes, with those inside doubled, or with none.
_QUOTED_TSV = re.compile(r'(?:(?: *+"(?:[^"\t]++|"")*+"|[^"\t\r\n]*+)(?:[\t\r\n]|\Z))*+')


class LabelledText(NamedTuple):
    """`texts` has one text or a pair. `label` indexes the model's labels."""

    texts: tuple[str, ...]
    label: int


class _Row(NamedTuple):
    line: int
    texts: tuple[str, ...]
    label: str


def read_examples(path: FilePath, labels: Sequence[str]) -> list[LabelledText]:
    """The rows of the file. Its labels are the model's `labels`, or their numbers from 0."""
    rows = _rows(read_text(path), path)
    if rows is None:
        raise InputError(
            f"{path} has no header with a {_LABEL} column: give a TSV or CSV file whose first "
            f"line names its columns, such as sentence and {_LABEL}"
        )
    known = {name.casefold(): number for number, name in enumerate(labels)}
    # Names may be numerals themselves, and are then not mixed with numbers.
    if not all(name.isdecimal() for name in labels):
        known = {str(number): number for number in range(len(labels))} | known
    examples = []
    for line, texts, label in rows:
        spelt = re.sub(r"^(\d+)[.,]0+$", r"\1", label).casefold()
        if spelt not in known:
            raise InputError(
                f"line {line} of {path} has the label {label[:40]!r}: write one of the model's "
                f"({abridged(labels, 10)}), or its number from 0 to {len(labels) - 1}"
            )
        examples.append(LabelledText(texts, known[spelt]))
    return examples


def read_texts(path: FilePath) -> list[tuple[str, ...]]:
    """The texts of a file of examples, whatever their labels, or else the lines of a plain file."""
    text = read_text(path)
    if (rows := _rows(text, path)) is not None:
        return [row.texts for row in rows]
    return [(line,) for line in split_lines(text, str(path)) if line]


def _rows(text: str, path: FilePath) -> list[_Row] | None:
    """None if the text has no header."""
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise InputError(f"{path} has more than {MAX_LINES:,} lines; give a part of it")
    lines = io.StringIO(text, newline="")
    for above, line in enumerate(islice(lines, _MOST_LINES_ABOVE + 1)):
        for separator in "\t,;":
            cells = csv.reader(
                [line[:MAX_LINE_CHARACTERS]], delimiter=separator, skipinitialspace=True
            )
            header = [" ".join(cell.replace("_", " ").lower().split()) for cell in next(cells)]
            if _LABEL in header and len(header) > 1:
                body = _cells(lines.read(), separator, len(header), above + 1, path)
                return _labelled(header, body, path)
    return None


def _cells(
    body: str, separator: str, columns: int, above: int, path: FilePath
) -> dict[int, list[str]]:
    """The cells of each row that is not blank, by the number of its line."""
    # GLUE's TSV files quote nothing, so a quotation mark there is part of the text.
    is_bare = separator == "\t" and not _QUOTED_TSV.fullmatch(body)
    reader = csv.reader(
        (line.rstrip(" \r\n") + "\n" for line in io.StringIO(body, newline="")),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if is_bare else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,  # A quote that is left open would swallow the rows after it.
    )
    rows, line = {}, above + 1
    try:
        for row in reader:
            cells = [unicodedata.normalize("NFC", " ".join(cell.split())) for cell in row]
            if any(cells[columns:]):
                raise InputError(
                    f"line {line} of {path} has {len(cells)} cells, and the header has {columns}: "
                    f"put a text that holds {separator!r} in double quotes, or remove that from it"
                )
            if any(cells):
                rows[line] = cells + [""] * (columns - len(cells))
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"line {line} of {path} cannot be read ({error}): put a text that holds a quotation "
            "mark in double quotes, and double the mark"
        ) from error
    if not rows:
        raise InputError(f"{path} has a header and no examples: add one on each line")
    return rows


def _labelled(header: list[str], cells: dict[int, list[str]], path: FilePath) -> list[_Row]:
    columns, label = _text_columns(header, list(cells.values()), path), header.index(_LABEL)
    rows = [_Row(line, tuple(row[n] for n in columns), row[label]) for line, row in cells.items()]
    for row in rows:
        if not all(row.texts):
            name = header[columns[row.texts.index("")]]
            raise InputError(f"line {row.line} of {path} has no {name}: fill it in, or remove it")
    return rows


def _text_columns(header: list[str], rows: list[list[str]], path: FilePath) -> list[int]:
    for pair in _PAIRS:
        if set(pair) <= set(header):
            return [header.index(name) for name in pair]
    columns = [
        n
        for n, name in enumerate(header)
        if name not in (_LABEL, "label text", "label name")
        and not _INDEX.fullmatch(name)
        and not all(_NUMBER.fullmatch(row[n]) for row in rows)
    ]
    names = [header[n] for n in columns]
    if not columns:
        raise InputError(f"{path} has no column of text beside its {_LABEL}: add a sentence column")
    if len(names) == 1 and _HALF_OF_A_PAIR.fullmatch(names[0]):
        raise InputError(f"{path} has {names[0]} alone: add the pair's other text, or name it text")
    # Beside a column that is plainly the text, another may as well be a remark as a second text.
    if len(columns) > 2 or (len(columns) == 2 and {"sentence", "text"} & set(names)):
        raise InputError(
            f"it is not clear which columns of {path} the model is to read ({abridged(names, 6)}): "
            "remove the others, or name a pair sentence1 and sentence2"
        )
    return columns
