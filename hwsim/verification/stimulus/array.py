"""Random and corner products for the array."""

from dataclasses import replace

import numpy as np

from hwsim.design.blocks import SCALED_CODE_BITS, Blocks
from hwsim.design.numerics import MAX_OPERAND_BITS
from hwsim.ir.formats import LOGIT_BITS, MAX_SHIFT, Array, Format
from hwsim.ir.validity import INTERMEDIATE_LIMIT
from hwsim.verification.stimulus import magnitudes
from hwsim.verification.stimulus.products import Product, golden_product
from hwsim.verification.stimulus.vectors import random_codes, random_format
from hwsim_rtl import ArrayConfig, BlockConfig
from hwsim_rtl.arithmetic import ceil_div

LOGITS = Format(LOGIT_BITS)


def random_products(config: ArrayConfig, rng: np.random.Generator) -> list[Product]:
    """Sizes of 1, around a tile and prime, in every mix of signs, zero points and widths."""
    rows, columns = config.rows, config.columns
    shapes = [
        (1, 1, 1),
        (1, 2 * rows + 1, 2 * columns + 1),
        (2, rows + 1, max(columns - 1, 1)),
        (3, max(rows - 1, 1), columns + 1),
        (config.block_rows, rows + 1, 2),
        (2, rows, columns),
        (5, 37, 3),
        (1, 3 * rows, columns),
    ]
    return [
        _random_product(config, rng, n, min(block, config.block_rows), inputs, outputs)
        for n, (block, inputs, outputs) in enumerate(shapes)
    ]


def attention_products(config: ArrayConfig, rng: np.random.Generator) -> list[Product]:
    """Several groups in a job, with tiles that end early in either order."""
    rows, columns, block = config.rows, config.columns, min(config.block_rows, 6)
    shapes = [
        (1, rows + 1, 1),
        (block, 1, 2 * columns + 1),
        (2, 2 * rows + 1, columns + 1),
        (block, rows + 1, 2 * columns + 1),
        (block, 1, max(columns - 1, 1)),
    ]
    products = [_random_product(config, rng, n, *shape) for n, shape in enumerate(shapes)]
    return [
        replace(product, name=f"groups of {product.name}", groups=2 + n % 2, short_tiles=True)
        for n, product in enumerate(products)
    ]


def split_products(config: ArrayConfig, rng: np.random.Generator) -> list[Product]:
    """Activations in two halves, with the pace set by the weights, the rows or the drain."""
    rows, columns, block = config.rows, config.columns, min(config.block_rows, 7)
    shapes = [
        (1, 2 * rows + 1, columns + 1),
        (2, rows + 1, 2),
        (block, 1, 2 * columns + 1),
        (block, 2 * rows + 1, columns + 1),
        (1, 1, 1),
    ]
    products = []
    for n, shape in enumerate(shapes if config.passes else []):
        base = _random_product(config, rng, n, *shape)
        wide = Format(config.activation_bits + 1 if n == 1 else _split_bits(config), signed=False)
        changed = replace(base, x=random_codes(rng, wide, shape[:2]), x_format=wide)
        product = _with_shifts(replace(changed, name=f"halves of {base.name}"), config)
        products.append(replace(product, groups=2, short_tiles=True) if config.lanes else product)
    return products


def _split_bits(config: ArrayConfig) -> int:
    return min(2 * config.activation_bits, MAX_OPERAND_BITS)


def scaled_products(config: ArrayConfig, rng: np.random.Generator) -> list[Product]:
    """Block scales and any exponents, for rows that end before, at and after a block's end."""
    if config.blocks is None:
        return []
    size, columns = config.blocks.size, config.columns
    span = max(size, config.rows)
    shapes = [
        (1, 2 * span + 1, columns + 1),
        (2, size + 1, 2),
        (min(config.block_rows, 5), span + size - 1, columns + 1),
        (2, 1, 2 * columns + 1),
        (1, 2 * span, 1),
    ]
    products = []
    for n, (rows, inputs, outputs) in enumerate(shapes):
        base = _random_product(config, rng, n, rows, inputs, outputs)
        of, blocks = scaled_format(config.weight_bits, config.blocks), ceil_div(inputs, size)
        of = Format(2) if n == 3 else of
        product = replace(
            base,
            name=f"blocks of {base.name}",
            weight=random_codes(rng, of, (outputs, inputs)),
            weight_format=of,
            block_scales=random_scales(rng, config.blocks, (outputs, blocks)),
            transposed=False,
            groups=2 if config.lanes and n == 1 else 1,
        )
        if config.exponent_bits and n != 1:
            x_format, highest = (
                Format(config.activation_bits),
                config.blocks.max_activation_exponent,
            )
            exponents = rng.integers(highest + 1, size=(rows, blocks))
            x = random_codes(rng, x_format, (rows, inputs))
            product = replace(product, x=x, x_format=x_format, exponents=exponents)
        products.append(_with_shifts(product, config))
    return products


def scaled_format(weight_bits: int, blocks: BlockConfig) -> Format:
    """The widest that a matrix with block scales can have."""
    return Format(min(weight_bits, SCALED_CODE_BITS - _stored(blocks).factor_bits))


def random_scales(rng: np.random.Generator, blocks: BlockConfig, shape: tuple[int, int]) -> Array:
    return rng.choice(_stored(blocks).scales, shape)


def _stored(blocks: BlockConfig) -> Blocks:
    return Blocks(blocks.size, "multiplier" if blocks.scaling == "multiplier" else "exponent")


def _with_shifts(product: Product, config: ArrayConfig) -> Product:
    """With constants that show as many of its sums' bits as a result can hold."""
    high = max(product.accumulator_bits - LOGIT_BITS, 0)
    plain = replace(product, bias=0, multiplier=1, shift=high, row_scale=(1, 0), out=LOGITS)
    peak = int(np.abs(golden_product(plain, config)).max()) + 1 << high
    return replace(plain, shift=max(peak.bit_length() + 1 - LOGIT_BITS, 0))


def _random_product(
    config: ArrayConfig, rng: np.random.Generator, n: int, rows: int, inputs: int, outputs: int
) -> Product:
    def operand(bits: int, signed: int) -> Format:
        plain = Format(int(rng.integers(2, bits + 1)) if n == 6 else bits, bool(signed))
        zero = int(random_codes(rng, plain, ())) if config.zero_points and n != 5 else 0
        return replace(plain, zero=zero)

    x_format = operand(config.activation_bits, n & 1)
    weight_format = operand(config.weight_bits, n & 2)
    x = random_codes(rng, x_format, (rows, inputs))
    weight = random_codes(rng, weight_format, (outputs, inputs))
    accumulator_bits = config.accumulator_bits
    if n == 7:
        accumulator_bits = min(accumulator_bits, config.activation_bits + config.weight_bits)
    out = LOGITS if n in (1, 5) else random_format(rng, int(rng.integers(4, 25)))

    # Constants that keep most results inside `out`, where a wrong sum cannot hide.
    sums = (x - x_format.zero) @ (weight - weight_format.zero).T
    peak = min(int(np.abs(sums).max()) + 1, 1 << (accumulator_bits - 1))
    r, e = np.ones(rows, np.int64), np.zeros(rows, np.int64)
    if n in (2, 3, 4):
        r = rng.integers(1, 1 << config.row_multiplier_bits, rows)
        e = rng.integers(3, size=rows)
    peak *= int(r.max())
    bias_peak = min(peak, 1 << (config.requantizer.bias_bits - 1))
    largest = min((1 << config.requantizer.multiplier_bits) - 1, INTERMEDIATE_LIMIT // (2 * peak))
    shift = (peak * largest).bit_length() - out.bits + rng.integers(-1, 2, outputs)
    return Product(
        name=f"random {rows}x{inputs} by {inputs}x{outputs}",
        x=x,
        x_format=x_format,
        weight=weight,
        weight_format=weight_format,
        accumulator_bits=accumulator_bits,
        out=out,
        bias=rng.integers(-bias_peak, bias_peak, outputs),
        multiplier=rng.integers((largest + 1) // 2, largest + 1, outputs),
        shift=np.clip(shift, 0, MAX_SHIFT),
        row_scale=(r, e),
        transposed=n in (2, 4, 7),
        short_tiles=n == 0 and config.lanes is not None,
    )


def wide_products(config: ArrayConfig, rng: np.random.Generator) -> list[Product]:
    """Constants, row scales and accumulators of every length, and ties at every shift."""
    products = []
    for n, outputs in enumerate((67, *[min(config.columns + 1, 5)] * 9)):
        rows = min((1, 2, 3)[n % 3], config.block_rows)
        base = _random_product(config, rng, n % 4, rows, config.rows + n % 2, outputs)
        out, bits = magnitudes.wide_format(rng, n), config.accumulator_bits
        sums = (base.x - base.x_format.zero) @ (base.weight - base.weight_format.zero).T
        if n >= 6:
            bits = int(rng.integers(2, min(int(np.abs(sums).max()).bit_length() + 2, bits) + 1))
        r = magnitudes.any_length(rng, min(config.row_multiplier_bits, 60 - bits), rows)
        peaks = np.minimum(np.abs(sums), 1 << bits).max(axis=0) * int(r.max())
        bias, multiplier, shift = magnitudes.wide_constants(rng, peaks, config.requantizer, out)
        e = rng.integers(np.median(shift).astype(int) + 1, size=rows)
        base = replace(base, bias=bias, multiplier=multiplier, shift=np.maximum(shift - e[0], 0))
        name = f"wide product {n}"
        products.append(replace(base, name=name, out=out, accumulator_bits=bits, row_scale=(r, e)))
    bias, shift = magnitudes.near_ties(rng, config.requantizer.bias_bits, 48)
    cases = list(zip(bias.tolist(), [1] * len(bias), shift.tolist(), strict=True))
    return [*products, _of_biases(config, "near ties", cases, LOGITS, [0])]


def corner_products(config: ArrayConfig, max_dot_length: int) -> list[Product]:
    """The largest sums, and the requantizer's ties and limits."""
    a, w = config.activation_bits, config.weight_bits
    signed, unsigned = (Format(a), Format(w)), (Format(a, False), Format(w))
    products = [_extreme(config, "most negative", signed, length) for length in (511, 512, 513)]
    products.append(_extreme(config, "largest unsigned", unsigned, config.rows + 1))
    # The operands that the accumulator was sized for.
    widest = unsigned
    if config.zero_points:
        widest = Format(a, True, Format(a).highest), Format(w, False)
    products.append(_extreme(config, "widest", widest, max_dot_length))
    if config.passes:
        halves = Format(_split_bits(config), signed=False), widest[1]
        products.append(_extreme(config, "widest split", halves, max_dot_length))
    if config.blocks:
        products.append(_largest_scales(config, config.blocks, max_dot_length))
    return products + _rounding(config)


def _largest_scales(config: ArrayConfig, blocks: BlockConfig, n: int) -> Product:
    formats = Format(config.activation_bits), scaled_format(config.weight_bits, blocks)
    product = _extreme(config, "most scaled", formats, n, 1 << blocks.factor_bits)
    count = ceil_div(n, blocks.size)
    scales = np.full((len(product.weight), count), _stored(blocks).scales[-1])
    exponents = np.full((1, count), blocks.max_activation_exponent)
    return replace(
        product, block_scales=scales, exponents=exponents if blocks.exponent_bits else None
    )


def _extreme(
    config: ArrayConfig, name: str, formats: tuple[Format, Format], n: int, factor: int = 1
) -> Product:
    x, weight = (max(f.lowest, f.highest, key=lambda code: abs(code - f.zero)) for f in formats)
    total = factor * n * (x - formats[0].zero) * (weight - formats[1].zero)
    fits = abs(total) < 1 << (config.requantizer.bias_bits - 1)
    # One column shows the sum's high bits. In the other the bias cancels them, to show the low.
    outputs = min(config.columns, 2)
    return Product(
        name=f"{n} products of the {name} codes",
        x=np.full((1, n), x),
        x_format=formats[0],
        weight=np.full((outputs, n), weight),
        weight_format=formats[1],
        accumulator_bits=config.accumulator_bits,
        out=LOGITS,
        bias=[0, -total if fits else 0][:outputs],
        shift=[max(config.accumulator_bits - LOGIT_BITS, 0), 0][:outputs],
    )


def _rounding(config: ArrayConfig) -> list[Product]:
    bias_limit = 1 << (min(config.requantizer.bias_bits, 62) - 1)
    top_multiplier = (1 << config.requantizer.multiplier_bits) - 1
    wide_bias = min(bias_limit, INTERMEDIATE_LIMIT // top_multiplier - 1)
    # Quarters around zero, and halves on either side of the limits of a 3-bit code.
    ties = [(bias, 1, 2) for bias in (*range(-11, 12), 13, 14, 15, -17, -18, -19)]
    limits = [(bias, 1, shift) for bias in (-1, 1) for shift in (0, 1, MAX_SHIFT)]
    for bias in (-wide_bias, wide_bias - 1):
        top_shift = abs(bias * top_multiplier).bit_length()
        limits += [(bias, top_multiplier, max(s, 0)) for s in (0, top_shift - 30, top_shift)]
    return [
        _of_biases(config, "signed ties", ties, Format(3), [0]),
        _of_biases(config, "unsigned ties", ties, Format(3, False, 4), [0]),
        _of_biases(config, "extreme constants", limits, LOGITS, [0, MAX_SHIFT]),
    ]


def _of_biases(
    config: ArrayConfig, name: str, cases: list[tuple[int, int, int]], out: Format, e: list[int]
) -> Product:
    """Sums of zero, so that each bias reaches its multiplier and shift as it is."""
    limit = 1 << config.requantizer.bias_bits - 1
    bias, multiplier, shift = np.array([case for case in cases if -limit <= case[0] < limit]).T
    return Product(
        name=name,
        x=np.zeros((len(e), 1), np.int64),
        x_format=Format(config.activation_bits),
        weight=np.ones((len(bias), 1), np.int64),
        weight_format=Format(config.weight_bits),
        accumulator_bits=config.accumulator_bits,
        out=out,
        bias=bias,
        multiplier=multiplier,
        shift=shift,
        row_scale=(1, e),
    )
