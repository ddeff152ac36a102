"""Builds the compiled kernels. The rest is in pyproject.toml."""

from pathlib import Path

from cffi import FFI
from setuptools import Extension, setup


def extension(
    name: str, header: Path, also_declared: str = "", flags: tuple[str, ...] = ("-frounding-math",)
) -> Extension:
    """A module of the C files beside `header`."""
    native, lines = header.parent, header.read_text(encoding="utf-8").splitlines()
    ffi = FFI()
    ffi.cdef("\n".join(line for line in lines if not line.startswith("#")) + also_declared)
    ffi.set_source(
        name,
        f'#include <stdlib.h>\n#include "{header.name}"',
        sources=sorted(map(str, native.glob("*.c"))),
        depends=sorted(map(str, native.glob("*.h"))),
        include_dirs=[str(native)],
        libraries=["m"],
        # No -march: the instruction set is chosen at run time.
        extra_compile_args=["-std=gnu11", "-O3", "-fno-math-errno", *flags],
    )
    return ffi.distutils_extension(verbose=False)


setup(
    ext_modules=[
        extension(
            "hwsim.backends.fast._native",
            Path("hwsim/backends/fast/native/kernels.h"),
            "\nvoid free(void *);",
        ),
        extension("hwsim.synthesis._gates", Path("hwsim/synthesis/native/gates.h")),
        extension(
            "hwsim.quantization._native",
            Path("hwsim/quantization/native/loops.h"),
            # These let the compiler vectorize float loops. They link no OpenMP library.
            flags=("-fno-trapping-math", "-fopenmp-simd"),
        ),
    ]
)
