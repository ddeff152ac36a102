"""A matrix product as the array's streams carry it, with the golden model's answer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import hwsim_golden
from hwsim.ir.formats import Format
from hwsim.ir.graph import Array
from hwsim.verification.stimulus.vectors import Job, golden_format, out_fields
from hwsim_rtl import ArrayConfig
from hwsim_rtl.arithmetic import ceil_div


@dataclass(frozen=True, kw_only=True)
class Product:
    """The arguments of `linear` in docs/numerics.md. `expected` may come from a golden trace."""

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


def array_job(product: Product, config: ArrayConfig, rng: np.random.Generator) -> Job:
    """Tile a product of at most `config.block_rows` rows. Unused weights are noise."""
    rows, (outputs, inputs) = len(product.x), product.weight.shape
    strips, tiles = ceil_div(outputs, config.columns), ceil_div(inputs, config.rows)
    x = np.full((rows, tiles * config.rows), product.x_format.zero)
    x[:, :inputs] = product.x
    slices = x.reshape(rows, tiles, config.rows).swapaxes(0, 1).reshape(-1, config.rows)
    weight = rng.integers(1 << config.weight_bits, size=(strips * config.columns, x.shape[1]))
    weight[:outputs, :inputs] = product.weight
    order = (0, 2, 3, 1) if product.transposed else (0, 2, 1, 3)
    beats = weight.reshape(strips, config.columns, tiles, config.rows).transpose(order)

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
    by_output: dict[str, Any] = {
        key: np.broadcast_to(getattr(product, key), outputs).tolist()
        for key in ("bias", "multiplier", "shift")
    }
    r, e = (np.broadcast_to(part, rows).tolist() for part in product.row_scale)
    expected = product.expected
    if expected is None:
        expected = hwsim_golden.linear(
            product.x.tolist(),
            golden_format(product.x_format),
            weight=product.weight.tolist(),
            weight_format=golden_format(product.weight_format),
            accumulator_bits=product.accumulator_bits,
            out=golden_format(product.out),
            rounding=config.requantizer.rounding,
            row_scale=(r, e),
            **by_output,
        ).numpy()

    elements = [(i, j) for j in range(outputs) for i in range(rows)]
    scales = [
        {"row_multiplier": r[i], "row_shift": e[i], **{k: v[j] for k, v in by_output.items()}}
        for i, j in elements
    ]
    results = [
        {
            "element": f"{product.name}, row {i}, column {j}",
            "code": int(expected[i, j]),
            "last": int((i, j) == elements[-1]),
        }
        for i, j in elements
    ]
    streams = {
        "job": [job],
        "weights": lane_words(beats.reshape(-1, config.weight_lanes), config.weight_bits),
        "activations": lane_words(slices, config.activation_bits) * strips,
        "scales": scales,
    }
    cycles = config.cycles(rows, outputs, tiles, config.tile_beats, tiles * config.tile_beats)
    return Job(product.name, streams, {"results": results}, cycles + 1)


def lane_words(lanes: Array, bits: int) -> list[dict[str, Any]]:
    """Each row as one integer, with lane 0 in the lowest bits."""
    masked = (lanes & ((1 << bits) - 1)).tolist()
    return [{"codes": sum(code << n * bits for n, code in enumerate(row))} for row in masked]
