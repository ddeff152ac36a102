"""The NEON kernels under QEMU, in a form that the backend takes for its own.

This process and the emulated one map the same memory at the same address. Once the backend
allocates from it, every pointer means the same to both, and a call need only pass its arguments.
"""

import ctypes
import fcntl
import mmap
import os
import struct
import subprocess
import threading
from pathlib import Path

from hwsim.backends.fast import binding
from hwsim.backends.fast.binding import ffi, lib

NATIVE = Path(binding.__file__).with_name("native")
# Those of setup.py, and three more.
FLAGS = ["-std=gnu11", "-O3", "-fno-math-errno", "-frounding-math", "-Wall", "-Werror", "-static"]
ADDRESS, SIZE = 1 << 37, 1 << 32
RUN, RANK, LOG_MASS = range(3)


def build(folder):
    """Workers that share `folder` build it only once."""
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / "emulated"
    # The portable kernels are plain C, which neon.c includes too.
    sources = [path for path in NATIVE.glob("*.c") if path.name != "portable.c"]
    sources.append(Path(__file__).with_suffix(".c"))
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            command = ["aarch64-linux-gnu-gcc", *FLAGS, "-I", NATIVE, *sources, "-lm"]
            subprocess.run([*command, "-o", program], check=True)
    return program


class SharedMemory:
    def __init__(self):
        self.descriptor, self._used, self._lock = os.memfd_create("kernels"), 0, threading.Lock()
        os.ftruncate(self.descriptor, SIZE)
        self._libc = ctypes.CDLL(None)
        self._libc.mmap.restype = ctypes.c_void_p
        self._place = ctypes.c_void_p(ADDRESS), ctypes.c_size_t(SIZE)
        access = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED
        assert self._libc.mmap(*self._place, *access, self.descriptor, ctypes.c_long(0)) == ADDRESS

    def allocate(self, size, huge_pages=False):
        """In the place of `memory.allocate`."""
        with self._lock:
            first = self._used
            self._used += size + lib.LINE_BYTES - size % lib.LINE_BYTES
            assert self._used <= SIZE
        return ffi.cast("void *", ADDRESS + first)

    def free_all(self):
        self._used = 0

    def close(self):
        self._libc.munmap(*self._place)
        os.close(self.descriptor)


class EmulatedKernels:
    """Like `Kernels` of kernels.h, on a processor that QEMU names `cpu`."""

    def __init__(self, program, cpu, memory):
        mapping = map(str, (memory.descriptor, ADDRESS, SIZE))
        self._process = subprocess.Popen(
            ["qemu-aarch64", "-cpu", cpu, program, *mapping],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            pass_fds=[memory.descriptor],
            cwd=program.parent,
        )
        self._lock = threading.Lock()
        self.calls = 0

    def run(self, program, batch):
        self._call(RUN, program, batch)

    def rank(self, ranking):
        self._call(RANK, ranking)

    def log_mass(self, logits, vocabulary, fraction_bits):
        return self._call(LOG_MASS, logits, vocabulary, fraction_bits)

    def close(self):
        self._process.communicate()

    def _call(self, *words):
        numbers = [int(ffi.cast("int64_t", word)) for word in (*words, 0, 0)[:4]]
        with self._lock:
            self.calls += 1
            self._process.stdin.write(struct.pack("4q", *numbers))
            answer = self._process.stdout.read(8)
        assert answer, f"the emulated kernels ended with status {self._process.wait()}"
        return struct.unpack("d", answer)[0]
