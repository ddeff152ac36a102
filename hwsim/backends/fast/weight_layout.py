"""Chooses the quickest exact form of each matrix product, and packs its weights.

A multiply instruction adds two neighbouring products into one lane of a register, and the kernel
goes on adding to that lane for a *run* of words. For halfwords, the run is bounded here, from the
actual weights. For bytes, only AVX2 has a bound, and native/byte_runs.h keeps to it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hwsim.backends.fast.binding import lib, padded, pointer
from hwsim.backends.fast.memory import Slabs
from hwsim.ir.formats import Array, Format, signed_bits
from hwsim.ir.matrix import Matrix
from hwsim.ir.ops.base import Result

Span = tuple[int, int]

# Below this many words, emptying the 32-bit lanes costs more than a second limb does.
_SHORTEST_HALFWORD_RUN = 16
# Beyond this many words, a longer run of bytes saves next to nothing.
_LONG_BYTE_RUN = 32
_HALFWORD_LIMIT = np.iinfo(np.int16).max
_LIMB_SPAN = (-(1 << lib.LIMB_BITS), 1 << lib.LIMB_BITS)
_LONGEST_MEASURED_RUN = 2**16
_LANE_LIMIT = np.iinfo(np.int32).max
# Going through a matrix in slices keeps the temporary arrays in the processor's cache.
_SLICE_ELEMENTS = 2**18


@dataclass(frozen=True)
class Summation:
    """The fields of `Summation` in kernels.h that keep the sums exact."""

    run: int
    limbs: int = 1
    shifted: bool = False


@dataclass(frozen=True)
class Product:
    """The fields of `Linear` in kernels.h that describe the product."""

    weights: Array
    words: int
    sums: Summation
    w_offset: int
    w_peak: int
    byte_run: int = 0
    square_limits: Array | None = None


def fits(span: Span, dtype: Any) -> bool:
    return np.iinfo(dtype).min <= span[0] and span[1] <= np.iinfo(dtype).max


def scaled_codes(matrix: Matrix) -> Array:
    """The codes of `matrix.scaled_format`. With a multiplier, four bits become eight."""
    if not matrix.blocks:
        return matrix.codes
    codes = np.empty(matrix.codes.shape, np.int8 if matrix.scaled_format.bits <= 8 else np.int16)
    step = math.ceil(_SLICE_ELEMENTS / matrix.codes.shape[1])
    for first in range(0, len(codes), step):
        codes[first : first + step] = matrix.integers(slice(first, first + step))
    return codes


def suits_bytes(x: Format, w: Format, length: int) -> bool:
    largest_sum = 2 * length * (w.highest - w.lowest) * x.peak
    return max(w.bits, x.bits) <= 8 and largest_sum <= _LANE_LIMIT


def pack(matrix: Matrix, x: Result, slabs: Slabs) -> Product:
    codes, w = scaled_codes(matrix), matrix.scaled_format
    if suits_bytes(x.scaled_format, w, codes.shape[1]):
        return _pack_bytes(codes, w, x.scaled_format, slabs)
    return _pack_halfwords(codes, w, x, slabs)


def run_time_summation(left: Format, right: Format) -> Summation:
    """For attention, where only the formats are known. The run is 0 if `right` is too wide."""

    def longest_run(left_span: Span) -> int:
        return int(_LANE_LIMIT // (2 * _peak(left_span) * right.peak) // lib.UNROLL * lib.UNROLL)

    if not fits(right.span, np.int16):
        return Summation(0)
    return _summation(left, longest_run, _SHORTEST_HALFWORD_RUN)


def _peak(span: Span) -> int:
    return max(-span[0], span[1])


def _summation(x: Format, longest_run: Callable[[Span], int], shortest_run: int) -> Summation:
    if fits(x.span, np.int16) and (run := longest_run(x.span)) >= shortest_run:
        return Summation(run)
    # The last limb takes the sign bit too.
    limbs = math.ceil((signed_bits(*x.span) - 1) / lib.LIMB_BITS)
    return Summation(longest_run(_LIMB_SPAN), limbs)


def _pack_bytes(codes: Array, w: Format, x: Format, slabs: Slabs) -> Product:
    """Twice the products in each instruction, but with AVX2 in lanes of only 16 bits."""
    w_peak = w.highest - w.lowest
    middle = (w_peak + 1) // 2
    panels = _panels(codes, w.lowest, np.uint8, slabs, padding=middle)
    count, words = panels.shape[:2]
    # Any run is exact, and no input overflows a `safe` one. Real operands have a root mean square
    # of about a third of their peak, so they seldom overflow one that is four times as long.
    safe = max(_HALFWORD_LIMIT // (w_peak * x.peak), 1)
    run = min(max(safe // lib.UNROLL * lib.UNROLL, min(4 * safe, _LONG_BYTE_RUN)), words)
    limits = np.empty((math.ceil(words / run), 2), np.int32)
    lib.find_square_limits(pointer(panels), count, words, run, middle, pointer(limits))
    return Product(panels, words, Summation(words), w.span[0], w_peak, run, limits)


def _pack_halfwords(codes: Array, w: Format, x: Result, slabs: Slabs) -> Product:
    # With a zero point, 16-bit weights fit a halfword only when centred on their range.
    w_offset = 0 if fits(w.span, np.int16) else w.span[0] - np.iinfo(np.int16).min
    panels = _panels(codes, w.zero + w_offset, np.int16, slabs)
    words, peak = panels.shape[1], max(abs(end - w_offset) for end in w.span)
    shortest_run = min(words, _SHORTEST_HALFWORD_RUN)
    sums = _summation(x.scaled_format, partial(_longest_run, panels, peak), shortest_run)
    # Where a block is whole runs, it is quicker to multiply its codes and to shift their sum.
    inputs = 2 * _SHORTEST_HALFWORD_RUN
    shares_exponent = x.block is not None and x.block % inputs == 0
    if sums.limbs > 1 and shares_exponent and inputs * x.format.peak * peak <= _LANE_LIMIT:
        sums = Summation(_SHORTEST_HALFWORD_RUN, shifted=True)
    return Product(panels, words, sums, w_offset, peak)


def _panels(weight: Array, zero: int, dtype: Any, slabs: Slabs, padding: int = 0) -> Array:
    """`weight - zero` as `[panels, words, LANES, inputs in a word]`."""
    (outputs, inputs), size = weight.shape, np.dtype(dtype).itemsize
    # A conversion may wrap, but the difference fits, so it comes out right.
    codes = np.ascontiguousarray(weight, None if weight.itemsize == size else dtype)
    # `multiply_terms` reads a little beyond each end.
    memory = slabs.take(padded(outputs) * padded(inputs) * size + 2 * lib.LINE_BYTES)
    panels = memory[lib.LINE_BYTES : -lib.LINE_BYTES].view(dtype)
    lib.pack_panels(pointer(codes), outputs, inputs, size, zero, padding, pointer(panels))
    return panels.reshape(padded(outputs) // lib.LANES, -1, lib.LANES, 4 // size)


def _longest_run(panels: Array, w_peak: int, x_span: Span) -> int:
    """The most words over which no lane can overflow: all, a power of two, or 0 if too few."""
    count, words = panels.shape[:2]
    if 2 * words * w_peak * _peak(x_span) <= _LANE_LIMIT:
        return int(words)
    may_overflow = partial(lib.may_overflow, pointer(panels), count, words, -x_span[0], x_span[1])
    run: int = min(words, _LONGEST_MEASURED_RUN)
    while run and may_overflow(run):
        run = 2 ** ((run - 1).bit_length() - 1) if run > lib.UNROLL else 0
    return run
