"""How likely integer logits find a text. Any backend's logits give the same figures."""

import math

import numpy as np
from numpy.typing import ArrayLike

from hwsim.ir.graph import Array


def negative_log_likelihoods(logits: Array, fraction_bits: int, next_tokens: ArrayLike) -> Array:
    """`-log p(next_tokens[i])` under row `i` of `logits`, in nats, to within about 1e-6.

    The rows are taken one at a time, so that each stays in the cache and none is copied.
    """
    nats_per_code = math.log(2) / 2**fraction_bits
    losses = np.empty(len(logits))
    terms = np.empty(logits.shape[1], np.float32)
    for i, (row, token) in enumerate(zip(logits, np.asarray(next_tokens), strict=True)):
        largest = row.max()
        # Two int32 codes may be further apart than an int32 holds.
        below = (largest - row).view(np.uint32)
        np.multiply(below, -nats_per_code, terms, dtype=np.float32)
        mass = np.exp(terms, terms).sum(dtype=np.float64)
        losses[i] = math.log(mass) + int(below[token]) * nats_per_code
    return losses
