"""Collects a program's instructions, and writes its loops and its arithmetic on registers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from hwsim_rtl import isa
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.isa import Operand

Value = int | Operand

# What the host passes: rows, and then the sentence's slot (encode) or the position (decode).
COUNT, SECOND_ARGUMENT, THIRD_ARGUMENT = 1, 2, 3
# The first row and the size of the block of rows under way, and a row within it.
FIRST, SIZE, ROW = 4, 5, 6
# The rest hold a value only within one operation.
TEMPORARIES = range(7, 1 << isa.REGISTER_BITS)
# Division by a constant of up to 256 is then exact for every dividend below 2^22.
_DIVISION_SHIFT = 30


class Instruction(NamedTuple):
    """`label` is the name of the operation that it serves."""

    name: str
    fields: isa.Values
    label: str


@dataclass(frozen=True)
class Program:
    name: str
    address: int
    instructions: tuple[Instruction, ...]


@dataclass
class Assembler:
    address: int
    instruction_bytes: int
    instructions: list[Instruction] = field(default_factory=list)
    label: str = ""
    _free: list[int] = field(default_factory=lambda: list(TEMPORARIES))

    @property
    def next_address(self) -> int:
        return self.address + len(self.instructions) * self.instruction_bytes

    def emit(self, name: str, /, **fields: Value) -> None:
        self.instructions.append(Instruction(name, fields, self.label))

    def release(self) -> None:
        """Forget every temporary."""
        self._free = list(TEMPORARIES)

    def linear(self, base: Value, *terms: tuple[Value, int]) -> Value:
        """`base` plus each value times its factor, in at most one new register."""
        register, constant = base if isinstance(base, Operand) else (0, base)
        constant += sum(value * factor for value, factor in terms if isinstance(value, int))
        varying = [(value, factor) for value, factor in terms if isinstance(value, Operand)]
        result = self._free.pop() if varying else register
        for value, factor in varying:
            factor %= 1 << 32
            self.emit(
                "compute", result=result, address=Operand(register), index=value, factor=factor
            )
            register = result
        return Operand(result, constant) if result else constant

    def quotient(self, dividend: Value, divisor: int) -> Operand:
        result, factor = self._free.pop(), ceil_div(1 << _DIVISION_SHIFT, divisor)
        self.emit("compute", result=result, index=dividend, factor=factor, shift=_DIVISION_SHIFT)
        return Operand(result)

    def read(self, address: Value) -> Operand:
        result = self._free.pop()
        self.emit("read", result=result, address=address)
        return Operand(result)

    @contextmanager
    def loop(self, counter: int, rows: Value, step: int = 1, size: int = 0) -> Iterator[None]:
        """Run the body for each `step` of `rows`. No register carries over from turn to turn."""
        fields: dict[str, Value] = {"rows": rows, "run": step, "result": counter, "size": size}
        self.emit("loop", **fields)
        body = self.next_address
        yield
        self.emit("repeat", **fields, index=Operand(counter, step), address=body)

    def finish(self, name: str) -> Program:
        self.emit("halt")
        return Program(name, self.address, tuple(self.instructions))


def plus(value: Value, constant: int) -> Value:
    return (
        Operand(value.register, value.constant + constant)
        if isinstance(value, Operand)
        else value + constant
    )
