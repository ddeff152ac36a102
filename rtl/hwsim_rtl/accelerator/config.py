"""The accelerator's parameters, and what follows from them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from amaranth.lib import data

from hwsim_rtl.arithmetic import CODE_BITS, ceil_div, check_range
from hwsim_rtl.array_config import ArrayConfig
from hwsim_rtl.isa import ENTRY_BYTES, INSTRUCTION_BITS, OPCODES
from hwsim_rtl.units import (
    ActivationConfig,
    AppendConfig,
    ArgmaxConfig,
    BlockRangeConfig,
    ElementwiseConfig,
    GatherConfig,
    HadamardConfig,
    NormConfig,
    RotaryConfig,
    SoftmaxConfig,
    TokenRangeConfig,
)

BURST_WORDS = 16
WINDOW_INSTRUCTIONS = 64
# The vectors and the operands each have so many banks, one after the other in their addresses.
BANKS = 2
# An instruction addresses elements with 24 bits, and records with 16.
MAX_ELEMENTS = 1 << 24
MAX_PARAMS = 1 << 16
# The lower half of a logit. The upper one also tells whether the token is banned.
HALF_LOGIT_BITS = CODE_BITS // 2


def requant_layout(fields: dict[str, Any]) -> data.StructLayout:
    """A column's parameters. The bias is last, so a record can be cut short."""
    return data.StructLayout({"banned": 1, **fields})


def cache_bits(bits: int, line: int) -> int:
    """The width at which keys or values are stored: a tile's line must be whole bytes."""
    return next(stored for stored in range(bits, bits + 8) if stored * line % 8 == 0)


def queue_words(latency_cycles: int) -> int:
    """The depth of the read queue: room for a whole round trip, and for one more burst."""
    return 1 << (latency_cycles + BURST_WORDS + 7).bit_length()


@dataclass(frozen=True, kw_only=True)
class AcceleratorConfig:
    """The array and the units that are not None all have the same lanes and `block_rows`.

    A depth is the words in each bank. Reads stream without a gap from memory of `latency_cycles`.
    """

    array: ArrayConfig = ArrayConfig(lanes=1)
    elementwise: ElementwiseConfig = ElementwiseConfig(lanes=1, block_rows=32)
    activation: ActivationConfig = ActivationConfig(lanes=1, block_rows=32)
    norm: NormConfig = NormConfig(lanes=1, block_rows=32)
    softmax: SoftmaxConfig = SoftmaxConfig(lanes=1, block_rows=32)
    token_range: TokenRangeConfig | None = None
    hadamard: HadamardConfig | None = None
    rotary: RotaryConfig | None = None
    block_range: BlockRangeConfig | None = None
    bus_bits: int = 128
    latency_cycles: int = 20
    vector_depth: int = 24576
    operand_depth: int = 2560
    requant_params_depth: int = 1024
    vector_params_depth: int = 1024
    weight_sram_depth: int = 1024

    def __post_init__(self) -> None:
        check_range("latency_cycles", self.latency_cycles, 1, 1000)
        row_bits = self.array.row_multiplier_bits
        check_range("the softmax's reciprocal_bits", self.softmax.reciprocal_bits, 2, row_bits)
        if self.array.exponent_bits != (self.block_range.exponent_bits if self.block_range else 0):
            raise ValueError("the array and the block range unit must have the same exponents")
        for name, most in self.most_words.items():
            check_range(name, getattr(self, name), 2, most)

    @property
    def most_words(self) -> dict[str, int]:
        """The greatest depths that an instruction can address."""
        return {
            "vector_depth": MAX_ELEMENTS // BANKS // self.lanes,
            "operand_depth": MAX_ELEMENTS // BANKS // self.operand_pitch,
            "requant_params_depth": MAX_PARAMS // self.lanes,
            "vector_params_depth": MAX_PARAMS // self.lanes,
            "weight_sram_depth": (1 << 30) // self.wide_bytes,
        }

    @cached_property
    def opcodes(self) -> list[str]:
        """The instructions whose units are built."""
        return [name for name, each in OPCODES.items() if getattr(self, each.unit, True)]

    @property
    def splits_probabilities(self) -> bool:
        """Whether a probability may be too wide for one operand."""
        return self.softmax.probability_bits > self.array.activation_bits

    @property
    def exponent_lanes(self) -> int:
        """So many neighbouring lanes of the operands lie in one block, wherever a word begins."""
        assert self.block_range
        return math.gcd(self.array.rows, self.block_range.block)

    @cached_property
    def lanes(self) -> int:
        return self.array.lanes or 1

    @cached_property
    def bus_lanes(self) -> int:
        """The codes that are loaded or stored in a cycle: at 32 bits, no more than a bus word."""
        return min(self.lanes, self.bus_bits // CODE_BITS)

    @cached_property
    def block_rows(self) -> int:
        return self.array.block_rows

    @cached_property
    def append(self) -> AppendConfig:
        return AppendConfig(bus_bits=self.bus_bits)

    @cached_property
    def argmax(self) -> ArgmaxConfig:
        return ArgmaxConfig(block_rows=self.block_rows, lanes=self.bus_lanes)

    @cached_property
    def gather(self) -> GatherConfig:
        a = self.array
        return GatherConfig(
            rows=a.rows,
            columns=a.columns,
            lanes=math.gcd(a.rows, a.weight_lanes),
            weight_bits=a.weight_bits,
            result_lanes=self.bus_lanes,
            blocks=a.blocks,
        )

    @cached_property
    def bus_bytes(self) -> int:
        return self.append.bus_bits // 8

    @cached_property
    def weight_banks(self) -> int:
        """The weight SRAM's banks, each a bus word wide. Together they fill the array's lanes."""
        words = ceil_div(self.array.weight_lanes * self.array.weight_bits, self.bus_bits)
        return 1 << (words - 1).bit_length()

    @cached_property
    def wide_bytes(self) -> int:
        """A word of every bank of the weight SRAM."""
        return self.weight_banks * self.bus_bytes

    @property
    def code_bits(self) -> int:
        """The width of a lane of the vectors, whose codes are signed."""
        return max(self.elementwise.code_bits, HALF_LOGIT_BITS + 1)

    @cached_property
    def operand_pitch(self) -> int:
        """The addresses in a word of the operands. The array's rows need not be a power of two."""
        return 1 << (self.array.rows - 1).bit_length()

    def holds_as_operands(self, bits: int) -> bool:
        """Whether keys and values of this width can wait to be stored in the narrower operands."""
        return bits <= self.array.activation_bits and self.operand_pitch == self.array.rows

    @cached_property
    def requant_params_bits(self) -> int:
        return requant_layout(self.array.requantizer.fields).size

    @cached_property
    def vector_params_bits(self) -> int:
        units = (self.elementwise.requantizer, self.activation.requantizer, self.norm)
        return max(self.softmax.score_bits, *(requant_layout(unit.fields).size for unit in units))

    @cached_property
    def stored_weight_bits(self) -> int:
        """The widest weight, key or value in main memory."""
        a = self.array
        return max(cache_bits(a.weight_bits, line) for line in (a.rows, a.columns))

    @cached_property
    def load_widths(self) -> list[int]:
        """The widths that `load` unpacks: any that the array takes, and beyond them whole bytes."""
        records = self.requant_params_bits, self.vector_params_bits
        widest = max(*records, 2 * self.activation.knot_bits, HALF_LOGIT_BITS + self.code_bits)
        narrow = range(2, max(self.stored_weight_bits, self.array.activation_bits) + 1)
        return sorted({*narrow, *range(8, widest + 8, 8)})

    @property
    def beat_bits(self) -> int:
        """The unpacker's widest beat: of weights, of loaded codes, or a copied word."""
        lanes = self.array.weight_lanes
        weight_bits = lanes * self.stored_weight_bits + self.array.scale_bits(lanes)
        return max(weight_bits, self.bus_lanes * self.load_widths[-1], self.bus_bits)

    @cached_property
    def store_widths(self) -> list[int]:
        return [bits for bits in self.load_widths if bits <= CODE_BITS]

    @property
    def row_scale_slots(self) -> int:
        """How many blocks of row scales there is room for. An attention takes two."""
        return 5 if self.token_range else 2

    @property
    def instruction_words(self) -> int:
        return ceil_div(INSTRUCTION_BITS, self.bus_bits)

    @cached_property
    def instruction_bytes(self) -> int:
        return self.instruction_words * self.bus_bytes

    @property
    def window_bytes(self) -> int:
        """The instructions that the sequencer fetches at once."""
        return WINDOW_INSTRUCTIONS * self.instruction_bytes

    @property
    def entry_words(self) -> int:
        """The bus words that hold a block's entries, wherever in a word the first one begins."""
        return ceil_div(self.block_rows * ENTRY_BYTES, self.bus_bytes) + 1

    @property
    def entry_depth(self) -> int:
        return 1 << (self.entry_words - 1).bit_length()

    @property
    def queue_words(self) -> int:
        return queue_words(self.latency_cycles)
