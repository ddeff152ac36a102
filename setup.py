"""Builds the kernels of the `fast` backend. Everything else is in pyproject.toml."""

from pathlib import Path

from cffi import FFI
from setuptools import setup

NATIVE = Path("hwsim/backends/fast/native")

header = (NATIVE / "kernels.h").read_text(encoding="utf-8").splitlines()
ffi = FFI()
ffi.cdef("\n".join(line for line in header if not line.startswith("#")))
ffi.cdef("int posix_memalign(void **, size_t, size_t); void free(void *);")
ffi.set_source(
    "hwsim.backends.fast._native",
    '#include <stdlib.h>\n#include "kernels.h"',
    sources=sorted(map(str, NATIVE.glob("*.c"))),
    depends=sorted(map(str, NATIVE.glob("*.h"))),
    include_dirs=[str(NATIVE)],
    libraries=["m"],
    # No -march: the instruction set is chosen at run time.
    extra_compile_args=["-std=gnu11", "-O3", "-fno-math-errno"],
)

setup(ext_modules=[ffi.distutils_extension(verbose=False)])
