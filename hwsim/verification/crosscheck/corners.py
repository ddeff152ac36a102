"""Corner cases that need no checkpoint.

Neither `rounding` nor `accumulator_bits` changes an operand or a constant here. So a dump that
one of those settings explains passes against vectors that are written again with it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from hwsim.circuit import sizing
from hwsim.design import Design, Numerics
from hwsim.design.blocks import MX_BLOCK, Blocks
from hwsim.ir import graph as g
from hwsim.ir.formats import LOGIT_BITS, MAX_SHIFT, Format, Tensor, dot_product_bits
from hwsim.ir.matrix import Matrix
from hwsim.ir.validity import INTERMEDIATE_LIMIT
from hwsim.tasks.tracing import input_names
from hwsim.verification.crosscheck.cases import INDICES, Case, spread
from hwsim.verification.crosscheck.golden import solved
from hwsim.verification.stimulus.row_jobs import Row
from hwsim.verification.stimulus.rows import ROW_UNITS, activation_rows, rotary_rows
from hwsim.verification.stimulus.vectors import random_codes

Rng = np.random.Generator


@dataclass(frozen=True, kw_only=True)
class Envelope:
    """The products that an array can take. A constant of 0 bits has no port, and stays neutral."""

    x: Format
    weight: Format
    out: Format
    rows: int
    tile_inputs: int
    outputs: int
    max_inputs: int
    bias_bits: int = 32
    multiplier_bits: int = 16
    min_shift: int = 0
    max_shift: int = MAX_SHIFT
    # The constants of which one value serves every column.
    shared: tuple[str, ...] = ()


def design_cases(design: Design, seed: int) -> list[Case]:
    """Products in each mix of formats that the design uses, and rows for every other unit."""
    rng, numerics, machine = np.random.default_rng(seed), design.numerics, design.machine
    # Under MX, only attention multiplies codes that have no blocks, and it has its own widths.
    weight, x = map(Format, numerics.attention_widths)
    signed = Envelope(
        x=x,
        weight=weight,
        out=x,
        rows=5,
        tile_inputs=machine.rows,
        outputs=machine.columns + 1,
        max_inputs=machine.dot_length,
        multiplier_bits=numerics.multiplier_bits,
    )
    unsigned = Format(numerics.probability_width(x.bits), signed=False)
    envelopes = {
        "signed": signed,
        "unsigned": replace(signed, x=unsigned, out=Format(x.bits, signed=False)),
        "wide": replace(signed, out=Format(LOGIT_BITS)),
    }
    if numerics.scheme == "uniform":
        x, weight, out = (with_zero_point(Format(f.bits, False), rng) for f in (x, weight, x))
        envelopes["zero_points"] = replace(signed, x=x, weight=weight, out=out)
    cases = [
        case
        for name, envelope in envelopes.items()
        for case in product_cases(f"linear.{name}.", envelope, numerics, rng)
    ]
    config = sizing.accelerator_config(design)
    for unit, (rows, _) in ROW_UNITS.items():
        if unit_config := getattr(config, unit):
            cases += _row_cases(rows(unit_config, rng), numerics)
    weight_bits, activation_bits = min(numerics.linear_widths)
    if blocks := numerics.weight_blocks(weight_bits):
        x = Format(activation_bits)
        limits = replace(signed, x=x, weight=Format(weight_bits), out=x)
        cases += _block_cases(blocks, limits, numerics, rng)
    return cases


def model_unit_cases(design: Design, seed: int) -> list[Case]:
    """Rows for rotary positions and tanh, which an accelerator has only if its model needs them."""
    rng, numerics = np.random.default_rng(seed), design.numerics
    config = sizing.with_rotary(sizing.accelerator_config(design))
    rows = activation_rows(replace(config.activation, height_bits=numerics.residual_bits), rng)
    tanh = [row for row in rows if "height" in row.op.constants]
    return [
        *_row_cases(rotary_rows(config.rotary, rng), numerics),
        *_row_cases(tanh, numerics, "tanh"),
    ]


def with_zero_point(plain: Format, rng: Rng) -> Format:
    return replace(plain, zero=int(rng.integers(plain.lowest + 1, plain.highest + 1)))


def product_case(
    name: str,
    x: g.Array,
    weight: g.Array,
    limits: Envelope,
    numerics: Numerics,
    rng: Rng,
    gain: int | None = 0,
) -> Case:
    """These operands, with constants that bring the results to `2^gain` times their range."""
    x_format, w_format = limits.x, limits.weight
    bits = numerics.accumulator_bits or dot_product_bits(x_format, w_format, limits.max_inputs)
    constants = _constants((x - x_format.zero) @ (weight - w_format.zero).T, limits, gain, rng)
    op = g.Linear(name, ("x",), limits.out, *constants, weight, w_format, bits)
    return solved(op, [Tensor(x, x_format)], numerics.rounding)


def product_cases(prefix: str, limits: Envelope, numerics: Numerics, rng: Rng) -> Iterator[Case]:
    """Random operands around the size of a tile, ties, saturation, and the largest sums."""
    x_format, w_format, tile = limits.x, limits.weight, limits.tile_inputs

    def case(name: str, x: g.Array, weight: g.Array, gain: int | None = 0) -> Case:
        return product_case(prefix + name, x, weight, limits, numerics, rng, gain)

    def random(name: str, inputs: int, rows: int = limits.rows, gain: int = 0) -> Case:
        inputs = min(inputs, limits.max_inputs)
        x = random_codes(rng, x_format, (rows, inputs))
        weight = random_codes(rng, w_format, (limits.outputs, inputs))
        # Where no shift is long enough, smaller operands keep the results from all saturating.
        room = limits.out.bits + limits.max_shift + gain
        excess = max(int(np.abs(x @ weight.T).max()).bit_length() - room, 0)
        return case(name, x >> excess // 2, weight >> (excess + 1) // 2, gain)

    def small(of: Format, rows: int, up: int) -> g.Array:
        codes = rng.integers(-3, 4, (rows, 1)) << min(up, max(of.bits - 3, 0))
        return np.clip(of.zero + codes, of.lowest, of.highest)

    yield random("one_tile", tile)
    yield random("one_input", 1, rows=1)
    yield random("part_tile", max(tile - 1, 1))
    yield random("tile_and_one", tile + 1)
    yield random("several_tiles", 5 * tile + 2)
    yield random("saturation", 2 * tile, gain=2)
    for part in range(ceil(48 / (limits.rows * limits.outputs))):
        # Their products are multiples of half the unit of the shortest shift.
        x = small(x_format, limits.rows, max(limits.min_shift - 1, 0) // 2)
        weight = small(w_format, limits.outputs, limits.min_shift // 2)
        yield case(f"ties{part or ''}", x, weight, gain=None)

    # The first two outputs reach the largest sum of each sign. The others fall between them.
    farthest = max(x_format.lowest, x_format.highest, key=lambda code: abs(code - x_format.zero))
    for length in sorted({ceil(limits.max_inputs / part) for part in (1, 7, 50)}):
        codes = rng.integers(w_format.lowest, w_format.highest + 1, (limits.outputs, 1))
        codes[:2, 0] = [w_format.lowest, w_format.highest][: limits.outputs]
        yield case(f"sum_of_{length}", np.full((1, length), farthest), codes.repeat(length, axis=1))


def _block_cases(blocks: Blocks, limits: Envelope, numerics: Numerics, rng: Rng) -> Iterator[Case]:
    """Products and a gather whose matrices have block scales. Under MX, `x` has exponents too."""
    size, scales = blocks.size, np.array(blocks.scales)
    exponents = np.arange(1 << sizing.EXPONENT_BITS) if numerics.microscaling else None

    def matrix(codes: g.Array, choices: g.Array) -> Matrix:
        by_block = _each_in_turn(choices, (len(codes), blocks.per_row(codes.shape[1])), rng)
        return Matrix(codes, limits.weight, by_block, *blocks)

    def product(name: str, x: g.Array, weight: g.Array, gain: int, largest: bool = False) -> Case:
        choices = slice(-1 if largest else 0, None)
        w, operand, x_format = matrix(weight, scales[choices]), Tensor(x, limits.x), limits.x
        if exponents is not None:
            by_block = _each_in_turn(exponents[choices], (len(x), blocks.per_row(x.shape[1])), rng)
            operand = replace(operand, exponents=spread(by_block, MX_BLOCK, x.shape[1]))
            x_format = Format(x_format.bits + int(exponents[-1]))
        enough = dot_product_bits(x_format, w.scaled_format, limits.max_inputs)
        bias, multiplier, shift = _constants(operand.centred @ w.integers().T, limits, gain, rng)
        stored = weight, w.format, numerics.accumulator_bits or enough, w.block_scales, *blocks
        op = g.Linear(f"linear.blocks.{name}", ("x",), limits.out, bias, multiplier, shift, *stored)
        return solved(op, [operand], numerics.rounding, None if exponents is None else MX_BLOCK)

    def random(name: str, inputs: int, rows: int, outputs: int, gain: int = 0) -> Case:
        inputs = min(inputs, limits.max_inputs)
        x = random_codes(rng, limits.x, (rows, inputs))
        return product(name, x, random_codes(rng, limits.weight, (outputs, inputs)), gain)

    rows, outputs = limits.rows, limits.outputs
    yield random("every_scale", size, 1 << sizing.EXPONENT_BITS, len(scales))
    yield random("part_block", size - 1, rows, outputs)
    yield random("block_and_one", size + 1, rows, outputs)
    yield random("several_blocks", 3 * max(size, limits.tile_inputs) + 2, rows, outputs)
    yield random("saturation", 2 * size, rows, outputs, gain=3)
    length, ends = limits.max_inputs, np.array([[limits.weight.lowest], [limits.weight.highest]])
    x = np.full((1, length), limits.x.lowest)
    yield product(f"sum_of_{length}", x, ends.repeat(length, axis=1), gain=-1, largest=True)

    table = matrix(random_codes(rng, limits.weight, (len(scales), 2 * size + 1)), scales)
    to_stream = replace(limits, out=Format(numerics.residual_bits))
    _, multiplier, shift = _constants(table.integers().T, to_stream, 0, rng)
    stored = table.codes, table.format, multiplier, shift, table.block_scales, *blocks
    op = g.Gather("gather.blocks", (g.TOKENS,), to_stream.out, *stored)
    yield solved(op, [Tensor(rng.permutation(len(scales)), INDICES)], numerics.rounding)


def _each_in_turn(choices: g.Array, shape: tuple[int, int], rng: Rng) -> g.Array:
    """In random order, and all about equally often."""
    repeated = np.resize(rng.permutation(choices), shape[0] * shape[1])
    return rng.permutation(repeated).reshape(shape)


def _constants(
    sums: g.Array, limits: Envelope, gain: int | None, rng: Rng
) -> tuple[g.Array, g.Array, g.Array]:
    """Constants that scale the sums to `2^gain` times the output's range, or else make ties."""
    columns, peak = sums.shape[1], int(np.abs(sums).max()) + 1
    bias_peak = peak // 4 + 1
    if gain is None:
        bias_peak = 4 if limits.min_shift < 2 else 0
    bias_peak = min(bias_peak, (1 << limits.bias_bits) // 2)
    largest = max(min((1 << limits.multiplier_bits) - 1, INTERMEDIATE_LIMIT // (4 * peak)), 1)
    if gain is None:
        # A shift of 2 also makes quarters, which tell a tie rule from truncation.
        largest, shift = 1, 2 - np.arange(columns) % 2
    else:
        excess = limits.out.bits + gain - 1
        # Without a long enough shift, a smaller multiplier keeps the results in range.
        largest = max(min(largest, (1 << limits.max_shift + excess) // peak), 1)
        shift = (peak * largest).bit_length() - excess - rng.integers(2, size=(columns,))
    constants = {
        "bias": rng.integers(-bias_peak, max(bias_peak, 1), (columns,)),
        "multiplier": rng.integers((largest + 1) // 2, largest + 1, (columns,)),
        "shift": np.clip(shift, limits.min_shift, limits.max_shift),
    }
    bias, multiplier, shift = (v[:1] if k in limits.shared else v for k, v in constants.items())
    return bias, multiplier, shift


def _row_cases(rows: Iterable[Row], numerics: Numerics, name: str | None = None) -> Iterator[Case]:
    """They are numbered, under `name` or else under their kind."""
    counts: dict[str, int] = {}
    for row in rows:
        kind = name or row.op.kind
        counts[kind] = counts.get(kind, -1) + 1
        op = replace(row.op, name=f"{kind}.{counts[kind]}", inputs=("x",) * len(row.inputs))
        shape = (1, 1, -1) if isinstance(op, g.Softmax) else (1, -1)
        inputs = [Tensor(np.reshape(codes, shape), of) for codes, of in row.inputs]
        if isinstance(op, g.Rotary):
            op = replace(op, inputs=input_names(op))
            inputs.append(Tensor(np.array([row.position]), INDICES))
        yield solved(op, inputs, numerics.rounding)
