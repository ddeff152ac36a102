"""Keeps glibc's allocator from holding on to freed tensors. Other C libraries are left alone."""

import ctypes
import os
import platform

_IS_GLIBC = platform.libc_ver()[0] == "glibc"
# The numbers of `mallopt`'s options in malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MIB = 1 << 20


def tune_allocator() -> None:
    """For a process that is hwsim's own, before it has threads or has imported PyTorch."""
    # A large tensor gets pages of its own, and huge ones are far quicker to get.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if _IS_GLIBC:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 8 * _MIB)
        mallopt(_M_TRIM_THRESHOLD, 64 * _MIB)
        # With a heap for each thread, what one has freed would be of no use to the others.
        mallopt(_M_ARENA_MAX, 1)


def release_memory() -> None:
    """Give the system back what a large step has freed, so that the next does not add to it."""
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
