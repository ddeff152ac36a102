"""Finds the numbers in a simulator's log, a table or a memory file, without yet reading them."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from statistics import multimode

from hwsim.errors import InputError
from hwsim.progress import abridged

DECIMAL = re.compile(r"[-+]?\d+(\.\d*)?(e[-+]?\d{1,3})?", re.ASCII)
HEX_PREFIX = re.compile(r"^(0x|\d*'s?h)(?=[0-9a-fxz])")
_NUMBER = re.compile(
    rf"(0x|\d*'s?h)?[0-9a-fxz][0-9a-fxz_]*|{DECIMAL.pattern}|nan|@[0-9a-f]+", re.ASCII
)
_COMMENT = re.compile(r"//[^\n]*|/\*.*?(\*/|\Z)", re.DOTALL)
# What follows the name in `y=5`, `y: 5` and `y[3][0] = 5`.
_LOGGED_VALUE = r"(?:\[\w{1,20}\]){0,3} {0,8}[=:] *([^\s,;]*)"

# A line's number, and its cells.
Row = tuple[int, list[str]]


@dataclass
class Words:
    """Lower-case words, and the first line of each.

    `doubt` is a complaint about a line that was left out, but may be a damaged row of values. It
    holds if the words are too few for the tensor.
    """

    words: list[str] = field(default_factory=list)
    first_line: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    doubt: str | None = None

    def refusal(self, word: str, complaint: str) -> InputError:
        return InputError(f"line {self.first_line[word]}: {word[:40]!r} {complaint}")


def find_words(text: str, is_csv: bool, width: int, size: int, column: str | None) -> Words:
    """The words of a tensor with `size` values in rows of `width`, or those of one `column`."""
    text, found = text.lower().replace("\N{MINUS SIGN}", "-"), Words()
    rows, is_csv = _split(text, is_csv)
    column = (column or "").strip().lower()
    if not column:
        rows = _whole_table(rows, is_csv, width, size, found)
    elif is_csv and any(column in cells for _, cells in rows):
        rows = _one_column(rows, is_csv, column, found)
    else:
        rows = _logged(text, column) or _one_column(rows, is_csv, column, found)
    for line, cells in rows:
        if complaint := _complaint(line, cells):
            raise InputError(complaint)
        found.words += cells
        for cell in cells:
            found.first_line.setdefault(cell, line)
    return found


def _split(text: str, is_csv: bool) -> tuple[list[Row], bool]:
    """The rows, and whether they are CSV: so named, or with a delimiter on most lines."""
    lines = [line.strip() for line in _COMMENT.sub(_blanked, text).split("\n")]
    counts = {mark: sum(mark in line for line in lines) for mark in ";\t,"}
    delimiter = max(counts, key=counts.__getitem__)
    if not is_csv and 2 * counts[delimiter] <= sum(map(bool, lines)):
        return [(number, line.split()) for number, line in enumerate(lines, 1) if line], False
    del lines
    # Spaces after a closing quote are harmless. A quote that never closes would swallow rows.
    file = io.StringIO(re.sub(r'" +(?=[,;\t\n]|\Z)', '"', text.rstrip("\n")))
    reader = csv.reader(file, strict=True, delimiter=delimiter, skipinitialspace=True)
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


def _logged(text: str, name: str) -> list[Row]:
    """A row for each `name=value`."""
    if name.isdecimal():
        return []
    pattern = re.compile(rf"(?<!\w){re.escape(name)}{_LOGGED_VALUE}")
    lines = enumerate(text.split("\n"), 1)
    return [(number, [value]) for number, line in lines for value in pattern.findall(line)]


def _one_column(rows: list[Row], is_csv: bool, column: str, found: Words) -> list[Row]:
    """What the other columns hold does not matter."""
    header = next((n for n, (_, cells) in enumerate(rows) if column in cells), None)
    if column.isdecimal() and 0 < int(column[:9]) <= _usual_width(rows):
        place, width = int(column[:9]) - 1, _usual_width(rows)
    elif column.isdecimal() or header is None:
        raise _which_column(rows, f"it has no column {column!r}")
    else:
        names, rows = rows[header][1], rows[header + 1 :]
        if names.count(column) > 1:
            raise InputError(f"several columns are named {column!r}: give --column its number")
        place, width = names.index(column), len(names)
    body = _body(rows, is_csv, width, slice(place, place + 1), found)
    # A cell too many, or one too few between spaces, moves the others along.
    moved = (row for row in body if any(row[1][width:]) or (len(row[1]) < width and not is_csv))
    _check_widths(moved, width)
    return [(line, cells[place : place + 1]) for line, cells in body]


def _whole_table(rows: list[Row], is_csv: bool, width: int, size: int, found: Words) -> list[Row]:
    """The rows of values, without titles, a header or an index column."""
    # A spreadsheet pads every row alike.
    used = {n for _, cells in rows for n, cell in enumerate(cells) if cell}
    if _usual_width(rows) > max(used) + 1 or min(used) > 0:
        found.doubt = "its first or last column is empty: fill it in, with x if it is unknown"
        filled = slice(min(used), max(used) + 1)
        rows = [(line, cells[filled]) for line, cells in rows]
    body = _body(rows, is_csv, _usual_width(rows), slice(None), found)
    if is_csv and _is_numbered_header(body, width, size):
        found.notes.append(f"line {body.pop(0)[0]} taken as a header")
    columns, firsts = len(body[0][1]), [cells[0] for _, cells in body]
    has_index = is_csv and columns == width + 1 and len(body) > 1 and _counts_up(firsts)
    fits = sum(len(cells) for _, cells in body) == size
    if columns == 1 or "@" in "".join(firsts) or (fits and not has_index):
        return body
    if is_csv:
        _check_widths(body, columns)
    if (columns == width + 1 or len(body) * (columns - 1) == size) and _counts_up(firsts):
        found.notes.append("the first column taken as row numbers")
        return [(line, cells[1:]) for line, cells in body]
    if len(body) >= size or (is_csv and columns != width):
        if found.doubt and len(body) * width < size:
            raise InputError(f"it has too few rows, and {found.doubt}")
        raise _which_column(rows, f"its {len(body)} rows of {columns} are not the tensor's shape")
    return body


def _is_numbered_header(body: list[Row], width: int, size: int) -> bool:
    """Whether the first row is names that read as numbers, such as 0, 1 or c0, c1."""
    names = body[0][1]
    if len(names) < 2 or len(body) < 2 or (names[0] and (len(body) - 1) * width != size):
        return False
    return _counts_up([name.lstrip("abcdefxz") for name in names[-width:]])


def _body(rows: list[Row], is_csv: bool, width: int, chosen: slice, found: Words) -> list[Row]:
    """The rows from the first with values to the last. Text may stand above and below them."""

    def holds_values(cells: list[str]) -> bool:
        if any(cells[chosen]):
            return all(_is_number(cell) for cell in cells[chosen] if cell)
        return is_csv and any(map(DECIMAL.fullmatch, cells))

    places = [n for n, (_, cells) in enumerate(rows) if holds_values(cells)]
    if not places:
        raise _which_column(rows, "it has no row of plain numbers")
    above, body, below = rows[: places[0]], rows[places[0] : places[-1] + 1], rows[places[-1] + 1 :]
    for line, cells in (*above[-1:], *below[:1], *body):
        if not any(cells) or (len(cells) == width and not holds_values(cells)):
            found.doubt = _complaint(line, cells[chosen])
    if titles := [str(line) for line, cells in (*above, *below) if any(cells)]:
        found.notes.append(f"text left out at line {abridged(titles, 5)}")
    return [(line, cells) for line, cells in body if any(cells)]


def _complaint(line: int, cells: list[str]) -> str | None:
    """What is wrong with a row of values, if anything."""
    if not cells or "" in cells:
        return f"line {line} has an empty cell: fill it in, with x if it is unknown"
    if text := next((cell for cell in cells if not _is_number(cell)), None):
        cure = "write plain integers, and choose the results among other text with --column"
        return f"line {line}: {text[:40]!r} is not a number: {cure}"
    return None


def _check_widths(rows: Iterable[Row], width: int) -> None:
    for line, cells in rows:
        if len(cells) != width:
            raise InputError(f"line {line} has {len(cells)} cells, not {width}: mend that line")


@lru_cache(1 << 16)
def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _usual_width(rows: list[Row]) -> int:
    if not (widths := multimode(len(cells) for _, cells in rows if any(cells))):
        raise InputError("it holds no values: dump the results again")
    return max(widths)


def _counts_up(cells: list[str]) -> bool:
    if not all(map(DECIMAL.fullmatch, cells)):
        return False
    return any(all(float(cell) == n for n, cell in enumerate(cells, start)) for start in (0, 1))


def _which_column(rows: list[Row], problem: str) -> InputError:
    width = _usual_width(rows)
    line, cells = next(row for row in rows if len(row[1]) == width and any(row[1]))
    return InputError(
        f"{problem} (line {line} is {abridged(cells, 8)}): write plain integers, or choose the "
        "results with --column, by a name or a number from 1"
    )
