"""The operations of docs/numerics.md, in plain NumPy."""

from collections.abc import Sequence
from typing import assert_never
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from hwsim.backends.reference.arithmetic import (
    bit_length,
    exact_product,
    isqrt,
    reciprocal,
    round_shift,
    saturate,
    wide,
    wrap,
)
from hwsim.design.numerics import Rounding
from hwsim.ir import graph as g
from hwsim.ir.formats import Format, Tensor, peak_of
from hwsim.ir.graph import Array

# Converting a weight matrix for BLAS takes far longer than one row's product with it.
_blas_weights: "WeakKeyDictionary[g.Linear, Array]" = WeakKeyDictionary()


def evaluate(
    op: g.Op, inputs: Sequence[Tensor], rounding: Rounding, sums: Array | None = None
) -> Tensor:
    """The last input of a gather or a rotary holds the indices into its table.

    An append's inputs are the cache, if there is one yet, and the new rows. A product takes its
    `product_sums`, if they are known.
    """
    x, y = inputs[0], inputs[-1]
    match op:
        case g.Gather():
            return gather(op, x.codes, rounding)
        case g.Rescale():
            return requantize(x.centred, op, rounding)
        case g.Linear():
            return linear(op, x, rounding, sums)
        case g.Append():
            return Tensor(np.concatenate([part.codes for part in inputs]), op.out)
        case g.First():
            return Tensor(x.codes[:1], op.out)
        case g.Rotary():
            return rotary(op, x, y.codes, rounding)
        case g.Scores():
            return scores(op, x, y, rounding, sums)
        case g.Softmax():
            return softmax(op, x, rounding)
        case g.Context():
            return context(op, x, y, rounding, sums)
        case g.Add():
            return add(op, x, y, rounding)
        case g.Multiply():
            return requantize(x.centred * y.centred, op, rounding)
        case g.Norm():
            return norm(op, x, rounding)
        case g.Activation():
            return activation(op, x, rounding)
        case g.Hadamard():
            return hadamard(op, x, rounding)
        case g.TokenRange():
            return token_range(op, x, rounding)
        case g.BlockRange():
            return block_range(op, x, rounding)
        case _:
            assert_never(op)


def product_sums(op: g.Linear | g.Scores | g.Context, inputs: Sequence[Tensor]) -> Array:
    """The true sums, before the accumulator wraps."""
    match op:
        case g.Linear():
            return linear_sums(op, *inputs)
        case g.Scores():
            return score_sums(op, *inputs)
        case g.Context():
            return context_sums(op, *inputs)
        case _:
            assert_never(op)


def _narrow(value: Array, shift: ArrayLike, out: Format, rounding: Rounding) -> Tensor:
    return Tensor(saturate(round_shift(value, shift, rounding) + out.zero, out), out)


def requantize(
    value: Array,
    op: g.Requantizing | g.Context,
    rounding: Rounding,
    row_scale: tuple[Array, Array] | None = None,
) -> Tensor:
    r, e = row_scale or (1, 0)
    bias = wide(op.bias) if isinstance(op, g.Requantizing) else 0
    return _narrow((value * r + bias) * wide(op.multiplier), wide(op.shift) + e, op.out, rounding)


def gather(op: g.Gather, indices: Array, rounding: Rounding) -> Tensor:
    multiplier, shift = (
        wide(np.broadcast_to(by_row, len(op.table))[indices, None])
        for by_row in (op.multiplier, op.shift)
    )
    rows = wide(op.matrix.integers(indices))
    return _narrow(rows * multiplier, shift, op.out, rounding)


def linear_sums(op: g.Linear, x: Tensor) -> Array:
    if op not in _blas_weights:
        _blas_weights[op] = op.matrix.integers().T.astype(np.float64)
    values = x.centred
    return exact_product(values, _blas_weights[op], max(peak_of(values), 1) * op.matrix.peak)


def linear(op: g.Linear, x: Tensor, rounding: Rounding, sums: Array | None = None) -> Tensor:
    acc = wrap(linear_sums(op, x) if sums is None else sums, op.accumulator_bits)
    return requantize(acc, op, rounding, x.row_scale)


def rotary(op: g.Rotary, x: Tensor, positions: Array, rounding: Rounding) -> Tensor:
    angles = np.tile(wide(op.table[positions]), x.codes.shape[1] // op.table.shape[1])
    cos, sin = angles[:, 0::2], angles[:, 1::2]
    even, odd = x.centred[:, 0::2], x.centred[:, 1::2]
    turned = np.stack([even * cos - odd * sin, even * sin + odd * cos], axis=-1)
    return requantize(turned.reshape(x.codes.shape), op, rounding)


def split_heads(x: Array, heads: int) -> Array:
    """`[rows, channels]` as `[heads, rows, width]`."""
    return x.reshape(len(x), heads, -1).transpose(1, 0, 2)


def _by_query_head(op: g.HeadProduct, x: Tensor) -> Array:
    """Keys or values, with each head repeated for the query heads that share it."""
    return split_heads(x.centred, op.kv_heads).repeat(op.group, axis=0)


def _join_heads(x: Array) -> Array:
    return x.transpose(1, 0, 2).reshape(x.shape[1], -1)


def score_sums(op: g.Scores, q: Tensor, k: Tensor) -> Array:
    keys = _by_query_head(op, k).transpose(0, 2, 1)
    return exact_product(split_heads(q.centred, op.heads), keys, q.format.peak * k.format.peak)


def scores(
    op: g.Scores, q: Tensor, k: Tensor, rounding: Rounding, sums: Array | None = None
) -> Tensor:
    acc = wrap(score_sums(op, q, k) if sums is None else sums, op.accumulator_bits)
    multiplier, shift = wide(op.multiplier)[:, None, None], wide(op.shift)[:, None, None]
    return _narrow(acc * multiplier, shift, op.out, rounding)


def softmax(op: g.Softmax, s: Tensor, rounding: Rounding) -> Tensor:
    _, rows, keys = s.codes.shape
    distance = np.arange(keys) - np.arange(keys - rows, keys)[:, None]
    masked = (distance > 0) & op.causal
    t = s.centred
    if op.position_bias is not None:
        reach = op.position_bias.shape[1] // 2
        t = t + op.position_bias[:, np.clip(distance, -reach, reach) + reach]
    t = np.where(masked, t.min(), t)
    d = t.max(axis=-1, keepdims=True) - t

    index_bits = len(op.table).bit_length() - 1
    index = (d % (1 << op.fraction_bits)) << (index_bits - op.fraction_bits)
    p = round_shift(op.table[index], (d >> op.fraction_bits) + op.table_shift, rounding)
    p = np.where(masked, 0, p)
    total = np.minimum(p.sum(axis=-1, keepdims=True), (1 << op.sum_bits) - 1)
    return Tensor(p, op.out, reciprocal(total, op.reciprocal_bits))


def context_sums(op: g.Context, p: Tensor, v: Tensor) -> Array:
    values = _by_query_head(op, v)
    return _join_heads(exact_product(p.centred, values, p.format.peak * v.format.peak))


def context(
    op: g.Context, p: Tensor, v: Tensor, rounding: Rounding, sums: Array | None = None
) -> Tensor:
    if p.row_scale is None:
        raise ValueError(f"{op.name} must read the result of a softmax")
    acc = wrap(context_sums(op, p, v) if sums is None else sums, op.accumulator_bits)
    width = acc.shape[1] // op.heads
    r, e = (_join_heads(by_head.repeat(width, axis=-1)) for by_head in p.row_scale)
    return requantize(acc, op, rounding, (r, e))


def add(op: g.Add, a: Tensor, b: Tensor, rounding: Rounding) -> Tensor:
    total = (a.centred << op.left_shift) + (b.centred << op.right_shift)
    return _narrow(total, op.shift, op.out, rounding)


def norm(op: g.Norm, x: Tensor, rounding: Rounding) -> Tensor:
    c, channels = x.centred, x.codes.shape[1]
    if op.centred:
        one_over_channels = ((1 << 31) + channels) // (2 * channels)
        c = c - round_shift(c.sum(axis=1, keepdims=True) * one_over_channels, 30, rounding)
    v = (c * c).sum(axis=1, keepdims=True) + op.epsilon
    k = (bit_length(v) + 1) >> 1
    up = 2 * (op.norm_bits - k)
    root = isqrt((v << np.maximum(up, 0)) >> np.maximum(-up, 0))
    r, _ = reciprocal(root, op.norm_bits)
    n = round_shift((c * r) << 5, k, rounding)
    return _narrow(n * wide(op.gain) + wide(op.bias), op.shift, op.out, rounding)


def activation(op: g.Activation, x: Tensor, rounding: Rounding) -> Tensor:
    table, segments = wide(op.table), len(op.table) - 1
    segment, fraction = np.divmod(np.abs(x.centred), 1 << op.segment_shift)
    i = np.minimum(segment, segments - 1)
    slope = round_shift((table[i + 1] - table[i]) * fraction, op.segment_shift, rounding)
    bump = np.where(segment < segments, table[i] + slope, 0)
    if op.height is None:
        return requantize(np.maximum(x.centred, 0) - bump, op, rounding)
    return requantize(np.where(x.centred < 0, bump - op.height, op.height - bump), op, rounding)


def hadamard(op: g.Hadamard, x: Tensor, rounding: Rounding) -> Tensor:
    w = x.centred
    for stage in range(op.block.bit_length() - 1):
        pairs = w.reshape(len(w), -1, 2, 1 << stage)
        first, second = pairs[:, :, 0], pairs[:, :, 1]
        w = np.stack([first + second, first - second], axis=2).reshape(w.shape)
    return requantize(w, op, rounding)


def token_range(op: g.TokenRange, x: Tensor, rounding: Rounding) -> Tensor:
    peak = np.abs(x.centred).max(axis=1, keepdims=True)
    step = np.minimum(((peak * op.multiplier) >> op.shift) + 1, op.largest_step)
    r, e = reciprocal(step, op.reciprocal_bits)
    y = _narrow(x.centred * r, e + op.code_shift, op.out, rounding)
    return Tensor(y.codes, op.out, (step, np.zeros_like(step)))


def block_range(op: g.BlockRange, x: Tensor, rounding: Rounding) -> Tensor:
    channels = np.arange(x.codes.shape[1])
    peaks = np.maximum.reduceat(np.abs(x.centred), channels[:: op.block], axis=1)
    by_block = np.clip(bit_length(peaks) - (op.out.bits - 1), 0, op.max_exponent(x.format))
    exponents = by_block[:, channels // op.block]
    return Tensor(
        _narrow(x.centred, exponents, op.out, rounding).codes, op.out, exponents=exponents
    )
