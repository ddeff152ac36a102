"""Collects a program's instructions, and writes its loops and its arithmetic on registers."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from hwsim_rtl import isa
from hwsim_rtl.accelerator.config import WINDOW_INSTRUCTIONS
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.isa import Operand

Value = int | Operand

# What the host passes: the rows, and then a slot or a position. Only `fork` has a third argument.
COUNT, SECOND_ARGUMENT, THIRD_ARGUMENT = Operand(1), Operand(2), Operand(3)
# The first row, the size and the entries' address of the block of rows under way.
FIRST, SIZE, ENTRIES = Operand(4), Operand(5), Operand(6)
# The first row within the block and the size of the segment under way. Between the segments of a
# pair of blocks, they hold the sizes of the two.
ROW, ROWS = Operand(7), THIRD_ARGUMENT
# The rest hold a value only within one scope.
TEMPORARIES = range(8, 1 << isa.REGISTER_BITS)
# Division by a constant of up to 256 is then exact for every dividend below 2^22.
_DIVISION_SHIFT = 30


class Place(NamedTuple):
    """The value of a field that points into a memory, and all the `words` that it may reach there.

    The memory is a `Space`, `ROW_SCALES`, or a `Region`, which has no address yet.
    """

    value: Value
    memory: Hashable
    words: range = range(1)

    def moved(self, offset: int) -> "Place":
        return Place(plus(self.value, offset), self.memory, self.words)


ROW_SCALES = "row_scales"
Fields = dict[str, Value | Place]


class Draft(NamedTuple):
    """An instruction without its addresses and waits. `label` names its operation."""

    name: str
    fields: Fields
    label: str


@dataclass
class Assembler:
    address: int
    instruction_bytes: int
    label: str = ""
    drafts: list[Draft] = field(default_factory=list)
    # The temporaries in use, by what they hold.
    _held: dict[Hashable, int] = field(default_factory=dict)

    @property
    def next_address(self) -> int:
        return self.address + len(self.drafts) * self.instruction_bytes

    def number_at(self, address: Value | Place) -> int:
        """Which of the drafts is at an address."""
        assert isinstance(address, int)
        return (address - self.address) // self.instruction_bytes

    def emit(self, name: str, /, **fields: Value | Place) -> None:
        self.drafts.append(Draft(name, fields, self.label))

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Within it a value is computed only once. At its end, its temporaries are free again."""
        outer = dict(self._held)
        yield
        self._held = outer

    def _temporary(self, *key: Hashable) -> tuple[int, bool]:
        """The register for a value, and whether that has yet to be computed."""
        is_new = key not in self._held
        if is_new:
            self._held[key] = TEMPORARIES[len(self._held)]
        return self._held[key], is_new

    def variable(self, name: str) -> Operand:
        """A temporary that the caller writes, as often as it likes."""
        return Operand(self._temporary(name)[0])

    def _scalar(self, name: str, **fields: Value) -> Operand:
        result, is_new = self._temporary(name, *fields.items())
        if is_new:
            self.emit(name, result=result, **fields)
        return Operand(result)

    def linear(self, base: Value, *terms: tuple[Value, int]) -> Value:
        """`base` plus each value times its factor, in at most one new register."""
        constant, varying = 0, []
        for value, factor in ((base, 1), *terms):
            register, offset = value if isinstance(value, Operand) else (0, value)
            constant += offset * factor
            if register and factor:
                varying.append((register, factor % (1 << 32)))
        total = varying.pop(0)[0] if varying and varying[0][1] == 1 else 0
        if varying:
            result, is_new = self._temporary(total, *varying)
            for register, factor in varying if is_new else ():
                sum_so_far, index = Operand(total), Operand(register)
                self.emit("compute", result=result, address=sum_so_far, index=index, factor=factor)
                total = result
            total = result
        return Operand(total, constant) if total else constant

    def quotient(self, dividend: Value, divisor: int) -> Operand:
        factor = ceil_div(1 << _DIVISION_SHIFT, divisor)
        return self._scalar("compute", index=dividend, factor=factor, shift=_DIVISION_SHIFT)

    def minimum(self, first: Value, second: Value) -> Operand:
        return self._scalar("minimum", address=first, target=second)

    def read(self, word: int, row: Value) -> Operand:
        """One word of what the host says about a row of the block."""
        return self._scalar("read", address=plus(ENTRIES, 4 * word), index=row)

    @contextmanager
    def loop(
        self,
        first: Operand,
        size: Operand,
        rows: Value,
        step: int,
        uneven: bool = False,
        start: Value = 0,
    ) -> Iterator[None]:
        """Run the body for each `step` of the `rows` from `start` on, or if none is left, once.

        If it is `uneven`, the body may lower `size`.
        """
        fields: Fields = {
            "rows": rows,
            "step": step,
            "result": first.register,
            "size": size.register,
        }
        self.emit("loop", **fields, index=start)
        opening, body = self.drafts[-1], self.next_address
        with self.scope():
            yield
        with self.scope():
            following = self.linear(first, (size if uneven else step, 1))
            self.emit("repeat", **fields, index=following, address=body)
        drafts = self.drafts[self.number_at(body) :]
        if len(drafts) < WINDOW_INSTRUCTIONS and all(draft.name != "loop" for draft in drafts):
            # A short loop does not wait in its repeat, but once in this, which does nothing else.
            self.emit("compute")
        opening.fields["address"] = self.next_address - self.instruction_bytes


def plus(value: Value, constant: int) -> Value:
    if isinstance(value, Operand):
        return Operand(value.register, value.constant + constant)
    return value + constant
