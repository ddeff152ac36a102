"""The accelerator's memories. Each is a `Ram`: one read port and one write port."""

from typing import NamedTuple

from hwsim_rtl import ArrayConfig
from hwsim_rtl.accelerator import AcceleratorConfig
from hwsim_rtl.accelerator.axi import ADDRESS_BITS
from hwsim_rtl.accelerator.burst_writer import QUEUE_WORDS
from hwsim_rtl.accelerator.config import BANKS, BURST_WORDS, WINDOW_INSTRUCTIONS
from hwsim_rtl.accelerator.scratchpad import Shapes
from hwsim_rtl.arithmetic import CODE_BITS, SHIFT_BITS
from hwsim_rtl.array import OUTPUTS_BITS
from hwsim_rtl.isa import INSTRUCTION_BITS
from hwsim_rtl.units.hadamard import LONG_DELAY

# The shift that goes with a row's reciprocal.
_EXPONENT_BITS = 5


class Memory(NamedTuple):
    unit: str
    words: int
    bits: int
    copies: int = 1

    @property
    def total_bits(self) -> int:
        return self.words * self.bits * self.copies


def main_memories(c: AcceleratorConfig) -> dict[str, Memory]:
    """Those that share `sram_kib`, by the names of their counters."""
    a = c.array
    return {
        "vectors": Memory("scratchpad", c.vector_depth, c.lanes * c.code_bits, BANKS),
        "operands": Memory("scratchpad", c.operand_depth, a.rows * a.activation_bits, BANKS),
        "requant_params": Memory(
            "scratchpad", c.requant_params_depth, c.lanes * c.requant_params_bits
        ),
        "vector_params": Memory("scratchpad", c.vector_params_depth, c.vector_params_bits, c.lanes),
        "weight_sram": Memory("dma", c.weight_sram_depth, c.bus_bits, c.weight_banks),
    }


def sum_memory(a: ArrayConfig) -> Memory:
    """Each column has one for its partial sums, and one for its results."""
    return Memory("array", a.block_rows, a.accumulator_bits, 2 * a.columns)


def read_queue(c: AcceleratorConfig) -> Memory:
    return Memory("dma", c.queue_words, c.bus_bits)


def memories(c: AcceleratorConfig) -> list[Memory]:
    a = c.array
    return [
        *main_memories(c).values(),
        sum_memory(a),
        read_queue(c),
        Memory("dma", QUEUE_WORDS, c.bus_bits + c.bus_bytes),
        Memory("dma", QUEUE_WORDS, ADDRESS_BITS + (BURST_WORDS - 1).bit_length()),
        Memory("sequencer", WINDOW_INSTRUCTIONS, INSTRUCTION_BITS),
        Memory("sequencer", c.entry_depth, c.bus_bits),
        Memory("scratchpad", c.row_scale_slots * a.block_rows, a.row_multiplier_bits + SHIFT_BITS),
        *_unit_memories(c),
        Memory("argmax", a.block_rows, CODE_BITS + OUTPUTS_BITS + 1),
    ]


def _unit_memories(c: AcceleratorConfig) -> list[Memory]:
    """A copy of each table for each lane, and what each row keeps between two passes."""
    activation, softmax, norm, ranges = c.activation, c.softmax, c.norm, c.token_range
    found = [
        Memory("activation", 1 << activation.index_bits, 2 * activation.knot_bits, c.lanes),
        Memory("softmax", 1 << softmax.index_bits, softmax.exponential_bits, c.lanes),
        Memory("softmax", softmax.block_rows or 1, softmax.score_bits + 1),
        Memory("norm", norm.block_rows or 1, norm.code_bits + 2),
        Memory("norm", norm.block_rows or 1, norm.norm_bits + _EXPONENT_BITS),
    ]
    if ranges:
        bits = ranges.reciprocal_bits + _EXPONENT_BITS
        found.append(Memory("token_range", ranges.block_rows or 1, bits))
        if ranges.takes_peaks:
            found.append(Memory("datapath", ranges.block_rows or 1, ranges.code_bits))
    if c.hadamard:
        lines = ((beats, bits) for beats, bits in c.hadamard.delays if beats >= LONG_DELAY)
        found += [Memory("hadamard", beats, c.lanes * bits) for beats, bits in lines]
    if c.block_range:
        words, lanes, bits = Shapes(c).sizes["exponents"]
        found.append(Memory("scratchpad", words, lanes * bits))
    return found
