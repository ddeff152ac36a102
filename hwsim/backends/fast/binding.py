"""The compiled library, and NumPy arrays that it can use."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hwsim.backends.fast._native import ffi, lib
from hwsim.ir.graph import Array

_BUILT = {name: getattr(lib, f"{name}_kernels")() for name in ("avx512", "avx2", "portable")}
# The kernels that this processor can run, the fastest first.
INSTRUCTION_SETS = {name: kernels for name, kernels in _BUILT.items() if kernels != ffi.NULL}
FASTEST = next(iter(INSTRUCTION_SETS.values()))

_C_TYPES = {"int32": "int32_t *", "int64": "int64_t *", "float64": "double *"}


def padded(length: int) -> int:
    return math.ceil(length / lib.LANES) * lib.LANES


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An uninitialized array that starts on a cache line, and has no slack to hide an overrun."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    address = ffi.new("void **")
    if lib.posix_memalign(address, lib.LINE_BYTES, max(size, 1)):
        raise MemoryError(f"could not allocate {size} bytes")
    return np.frombuffer(ffi.buffer(ffi.gc(address[0], lib.free), size), dtype).reshape(shape)


def pointer(array: Array) -> Any:
    """The address of a contiguous array. The caller keeps the array alive."""
    return ffi.cast(_C_TYPES.get(array.dtype.name, "void *"), ffi.from_buffer(array))
