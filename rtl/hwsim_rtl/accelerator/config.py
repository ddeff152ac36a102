"""The accelerator's parameters, and what follows from them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from amaranth.lib import data

from hwsim_rtl.arithmetic import CODE_BITS, ceil_div, check_range
from hwsim_rtl.array import ArrayConfig
from hwsim_rtl.isa import INSTRUCTION_BITS
from hwsim_rtl.units import (
    ActivationConfig,
    AppendConfig,
    ElementwiseConfig,
    GatherConfig,
    NormConfig,
    SoftmaxConfig,
    TokenRangeConfig,
)

BURST_WORDS = 16
# An instruction addresses elements with 24 bits, and words of the scale memory with 16.
MAX_ELEMENTS = 1 << 24
MAX_REQUANT_PARAMS = 1 << 16


def requant_layout(fields: dict[str, Any]) -> data.StructLayout:
    """A column's requantizer parameters in the scale memory. The bias is last, so it can be cut."""
    return data.StructLayout({"banned": 1, **fields})


def cache_bits(bits: int, line: int) -> int:
    """The width at which keys or values are stored: a tile's line must be whole bytes."""
    return next(stored for stored in range(bits, bits + 8) if stored * line % 8 == 0)


def queue_words(latency_cycles: int) -> int:
    """The depth of the read queue: room for a whole round trip, and for one more burst."""
    return 1 << (latency_cycles + BURST_WORDS + 7).bit_length()


@dataclass(frozen=True, kw_only=True)
class AcceleratorConfig:
    """The depths are in words, and `store_depth` is that of the weight SRAM.

    Reads stream without a gap from memory of `latency_cycles`.
    """

    array: ArrayConfig = ArrayConfig()
    elementwise: ElementwiseConfig = ElementwiseConfig()
    activation: ActivationConfig = ActivationConfig()
    norm: NormConfig = NormConfig()
    softmax: SoftmaxConfig = SoftmaxConfig()
    token_range: TokenRangeConfig | None = None
    bus_bits: int = 128
    latency_cycles: int = 20
    vector_depth: int = 49152
    operand_depth: int = 5120
    scale_depth: int = 2048
    store_depth: int = 2048

    def __post_init__(self) -> None:
        check_range("latency_cycles", self.latency_cycles, 1, 1000)
        row_bits = self.array.row_multiplier_bits
        check_range("the softmax's reciprocal_bits", self.softmax.reciprocal_bits, 2, row_bits)
        check_range("vector_depth", self.vector_depth, 2, MAX_ELEMENTS)
        check_range("operand_depth", self.operand_depth, 2, MAX_ELEMENTS >> self.lane_bits)
        check_range("scale_depth", self.scale_depth, 2, MAX_REQUANT_PARAMS)
        check_range("store_depth", self.store_depth, 2, (1 << 30) // self.bus_bytes)

    @property
    def append(self) -> AppendConfig:
        return AppendConfig(bus_bits=self.bus_bits)

    @cached_property
    def gather(self) -> GatherConfig:
        a = self.array
        lanes = math.gcd(a.rows, a.weight_lanes)
        return GatherConfig(rows=a.rows, columns=a.columns, lanes=lanes, weight_bits=a.weight_bits)

    @property
    def bus_bytes(self) -> int:
        return self.append.bus_bits // 8

    @property
    def code_bits(self) -> int:
        """The width of the vector memory, whose codes are signed."""
        return self.elementwise.code_bits

    @property
    def lane_bits(self) -> int:
        """An element of the operand memory is at `word << lane_bits | lane`."""
        return (self.array.rows - 1).bit_length()

    @cached_property
    def requant_bits(self) -> int:
        """The width of the scale memory."""
        units = (self.array, self.elementwise, self.activation)
        layouts = [*(unit.requantizer.fields for unit in units), self.norm.fields]
        return max(self.softmax.score_bits, *(requant_layout(fields).size for fields in layouts))

    @property
    def element_bits(self) -> int:
        """The widest element that `load` can unpack."""
        return max(self.requant_bits, 2 * self.activation.knot_bits, CODE_BITS)

    @property
    def stored_weight_bits(self) -> int:
        """The widest weight, key or value in main memory."""
        return max(
            cache_bits(self.array.weight_bits, n) for n in (self.array.rows, self.array.columns)
        )

    @property
    def row_scale_slots(self) -> int:
        """How many blocks of row scales there is room for."""
        return 4 if self.token_range else 1

    @property
    def instruction_words(self) -> int:
        return ceil_div(INSTRUCTION_BITS, self.bus_bits)

    @property
    def instruction_bytes(self) -> int:
        return self.instruction_words * self.bus_bytes

    @property
    def queue_words(self) -> int:
        return queue_words(self.latency_cycles)
