"""The decoded instruction, as the sequencer shows it to the datapath."""

from typing import Any

from amaranth import Shape, Value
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
