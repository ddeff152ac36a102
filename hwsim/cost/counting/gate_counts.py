"""What each unit is made of, in closed form. A characterization fits a price to each term."""

from typing import NamedTuple

from hwsim.cost.counting import lane_gates
from hwsim.cost.counting.activity import CyclesAndTraffic
from hwsim.cost.counting.lane_gates import ADDER, MUX, PRODUCT, REGISTER, SHIFTER
from hwsim_rtl import ArrayConfig
from hwsim_rtl.accelerator import AcceleratorConfig
from hwsim_rtl.accelerator.control import COUNTER_BITS
from hwsim_rtl.accelerator.registers import COUNTERS
from hwsim_rtl.arithmetic import CODE_BITS
from hwsim_rtl.column import tile_sum_bits, tree_stages
from hwsim_rtl.isa import INSTRUCTION_BITS, OPCODES, UNITS
from hwsim_rtl.lanes import tree_levels
from hwsim_rtl.repeater import FAN_OUT

# A bit that waits in a register, and then in a skid buffer.
_SKIDDED = 2 * REGISTER + MUX

# Those that an instruction keeps at work, and all but the array.
BUSY_UNITS = sorted({opcode.unit for opcode in OPCODES.values()})
OTHER_UNITS = sorted(
    {*BUSY_UNITS, "append", "control", "datapath", "scratchpad", "unpacker"} - {"array"}
)
OPTIONAL_UNITS = ("token_range", "hadamard", "rotary", "block_range")

Terms = dict[str, float]


def array_gates(a: ArrayConfig) -> Terms:
    cells, product_bits = a.rows * a.columns, a.activation_bits + a.weight_bits
    products = a.activation_bits * a.weight_bits
    sum_bits, tile_bits = a.accumulator_bits, a.weight_lanes * a.weight_bits
    input_bits = tile_bits + a.rows * a.activation_bits
    repeated_bits = cells * product_bits / FAN_OUT if a.repeated else 0
    requantizer = lane_gates.requantizer(a.requantizer, sum_bits, a.row_multiplier_bits)
    column = products * PRODUCT + sum_bits * (2 * REGISTER + 3 * ADDER) + _scaling_gates(a)
    if a.passes:
        column += sum_bits * MUX
    return {
        "multipliers": cells * products * PRODUCT,
        "cells": cells * (a.weight_bits * (2 * REGISTER + MUX + ADDER) + product_bits * ADDER / 2),
        "columns": a.columns * column,
        "inputs": input_bits * (REGISTER + ADDER) + repeated_bits * REGISTER,
        "requantizer": (a.lanes or 1) * requantizer,
    }


def _scaler(a: ArrayConfig) -> tuple[int, float]:
    """The width of the sum of a segment's products, and the gates that scale it."""
    bits = tile_sum_bits(a.segment, a.activation_bits, a.weight_bits)
    return bits, lane_gates.scaler(a.blocks, bits) if a.blocks else 0


def _scaling_gates(a: ArrayConfig) -> float:
    """What blocks add to a column: for each segment the end of a tree, a scaler and its scale."""
    if a.blocks is None:
        return 0
    bits, scaler = _scaler(a)
    scale = (a.blocks.scale_bits + a.exponent_bits / 3) * (4 + tree_stages(a.segment)) * REGISTER
    segment = scaler + scale + bits * REGISTER + a.exponent_bits * ADDER
    # The first segment has the column's own multiplier for the zero point.
    further = a.activation_bits * a.weight_bits * PRODUCT + 2 * bits * ADDER
    return a.segments * segment + (a.segments - 1) * further


def unit_gates(c: AcceleratorConfig) -> dict[str, Terms]:
    """The terms of each unit's logic. `datapath` is the wiring between the units."""
    a, x, bus = c.array, c.code_bits, c.bus_bits
    stage = REGISTER + ADDER
    # The busy counter of an absent unit is a constant.
    counters = len(COUNTERS) - sum(getattr(c, unit) is None for unit in OPTIONAL_UNITS)
    logic = {
        "elementwise": lane_gates.elementwise(c.elementwise),
        "activation": lane_gates.activation(c.activation),
        "norm": lane_gates.norm(c.norm),
        "softmax": lane_gates.softmax(c.softmax),
        "gather": lane_gates.gather(c.gather),
        "append": bus * (2 * REGISTER + 2 * SHIFTER) + 200 * stage,
        "argmax": lane_gates.argmax(c.argmax),
        "unpacker": _unpacker_gates(c),
        "scratchpad": (6 * c.lanes * x + 3 * a.rows * a.activation_bits) * MUX + 80 * stage,
        "dma": bus * (2 * REGISTER + (c.weight_banks + 2) * MUX) + 350 * stage,
        "sequencer": INSTRUCTION_BITS * (2 * REGISTER + 8 * MUX) + 1000 * PRODUCT + bus * MUX,
        "control": counters * COUNTER_BITS * (REGISTER + 2 * MUX) + 100 * stage,
        "datapath": _engine_gates(c),
    }
    for unit in OPTIONAL_UNITS:
        if config := getattr(c, unit):
            logic[unit] = getattr(lane_gates, unit)(config)
    return {"array": array_gates(a), **{unit: {"gates": gates} for unit, gates in logic.items()}}


def _unpacker_gates(c: AcceleratorConfig) -> float:
    """A window of words, a shifter that cuts a beat out of it, and the beat's two registers."""
    window_bits = 8 * c.wide_bytes + c.beat_bits
    shifter = c.beat_bits * (tree_levels(window_bits) + 1) * MUX
    beat = c.beat_bits * _SKIDDED
    return window_bits * (REGISTER + MUX) + shifter + beat + 150 * (REGISTER + ADDER)


def _engine_gates(c: AcceleratorConfig) -> float:
    """The three engines without their units: jobs, loops, and the registers and muxes of beats."""
    a, x, score_bits = c.array, c.code_bits, c.softmax.score_bits
    jobs = 1200 * REGISTER + 650 * (REGISTER + ADDER) + 600 * PRODUCT
    weights = a.weight_lanes * c.stored_weight_bits**2 * MUX / 2
    if a.blocks:
        # Codes lie elsewhere in a beat that has scales.
        weights *= 2
    activations = a.rows * a.activation_bits * (REGISTER + 2 * MUX)
    read = (c.requant_params_bits + c.vector_params_bits + 2 * x + score_bits) * _SKIDDED
    # The rotation of the position biases.
    exchanges = score_bits * tree_levels(c.lanes) * MUX
    written = (c.load_widths[-1] + x) * (REGISTER + 2 * MUX)
    packing = (sum(c.load_widths) + sum(c.store_widths)) * MUX / 2
    bus_lane = packing + CODE_BITS * (2 * REGISTER + 4 * MUX)
    lanes = c.lanes * (read + exchanges + written) + c.bus_lanes * bus_lane
    return jobs + weights + activations + lanes + _optional_engine_gates(c)


def _optional_engine_gates(c: AcceleratorConfig) -> float:
    """What the vector engine needs in order to serve the units that only some designs have."""
    stage, x, gates = REGISTER + ADDER, c.code_bits, 0
    if c.token_range and c.token_range.takes_peaks:
        tree = c.lanes * x * ADDER + (c.lanes - 1) * x * (stage + MUX)
        gates += tree + x * (4 * REGISTER + 2 * (ADDER + MUX)) + 50 * stage
    if c.hadamard:
        gates += c.lanes * c.vector_params_bits * REGISTER + 40 * stage
    if c.rotary:
        gates += 70 * stage
    if c.block_range:
        gates += c.lanes * x * MUX
    if c.splits_probabilities:
        gates += 24 * stage
    return gates


class ArrayUse(NamedTuple):
    """`partial_products` are at the operands' own widths, and `weights` counts each loading.

    Of the `macs`, the `split_macs` take a second pass.
    """

    cycles: int = 0
    macs: int = 0
    partial_products: int = 0
    rectified_macs: int = 0
    weights: int = 0
    results: int = 0
    split_macs: int = 0


def array_events(a: ArrayConfig, use: ArrayUse) -> Terms:
    """What the array's logic spends its energy on. Rectified MACs lack the `dense` terms."""
    macs = use.macs + use.split_macs
    products, dense = a.activation_bits * a.weight_bits, 1 - use.rectified_macs / (macs or 1)
    operand_bits, sum_bits = a.activation_bits + a.weight_bits, a.accumulator_bits / a.rows
    # A segment's MACs share its scaler, which spends as partial products of that size do, and the
    # registers through which its sum and its scale pass.
    segment_bits, scaler = _scaler(a)
    scaled = products + scaler / PRODUCT / a.segment
    if a.blocks:
        sum_bits += (segment_bits + 3 * a.blocks.scale_bits) / a.segment
    return {
        "cycle": use.cycles,
        "column_cycle": use.cycles * a.columns,
        "weight_register_cycle": use.cycles * a.rows * a.columns * a.weight_bits,
        "partial_product": macs * scaled,
        "operand_bit": macs * operand_bits,
        "activation_bit": macs / a.columns * a.activation_bits,
        "sum_bit": macs * sum_bits,
        "weight_bit": use.weights * a.weight_bits,
        "weight_partial_product": use.weights * products,
        "result_bit": use.results * (a.accumulator_bits + a.row_multiplier_bits),
        "dense_partial_product": dense * macs * scaled,
        "dense_used_partial_product": dense * use.partial_products,
        "dense_operand_bit": dense * macs * operand_bits,
        "dense_sum_bit": dense * macs * sum_bits,
        "dense_weight_partial_product": dense * use.weights * products,
    }


def unit_beats(c: AcceleratorConfig, movement: CyclesAndTraffic) -> Terms:
    """The beats that pass through the units outside the array. A busy unit that waits has none."""
    a, read_bits = c.array, movement.sram_read_bits
    words = movement.dram_bytes / c.bus_bytes + read_bits["weight_sram"] / (8 * c.wide_bytes)
    return {
        "word": words,
        "weights": movement.array_weights / a.weight_lanes,
        "operands": read_bits["operands"] / (a.rows * a.activation_bits),
        **{unit: movement.results[unit] / c.lanes for unit in UNITS},
    }


def sum_accesses(a: ArrayConfig, use: ArrayUse) -> float:
    """The sums that are written to a column's memories and read back. One row parks none."""
    return max(use.macs - use.weights, 0) / a.rows + use.results
