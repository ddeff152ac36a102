"""The memory that the kernels read and write. All of it comes from `allocate`."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hwsim.backends.fast.binding import ffi, lib
from hwsim.ir.graph import Array

_SLAB_BYTES = 8 * lib.HUGE_PAGE_BYTES


def allocate(size: int, huge_pages: bool = False) -> Any:
    """A pointer that owns its memory, which starts on a cache line.

    Huge pages are quicker to fill and to stream through, but waste memory that is used in part.
    """
    address = lib.allocate(max(size, 1), huge_pages)
    if address == ffi.NULL:
        raise MemoryError(f"could not allocate {size} bytes")
    return ffi.gc(address, lib.free)


# Like `ffi.new`.
new = ffi.new_allocator(lambda size: allocate(size))


def aligned(shape: tuple[int, ...], dtype: DTypeLike, huge_pages: bool = False) -> Array:
    """An uninitialized array, which has no slack to hide an overrun."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer(ffi.buffer(allocate(size, huge_pages), size), dtype).reshape(shape)


def aligned_copy(values: ArrayLike, dtype: DTypeLike) -> Array:
    copy = aligned(np.shape(values), dtype)
    copy[...] = values
    return copy


class Slabs:
    """Puts many arrays side by side, so that they lie in huge pages. They are freed together."""

    def __init__(self) -> None:
        self._rest = np.empty(0, np.uint8)

    def take(self, size: int) -> Array:
        """Uninitialized bytes. `size` is whole cache lines."""
        if not _SLAB_BYTES // 256 <= size < _SLAB_BYTES // 2:
            return aligned((size,), np.uint8, huge_pages=True)
        if size > len(self._rest):
            self._rest = aligned((_SLAB_BYTES,), np.uint8, huge_pages=True)
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken
