"""A matrix product as the array's streams carry it, with the golden model's answer."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import hwsim_golden
from hwsim.ir.formats import Format
from hwsim.ir.graph import Array
from hwsim.verification.stimulus.vectors import (
    JUNK,
    Job,
    Transfers,
    beats,
    golden_format,
    out_fields,
    result_beats,
)
from hwsim_rtl import ArrayConfig
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.units import GatherConfig


@dataclass(frozen=True, kw_only=True)
class Product:
    """The arguments of `linear` in docs/numerics.md. `expected` may come from a golden trace.

    An array with lanes can take further `groups`, which are this product with its rows and outputs
    rotated, and `short_tiles`, which end with the last line of the matrix. `block_scales` and
    `exponents` are those of the array's own blocks. An `x` too wide for it goes in two halves.
    """

    name: str
    x: Array
    x_format: Format
    weight: Array
    weight_format: Format
    accumulator_bits: int
    out: Format
    bias: ArrayLike = 0
    multiplier: ArrayLike = 1
    shift: ArrayLike = 0
    row_scale: tuple[ArrayLike, ArrayLike] = (1, 0)
    transposed: bool = False
    expected: Array | None = None
    groups: int = 1
    short_tiles: bool = False
    block_scales: Array | None = None
    exponents: Array | None = None


def array_job(product: Product, config: ArrayConfig, rng: np.random.Generator) -> Job:
    """Tile a product of at most `config.block_rows` rows. Unused weights and scales are noise."""
    rows, (outputs, inputs) = len(product.x), product.weight.shape
    tiles = ceil_div(inputs, config.rows)
    job = {
        "rows": rows,
        "outputs": outputs,
        "tiles": tiles,
        "transposed": int(product.transposed),
        "activation_signed": int(product.x_format.signed),
        "weight_signed": int(product.weight_format.signed),
        "accumulator_bits": min(product.accumulator_bits, config.accumulator_bits),
        **out_fields(product.out),
    }
    if config.zero_points:
        job.update(activation_zero=product.x_format.zero, weight_zero=product.weight_format.zero)
    if config.lanes:
        job.update(groups=product.groups)
    passes = passes_of(product, config)
    if config.passes:
        job.update(split=passes - 1)

    streams: Transfers = {"job": [job], "weights": [], "activations": [], "scales": []}
    results = []
    for n in range(product.groups):
        group = _rotated(product, n)
        streams["weights"] += _weights(group, config, rng)
        streams["activations"] += _activations(group, config)
        streams["scales"] += _scales(group, config)
        results += _results(group, config)
    results[-1]["last"] = 1
    feed = config.feed(
        passes * rows, outputs, tiles, config.tile_beats, *_short_beats(product, config)
    )
    cycles = config.cycles(rows, outputs, tiles, product.groups, feed, passes)
    return Job(product.name, streams, {"results": results}, cycles + 1)


def passes_of(product: Product, config: ArrayConfig) -> int:
    return ceil_div(product.x_format.bits, config.activation_bits)


def _rotated(product: Product, steps: int) -> Product:
    """Group number `steps`, with a constant for each output and a scale for each row."""

    def rotated(values: ArrayLike, count: int) -> Array:
        return np.roll(np.broadcast_to(values, count), steps)

    def rolled(matrix: Array | None) -> Array | None:
        return None if matrix is None else np.roll(matrix, steps, axis=0)

    rows, outputs = len(product.x), len(product.weight)
    return replace(
        product,
        name=f"{product.name}, group {steps}" if product.groups > 1 else product.name,
        x=np.roll(product.x, steps, axis=0),
        weight=np.roll(product.weight, steps, axis=0),
        block_scales=rolled(product.block_scales),
        exponents=rolled(product.exponents),
        bias=rotated(product.bias, outputs),
        multiplier=rotated(product.multiplier, outputs),
        shift=rotated(product.shift, outputs),
        row_scale=(rotated(product.row_scale[0], rows), rotated(product.row_scale[1], rows)),
    )


def _short_beats(product: Product, config: ArrayConfig) -> tuple[int, int]:
    """The beats of a strip's final tile, and those of each tile of the last strip."""
    (outputs, inputs), whole = product.weight.shape, config.tile_beats
    if not product.short_tiles:
        return whole, whole
    if product.transposed:
        lines = (inputs - 1) % config.rows + 1
        return ceil_div(lines * config.columns, config.weight_lanes), whole
    lines = (outputs - 1) % config.columns + 1
    return whole, ceil_div(lines * config.rows, config.weight_lanes)


def _weights(product: Product, config: ArrayConfig, rng: np.random.Generator) -> list[Any]:
    outputs, inputs = product.weight.shape
    strips, tiles = ceil_div(outputs, config.columns), ceil_div(inputs, config.rows)
    size = strips * config.columns, tiles * config.rows
    weight = rng.integers(1 << config.weight_bits, size=size)
    weight[:outputs, :inputs] = product.weight
    order = (0, 2, 3, 1) if product.transposed else (0, 2, 1, 3)
    tiled = weight.reshape(strips, config.columns, tiles, config.rows).transpose(order)

    scales = None
    if config.blocks:
        scales = scale_words(
            product.block_scales, config, (strips, tiles), config.weight_lanes, rng
        )
    final_tile, last_strip = _short_beats(product, config)
    transfers = []
    for strip, tile in np.ndindex(strips, tiles):
        words = lane_words(tiled[strip, tile].reshape(-1, config.weight_lanes), config.weight_bits)
        if scales:
            words = [word | more for word, more in zip(words, scales[strip, tile], strict=True)]
        if tile == tiles - 1:
            words = words[:final_tile]
        if strip == strips - 1:
            words = words[:last_strip]
        if config.lanes:
            words = [{**word, "last": 0} for word in words]
            words[-1]["last"] = int(product.short_tiles)
        transfers += words
    return transfers


def scale_words(
    block_scales: Array | None,
    config: ArrayConfig | GatherConfig,
    shape: tuple[int, int],
    lanes: int,
    rng: np.random.Generator,
) -> dict[tuple[int, ...], list[dict[str, Any]]]:
    """The scales' fields in each beat, by strip and tile. Those that are not used are noise."""
    blocks, rows, (strips, tiles) = config.blocks, config.rows, shape
    assert blocks
    segment = blocks.segment(rows)
    size = strips * config.columns, tiles * rows // segment
    scales = rng.integers(1 << blocks.scale_bits, size=size)
    if block_scales is not None:
        stored = block_scales - 1 if blocks.scaling == "multiplier" else block_scales
        of_segment = np.arange(size[1]) * segment // blocks.size
        scales[: len(stored)] = stored.take(of_segment, axis=1, mode="clip")
    tiled = scales.reshape(strips, config.columns, tiles, -1).swapaxes(1, 2)
    found: dict[tuple[int, ...], list[dict[str, Any]]] = {}
    for strip, tile in np.ndindex(strips, tiles):
        has_scales = block_scales is not None and tile % blocks.period(rows) == 0
        shown = tiled[strip, tile] if has_scales else ~tiled[strip, tile]
        words = lane_words(shown.reshape(-1, lanes // segment), blocks.scale_bits, "block_scales")
        found[strip, tile] = [{**word, "has_scales": int(has_scales)} for word in words]
    return found


def _activations(product: Product, config: ArrayConfig) -> list[Any]:
    rows, (outputs, inputs) = len(product.x), product.weight.shape
    x = np.full((rows, ceil_div(inputs, config.rows) * config.rows), product.x_format.zero)
    x[:, :inputs] = product.x
    passes, bits = passes_of(product, config), config.activation_bits

    def in_order(parts: list[Array], lanes: int) -> Array:
        """By tile, row and part."""
        by_tile = np.stack(parts, axis=1).reshape(rows, passes, -1, lanes)
        return by_tile.transpose(2, 0, 1, 3).reshape(-1, lanes)

    words = lane_words(in_order([x >> n * bits for n in range(passes)], config.rows), bits)
    if config.blocks and config.exponent_bits:
        exponents = np.zeros((rows, x.shape[1] // config.segment), np.int64)
        if product.exponents is not None:
            starts = np.arange(0, x.shape[1], config.segment)
            exponents = product.exponents.take(starts // config.blocks.size, axis=1, mode="clip")
        ordered = in_order([exponents] * passes, config.segments)
        more = lane_words(ordered, config.exponent_bits, "exponents")
        words = [word | each for word, each in zip(words, more, strict=True)]
    return words * ceil_div(outputs, config.columns)


def _scales(product: Product, config: ArrayConfig) -> list[Any]:
    constants = {key: getattr(product, key) for key in ("bias", "multiplier", "shift")}
    r, e = product.row_scale
    rows = beats(None, len(product.x), row_multiplier=r, row_shift=e)
    chunks = beats(config.lanes, len(product.weight), JUNK, **constants)
    return [row | chunk for chunk in chunks for row in rows]


def golden_product(product: Product, config: ArrayConfig) -> Array:
    def listed(values: ArrayLike | None) -> Any:
        return None if values is None else np.asarray(values).tolist()

    arrays = ("weight", "bias", "multiplier", "shift", "block_scales", "exponents")
    block = config.blocks.size if config.blocks else None
    return hwsim_golden.linear(
        product.x.tolist(),
        golden_format(product.x_format),
        weight_format=golden_format(product.weight_format),
        accumulator_bits=product.accumulator_bits,
        out=golden_format(product.out),
        rounding=config.requantizer.rounding,
        row_scale=(listed(product.row_scale[0]), listed(product.row_scale[1])),
        block=block,
        block_scaling=config.blocks.scaling if config.blocks else None,
        exponent_block=None if product.exponents is None else block,
        **{key: listed(getattr(product, key)) for key in arrays},
    ).numpy()


def _results(product: Product, config: ArrayConfig) -> list[Any]:
    expected = golden_product(product, config) if product.expected is None else product.expected
    rows = [
        result_beats(f"{product.name}, row {i}", codes, config.lanes)
        for i, codes in enumerate(expected)
    ]
    return [beat for chunk in zip(*rows, strict=True) for beat in chunk]


def lane_words(lanes: Array, bits: int, field: str = "codes") -> list[dict[str, Any]]:
    """Each row as one integer, with lane 0 in the lowest bits."""
    masked = (lanes & ((1 << bits) - 1)).tolist()
    return [{field: sum(code << n * bits for n, code in enumerate(row))} for row in masked]
