"""Finds the numbers in a memory file, a simulator's log or a table, without yet reading them."""

import csv
import math
import re
from dataclasses import dataclass, field
from itertools import pairwise

from hwsim.errors import InputError

DECIMAL = re.compile(r"[-+]?\d+(\.\d*)?(e[-+]?\d{1,3})?", re.ASCII)
UNKNOWN = re.compile(r"[xz]+|nan")
_NUMBER = re.compile(rf"-?(0x|\d*'s?[hdb])?[0-9a-fxz][0-9a-fxz_]*|{DECIMAL.pattern}|nan", re.ASCII)
_ADDRESS = re.compile(r"@[0-9a-f]+")
# `y = 5`, `y[3]: 5` and `y[0][1]=5`
_LABELLED = re.compile(r"([a-z_][\w.]*)(?:\s*\[[^\]]*\])*\s*[=:]\s*([^\s,;]+)")
# `3: 5` and `[3] 5`
_NUMBERED = re.compile(r"^(\[\s*\w+\s*\]\s*[=:]?|[0-9a-f]+\s*:)\s*(?=[-\w])")
_CHATTER = re.compile(r"(vcd|fst|lxt2?) (info|warning)|warning:|%warning|- \D|.*\$(finish|stop)")
_MAX_ADDRESS = 1 << 26

Row = tuple[int, list[str]]


@dataclass
class Words:
    """Lower-case words, and the line of each. `is_memory` tells of `$writememh`'s marks."""

    words: list[str] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_memory: bool = False

    def refusal(self, word: str, complaint: str) -> InputError:
        return InputError(f"line {self.lines[self.words.index(word)]}: {word[:40]!r} {complaint}")


def split_words(text: str, width: int, shape: tuple[int, ...], column: str | None) -> Words:
    """A table is expected to be `width` cells wide, unless `column` chooses one of them."""
    text = text.lower().replace("\N{MINUS SIGN}", "-")
    found = Words(is_memory=bool(re.match(r"// 0x0+\s", text)))
    lines = _lines(text)
    rows = _rows(lines)
    column = column and column.strip().lower()
    has_numbers = any(_are_numbers(cells) for _, cells in rows)
    labelled = _labelled(lines) if column or not has_numbers else {}
    if labelled and (column in labelled or not (has_numbers or _place_of(column, rows))):
        rows = _one_label(labelled, column)
    elif rows:
        size = math.prod(shape)
        rows = _table(_one_column(rows, column) if column else rows, width, size, found.notes)

    for line, cells in rows:
        for cell in cells:
            if cell[0] == "@":
                _move(found, int(cell[1:], 16), line)
            else:
                found.words.append(cell)
                found.lines.append(line)
    if not found.words:
        raise InputError("it holds no values")
    return found


def _lines(text: str) -> list[tuple[int, str]]:
    """Each line that has content, with its number."""
    text = re.sub(r"(?s)/\*.*?\*/", lambda comment: "\n" * comment[0].count("\n") or " ", text)
    lines = [
        (n, line.strip(" \xa0\x1a\ufeff\u200b")) for n, line in enumerate(text.splitlines(), 1)
    ]
    # Questa puts # before every line of its transcript. Elsewhere, # starts a comment.
    transcript = all(line[0] == "#" for _, line in lines if line)
    kept = []
    for n, line in lines:
        if not line.isalnum():
            line = re.sub(r"(//|#(?![a-z/0]+[!?]|n/a)).*", "", line[transcript:]).strip(" ")
            if _CHATTER.match(line) or line.startswith("sep="):
                continue
        if line.strip():
            kept.append((n, line))
    return kept


def _rows(lines: list[tuple[int, str]]) -> list[Row]:
    # The middle of the file is data, whatever titles and footers there are.
    middle = lines[len(lines) // 2][1] if lines else ""
    delimiter = next((mark for mark in ";\t|," if mark in middle.strip(" ;")), "")
    rows = []
    for n, line in lines:
        if line.isalnum():
            rows.append((n, [line]))
            continue
        line = re.sub(r"[][{}]", " ", _NUMBERED.sub("", line))
        if delimiter:
            [cells] = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
            cells = [cell.strip() for cell in cells]
        else:
            cells = [cell.strip('"') for cell in line.rstrip(",;").split()]
        if any(cells):
            rows.append((n, cells))
    # Empty cells at a row's end are padding, unless the next row has a number in that column.
    for (_, cells), (_, below) in pairwise([*rows, (0, [])]):
        if cells[-1] or (len(below) == len(cells) and below[-1] and _are_numbers(cells + below)):
            continue
        while not cells[-1]:
            cells.pop()
    return rows


def _are_numbers(cells: list[str]) -> bool:
    return all(not cell or _NUMBER.fullmatch(cell) or _ADDRESS.fullmatch(cell) for cell in cells)


def _labelled(lines: list[tuple[int, str]]) -> dict[str, list[Row]]:
    labels: dict[str, list[Row]] = {}
    for n, line in lines:
        for label, value in _LABELLED.findall(line):
            if _NUMBER.fullmatch(value) or label in labels:
                labels.setdefault(label, []).append((n, [value]))
    return labels


def _one_label(labels: dict[str, list[Row]], column: str | None) -> list[Row]:
    if column is None and len(labels) == 1:
        [column] = labels
    if column not in labels:
        raise _which_column(list(labels), column)
    for row in labels[column]:
        if not _are_numbers(row[1]):
            raise _not_a_number(row)
    return labels[column]


def _place_of(column: str | None, rows: list[Row]) -> tuple[int, int] | None:
    """The first row below the header that names `column`, and its place in a row."""
    if column and column.isdecimal():
        lengths = (len(cells) for _, cells in rows)
        return (0, int(column) - 1) if 0 < int(column) <= max(lengths, default=0) else None
    headers = ((n + 1, cells.index(column)) for n, (_, cells) in enumerate(rows) if column in cells)
    return next(headers, None)


def _one_column(rows: list[Row], column: str) -> list[Row]:
    """What the other columns hold does not matter."""
    width = len(rows[len(rows) // 2][1])
    if not (place := _place_of(column, rows)):
        header = next(cells for _, cells in rows if len(cells) == width)
        numbers = [str(n + 1) for n in range(width)]
        raise _which_column(numbers if _are_numbers(header) else header, column)
    start, at = place
    # A shorter row is a title or a message, unless it has only numbers.
    kept = (row for row in rows[start:] if len(row[1]) >= width or _are_numbers(row[1]))
    return [(line, cells[at : at + 1] or [""]) for line, cells in kept]


def _table(rows: list[Row], width: int, size: int, notes: list[str]) -> list[Row]:
    """The rows of values, without titles, a header, an index column or a footer."""
    numeric = [n for n, (_, cells) in enumerate(rows) if _are_numbers(cells)]
    if not numeric:
        raise _not_a_number(rows[-1]) if rows else InputError("it holds no values")
    first, last = numeric[0], numeric[-1]
    body = rows[first : last + 1]
    if len(body) > len(numeric):
        raise _not_a_number(next(row for row in body if not _are_numbers(row[1])))
    for row in (*rows[:first][-1:], *rows[last + 1 :][:1]):
        if _is_a_slip(row[1], len(body[0][1])):
            raise _not_a_number(row)
    if _is_header(body, size):
        first, body = first + 1, body[1:]
    if outside := rows[:first] + rows[last + 1 :]:
        shown = ", ".join(str(line) for line, _ in outside[:5]) + ", ..." * (len(outside) > 5)
        notes.append(f"line{'s' * (len(outside) > 1)} {shown} taken as text")

    cells_wide = len(body[0][1])
    header = rows[first - 1][1] if first and len(rows[first - 1][1]) == cells_wide else []
    if cells_wide > 1 and (header[:1] == [""] or not any(cells[0] for _, cells in body)):
        body = [(line, cells[1:]) for line, cells in body]
    elif cells_wide > 1 and len(body) * cells_wide != size:
        if cells_wide == width + 1 and _counts([cells[0] for _, cells in body]):
            notes.append("the first column taken as row numbers")
            body = [(line, cells[1:]) for line, cells in body]
        elif cells_wide != width and (header or len(body) >= size):
            raise _which_column(header or [str(n + 1) for n in range(cells_wide)], None)
    for line, cells in body:
        if "" in cells:
            raise InputError(f"line {line} has an empty cell: fill it in, with x if it is unknown")
    return body


def _is_a_slip(cells: list[str], width: int) -> bool:
    """Whether a row beside the values is values with a slip in them, not a title or a footer."""
    if all(re.fullmatch(r"[-(]?\d.*|-?inf|#?n/a|#.+[!?]", c) or _are_numbers([c]) for c in cells):
        return True
    decimals = [cell for cell in cells if DECIMAL.fullmatch(cell)]
    return len(cells) == width and 2 * len(decimals) > width and not _counts(decimals)


def _is_header(body: list[Row], size: int) -> bool:
    """Whether the first row names the columns, though its names read as numbers: 0, 1 or c0, c1."""
    names = body[0][1]
    if len(body) < 2 or len(names) < 2:
        return False
    if not names[0] and body[1][1][0]:
        return _counts(names[1:]) or all(name[:1].isalpha() for name in names[1:])
    rest = [cell for _, cells in body[1:] for cell in cells]
    if all(name[:1].isalpha() and not UNKNOWN.fullmatch(name) for name in names):
        return any(cell[:1] == "-" for cell in rest) or len(rest) == size
    return len(rest) == size and _counts(names)


def _counts(cells: list[str]) -> bool:
    return any(cells == [str(n + start) for n in range(len(cells))] for start in (0, 1))


def _move(found: Words, address: int, line: int) -> None:
    """Obey a memory file's `@address`. The words that it passes over are unknown."""
    gap = address - len(found.words)
    if gap < 0 or address > _MAX_ADDRESS:
        raise InputError(
            f"line {line}: the address {address:x} is out of order: dump the words from 0 upwards"
        )
    found.words += ["x"] * gap
    found.lines += [line] * gap
    found.is_memory = True


def _not_a_number(row: Row) -> InputError:
    cell = next(cell for cell in row[1] if not _are_numbers([cell]))
    return InputError(
        f"line {row[0]}: {cell[:40]!r} is not a number: write plain integers, without grouping, "
        "and choose the results among other text with --column"
    )


def _which_column(names: list[str], asked: str | None) -> InputError:
    problem = f"it has no column {asked!r}" if asked else "it has several columns"
    listed = ", ".join(names[:8]) + ", ..." * (len(names) > 8)
    return InputError(f"{problem}: choose the results from {listed} with --column")
