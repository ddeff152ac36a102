"""The parameters of the generators, from a design."""

from dataclasses import replace

from hwsim.design import Design
from hwsim.design.limits import MAX_TOKENS
from hwsim.design.machine import MAX_DOT_LENGTH
from hwsim.design.numerics import parse_width
from hwsim.errors import InputError
from hwsim.ir import graph as g
from hwsim.ir.formats import (
    MAX_INTERMEDIATE_BITS,
    MAX_TOKEN_STEP,
    Format,
    dot_product_bits,
    width_of,
)
from hwsim_rtl import ArrayConfig, RequantizerConfig, units
from hwsim_rtl.accelerator.config import MAX_ELEMENTS, MAX_REQUANT_PARAMS, AcceleratorConfig
from hwsim_rtl.arithmetic import ceil_div

# The quantizer keeps a norm's bias within 47 bits, and the other row-by-row biases are narrower.
VECTOR_BIAS_BITS = 48
# A Hadamard transform of 256 channels, the longest that the quantizer makes, adds this many.
ROTATION_BITS = 8
# The scales of an attention of 1,024 channels, with one head's position biases.
ENOUGH_REQUANT_PARAMS = 1300


def array_config(design: Design, graph: g.Graph | None = None) -> ArrayConfig:
    """The array for `design`. A graph must fit it, and can widen only the bias."""
    numerics = design.numerics
    machine = design.machine.fitted(numerics)
    weight_bits, activation_bits = machine.max_weight_bits or 0, machine.max_activation_bits or 0
    accumulator_bits = numerics.accumulator_bits or dot_product_bits(
        Format(activation_bits, signed=False),
        Format(weight_bits, signed=not machine.zero_points),
        machine.max_dot_length,
    )
    row_multiplier_bits = max(
        numerics.reciprocal_bits, MAX_TOKEN_STEP.bit_length() if numerics.token_ranges else 0
    )
    # A bias as wide as the scaled sum that it joins costs no more adder.
    bias_bits = min(accumulator_bits + row_multiplier_bits, MAX_INTERMEDIATE_BITS)
    if graph is not None:
        _check_fit(design, graph)
        linears = (op for op in graph.ops.values() if isinstance(op, g.Linear))
        bias_bits = max(bias_bits, *(width_of(op.bias) for op in linears))

    narrowest = min([numerics.weight_bits, *(parse_width(w)[0] for _, w in numerics.widths)])
    tile = machine.rows * machine.columns
    bus_rate = (n for n in range(1, tile) if tile % n == 0 and n * narrowest >= machine.bus_bits)
    return ArrayConfig(
        rows=machine.rows,
        columns=machine.columns,
        block_rows=machine.block_rows or 0,
        weight_lanes=next(bus_rate, tile),
        activation_bits=activation_bits,
        weight_bits=weight_bits,
        accumulator_bits=max(accumulator_bits, 4),
        row_multiplier_bits=row_multiplier_bits,
        zero_points=machine.zero_points,
        requantizer=RequantizerConfig(
            bias_bits=bias_bits,
            multiplier_bits=numerics.multiplier_bits,
            rounding=numerics.rounding,
        ),
    )


def accelerator_config(design: Design, graph: g.Graph | None = None) -> AcceleratorConfig:
    """The accelerator for `design`. A graph must fit it, and can widen only biases and knots."""
    numerics, array = design.numerics, array_config(design, graph)
    ops = graph.ops.values() if graph else ()
    biased = (op for op in ops if isinstance(op, g.Requantizing | g.Norm))
    biases = (width_of(op.bias) for op in biased if not isinstance(op, g.Linear))
    bias_bits = max([VECTOR_BIAS_BITS, *biases])
    knots = (width_of(op.table) for op in ops if isinstance(op, g.Activation))
    requantizer = replace(array.requantizer, bias_bits=bias_bits)
    rounding, residual_bits = numerics.rounding, numerics.residual_bits
    stage_bits = 1 if numerics.token_ranges else 0
    if numerics.runtime_rotation:
        stage_bits = ROTATION_BITS
    # The vector memory's codes are signed, so an unsigned one needs a bit more.
    code_bits = max(
        residual_bits + stage_bits,
        numerics.score_bits,
        array.weight_bits + 1,
        array.activation_bits + 1,
    )
    token_range = units.TokenRangeConfig(
        code_bits=residual_bits + 1,
        multiplier_bits=numerics.multiplier_bits,
        reciprocal_bits=numerics.reciprocal_bits,
        rounding=rounding,
    )
    config = AcceleratorConfig(
        array=array,
        elementwise=units.ElementwiseConfig(code_bits=code_bits, requantizer=requantizer),
        activation=units.ActivationConfig(
            code_bits=residual_bits,
            index_bits=numerics.activation_table_bits,
            knot_bits=max([residual_bits + 2, *knots]),
            requantizer=requantizer,
        ),
        norm=units.NormConfig(
            code_bits=residual_bits,
            norm_bits=numerics.norm_bits,
            bias_bits=bias_bits,
            rounding=rounding,
        ),
        softmax=units.SoftmaxConfig(
            score_bits=numerics.score_bits,
            index_bits=numerics.table_index_bits,
            exponential_bits=numerics.exponential_bits,
            probability_bits=array.activation_bits,
            reciprocal_bits=numerics.reciprocal_bits,
            rounding=rounding,
        ),
        token_range=token_range if numerics.token_ranges else None,
        bus_bits=design.machine.bus_bits,
        latency_cycles=design.machine.dram_latency_cycles,
    )
    return with_sram(config, design.machine.sram_kib, design.machine.max_dot_length)


def with_sram(config: AcceleratorConfig, sram_kib: int, max_dot_length: int) -> AcceleratorConfig:
    """Share the SRAM out among scales, vectors, operands and weights, as 1 to 9 to 5 to 1.

    A norm needs all its scales at once, so in a small SRAM they take up to a quarter. A scratchpad
    memory stops growing once it holds a whole block of the longest rows.
    """
    a, total_bits = config.array, sram_kib * 8 * 1024
    scale_bits = max(
        total_bits // 16, min(total_bits // 4, ENOUGH_REQUANT_PARAMS * config.requant_bits)
    )
    share_bits, operand_bits = (total_bits - scale_bits) // 15, a.rows * a.activation_bits
    row_words = 4 * ceil_div(max_dot_length, a.rows) + 64

    def depth(bits: int, word_bits: int, *limits: int) -> int:
        return max(min(bits // word_bits, *limits), 2)

    scales = depth(
        scale_bits, config.requant_bits, max_dot_length + 4 * MAX_TOKENS, MAX_REQUANT_PARAMS
    )
    most_vectors, most_operands = a.block_rows * 4 * max_dot_length, a.block_rows * row_words
    vectors = depth(9 * share_bits, config.code_bits, most_vectors, MAX_ELEMENTS)
    operands = depth(5 * share_bits, operand_bits, most_operands, MAX_ELEMENTS >> config.lane_bits)
    used_bits = vectors * config.code_bits + operands * operand_bits + scales * config.requant_bits
    return replace(
        config,
        vector_depth=vectors,
        operand_depth=operands,
        scale_depth=scales,
        store_depth=max((total_bits - used_bits) // config.bus_bits, 2),
    )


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
    if length > design.machine.max_dot_length:
        raise InputError(f"{name} does not fit the machine: add --set max_dot_length={length}")
    for op in graph.products:
        formats = op.operand_formats(graph.operands(op))
        if not design.machine.zero_points and any(side.zero for side in formats):
            raise InputError(f"{op.name} has a zero point: set zero_points=true")
