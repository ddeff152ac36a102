"""hwsim's golden model: a second definition of its arithmetic, in integer PyTorch.

It was written from docs/numerics.md alone and shares no code with the simulator or the RTL that
it checks. Arguments are named as on that page. Single operations take integer tensors or lists,
return int64 tensors, and raise OverflowError where int64 would wrap.
"""

from hwsim_golden.blocks import block_range, matrix_values
from hwsim_golden.checkpoint import CheckpointError
from hwsim_golden.digest import digest, logits_sha256
from hwsim_golden.model import Model, State, load
from hwsim_golden.products import accumulators, context, linear, scores, softmax
from hwsim_golden.rowwise import (
    activation,
    add,
    first,
    gather,
    multiply,
    norm,
    rescale,
    rotary,
    rotate,
    token_range,
)
from hwsim_golden.scalar import (
    ROUNDINGS,
    Format,
    RowScale,
    reciprocal,
    requantize,
    round_shift,
    saturate,
    wrap,
)
from hwsim_golden.search import argmax

__all__ = [
    "ROUNDINGS",
    "CheckpointError",
    "Format",
    "Model",
    "RowScale",
    "State",
    "accumulators",
    "activation",
    "add",
    "argmax",
    "block_range",
    "context",
    "digest",
    "first",
    "gather",
    "linear",
    "load",
    "logits_sha256",
    "matrix_values",
    "multiply",
    "norm",
    "reciprocal",
    "requantize",
    "rescale",
    "rotary",
    "rotate",
    "round_shift",
    "saturate",
    "scores",
    "softmax",
    "token_range",
    "wrap",
]
