"""How likely integer logits find a text. Any backend's logits give the same figures."""

import math

import numpy as np
from numpy.typing import ArrayLike

from hwsim.backends.fast.binding import FASTEST, pointer
from hwsim.ir.graph import Array


def negative_log_likelihoods(logits: Array, fraction_bits: int, next_tokens: ArrayLike) -> Array:
    """`-log p(next_tokens[i])` under row `i` of `logits`, in nats, to within about 1e-6.

    The rows are taken one at a time, so that each stays in the cache and none is copied.
    """
    bits = np.empty(len(logits))
    for i, (row, token) in enumerate(zip(logits, np.asarray(next_tokens), strict=True)):
        codes = np.ascontiguousarray(row, np.int32)
        log_mass = FASTEST.log_mass(pointer(codes), len(codes), fraction_bits)
        bits[i] = log_mass - int(codes[token]) / 2**fraction_bits
    return bits * math.log(2)
