"""The scalar functions of docs/numerics.md, applied element by element."""

import numpy as np
from numpy.typing import ArrayLike

from hwsim.design.numerics import Rounding
from hwsim.ir.formats import MAX_SHIFT, Format
from hwsim.ir.graph import Array

_POWERS_OF_TWO = 1 << np.arange(63, dtype=np.int64)
_FLOAT64_EXACT = 1 << 53


def wide(values: ArrayLike) -> Array:
    return np.asarray(values, dtype=np.int64)


def round_shift(x: ArrayLike, shift: ArrayLike, rounding: Rounding) -> Array:
    """`x / 2^shift`, rounded."""
    # |x| < 2^62, so every shift from 63 up gives the same result.
    x, shift = wide(x), np.minimum(wide(shift), MAX_SHIFT)
    half = (1 << np.maximum(shift - 1, 0)) * (shift > 0)
    # What is just under a half, or just under a whole. Neither adds anything if nothing is cut off.
    under_half, under_one = np.maximum(half - 1, 0), np.maximum(half - 1, 0) + half
    match rounding:
        case "floor":
            return x >> shift
        case "toward_zero":
            return (x + np.where(x < 0, under_one, 0)) >> shift
        case "half_up":
            return (x + half) >> shift
        case "half_even":
            return (x + np.where((x >> shift) & 1, half, under_half)) >> shift
        case "half_away":
            return (x + np.where(x >= 0, half, under_half)) >> shift


def saturate(x: Array, out: Format) -> Array:
    return np.clip(x, out.lowest, out.highest)


def wrap(x: Array, bits: int) -> Array:
    half = 1 << (bits - 1)
    return ((x + half) & (2 * half - 1)) - half


def bit_length(x: Array) -> Array:
    return np.searchsorted(_POWERS_OF_TWO, x, side="right").astype(np.int64)


def reciprocal(x: Array, bits: int) -> tuple[Array, Array]:
    """`(r, e)` with `r / 2^e` just under `1 / x`, or zeros where `x` is 0."""
    exponent = np.where(x > 0, bit_length(x) + bits - 1, 0)
    return ((1 << exponent) - 1) // np.maximum(x, 1), exponent


def isqrt(x: Array) -> Array:
    """The floor of the square root, found bit by bit as hardware does."""
    root = np.zeros_like(x)
    for bit in reversed(range((int(x.max()).bit_length() + 1) // 2)):
        trial = root | (1 << bit)
        root = np.where(trial * trial <= x, trial, root)
    return root


def exact_product(left: Array, right: Array, largest_term: int) -> Array:
    """The integer matrix product. BLAS does it where no sum can leave float64's exact range."""
    if largest_term * left.shape[-1] < _FLOAT64_EXACT:
        return wide(left.astype(np.float64, copy=False) @ right.astype(np.float64, copy=False))
    return wide(left) @ wide(right)
