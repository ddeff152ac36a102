"""The instructions that the sequencer refuses."""

from typing import Any

from amaranth import Cat, Value

from hwsim_rtl import isa
from hwsim_rtl.accelerator.config import AcceleratorConfig
from hwsim_rtl.accelerator.engine import is_one_of
from hwsim_rtl.array import GROUPS_BITS, OUTPUTS_BITS
from hwsim_rtl.units.rows import COLUMNS_BITS
from hwsim_rtl.units.token_range import STEP_BITS


def is_legal(c: AcceleratorConfig, i: Any) -> Value:
    """Whether the instruction exists, and asks for nothing that could leave a unit waiting."""
    row_by_row = isa.run_by(isa.Engine.VECTOR)
    limits = {
        (*row_by_row, "matmul", "store", "logits", "argmax"): i.rows <= c.block_rows,
        (*row_by_row, "gather"): i.columns < 1 << COLUMNS_BITS,
        ("matmul", "gather"): (i.bits >= 2) & (i.bits <= c.stored_weight_bits),
        ("matmul",): Cat(
            i.columns < 1 << OUTPUTS_BITS,
            ~i.heads | (i.rows < 1 << GROUPS_BITS),
            ~i.shared | i.heads,
            ~i.wide | i.from_sram,
            ~i.transposed | (i.tile_stride == 0),
        ).all(),
        ("gather",): i.index < c.array.columns,
        ("load",): i.bits.matches(*c.load_widths),
        ("store",): i.bits.matches(*c.store_widths),
    }
    return Cat(
        is_one_of(i, *c.opcodes),
        _has_stream_modes(c, i),
        _has_vector_modes(c, i),
        i.space < len(isa.Space),
        *(size.any() for size in (i.columns, i.inputs, i.step, i.groups)),
        *(~is_one_of(i, *names) | holds for names, holds in limits.items()),
    ).all()


def _has_stream_modes(c: AcceleratorConfig, i: Any) -> Value:
    """Whether the array was built for all that the instruction asks of it."""
    a, holds = c.array, [~i.block_scaled]
    if a.blocks:
        holds[0] |= ~i.transposed & (i.tile_stride == 0) & (i.bits <= a.weight_bits)
    if not a.passes:
        holds.append(~is_one_of(i, "matmul") | ~i.split)
    if not a.exponent_bits:
        holds.append(~i.exponents)
    return Cat(holds).all()


def _has_vector_modes(c: AcceleratorConfig, i: Any) -> Value:
    """Whether the vector engine was built for all that the instruction asks of it."""
    ranges = c.token_range
    holds = [~is_one_of(i, "softmax") | ~i.split]
    if c.splits_probabilities:
        holds[0] |= i.space == isa.Space.OPERANDS
    if not c.activation.height_bits:
        holds.append(~i.odd)
    if not (ranges and ranges.takes_peaks):
        holds += [~i.track_peaks, ~i.known_peaks]
    if ranges:
        holds += [i.step_bits >= STEP_BITS, i.step_bits <= ranges.step_bits]
    if c.hadamard:
        holds.append(i.rounds <= c.hadamard.max_rounds)
    if c.rotary:
        holds.append(~is_one_of(i, "rotary") | ~i.columns[0])
    if c.block_range:
        holds.append(i.max_exponent < 1 << c.block_range.exponent_bits)
    return Cat(holds).all()
