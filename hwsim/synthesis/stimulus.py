"""The matrix products on which the array's energy is measured."""

import math
from dataclasses import dataclass, replace

import numpy as np

from hwsim.backends.reference import executor
from hwsim.cost.counting.gate_counts import ArrayUse
from hwsim.design import Numerics
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.formats import Format
from hwsim.quantization.calibration.text import calibration_text
from hwsim.verification.stimulus.products import Product
from hwsim.verification.stimulus.real_tensors import source_tokens
from hwsim_rtl import ArrayConfig

# A Transformer's block has four tensors that linear layers read.
LAYERS = 4
# The default stimulus: a layer of this size, with codes that reach this many deviations.
DEFAULT_INPUTS, DEFAULT_DEVIATIONS = 512, 4
# With MX, its activations' blocks have this many different exponents.
DEFAULT_EXPONENTS = 3


@dataclass(frozen=True)
class Layers:
    """Whole products, with at least a block of rows each."""

    description: str
    products: list[Product]


def real_layers(checkpoint: Checkpoint, rows: int) -> Layers:
    """Linear layers from the middle of the first stack, on sentences of the built-in sample."""
    graph = checkpoint.graph
    name, entry = next(iter(graph.entry_points.items()))
    # Queries, keys and values read one tensor, so the first stands for all three.
    linears = {op.inputs[0]: op for op in reversed(entry.ops) if isinstance(op, g.Linear)}
    first = max(len(linears) // LAYERS - 1, 0) // 2 * LAYERS
    in_order = sorted(linears.values(), key=lambda op: list(graph.ops).index(op.name))
    ops = in_order[first : first + LAYERS]
    so_far = replace(
        graph, entry_points={name: entry.with_ops(entry.ops[: entry.ops.index(ops[-1])])}
    )
    states, tokens = [], 0
    for sentence in calibration_text(None, "en", rows):
        source = source_tokens(checkpoint, sentence)
        states.append(executor.trace(so_far, source))
        if (tokens := tokens + len(source)) >= rows:
            break

    def product(op: g.Linear) -> Product:
        tensors = [state[op.inputs[0]] for state in states]
        scales = [tensor.row_scale for tensor in tensors if tensor.row_scale]
        by_row = [np.concatenate(part).ravel() for part in zip(*scales, strict=True)]
        multipliers, shifts = by_row or (1, 0)
        block = graph.operands(op)[0].block
        exponents = [each.exponents[:, ::block] for each in tensors if each.exponents is not None]
        return Product(
            name=op.name,
            x=np.concatenate([tensor.codes for tensor in tensors]),
            x_format=tensors[0].format,
            weight=op.weight,
            weight_format=op.weight_format,
            accumulator_bits=op.accumulator_bits,
            out=op.out,
            bias=op.bias,
            multiplier=op.multiplier,
            shift=op.shift,
            row_scale=(multipliers, shifts),
            block_scales=op.block_scales,
            exponents=np.concatenate(exponents) if exponents else None,
        )

    names = ", ".join(op.name for op in ops)
    model = checkpoint.origin.get("model") or "the checkpoint"
    return Layers(f"{names} of {model}, on real sentences", list(map(product, ops)))


def default_layers(numerics: Numerics, config: ArrayConfig) -> Layers:
    rng = np.random.default_rng(0)
    x_format, weight_format = Format(numerics.activation_bits), Format(numerics.weight_bits)

    def normal(of: Format, count: int) -> np.ndarray:
        values = rng.normal(0, -of.lowest / DEFAULT_DEVIATIONS, (count, DEFAULT_INPUTS))
        return np.clip(np.rint(values).astype(np.int64), of.lowest, of.highest)

    # A scale that gives the results about the activations' own spread.
    multiplier_bits = config.requantizer.multiplier_bits
    gain = DEFAULT_INPUTS**0.5 * -weight_format.lowest / DEFAULT_DEVIATIONS
    product = Product(
        name="normal codes",
        x=normal(x_format, config.block_rows),
        x_format=x_format,
        weight=normal(weight_format, DEFAULT_INPUTS),
        weight_format=weight_format,
        accumulator_bits=config.accumulator_bits,
        out=x_format,
        multiplier=rng.integers(1 << multiplier_bits - 1, 1 << multiplier_bits, DEFAULT_INPUTS),
        shift=multiplier_bits + int(np.log2(gain)),
    )
    description = (
        f"the default: a layer of {DEFAULT_INPUTS} inputs, with normal weights and activations "
        f"that are clipped at {DEFAULT_DEVIATIONS} deviations"
    )
    if blocks := numerics.weight_blocks(numerics.weight_bits):
        # Normal weights have blocks whose peaks, and so whose scales, lie near the largest.
        largest = blocks.scales[-len(blocks.scales) * 3 // 8 :]
        scales = rng.choice(largest, (DEFAULT_INPUTS, blocks.per_row(DEFAULT_INPUTS)))
        product = replace(
            product, block_scales=scales, shift=np.add(product.shift, blocks.factor_bits)
        )
        description += ", and block scales near their largest"
    if blocks and numerics.microscaling:
        exponents = rng.integers(
            DEFAULT_EXPONENTS, size=(len(product.x), blocks.per_row(DEFAULT_INPUTS))
        )
        product = replace(product, exponents=exponents)
    return Layers(description, [product])


def piece(product: Product, config: ArrayConfig, rows: int, cycles: int) -> Product:
    """The first rows and strips of a product, as many as keep the array busy for about `cycles`."""
    outputs, inputs = product.weight.shape
    rows = min(rows, len(product.x))
    tile_cycles = max(rows, config.tile_beats)
    tiles = min(math.ceil(inputs / config.rows), max(cycles // tile_cycles, 1))
    inputs = min(inputs, tiles * config.rows)
    outputs = min(outputs, max(round(cycles / (tiles * tile_cycles)), 1) * config.columns)

    def first(values: object, count: int) -> np.ndarray:
        return np.atleast_1d(np.asarray(values))[:count]

    def of_blocks(values: g.Array | None, count: int) -> g.Array | None:
        if values is None or config.blocks is None:
            return None
        return values[:count, : math.ceil(inputs / config.blocks.size)]

    return replace(
        product,
        block_scales=of_blocks(product.block_scales, outputs),
        exponents=of_blocks(product.exponents, rows),
        x=product.x[:rows, :inputs],
        weight=product.weight[:outputs, :inputs],
        bias=first(product.bias, outputs),
        multiplier=first(product.multiplier, outputs),
        shift=first(product.shift, outputs),
        row_scale=(first(product.row_scale[0], rows), first(product.row_scale[1], rows)),
    )


def array_use(product: Product, cycles: int, rectified: bool) -> ArrayUse:
    """The product, counted as `hwsim estimate` counts a model."""
    rows, macs = len(product.x), len(product.x) * product.weight.size
    return ArrayUse(
        cycles=cycles,
        macs=macs,
        partial_products=macs * product.x_format.bits * product.weight_format.bits,
        rectified_macs=macs if rectified else 0,
        weights=product.weight.size,
        results=rows * len(product.weight),
    )
