"""Asks whether any values of the unknowns set a bit."""

from collections.abc import Sequence
from operator import add, mul, sub

from hwsim.verification.formal.engines import gates, satisfiable, search
from hwsim.verification.formal.outcome import Deadline, Undecided
from hwsim.verification.formal.terms import (
    FALSE,
    And,
    Bit,
    BitOf,
    Operation,
    Terms,
    Word,
    resized,
    value_of,
)

_CELLS = {"+": "$add", "-": "$sub", "*": "$mul"}


def can_be_set(terms: Terms, goal: Bit, deadline: Deadline) -> bool:
    """Whether `goal` can be set if a product may be any number. If not, it is never set."""
    return goal != FALSE and satisfiable(_gates(terms, goal, False, deadline), deadline)


def find(terms: Terms, goal: Bit, shown: Sequence[Word], deadline: Deadline) -> list[int] | None:
    """The values of `shown` for some unknowns that set `goal`, or None if there are none."""
    if goal == FALSE or not (witness := search(_gates(terms, goal, True, deadline), 1, deadline)):
        return None
    ones = {int(name[1:]) >> 1 for name, _ in witness.ones if name[0] == "b" and name[1:].isdigit()}
    reached, *values = evaluate(terms, [(goal,), *shown], ones)
    if not reached:
        raise Undecided("the solver's counterexample does not hold")
    return values


def evaluate(terms: Terms, words: Sequence[Word], ones: set[int]) -> list[int]:
    """The value of each word if the unknown nodes in `ones` are 1, and the others 0."""
    bits: list[int] = []
    results: dict[Operation, int] = {}

    def number(word: Word) -> int:
        return value_of(tuple(bits[bit >> 1] ^ bit & 1 for bit in word)) or 0

    for n, node in enumerate(terms.nodes):
        if isinstance(node, And):
            bits.append(number((node.left, FALSE)) & number((node.right, FALSE)))
        elif isinstance(node, BitOf):
            if (of := node.operation) not in results:
                function = {"+": add, "-": sub, "*": mul}[of.symbol]
                results[of] = function(number(of.left), number(of.right))
            bits.append(results[of] >> node.index & 1)
        else:
            bits.append(int(n in ones))
    return [number(word) for word in words]


def _gates(terms: Terms, goal: Bit, products: bool, deadline: Deadline) -> str:
    question = {"question.il": _rtlil(terms, goal, products)}
    return gates("read_rtlil question.il", question, deadline)


def _rtlil(terms: Terms, goal: Bit, products: bool) -> str:
    """A module whose output is `goal`. Without `products`, nothing drives them."""
    wires = ["wire output 1 \\goal"]
    cells: list[str] = []
    names: dict[Operation, str] = {}
    wanted: list[Bit] = []
    seen = set()

    def signal(word: Sequence[Bit]) -> str:
        wanted.extend(word)
        parts = (f"\\b{bit}" if bit > 1 else f"1'{bit}" for bit in reversed(word))
        return f"{{ {' '.join(parts)} }}"

    def cell(kind: str, output: str, parameters: dict[str, int], **pins: Sequence[Bit]) -> None:
        cells.append(f"cell {kind} $cell{len(cells)}")
        cells.extend(f"parameter \\{name} {value}" for name, value in parameters.items())
        cells.extend(f"connect \\{pin} {signal(word)}" for pin, word in pins.items())
        cells.extend([f"connect \\Y {output}", "end"])

    def operation_wire(of: Operation) -> str:
        if of not in names:
            names[of] = f"$word{len(names)}"
            wires.append(f"wire width {of.bits} {names[of]}")
            if products or of.linear:
                sizes = {f"{pin}_WIDTH": of.bits for pin in "ABY"} | {"A_SIGNED": 0, "B_SIGNED": 0}
                a, b = (resized(side, of.bits) for side in (of.left, of.right))
                cell(_CELLS[of.symbol], names[of], sizes, A=a, B=b)
        return names[of]

    cells.append(f"connect \\goal {signal([goal])}")
    while wanted:
        bit = wanted.pop()
        if bit < 2 or bit in seen:
            continue
        seen.add(bit)
        node = terms.nodes[bit >> 1]
        port = "" if node or bit & 1 else f"input {len(wires) + 1} "
        wires.append(f"wire {port}\\b{bit}")
        if bit & 1:
            cell("$_NOT_", f"\\b{bit}", {}, A=[bit ^ 1])
        elif isinstance(node, And):
            cell("$_AND_", f"\\b{bit}", {}, A=[node.left], B=[node.right])
        elif isinstance(node, BitOf):
            cells.append(f"connect \\b{bit} {operation_wire(node.operation)} [{node.index}]")
    return "\n".join(["module \\question", *wires, *cells, "end", ""])
