"""The parameters of the generators, from a design."""

import math
from dataclasses import replace
from typing import Any, cast

from hwsim.design import Design
from hwsim.design.blocks import MX_BLOCK, SCALED_CODE_BITS, Blocks, BlockScaling
from hwsim.design.machine import MAX_DOT_LENGTH, Machine
from hwsim.design.numerics import Numerics, parse_width
from hwsim.errors import InputError
from hwsim.ir import graph as g
from hwsim.ir.formats import (
    MAX_INTERMEDIATE_BITS,
    Format,
    dot_product_bits,
    width_of,
)
from hwsim_rtl import ArrayConfig, BlockConfig, RequantizerConfig, units
from hwsim_rtl.accelerator.config import BANKS, AcceleratorConfig
from hwsim_rtl.accelerator.throttle import Throttle
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.units.token_range import STEP_BITS

# The quantizer keeps a norm's bias within 47 bits, and the other row-by-row biases are narrower.
VECTOR_BIAS_BITS = 48
# The rounds of the longest Hadamard block that the quantizer makes, and with `hidden_rotation`.
ROTATION_ROUNDS, HIDDEN_ROTATION_ROUNDS = 8, 6
# The width of an activation's block exponent, as the quantizer makes it.
EXPONENT_BITS = 3
# The parameters of an attention of 1,024 channels, or the position biases of eight heads.
ENOUGH_PARAMS = 1300
# The scratchpad has room for so many keys, even if the model takes fewer.
LEAST_CONTEXT = 1024
# From this much SRAM on, whole models stay on the chip, and the array takes them twice as fast.
LARGE_SRAM_KIB = 16384


def with_dot_length(design: Design, graph: g.Graph | None) -> Design:
    """`design`, with `max_dot_length` raised to suit the model or the context, unless it is set."""
    longest = longest_dot_product(graph)[1] if graph else design.numerics.max_context or 0
    if design.machine.max_dot_length or longest <= design.machine.dot_length:
        return design
    machine = replace(design.machine, max_dot_length=min(longest, MAX_DOT_LENGTH))
    return replace(design, machine=machine)


def array_config(design: Design, graph: g.Graph | None = None) -> ArrayConfig:
    """The array for `design`. A graph must fit it, and can widen sums, biases and exponents."""
    design, numerics = with_dot_length(design, graph), design.numerics
    machine = design.machine.fitted(numerics)
    weight_bits, activation_bits = machine.max_weight_bits or 0, machine.max_activation_bits or 0
    blocks, probability_bits = _blocks(numerics, graph), numerics.probability_width(activation_bits)
    linear_bits, context_bits = _sum_bits(numerics, machine, blocks)
    step_bits = numerics.step_bits if numerics.token_ranges else 0
    row_multiplier_bits = max(numerics.reciprocal_bits, step_bits)
    # A bias as wide as the scaled sum that it joins costs no more adder.
    bias_bits = min(max(linear_bits + row_multiplier_bits, context_bits + 1), MAX_INTERMEDIATE_BITS)
    if graph is not None:
        _check_fit(design, graph)
        linears = (op for op in graph.ops.values() if isinstance(op, g.Linear))
        bias_bits = max(bias_bits, *(width_of(op.bias) for op in linears))

    narrowest = min([numerics.weight_bits, *(parse_width(w)[0] for _, w in numerics.widths)])
    tile = machine.rows * machine.columns
    segment = blocks.segment(machine.rows) if blocks else 1
    choices = (n for n in range(segment, tile, segment) if tile % n == 0)
    bus_rate = (n for n in choices if n * narrowest >= machine.bus_bits)
    return ArrayConfig(
        rows=machine.rows,
        columns=machine.columns,
        block_rows=machine.block_rows or 0,
        weight_lanes=next(bus_rate, tile),
        lanes=machine.lanes,
        activation_bits=activation_bits,
        weight_bits=weight_bits,
        accumulator_bits=max(linear_bits, context_bits, 4),
        row_multiplier_bits=row_multiplier_bits,
        zero_points=machine.zero_points,
        requantizer=RequantizerConfig(
            bias_bits=bias_bits,
            multiplier_bits=numerics.multiplier_bits,
            rounding=numerics.rounding,
        ),
        passes=2 if probability_bits > activation_bits else None,
        blocks=blocks,
    )


def _blocks(numerics: Numerics, graph: g.Graph | None) -> BlockConfig | None:
    """All the matrices that have blocks have the same ones."""
    narrowest = min(weight_bits for weight_bits, _ in numerics.linear_widths)
    if (blocks := numerics.weight_blocks(narrowest)) is None:
        return None
    bits = _exponent_bits(graph) if numerics.microscaling else 0
    return BlockConfig(size=blocks.size, scaling=blocks.scaling, exponent_bits=bits)


def _exponent_bits(graph: g.Graph | None) -> int:
    if graph is None:
        return EXPONENT_BITS
    ranges = (op for op in graph.ops.values() if isinstance(op, g.BlockRange))
    largest = (op.max_exponent(*graph.input_formats(op)) for op in ranges)
    return max(EXPONENT_BITS, max(largest, default=0).bit_length())


def _sum_bits(numerics: Numerics, machine: Machine, blocks: BlockConfig | None) -> tuple[int, int]:
    """The accumulator that the linear layers need on a fitted machine, and the one for contexts."""
    if numerics.accumulator_bits:
        return numerics.accumulator_bits, numerics.accumulator_bits
    x = Format(machine.max_activation_bits or 0, signed=False)
    weights = Format(machine.max_weight_bits or 0, signed=not machine.zero_points)
    linear_bits = dot_product_bits(x, weights, machine.dot_length)
    for weight_bits, activation_bits in numerics.linear_widths:
        if blocks and numerics.weight_blocks(weight_bits):
            codes = Format(activation_bits) if numerics.microscaling else x
            scaled = Format(weight_bits + blocks.factor_bits)
            linear_bits = max(linear_bits, dot_product_bits(codes, scaled, machine.dot_length))
    probabilities = Format(numerics.probability_width(x.bits), signed=False)
    return linear_bits, dot_product_bits(probabilities, weights, machine.dot_length)


def accelerator_config(design: Design, graph: g.Graph | None = None) -> AcceleratorConfig:
    """The accelerator for `design`. A graph must fit it.

    A graph can widen biases, knots and blocks, and brings the rotary unit and tanh if it has them.
    """
    numerics, array = design.numerics, _accelerator_array(design, graph)
    shape: dict[str, Any] = {"lanes": array.lanes, "block_rows": array.block_rows}
    ops = list(graph.ops.values()) if graph else []
    biased = (op for op in ops if isinstance(op, g.Requantizing | g.Norm))
    biases = (width_of(op.bias) for op in biased if not isinstance(op, g.Linear))
    bias_bits = max([VECTOR_BIAS_BITS, *biases])
    knots = (width_of(op.table) for op in ops if isinstance(op, g.Activation))
    heights = [op.height for op in ops if isinstance(op, g.Activation) and op.height is not None]
    requantizer = replace(array.requantizer, bias_bits=bias_bits)
    rounding, residual_bits = numerics.rounding, numerics.residual_bits
    stages = _optional_stages(numerics, graph, requantizer, shape)
    # The vector memory's codes are signed, so an unsigned one needs a bit more.
    code_bits = max(
        residual_bits + 1 if stages else residual_bits,
        numerics.score_bits,
        array.weight_bits + 1,
        array.activation_bits + 1,
        _scaled_table_bits(array),
    )
    config = AcceleratorConfig(
        array=array,
        elementwise=units.ElementwiseConfig(code_bits=code_bits, requantizer=requantizer, **shape),
        activation=units.ActivationConfig(
            code_bits=residual_bits,
            index_bits=numerics.activation_table_bits,
            knot_bits=max([residual_bits + 2, *knots]),
            height_bits=max(abs(each).bit_length() + 1 for each in [1, *heights])
            if heights
            else None,
            requantizer=requantizer,
            **shape,
        ),
        norm=units.NormConfig(
            code_bits=residual_bits,
            norm_bits=numerics.norm_bits,
            bias_bits=bias_bits,
            rounding=rounding,
            **shape,
        ),
        softmax=units.SoftmaxConfig(
            score_bits=numerics.score_bits,
            index_bits=numerics.table_index_bits,
            exponential_bits=numerics.exponential_bits,
            probability_bits=max(
                array.activation_bits, numerics.probability_width(array.activation_bits)
            ),
            reciprocal_bits=numerics.reciprocal_bits,
            rounding=rounding,
            **shape,
        ),
        **stages,
        bus_bits=design.machine.bus_bits,
        latency_cycles=design.machine.dram_latency_cycles,
    )
    if any(isinstance(op, g.Rotary) for op in ops):
        config = with_rotary(config)
    return with_sram(config, design, design.machine.sram_kib, *filter(None, [graph]))


def _scaled_table_bits(array: ArrayConfig) -> int:
    """An embedding's codes are rescaled after they have been multiplied by their block's factor."""
    if array.blocks is None:
        return 0
    factor_bits = Blocks(array.blocks.size, cast(BlockScaling, array.blocks.scaling)).factor_bits
    return min(array.weight_bits + factor_bits, SCALED_CODE_BITS)


def throttle_of(machine: Machine, beam: int) -> Throttle | None:
    """The limit of its main memory, which is no part of the hardware. None if the bus is fed."""
    if not machine.dram_throttles:
        return None
    return Throttle(int(machine.dram_bytes_per_cycle * 10**6), needs_logits=beam > 1)


def _optional_stages(
    numerics: Numerics, graph: g.Graph | None, requantizer: RequantizerConfig, shape: dict[str, Any]
) -> dict[str, Any]:
    """The units that the numerics put in front of linear layers, by name."""
    ops = graph.ops.values() if graph else ()
    shared, stages = {"code_bits": numerics.residual_bits + 1, **shape}, dict[str, Any]()
    if numerics.runtime_rotation or numerics.hidden_rotation:
        usual = HIDDEN_ROTATION_ROUNDS if numerics.hidden_rotation else ROTATION_ROUNDS
        rounds = [op.block.bit_length() - 1 for op in ops if isinstance(op, g.Hadamard)]
        stages["hadamard"] = units.HadamardConfig(
            max_rounds=max([usual, *rounds]), requantizer=requantizer, **shared
        )
    if numerics.token_ranges:
        stages["token_range"] = units.TokenRangeConfig(
            multiplier_bits=numerics.multiplier_bits,
            reciprocal_bits=numerics.reciprocal_bits,
            max_step_bits=numerics.step_bits if numerics.step_bits > STEP_BITS else None,
            takes_peaks=True,
            rounding=numerics.rounding,
            **shared,
        )
    if numerics.microscaling:
        stages["block_range"] = units.BlockRangeConfig(
            block=MX_BLOCK,
            exponent_bits=_exponent_bits(graph),
            rounding=numerics.rounding,
            # Its inputs have room for every exponent, however narrow the residual stream is.
            code_bits=max(numerics.residual_bits + 1, SCALED_CODE_BITS),
            **shape,
        )
    return stages


def with_rotary(c: AcceleratorConfig) -> AcceleratorConfig:
    """The rotary unit takes the same codes and constants as the activation unit."""
    same = ("lanes", "block_rows", "code_bits", "requantizer")
    return replace(c, rotary=units.RotaryConfig(**{k: getattr(c.activation, k) for k in same}))


def _accelerator_array(design: Design, graph: g.Graph | None) -> ArrayConfig:
    """It has lanes, and takes weights from the weight SRAM up to two or four tile rows a cycle."""
    array, machine = array_config(design, graph), design.machine
    lanes, tile = machine.accelerator_lanes, array.rows * array.columns
    wanted = array.rows * (4 if machine.sram_kib >= LARGE_SRAM_KIB else 2)
    unit = math.lcm(lanes, array.segment if array.blocks else 1)
    choices = [n for n in range(array.weight_lanes, tile + 1) if tile % n == 0 and n % unit == 0]
    weight_lanes = max((n for n in choices if n <= wanted), default=choices[0])
    return replace(array, lanes=lanes, weight_lanes=weight_lanes)


def with_sram(
    config: AcceleratorConfig, design: Design, sram_kib: int, *graphs: g.Graph
) -> AcceleratorConfig:
    """Share the SRAM out among the memories, for the models that the accelerator is to run.

    Each of the two for parameters gets a 24th, or up to a sixth of a small SRAM. The vectors and
    the operands share the rest, but for a 32nd, until they hold a whole block of the longest rows.
    The weight SRAM takes what is left.
    """
    c, a, total_bits = config, config.array, sram_kib * 8 * 1024
    numerics = design.numerics
    contexts = [graph.max_tokens for graph in graphs] or [numerics.max_context or 0]
    context = max(*contexts, LEAST_CONTEXT)
    fitted = (with_dot_length(design, graph) for graph in graphs or [None])
    longest = max(*(each.machine.dot_length for each in fitted), context)
    records = max([ENOUGH_PARAMS, *(_params_at_once(c, graph) for graph in graphs)])
    # A token range needs a whole row of the feed-forward layer in the vectors. A rotation too is
    # work enough for the vector engine that a prompt goes two blocks at a time.
    whole_rows = 4 if numerics.runtime_rotation else 2 if numerics.token_ranges else 1
    depths: dict[str, Any] = {}
    used_bits = 0

    def give(name: str, bits: int, word_bits: int, most: int) -> None:
        nonlocal used_bits
        depths[name] = max(min(bits // word_bits, most, c.most_words[name]), 2)
        used_bits += depths[name] * word_bits

    for name, bits in (("requant", c.requant_params_bits), ("vector", c.vector_params_bits)):
        share = max(total_bits // 24, min(total_bits // 6, records * bits))
        most = ceil_div(longest + 4 * LEAST_CONTEXT, c.lanes)
        give(f"{name}_params_depth", share, c.lanes * bits, most)
    # For each channel of the model, a row has the residual stream and what joins it in the vectors,
    # and the feed-forward layer's input and hidden row in the operands.
    vector_codes = 2 if c.holds_as_operands(c.stored_weight_bits) else 3
    vector_bits = (vector_codes + (4 if numerics.token_ranges else 0)) * c.code_bits
    operand_bits = 5 * a.activation_bits
    rest = (total_bits - used_bits) * 31 // 32
    # A small SRAM must first have room for one row of scores.
    scores = min(5 * context // 4 * c.code_bits, 7 * rest // 10)
    vector_share = max(rest * vector_bits // (vector_bits + operand_bits), scores)
    vectors = ceil_div((a.block_rows * whole_rows + 4) * longest, BANKS * c.lanes)
    operands = ceil_div((a.block_rows + 2) * (3 * longest // 2 + 16 * a.rows), BANKS * a.rows)
    give("vector_depth", vector_share, BANKS * c.lanes * c.code_bits, vectors)
    give("operand_depth", rest - vector_share, BANKS * a.rows * a.activation_bits, operands)
    give("weight_sram_depth", total_bits - used_bits, 8 * c.wide_bytes, total_bits)
    return replace(config, **depths)


def _params_at_once(config: AcceleratorConfig, graph: g.Graph) -> int:
    """A norm and an attention each need all their records together."""
    records, lanes = [0], config.lanes
    for op in graph.ops.values():
        if isinstance(op, g.Norm | g.Context):
            heads = op.heads if isinstance(op, g.Context) else 1
            records.append(heads * lanes * (1 + ceil_div(graph.channels[op.name] // heads, lanes)))
    return max(records)


def longest_dot_product(graph: g.Graph) -> tuple[str, int]:
    """The product that has it, and its length."""
    lengths = {
        op.name: op.dot_length(graph.operands(op), graph.max_tokens) for op in graph.products
    }
    return max(lengths.items(), key=lambda item: item[1])


def _check_fit(design: Design, graph: g.Graph) -> None:
    name, length = longest_dot_product(graph)
    if length > MAX_DOT_LENGTH:
        raise InputError(
            f"{name} has {length} inputs: no machine takes over {MAX_DOT_LENGTH}, so narrow it"
        )
    if length > design.machine.dot_length:
        raise InputError(f"{name} does not fit the machine: add --set max_dot_length={length}")
    for op in graph.products:
        formats = op.operand_formats(graph.operands(op))
        if not design.machine.zero_points and any(side.zero for side in formats):
            raise InputError(f"{op.name} has a zero point: set zero_points=true")
