"""The single faults that can be planted in emitted Verilog, each by changing one line."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass

_BINARY = {"+": "-", "-": "+", "*": "+", "&": "|", "|": "&", "^": "|", "<<": ">>", ">>": "<<"}
_BINARY |= {"<<<": ">>>", ">>>": ">>", "==": "!=", "!=": "==", "&&": "||", "||": "&&"}
_BINARY |= {"<": "<=", "<=": "<", ">": ">=", ">=": ">"}
_UNARY = {"~": "", "!": "| ", "-": "", "|": "& ", "&": "| "}
_ASSIGNMENT = re.compile(r" *(?:assign )?\w+(?:\[[\d:]+\])? <?= (?P<value>.*);")
_DECLARATION = re.compile(r" *reg (?:signed )?(?:\[(?P<top>\d+):0\] )?(?P<name>\w+);")


@dataclass(frozen=True)
class Fault:
    """Line number `line`, from 1, becomes `after`."""

    kind: str
    module: str
    line: int
    before: str
    after: str

    def planted(self, verilog: str) -> str:
        lines = verilog.split("\n")
        lines[self.line - 1] = self.after
        return "\n".join(lines)


def all_faults(verilog: str, rng: random.Random) -> list[Fault]:
    """Every operator, constant and condition has its faults, and every register two stuck bits."""
    faults, widths, module = [], {}, ""
    for number, line in enumerate(verilog.split("\n"), start=1):
        if opened := re.match(r"module (\w+)", line):
            module = opened[1]
        if declared := _DECLARATION.fullmatch(line):
            widths[declared["name"]] = int(declared["top"] or 0) + 1
        for kind, (start, end), text in _changes(line, widths, rng):
            faults.append(Fault(kind, module, number, line, line[:start] + text + line[end:]))
    return faults


def _changes(
    line: str, widths: dict[str, int], rng: random.Random
) -> Iterator[tuple[str, tuple[int, int], str]]:
    """A kind of fault, the span that it replaces, and the new text."""
    if condition := re.search(r"\bif \((.*?)\) ", line) or re.search(r" = ([^?{]*) \? ", line):
        if condition[1] == "rst":
            yield "lost reset", condition.span(1), "1'h0"
        else:
            yield from (("stuck condition", condition.span(1), f"1'h{level}") for level in (0, 1))
    if not (assignment := _ASSIGNMENT.fullmatch(line)):
        return

    def each(pattern: str) -> Iterator[re.Match[str]]:
        return re.compile(pattern).finditer(line, *assignment.span("value"))

    for found in each(r"(?<=[\w\])}] )[-+*&|^<>=!]+(?= )"):
        yield "wrong operator", found.span(), _BINARY[found[0]]
    for found in each(r"(?<== )([~!|&-]) "):
        yield "wrong operator", found.span(), _UNARY[found[1]]
    for found in each(r"(\d+)'([hd])([0-9a-f]+)\b"):
        value = int(found[3], 16 if found[2] == "h" else 10)
        yield "wrong constant", found.span(), f"{found[1]}'h{value ^ 1:x}"
    if found := next(each(r"\$signed"), None):
        yield "lost sign", found.span(), "$unsigned"
    if register := re.fullmatch(r" *(\w+) <= (\w+);", line):
        bits = widths[register[1]]
        for operator in ("& ~", "| "):
            stuck = f"{register[2]} {operator}{bits}'h{1 << rng.randrange(bits):x}"
            yield "stuck register bit", register.span(2), stuck
