"""The instruction set. These two tables give the encoder, the disassembler and the decoder.

The sequencer runs the scalar instructions itself, and hands each of the others, in order, to its
*engine*. An instruction starts once that engine, and each that it names in `wait`, is idle. Nothing
else keeps two instructions apart. One with no rows does nothing.

An *operand* is a register plus a constant; register 0 is always 0. A field that an instruction
does not have reads as its default.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import NamedTuple

from hwsim_rtl.arithmetic import SHIFT_BITS, ZERO_BITS

VERSION = 3
INSTRUCTION_BITS = 512
OPCODE_BITS = 6
REGISTER_BITS = 4
# The host sets registers 1 to 3 before it starts a program.
ARGUMENTS = 3
# What the host says about a row is an entry of four 32-bit words.
ENTRY_BYTES = 16


class Engine(IntFlag):
    """The three that work at the same time."""

    STREAM = 1
    VECTOR = 2
    STORE = 4


class Space(IntEnum):
    """The on-chip memories. A logit takes the same place in both banks of the vectors."""

    VECTORS = 0
    OPERANDS = 1
    LOGITS = 2
    REQUANT_PARAMS = 3
    VECTOR_PARAMS = 4
    EXPONENTIALS = 5
    SEGMENTS = 6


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
        return self.bits + (REGISTER_BITS if self.is_operand else 0)


def _listed(names: type[IntEnum] | type[IntFlag]) -> str:
    return ", ".join(name.lower() for name in names.__members__)


FIELDS = {
    "wait": Field(len(Engine), f"The engines that must be idle. From bit 0: {_listed(Engine)}"),
    "address": Field(32, "The byte to read from, on a bus word", True),
    "target": Field(32, "The byte to write to", True),
    "rows": Field(24, "Rows", True, default=1),
    "columns": Field(24, "Results in each row", True, default=1),
    "inputs": Field(16, "The length of each dot product", True, default=1),
    "source": Field(24, "The first element to read, in the operands for a product", True),
    "destination": Field(24, "The first element to write", True),
    "params": Field(16, "The first record of the engine's parameters", True),
    "index": Field(24, "A token, a position, a row or a line of a strip", True),
    "angles": Field(24, "The first row's cosines and sines, in the vectors", True),
    "epsilon": Field(62, "The norm's epsilon"),
    "height": Field(36, "What an odd function tends to, in its table's unit", signed=True),
    "stride": Field(32, "Bytes from one row or strip to the next"),
    "group_stride": Field(32, "Bytes from one group, or one row's own matrix, to the next"),
    "tile_stride": Field(32, "Bytes from one tile of a strip to the next, if they lie apart"),
    "factor": Field(32, "A multiplier"),
    "zero": Field(ZERO_BITS, "The source's zero point", signed=True),
    "second_zero": Field(ZERO_BITS, "The second operand's zero point", signed=True),
    "out_zero": Field(ZERO_BITS, "The results' zero point", signed=True),
    "source_pitch": Field(24, "Elements from one row of the source to the next"),
    "pitch": Field(24, "Elements from one row of the destination to the next"),
    "group_pitch": Field(24, "Elements from one group of the source to the next"),
    "second": Field(24, "Elements on to the second operand or the upper halves, modulo 2^24"),
    "step": Field(16, "Rows in each turn of a loop", default=1),
    "groups": Field(16, "Groups", default=1),
    "period": Field(16, "The angles of each row, in whole words. Later columns use them again"),
    "params_pitch": Field(16, "Records from one row's position biases to the next row's"),
    "segments": Field(13, "Segments of the activation table"),
    "row_scales": Field(13, "The first entry in the row-scale memory"),
    "reach": Field(12, "The furthest offset that has a position bias of its own"),
    "bits": Field(8, "The width of a code in main memory", default=8),
    "out_bits": Field(6, "The results' width"),
    "accumulator_bits": Field(6, "The width at which sums wrap"),
    "sum_bits": Field(6, "The width at which the sum of exponentials saturates"),
    "shift": Field(SHIFT_BITS, "A right shift"),
    "left_shift": Field(SHIFT_BITS, "The source's left shift"),
    "right_shift": Field(SHIFT_BITS, "The second operand's left shift"),
    "code_shift": Field(SHIFT_BITS, "The token range's code shift"),
    "table_shift": Field(5, "The softmax's table shift, or the activation's segment shift"),
    "max_exponent": Field(5, "The largest exponent that a block may get"),
    "step_bits": Field(4, "The width of a row's step", default=8),
    "rounds": Field(4, "Rounds of butterflies: a Hadamard block has 2^rounds channels"),
    "fraction_bits": Field(4, "Fraction bits of a score"),
    "result": Field(REGISTER_BITS, "The register to write"),
    "size": Field(REGISTER_BITS, "The register that gets the size of this turn of a loop"),
    "space": Field(3, f"The destination's memory, or a store's source: {_listed(Space)}"),
    "from_sram": Field(1, "The address is in the weight SRAM"),
    "to_sram": Field(1, "The target is in the weight SRAM"),
    "wide": Field(1, "Read all banks of the weight SRAM at once. Each strip begins in bank 0"),
    "signed": Field(1, "Whether the codes in main memory are signed"),
    "source_signed": Field(1, "Whether the activations are signed"),
    "out_signed": Field(1, "Whether the results are signed"),
    "broadcast": Field(
        1, "One word of parameters serves a row. A load fills a word with each code"
    ),
    "row_scaled": Field(1, "Apply a row scale"),
    "transposed": Field(1, "Tiles go input by input, and end with the last input"),
    "heads": Field(1, "The rows are the heads of one query, each with its own matrix or biases"),
    "shared": Field(1, "The heads share one matrix, and have only their parameters to themselves"),
    "block_scaled": Field(1, "The matrix has block scales, each just before its block's codes"),
    "exponents": Field(1, "Shift the activations by the exponents that `block_range` left"),
    "same_bank": Field(1, "The two operands, or the two halves, share a bank and take turns"),
    "single": Field(1, "Take one element a cycle, so that rows may begin at any lane"),
    "joined": Field(1, "The rows of a group follow one another without a gap"),
    "centered": Field(1, "LayerNorm, not RMSNorm"),
    "causal": Field(1, "Mask the keys after the query's position"),
    "biased": Field(1, "Add a position bias, from the vector parameters"),
    "split": Field(1, "A probability is two operands: its lower half, and `second` on its upper"),
    "odd": Field(1, "The function is odd, as tanh is"),
    "track_peaks": Field(1, "Keep the largest magnitude among each row's results"),
    "merge_peaks": Field(1, "Count the peaks that were kept before too"),
    "known_peaks": Field(1, "Use the peaks that were kept, and read the rows only once"),
}


@dataclass(frozen=True)
class Opcode:
    """`engines` must be idle for it to start. Unless its `unit` is the sequencer, they run it."""

    code: int
    engines: Engine
    unit: str
    meaning: str
    fields: tuple[str, ...]


_NONE, _STREAM, _VECTOR, _STORE = Engine(0), Engine.STREAM, Engine.VECTOR, Engine.STORE
_FROM, _TO = "address from_sram bits signed", "destination pitch space"
_OUT = "out_bits out_signed out_zero"
_SOURCE = "rows columns source source_pitch"
_ROWS = f"{_SOURCE} {_TO}"
_PAIR = f"{_ROWS} zero second second_zero same_bank {_OUT}"
_PARAMS = "params broadcast"
_PEAKS = "track_peaks merge_peaks"
_SCALED = f"{_ROWS} zero {_PARAMS} {_OUT}"
_LOOP = "rows step result size address index"
_TABLE = [
    ("halt", ~_NONE, "sequencer", "Stop, and raise the interrupt", ""),
    ("compute", _NONE, "sequencer", "result = address + (index * factor >> shift)",
     "result address index factor shift"),
    ("minimum", _NONE, "sequencer", "result = the smaller of address and target",
     "result address target"),
    ("fetch", _STREAM, "sequencer", "Bring a block's entries from address to the entry memory",
     "address"),
    ("read", _NONE, "sequencer", "result = the fetched 32-bit word at address + 16 * index",
     "result address index"),
    ("loop", _NONE, "sequencer", "Begin a loop that ends at address: result = index", _LOOP),
    ("repeat", _NONE, "sequencer", "If index < rows: result = index, and go to address", _LOOP),
    ("load", _STREAM, "dma", "Unpack rows of codes into an on-chip memory",
     f"{_FROM} stride rows columns {_TO} broadcast"),
    ("gather", _STREAM, "gather", "Unpack line index of one strip of a table",
     f"{_FROM} block_scaled columns index destination"),
    ("matmul", _STREAM, "array", "linear, scores or context",
     f"{_FROM} wide stride group_stride tile_stride transposed heads second_zero {_ROWS} inputs "
     f"source_signed zero accumulator_bits {_PARAMS} row_scaled row_scales {_OUT} "
     "shared split second block_scaled exponents"),
    ("copy", _STREAM | _STORE, "dma", "Copy rows of bus words",
     "address from_sram stride rows columns target to_sram group_stride"),
    ("store", _STORE, "dma", "Pack groups of rows of codes: the cache append",
     f"{_SOURCE} space single groups group_pitch bits target to_sram stride group_stride joined"),
    ("logits", _STORE, "argmax", "Send the logits of tokens from index on to the argmax and target",
     f"{_SOURCE} single index target stride"),
    ("argmax", _STORE, "argmax", "Write each row's best token, in 32 bits", "rows target"),
    ("move", _VECTOR, "dma", "Copy rows of vectors", f"{_ROWS} single"),
    ("rescale", _VECTOR, "elementwise", "rescale", f"{_SCALED} {_PEAKS}"),
    ("add", _VECTOR, "elementwise", "add", f"{_PAIR} left_shift right_shift shift {_PEAKS}"),
    ("multiply", _VECTOR, "elementwise", "multiply", f"{_PAIR} {_PARAMS} {_PEAKS}"),
    ("activate", _VECTOR, "activation", "activation",
     f"{_SCALED} segments table_shift odd height {_PEAKS}"),
    ("norm", _VECTOR, "norm", "norm", f"{_SCALED} centered factor epsilon {_PEAKS}"),
    ("softmax", _VECTOR, "softmax", "softmax, for queries from position index on",
     f"{_ROWS} index heads causal biased reach params params_pitch fraction_bits table_shift "
     "sum_bits row_scales split second same_bank"),
    ("range", _VECTOR, "token_range", "token_range",
     f"{_ROWS} factor shift code_shift step_bits known_peaks row_scales {_OUT}"),
    ("rotate", _VECTOR, "hadamard", "rotate", f"{_SCALED} rounds {_PEAKS}"),
    ("rotary", _VECTOR, "rotary", "rotary", f"{_SCALED} angles period"),
    ("block_range", _VECTOR, "block_range", "block_range", f"{_ROWS} max_exponent {_OUT}"),
]  # fmt: skip
# Opcode 0 is illegal, so a jump into cleared memory stops at once.
OPCODES = {
    name: Opcode(code, engines, unit, meaning, ("wait", *fields.split()))
    for code, (name, engines, unit, meaning, fields) in enumerate(_TABLE, start=1)
}
_NAMES = {opcode.code: name for name, opcode in OPCODES.items()}
# The units that the engines keep busy.
UNITS = tuple(dict.fromkeys(each.unit for each in OPCODES.values() if each.unit != "sequencer"))


def run_by(engine: Engine) -> list[str]:
    """The names of an engine's instructions."""
    return [n for n, each in OPCODES.items() if engine in each.engines and each.unit in UNITS]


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
        if key == "wait":
            return "+".join(str(engine.name).lower() for engine in Engine(constant))
        number = f"{constant:#x}" if key in ("address", "target") else str(constant)
        if not register:
            return number
        return f"r{register}+{number}" if constant else f"r{register}"

    name, values = decode(word)
    shown = (f"{k}={spell(k, v)}" for k, v in values.items() if v != FIELDS[k].default)
    return " ".join([name, *shown])
