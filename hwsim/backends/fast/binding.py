"""The compiled library, and how arrays are handed to it."""

import math
from typing import Any

from hwsim.backends.fast._native import ffi, lib
from hwsim.ir.graph import Array

_BUILT = {
    name: getattr(lib, f"{name}_kernels")() for name in ("avx512", "avx2", "neon", "portable")
}
# The kernels that this processor can run, the fastest first.
INSTRUCTION_SETS = {name: kernels for name, kernels in _BUILT.items() if kernels != ffi.NULL}
FASTEST = next(iter(INSTRUCTION_SETS.values()))

_C_TYPES = {"int32": "int32_t *", "int64": "int64_t *", "float64": "double *"}


def padded(length: int) -> int:
    return math.ceil(length / lib.LANES) * lib.LANES


def pointer(array: Array) -> Any:
    """The address of a contiguous array. The caller keeps the array alive."""
    return ffi.cast(_C_TYPES.get(array.dtype.name, "void *"), ffi.from_buffer(array))
