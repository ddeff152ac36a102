"""The parameters of the generators, from a design."""

from collections.abc import Iterator

from hwsim import graph as g
from hwsim.checkpoint import Checkpoint
from hwsim.design import Design
from hwsim.design.numerics import parse_width
from hwsim.errors import InputError
from hwsim.formats import (
    MAX_INTERMEDIATE_BITS,
    MAX_TOKEN_STEP,
    Format,
    dot_product_bits,
    signed_bits,
)
from hwsim_rtl import ArrayConfig, RequantizerConfig


def array_config(design: Design, checkpoint: Checkpoint | None = None) -> ArrayConfig:
    """The array for `design`. A checkpoint must fit it, and can widen only the bias."""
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
    if checkpoint is not None:
        _check_fit(design, checkpoint)
        linears = (op for op in checkpoint.graph.ops.values() if isinstance(op, g.Linear))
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


def width_of(values: g.Array) -> int:
    """The width of the narrowest signed integer that holds them all."""
    return signed_bits(int(values.min()), int(values.max()))


def _products(checkpoint: Checkpoint) -> Iterator[tuple[g.Op, tuple[Format, ...], int]]:
    """Each matrix product, its operands' formats and its longest dot product."""
    graph = checkpoint.graph
    for op in graph.ops.values():
        formats = graph.input_formats(op)
        match op:
            case g.Linear():
                yield op, (*formats, op.weight_format), op.weight.shape[1]
            case g.Scores():
                yield op, formats, graph.channels[op.inputs[0]] // op.heads
            case g.Context():
                yield op, formats, checkpoint.generation.max_length


def _check_fit(design: Design, checkpoint: Checkpoint) -> None:
    products = list(_products(checkpoint))
    op, _, length = max(products, key=lambda product: product[2])
    if length > design.machine.max_dot_length:
        raise InputError(f"{op.name} does not fit the machine: raise max_dot_length to {length}")
    for op, formats, _ in products:
        if not design.machine.zero_points and any(side.zero for side in formats):
            raise InputError(f"{op.name} has a zero point: set zero_points=true")
