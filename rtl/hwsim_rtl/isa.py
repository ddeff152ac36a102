"""The instruction set. These two tables give the encoder, the disassembler and the decoder.

An *operand* is a register plus a constant; register 0 is always 0. A field that an instruction
does not have reads as its default. Addresses from `WEIGHT_SRAM_BASE` up are in the on-chip weight
SRAM, and the rest are offsets into the image in main memory.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from hwsim_rtl.arithmetic import SHIFT_BITS, ZERO_BITS

VERSION = 1
INSTRUCTION_BITS = 512
OPCODE_BITS = 6
REGISTER_BITS = 4
# The host sets registers 1 to 3 before it starts a program.
ARGUMENTS = 3
WEIGHT_SRAM_BASE = 1 << 31


class Space(IntEnum):
    """The memories that a result can go to."""

    VECTORS = 0
    OPERANDS = 1
    SCALES = 2
    EXPONENTIALS = 3
    SEGMENTS = 4


class Operand(NamedTuple):
    register: int
    constant: int = 0


@dataclass(frozen=True)
class Field:
    bits: int
    meaning: str
    is_operand: bool = False
    signed: bool = False
    default: int = 0

    @property
    def encoded_bits(self) -> int:
        return self.bits + REGISTER_BITS * self.is_operand


FIELDS = {
    "address": Field(32, "The byte to read from, on a bus word unless it is a `read`", True),
    "target": Field(32, "The byte to write to", True),
    "rows": Field(24, "Rows", True, default=1),
    "columns": Field(24, "Results in each row", True, default=1),
    "inputs": Field(16, "The length of each dot product", True, default=1),
    "source": Field(24, "The first element to read, in the operand memory for a product", True),
    "destination": Field(24, "The first element to write", True),
    "scales": Field(16, "The first word of requantizer parameters in the scale memory", True),
    "index": Field(24, "A token, a position or a line of a strip", True),
    "epsilon": Field(62, "The norm's epsilon"),
    "stride": Field(32, "Bytes from one row or strip to the next, where they are read"),
    "row_stride": Field(32, "Bytes from one row to the next, where they are written"),
    "run_stride": Field(32, "Bytes from one run to the next"),
    "factor": Field(32, "A multiplier"),
    "zero": Field(ZERO_BITS, "The source's zero point", signed=True),
    "second_zero": Field(ZERO_BITS, "The second operand's zero point", signed=True),
    "out_zero": Field(ZERO_BITS, "The results' zero point", signed=True),
    "source_pitch": Field(24, "Elements from one row of the source to the next"),
    "pitch": Field(24, "Elements from one row of the destination to the next"),
    "second": Field(24, "Elements from the source to the second operand, modulo 2^24"),
    "run": Field(16, "Codes in each run", default=1),
    "skip": Field(16, "Elements to pass over after each one that is read"),
    "segments": Field(13, "Segments of the activation table"),
    "row_scales": Field(12, "The first entry in the row-scale memory"),
    "reach": Field(12, "The furthest offset that has a position bias of its own"),
    "bits": Field(11, "The width of a code in main memory", default=1),
    "out_bits": Field(6, "The results' width"),
    "accumulator_bits": Field(6, "The width at which sums wrap"),
    "sum_bits": Field(6, "The width at which the sum of exponentials saturates"),
    "shift": Field(SHIFT_BITS, "A right shift"),
    "left_shift": Field(SHIFT_BITS, "The source's left shift"),
    "right_shift": Field(SHIFT_BITS, "The second operand's left shift"),
    "code_shift": Field(SHIFT_BITS, "The token range's code shift"),
    "table_shift": Field(5, "The softmax's table shift, or the activation's segment shift"),
    "fraction_bits": Field(4, "Fraction bits of a score"),
    "result": Field(REGISTER_BITS, "The register to write"),
    "size": Field(REGISTER_BITS, "The register that gets the size of this turn of a loop"),
    "space": Field(3, "The memory of the destination: " + ", ".join(s.name.lower() for s in Space)),
    "signed": Field(1, "Whether the codes in main memory are signed"),
    "source_signed": Field(1, "Whether the activations are signed"),
    "out_signed": Field(1, "Whether the results are signed"),
    "broadcast": Field(1, "One set of requantizer parameters serves every column"),
    "row_scaled": Field(1, "Apply a row scale"),
    "transposed": Field(1, "Tiles go input by input"),
    "subtract": Field(1, "Subtract the second operand"),
    "centred": Field(1, "LayerNorm, not RMSNorm"),
    "causal": Field(1, "Mask the keys after the query's position"),
    "biased": Field(1, "Add a position bias, from the scale memory"),
}


@dataclass(frozen=True)
class Opcode:
    code: int
    unit: str
    meaning: str
    fields: tuple[str, ...]


_TO = "destination pitch space"
_OUT = "out_bits out_signed out_zero"
_ROWS = f"rows columns source source_pitch {_TO}"
_SCALES = "scales broadcast"
_PRODUCT = (
    "address stride bits signed second_zero rows columns inputs source source_pitch source_signed "
    f"zero accumulator_bits {_SCALES} row_scaled row_scales {_OUT}"
)
_LOOP = "rows run result size"
_TABLE = [
    ("halt", "sequencer", "Stop, and raise the interrupt", ""),
    ("compute", "sequencer", "result = address + (index * factor >> shift)",
     "result address index factor shift"),
    ("read", "sequencer", "result = the 32-bit word at address", "result address"),
    ("loop", "sequencer", "Begin a loop over rows, run at a time: result = 0", _LOOP),
    ("repeat", "sequencer", "If index < rows: result = index, and go to address",
     f"{_LOOP} index address"),
    ("load", "dma", "Unpack rows of codes into an on-chip memory",
     f"address stride bits signed rows columns {_TO}"),
    ("store", "dma", "Pack rows of vectors into runs: the cache append",
     "rows columns source source_pitch target row_stride run run_stride bits"),
    ("copy", "dma", "Copy rows of bus words", "address stride rows columns target row_stride"),
    ("gather", "gather", "Unpack line index of one strip of a table",
     "address bits signed columns index destination"),
    ("matmul", "array", "linear, scores or context", f"{_PRODUCT} transposed {_TO}"),
    ("logits", "array", "A product for tokens from index on, to the argmax and to target",
     f"{_PRODUCT} index target"),
    ("argmax", "argmax", "Write each row's best token, in 32 bits", "rows target row_stride"),
    ("rescale", "elementwise", "rescale", f"{_ROWS} skip zero {_SCALES} {_OUT}"),
    ("add", "elementwise", "add, or a butterfly of rotate",
     f"{_ROWS} skip second zero second_zero left_shift right_shift shift subtract {_OUT}"),
    ("multiply", "elementwise", "multiply", f"{_ROWS} second zero second_zero {_SCALES} {_OUT}"),
    ("activate", "activation", "activation", f"{_ROWS} zero segments table_shift {_SCALES} {_OUT}"),
    ("norm", "norm", "norm", f"{_ROWS} zero centred factor epsilon {_SCALES} {_OUT}"),
    ("softmax", "softmax", "softmax, for queries from position index on",
     f"{_ROWS} index causal biased reach scales fraction_bits table_shift sum_bits row_scales"),
    ("range", "token_range", "token_range", f"{_ROWS} factor shift code_shift row_scales {_OUT}"),
]  # fmt: skip
# Opcode 0 is illegal, so a jump into cleared memory stops at once.
OPCODES = {
    name: Opcode(code, unit, meaning, tuple(fields.split()))
    for code, (name, unit, meaning, fields) in enumerate(_TABLE, start=1)
}
_NAMES = {opcode.code: name for name, opcode in OPCODES.items()}


def _lay_out() -> dict[str, int]:
    """Give each field one offset: the lowest that is free in every instruction that has it."""
    taken = dict.fromkeys(OPCODES, (1 << OPCODE_BITS) - 1)
    offsets = {}
    for name, field in FIELDS.items():
        users = [user for user, opcode in OPCODES.items() if name in opcode.fields]
        mask = (1 << field.encoded_bits) - 1
        places = range(INSTRUCTION_BITS - field.encoded_bits + 1)
        offsets[name] = next(at for at in places if not any(taken[u] >> at & mask for u in users))
        taken.update({user: taken[user] | mask << offsets[name] for user in users})
    return offsets


# An operand's constant comes first, and its register after it.
OFFSETS = _lay_out()

Values = Mapping[str, int | Operand]


def encode(name: str, values: Values) -> int:
    """One instruction. Refuses a field that it does not have, and a value that does not fit."""
    opcode = OPCODES[name]
    if unknown := set(values) - set(opcode.fields):
        raise ValueError(f"{name} has no field {min(unknown)}")
    word = opcode.code
    for key in opcode.fields:
        field, value = FIELDS[key], values.get(key, FIELDS[key].default)
        register, constant = value if isinstance(value, Operand) else (0, value)
        lowest = -(1 << field.bits - 1) if field.signed else 0
        if (
            not 0 <= constant - lowest < 1 << field.bits
            or register >> field.encoded_bits - field.bits
        ):
            raise ValueError(f"{key} of {name} cannot hold {value}")
        word |= (constant % (1 << field.bits) | register << field.bits) << OFFSETS[key]
    return word


def decode(word: int) -> tuple[str, Values]:
    """The name and the fields of an instruction."""
    code = word % (1 << OPCODE_BITS)
    if code not in _NAMES:
        raise ValueError(f"there is no opcode {code}")
    values: dict[str, int | Operand] = {}
    for key in OPCODES[_NAMES[code]].fields:
        field = FIELDS[key]
        register, constant = divmod(
            (word >> OFFSETS[key]) % (1 << field.encoded_bits), 1 << field.bits
        )
        constant -= (field.signed and constant >> field.bits - 1) << field.bits
        values[key] = Operand(register, constant) if register else constant
    return _NAMES[code], values


def disassemble(word: int) -> str:
    """An instruction as text, without the fields that are at their defaults."""

    def spell(key: str, value: int | Operand) -> str:
        if key in ("result", "size"):
            return f"r{value}"
        register, constant = value if isinstance(value, Operand) else (0, value)
        if key == "space" and constant < len(Space):
            return Space(constant).name.lower()
        number = f"{constant:#x}" if key in ("address", "target") else str(constant)
        if not register:
            return number
        return f"r{register}+{number}" if constant else f"r{register}"

    name, values = decode(word)
    shown = (f"{k}={spell(k, v)}" for k, v in values.items() if v != FIELDS[k].default)
    return " ".join([name, *shown])
