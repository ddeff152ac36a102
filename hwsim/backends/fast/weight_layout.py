"""Chooses the quickest exact form of each matrix product, and packs its weights.

A multiply instruction adds two neighbouring products into one lane of a register, and the kernel
goes on adding to that lane for a *run* of words. For halfwords, the run is bounded here, from the
actual weights. For bytes, native/operands.h keeps to the bound as it packs the activations.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hwsim.backends.fast.binding import aligned, lib, padded
from hwsim.design.numerics import Rounding
from hwsim.ir import graph as g
from hwsim.ir.formats import Format, dot_product_bits
from hwsim.ir.graph import Array

Span = tuple[int, int]

# Below this many words, emptying the 32-bit lanes costs more than a second limb does.
_SHORTEST_HALFWORD_RUN = 16
# Below this many, it is as quick to widen after every multiplication.
_SHORTEST_BYTE_RUN = 8
_LIMB_SPAN = (-(1 << lib.LIMB_BITS), 1 << lib.LIMB_BITS)
_LANE_LIMIT = np.iinfo(np.int32).max
_DOUBLE_BITS = 53


@dataclass(frozen=True)
class Product:
    """The fields of `Linear` in kernels.h that describe the product."""

    weights: Array
    words: int
    run: int
    w_offset: int
    w_peak: int
    byte_run: int = 0
    limbs: int = 1


def fits(span: Span, dtype: Any) -> bool:
    return np.iinfo(dtype).min <= span[0] and span[1] <= np.iinfo(dtype).max


def pack(op: g.Linear, x: Format) -> Product:
    w = op.weight_format
    largest_sum = 2 * op.weight.shape[1] * (w.highest - w.lowest) * x.peak
    if max(w.bits, x.bits) <= 8 and largest_sum <= _LANE_LIMIT:
        return _pack_bytes(op, x)
    return _pack_halfwords(op, x)


def _pack_bytes(op: g.Linear, x: Format) -> Product:
    """Twice the products in each instruction, but in lanes of only 16 bits."""
    w = op.weight_format
    panels, w_peak = _panels(op.weight, w.lowest, np.uint8), w.highest - w.lowest
    words = panels.shape[1]
    # Any run is exact. Real activations seldom overflow one of this length, so it is also quick.
    run = min(np.iinfo(np.int16).max // (w_peak * x.peak) // lib.UNROLL * lib.UNROLL, words)
    return Product(panels, words, words, w.span[0], w_peak, run if run >= _SHORTEST_BYTE_RUN else 1)


def _pack_halfwords(op: g.Linear, x: Format) -> Product:
    w = op.weight_format
    # With a zero point, 16-bit weights fit a halfword only when centred on their range.
    w_offset = 0 if fits(w.span, np.int16) else w.span[0] - np.iinfo(np.int16).min
    panels = _panels(op.weight, w.zero + w_offset, np.int16)
    words, peak = panels.shape[1], max(abs(end - w_offset) for end in w.span)
    run = _longest_run(panels, peak, x.span) if fits(x.span, np.int16) else 0
    limbs = 1 if run >= min(words, _SHORTEST_HALFWORD_RUN) else 2
    if limbs == 2:
        run = _longest_run(panels, peak, _LIMB_SPAN)
    return Product(panels, words, run, w_offset, peak, limbs=limbs)


def _panels(weight: Array, zero: int, dtype: Any) -> Array:
    """`weight - zero` as `[panels, words, LANES, inputs in a word]`, padded with zeros."""
    outputs, inputs = weight.shape
    matrix = np.zeros((padded(outputs), padded(inputs)), dtype)
    # Both conversions may wrap, but the difference fits, so it comes out right.
    matrix[:outputs, :inputs] = weight
    if zero:
        matrix[:outputs, :inputs] -= np.array(zero).astype(dtype)
    words = matrix.view(np.int32).reshape(len(matrix) // lib.LANES, lib.LANES, -1)
    panels = aligned((len(words), words.shape[2], lib.LANES), np.int32)
    panels[:] = words.transpose(0, 2, 1)
    return panels[..., None].view(dtype)


def _longest_run(panels: Array, w_peak: int, x_span: Span) -> int:
    """The most words over which no lane can overflow: all, a power of two, or 0 if too few."""
    words = panels.shape[1]
    if 2 * words * w_peak * max(-x_span[0], x_span[1]) <= _LANE_LIMIT:
        return words
    run = words
    # Going through the matrix in slices keeps the temporary arrays in the processor's cache.
    for part in np.array_split(panels, math.ceil(panels.size / 2**18)):
        while run and len(part) and _lane_peak(part, run, x_span) > _LANE_LIMIT:
            run = 2 ** ((run - 1).bit_length() - 1) if run > lib.UNROLL else 0
    return run


def _lane_peak(panels: Array, run: int, x_span: Span) -> int:
    """The largest magnitude that a lane can reach within any run."""
    count, words = panels.shape[:2]
    weights = np.zeros((count, words + -words % run, panels[0, 0].size), np.int32)
    weights[:, :words] = panels.reshape(count, words, -1)
    weights = weights.reshape(-1, run, weights.shape[-1])
    total, size = (
        by_input[:, 0::2] + by_input[:, 1::2]
        for by_input in (weights.sum(axis=1), np.abs(weights).sum(axis=1))
    )
    positive, negative = (size + total) // 2, (size - total) // 2
    below, above = -x_span[0], x_span[1]
    highest, lowest = above * positive + below * negative, below * positive + above * negative
    return int(np.maximum(highest, lowest).max())


def fused_requantizer(
    op: g.Linear, x: Format, product: Product, rounding: Rounding
) -> tuple[Array, Array] | None:
    """The requantizer as `nearest(sum * slope + intercept)`, if doubles compute that exactly.

    Every exact value is a multiple of `2^-shift`. Adding half of that breaks each tie upwards and
    moves nothing else across one, and taking a further half away turns the nearest into the floor.
    """
    if product.run < product.words or product.limbs > 1:
        return None
    if product.w_offset and not product.byte_run:
        return None
    if rounding not in ("half_up", "half_even", "floor") or _can_wrap(op, x):
        return None
    outputs = len(op.weight)
    bias, multiplier, shift = (
        np.broadcast_to(by_column, outputs).astype(np.int64)
        for by_column in (op.bias, op.multiplier, op.shift)
    )
    # In units of half a multiple. A bit to spare covers the rounding of this bound itself.
    largest = 2 * (2.0**31 + np.abs(bias)) * multiplier + 2.0**shift + 1
    if largest.max() >= 2.0 ** (_DOUBLE_BITS - 1):
        return None
    nudges = {"half_even": 0 * shift, "half_up": np.sign(shift), "floor": 1 - (1 << shift)}
    nudge = nudges[rounding]
    return multiplier / 2.0**shift, (2 * bias * multiplier + nudge) / 2.0 ** (shift + 1)


def _can_wrap(op: g.Linear, x: Format) -> bool:
    return op.accumulator_bits < dot_product_bits(x, op.weight_format, op.weight.shape[1])
