"""Puts many faults into one Verilog text, so that a single build serves them all."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from faults import Fault

_ASSIGNMENT = re.compile(r" *assign (?P<target>\S+) = (?P<value>.*);")
_IF = re.compile(r"(?P<opening>.*?\bif \()(?P<condition>.*?)(?P<rest>\) begin)")


def with_selector(verilog: str, faults: Sequence[Fault], declaration: str) -> str:
    """Fault `n`, counted from 1, is present while `fault` is `n`.

    `declaration` gives a module its `fault`. Each variant of an expression keeps an assignment of
    its own: as the arms of one `?:`, they would change each other's width and sign.
    """
    variants: dict[int, dict[int, str]] = defaultdict(dict)
    for n, fault in enumerate(faults, start=1):
        variants[fault.line][n] = fault.after
    lines = verilog.split("\n")
    for number, after in variants.items():
        lines[number - 1] = _selected(lines[number - 1], number, after)
    text = "\n".join(lines)
    for module in {fault.module for fault in faults}:
        text = re.sub(rf"module {module}\([^;]*;", lambda head: head[0] + declaration, text)
    return text


def _selected(line: str, number: int, after: dict[int, str]) -> str:
    def chosen(part: Callable[[int, str], str]) -> str:
        arms = (f"fault == {n} ? {part(n, text)} : " for n, text in after.items())
        return "".join(arms) + part(0, line)

    def field(pattern: re.Pattern[str], name: str, text: str) -> str:
        found = pattern.fullmatch(text)
        assert found, text
        return found[name]

    if assignment := _ASSIGNMENT.fullmatch(line):
        target = assignment["target"]
        wires = "".join(
            f"wire [{_width(target)}-1:0] line{number}_{n} = {field(_ASSIGNMENT, 'value', text)}; "
            for n, text in {0: line, **after}.items()
        )
        return f"{wires}assign {target} = {chosen(lambda n, _: f'line{number}_{n}')};"
    if branch := _IF.fullmatch(line):
        condition = chosen(lambda _, text: f"|({field(_IF, 'condition', text)})")
        return f"{branch['opening']}{condition}{branch['rest']}"
    return (
        "begin "
        + "".join(f"if (fault == {n}) {text} else " for n, text in after.items())
        + f"{line} end"
    )


def _width(target: str) -> str:
    """Yosys cannot take `$bits` of a slice."""
    if ends := re.findall(r"\d+", target.partition("[")[2]):
        return str(int(ends[0]) - int(ends[-1]) + 1)
    return f"$bits({target})"
