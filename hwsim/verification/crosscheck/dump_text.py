"""Finds the numbers in a memory file, a table or a simulator's log, without yet reading them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from hwsim.errors import InputError

DECIMAL = re.compile(r"[-+]?\d+(\.\d*)?(e[-+]?\d{1,3})?", re.ASCII)
_NUMBER = re.compile(
    rf"(0x|\d*'s?[hdb])?[0-9a-fxz][0-9a-fxz_]*|{DECIMAL.pattern}|nan|@[0-9a-f]+", re.ASCII
)
_COMMENT = re.compile(r"//[^\n]*|/\*.*?(\*/|\Z)", re.DOTALL)
# `y=5`, `y: 5` and `y[3][0] = 5`
_AFTER_LABEL = r"(?:\[\w{1,20}\]){0,3} {0,8}[=:] *([^\s,;]*)"

# A line's number, and its cells.
Row = tuple[int, list[str]]


@dataclass
class Words:
    """Lower-case words, and the line of each.

    `doubt` is a complaint about a line that was left out, but may be a damaged row of values. It
    holds if the words are too few for the tensor.
    """

    words: list[str] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubt: str = ""

    def refusal(self, word: str, complaint: str) -> InputError:
        return InputError(f"line {self.lines[self.words.index(word)]}: {word[:40]!r} {complaint}")


def split_words(text: str, is_csv: bool, width: int, size: int, column: str | None) -> Words:
    """The words of a tensor with `size` values in rows of `width`, or those of one `column`."""
    text, found = text.lower().replace("\N{MINUS SIGN}", "-"), Words()
    rows, is_csv = _rows(text, is_csv)
    column = column and column.strip().lower()
    if not any(any(cells) for _, cells in rows):
        raise InputError("it holds no values: dump the results again")
    if not column:
        rows = _whole_table(rows, is_csv, width, size, found)
    elif is_csv and any(column in cells for _, cells in rows):
        rows = _one_column(rows, column, is_csv, found)
    else:
        rows = _log_rows(text, column) or _one_column(rows, column, is_csv, found)
    for line, cells in rows:
        for place, cell in enumerate(cells, 1):
            if not cell:
                raise InputError(_empty_cell(line, f" in column {column or place}"))
            if not _is_number(cell):
                raise InputError(_not_a_number(line, cell))
        found.words += cells
        found.lines += [line] * len(cells)
    return found


def abridged(items: Sequence[str], most: int) -> str:
    shown = [item[:60] for item in items[:most]]
    return ", ".join([*shown, "..."] if len(items) > most else shown)


def _rows(text: str, is_csv: bool) -> tuple[list[Row], bool]:
    """The rows, and whether they are CSV: so named, or with a delimiter on most lines."""
    lines = [line.strip() for line in _COMMENT.sub(_blanked, text).split("\n")]
    counts = {mark: sum(mark in line for line in lines) for mark in ";\t,"}
    delimiter = max(counts, key=counts.__getitem__)
    is_delimited = 2 * counts[delimiter] > sum(map(bool, lines))
    if not (is_csv or is_delimited):
        return [(number, line.split()) for number, line in enumerate(lines, 1) if line], False
    del lines
    reader = csv.reader(
        # Spaces after a closing quote are harmless. A quote that never closes would swallow rows.
        io.StringIO(re.sub(r'" +(?=[,;\t\n]|\Z)', '"', text.rstrip("\n"))),
        strict=True,
        delimiter=delimiter if counts[delimiter] else ",",
        skipinitialspace=True,
    )
    rows, start = [], 1
    try:
        for cells in reader:
            rows.append((start, [cell.strip() for cell in cells]))
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {start} is not valid CSV ({error}): check its quotes") from error
    return rows, True


def _blanked(comment: re.Match[str]) -> str:
    """What stands in a comment's place. A `/*` that never ends is no comment."""
    return comment[0] if comment[1] == "" else " " + "\n" * comment[0].count("\n")


def _log_rows(text: str, label: str) -> list[Row]:
    """A row for each `label=value`."""
    if label.isdecimal():
        return []
    pattern = re.compile(rf"(?<!\w){re.escape(label)}{_AFTER_LABEL}")
    lines = enumerate(text.split("\n"), 1)
    return [(number, [value]) for number, line in lines for value in pattern.findall(line)]


def _one_column(rows: list[Row], column: str, is_csv: bool, found: Words) -> list[Row]:
    """What the other columns hold does not matter."""
    if column.isdecimal():
        place, width = int(column[:9]) - 1, _usual_width(rows)
        if not 0 <= place < width:
            raise _which_column(rows, column)
    else:
        header = next((n for n, (_, cells) in enumerate(rows) if column in cells), None)
        if header is None:
            raise _which_column(rows, column)
        names, rows = rows[header][1], rows[header + 1 :]
        if names.count(column) > 1:
            raise InputError(f"several columns are named {column!r}: give --column its number")
        place, width = names.index(column), len(names)

    def cell(cells: list[str]) -> str:
        return cells[place] if place < len(cells) else ""

    def holds_value(cells: list[str]) -> bool:
        if cell(cells):
            return _is_number(cell(cells))
        # Its cell is empty, or it is a title with few words.
        return _are_numbers(cells) or (is_csv and any(map(DECIMAL.fullmatch, cells)))

    body = _body(rows, [holds_value(cells) for _, cells in rows], width, found, place)
    # A cell too many, or one too few between spaces, moves the others along.
    moved = [row for row in body if any(row[1][width:]) or (len(row[1]) < width and not is_csv)]
    _check_widths(moved, width)
    return [(line, [cell(cells)]) for line, cells in body]


def _whole_table(rows: list[Row], is_csv: bool, width: int, size: int, found: Words) -> list[Row]:
    """The rows of values, without titles, a header or an index column."""
    if is_csv:
        # A spreadsheet pads every row alike.
        used = sorted({n for _, cells in rows for n, cell in enumerate(cells) if cell})
        if used and (used[0] > 0 or used[-1] + 1 < _usual_width(rows)):
            found.doubt = "its first or last column is empty: fill it in, with x if it is unknown"
            rows = [(line, cells[used[0] : used[-1] + 1]) for line, cells in rows]
    numeric = [_are_numbers(cells) for _, cells in rows]
    if not any(numeric) and _usual_width(rows) > 1:
        line, cells = rows[-1]
        if any(map(DECIMAL.fullmatch, cells)):
            raise InputError(_not_a_number(line, next(c for c in cells if c and not _is_number(c))))
        raise _which_column(rows, None)
    body = _body(rows, numeric, _usual_width(rows), found)
    cells_wide = len(body[0][1])
    if is_csv and _is_numbered_header(body, width, size):
        found.notes.append(f"line {body.pop(0)[0]} taken as a header")
    if cells_wide == 1 or any(cells[0].startswith("@") for _, cells in body):
        return body
    if (cells_wide == width + 1 or len(body) * (cells_wide - 1) == size) and (
        len(body) * cells_wide != size and _counts_up([cells[0] for _, cells in body])
    ):
        found.notes.append("the first column taken as row numbers")
        body, cells_wide = [(line, cells[1:]) for line, cells in body], cells_wide - 1
    has_header = any(len(cells) == cells_wide for line, cells in rows if line < body[0][0])
    is_tensor = cells_wide == 1 or len(body) * cells_wide == size
    if not is_tensor and (len(body) >= size or (is_csv and has_header and cells_wide != width)):
        raise _which_column(rows, None)
    if is_csv and sum(len(cells) for _, cells in body) != size:
        _check_widths([row for row in body if len(row[1]) != cells_wide], cells_wide)
    return body


def _body(
    rows: list[Row], holds_values: list[bool], width: int, found: Words, place: int | None = None
) -> list[Row]:
    """The rows from the first with values to the last. Text may stand above and below them."""
    if not any(holds_values):
        raise InputError("it holds no values: write plain integers, without grouping or units")
    first, end = holds_values.index(True), len(rows) - holds_values[::-1].index(True)
    for line, cells in (*rows[:first][-1:], *rows[end:][:1]):
        chosen = cells if place is None else cells[place : place + 1]
        if not any(cells) or (len(cells) == width and "" in chosen):
            found.doubt = _empty_cell(line)
        elif len(cells) == width and (text := [cell for cell in chosen if not _is_number(cell)]):
            found.doubt = _not_a_number(line, text[0])
    if blank := [line for line, cells in rows[first:end] if not any(cells)]:
        found.doubt = _empty_cell(blank[0])
    if outside := [str(line) for line, cells in (*rows[:first], *rows[end:]) if any(cells)]:
        found.notes.append(f"text left out at line {abridged(outside, 5)}")
    return [row for row in rows[first:end] if any(row[1])]


def _check_widths(ragged: list[Row], width: int) -> None:
    if ragged:
        line, cells = ragged[0]
        raise InputError(f"line {line} has {len(cells)} cells, not {width}: mend that line")


@lru_cache(1 << 16)
def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _are_numbers(cells: list[str]) -> bool:
    return any(cells) and all(_is_number(cell) for cell in cells if cell)


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(cells) for _, cells in rows if any(cells))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _is_numbered_header(body: list[Row], width: int, size: int) -> bool:
    """Whether the first row is names that read as numbers, such as 0, 1 or c0, c1."""
    names = body[0][1]
    numbers = [name.lstrip("abcdefxz") for name in names[-width:]]
    if len(names) < 2 or len(body) < 2 or not _counts_up(numbers):
        return False
    return not names[0] or (len(body) - 1) * width == size


def _counts_up(cells: list[str]) -> bool:
    return any(all(cell == str(n) for n, cell in enumerate(cells, start)) for start in (0, 1))


def _empty_cell(line: int, where: str = "") -> str:
    return f"line {line} has an empty cell{where}: fill it in, with x if it is unknown"


def _not_a_number(line: int, cell: str) -> str:
    return (
        f"line {line}: {cell[:40]!r} is not a number: write plain integers, without grouping, "
        "and choose the results among other text with --column"
    )


def _which_column(rows: list[Row], asked: str | None) -> InputError:
    width = _usual_width(rows)
    names = next((cells for _, cells in rows if len(cells) == width and all(cells[-1:])), [])
    if labels := re.findall(r"\b([a-z_]\w{0,60})" + _AFTER_LABEL, " ".join(names[:50])[:1000]):
        names = [label for label, _ in labels]
    elif any(DECIMAL.fullmatch(name) for name in names):
        names = [str(n + 1) for n in range(min(width, 9))]
    problem = f"it has no column {asked!r}" if asked else "it has several columns, or other text"
    return InputError(f"{problem}: choose the results from {abridged(names, 8)} with --column")
