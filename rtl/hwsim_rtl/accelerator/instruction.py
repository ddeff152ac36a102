"""The decoded instruction, as the sequencer shows it to the datapath."""

from typing import Any

from amaranth import Module, Shape, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from hwsim_rtl import isa

PRODUCTS = ("matmul", "logits")
PAIRS = ("add", "multiply")
ROW_BY_ROW = ("rescale", *PAIRS, "activate", "norm", "softmax", "range")


def signature() -> wiring.Signature:
    """Every field, with registers added in. They hold still while the instruction runs."""
    fields = {name: Out(Shape(field.bits, field.signed)) for name, field in isa.FIELDS.items()}
    return wiring.Signature({"opcode": Out(isa.OPCODE_BITS), **fields})


def is_one_of(instruction: Any, *names: str) -> Value:
    return instruction.opcode.matches(*(isa.OPCODES[name].code for name in names))


class Opcodes:
    """`is_one_of` behind a register, which follows the instruction by a cycle.

    That is long before its issue, and it keeps the decoding out of every path of the datapath.
    """

    def __init__(self, m: Module, instruction: Any) -> None:
        self._instruction = instruction
        self._flags: dict[tuple[str, ...], Signal] = {}
        # A module of its own, so that a flag asked for inside an `If` is not conditional.
        self._m = m.submodules.opcodes = Module()

    def __call__(self, *names: str) -> Signal:
        if names not in self._flags:
            self._flags[names] = flag = Signal(name="_or_".join(names))
            self._m.d.sync += flag.eq(is_one_of(self._instruction, *names))
        return self._flags[names]
