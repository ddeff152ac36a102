"""Numbers of every length. Uniform ones are nearly all long, and leave low bits out of sight."""

from typing import Any

import numpy as np

from hwsim.ir.formats import LOGIT_BITS, MAX_INTERMEDIATE_BITS, MAX_SHIFT, Format
from hwsim.ir.graph import Array
from hwsim.verification.stimulus.vectors import random_codes

Rng = np.random.Generator
# Two numbers of this many digits add up to a legal intermediate.
LONGEST = MAX_INTERMEDIATE_BITS - 3


def any_length(rng: Rng, digits: Any, shape: Any = None, signed: bool = False) -> Array:
    """Numbers of at most `digits` binary digits. A third may have them all."""
    lengths = np.minimum(rng.integers(np.asarray(digits) * 3 // 2 + 1, size=shape), digits)
    limits = np.int64(1) << lengths
    return np.asarray(rng.integers(-limits * signed, limits))


def lengths_of(values: Array) -> Array:
    return np.array([int(value).bit_length() for value in values])


def wide_format(rng: Rng, n: int) -> Format:
    """In turn the logits' format, and signed and unsigned ones with long zero points."""
    if n % 2 == 0:
        return Format(LOGIT_BITS)
    plain = Format(24 if n < 4 else int(rng.integers(2, 25)), n % 4 == 1)
    return Format(plain.bits, plain.signed, int(random_codes(rng, plain, ())))


def shifts_for(rng: Rng, peaks: Array, out: Format) -> Array:
    """Most bring a value of this size near the limits of `out`, and the rest are any shift."""
    fitted = lengths_of(peaks) - out.bits + rng.integers(-2, 6, len(peaks))
    wild = rng.integers(MAX_SHIFT + 1, size=len(peaks))
    return np.clip(np.where(rng.random(len(peaks)) < 0.25, wild, fitted), 0, MAX_SHIFT)


def wide_constants(rng: Rng, peaks: Array, config: Any, out: Format) -> tuple[Array, Array, Array]:
    """A requantizer's bias, multiplier and shift for each value, whose size `peaks` bounds."""
    bias = any_length(rng, min(config.bias_bits - 1, LONGEST), len(peaks), signed=True)
    peaks = peaks + np.abs(bias)
    room = np.clip(LONGEST + 2 - lengths_of(peaks), 0, config.multiplier_bits)
    multiplier = np.maximum(any_length(rng, room), 1)
    return bias, multiplier, shifts_for(rng, peaks * multiplier, out)


def near_ties(rng: Rng, bias_bits: int, count: int) -> tuple[Array, Array]:
    """Values and shifts of any length that make a tie, or miss one by a single bit."""
    digits = min(bias_bits - 1, LONGEST)
    shift = rng.integers(max(digits - 2, 1), size=count) + 1
    halves = 2 * rng.integers(-2, 2, count) + 1
    stray = rng.integers(2, size=count) << rng.integers(shift)
    return np.clip((halves << shift - 1) + stray, -(1 << digits), (1 << digits) - 1), shift
