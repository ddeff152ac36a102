"""Runs drivers in C against the simulated accelerator, on a host with an interrupt handler."""

import ctypes
import re
import subprocess
import tempfile
from contextlib import contextmanager
from ctypes import CFUNCTYPE, byref, c_bool, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from hwsim import Design
from hwsim.backends.rtl.harness import build_harness, empty_device
from hwsim.circuit.top_level import make_circuit
from hwsim.compiler import descriptor
from hwsim.compiler.memory_map import CACHE_LINE_BYTES
from hwsim.export.driver import c_header, driver_files
from hwsim.export.model import model_files
from hwsim_rtl.accelerator import registers

BUS_ADDRESS = 0xC0DE5000
HOOKS = {
    "read_register": CFUNCTYPE(c_uint32, c_void_p, c_uint32),
    "write_register": CFUNCTYPE(None, c_void_p, c_uint32, c_uint32),
    "wait_for_interrupt": CFUNCTYPE(c_bool, c_void_p),
    "clean_cache": CFUNCTYPE(None, c_void_p, c_void_p, c_size_t),
    "invalidate_cache": CFUNCTYPE(None, c_void_p, c_void_p, c_size_t),
    "barrier": CFUNCTYPE(None, c_void_p),
}
_BUILDS = tempfile.TemporaryDirectory(prefix="hwsim-drivers-")
# What the released driver's manual left to the platform.
_RELEASED_PLATFORM = """
    uint32_t (*hook_read_register)(void *, uint32_t);
    void (*hook_write_register)(void *, uint32_t, uint32_t);
    _Bool (*hook_wait_for_interrupt)(void *);
    uint32_t read_register(uint32_t offset) { return hook_read_register(0, offset); }
    void write_register(uint32_t offset, uint32_t value) { hook_write_register(0, offset, value); }
    void wait_for_interrupt(void) { hook_wait_for_interrupt(0); }
"""


class Platform(ctypes.Structure):
    _fields_ = (("context", c_void_p), *HOOKS.items())


def words(values):
    return (c_uint32 * len(values))(*values)


def shortened(checkpoint, max_length):
    """A model with random weights never ends a sentence by itself."""
    return replace(checkpoint, generation=replace(checkpoint.generation, max_length=max_length))


def library_of(sources):
    """The C files among `sources`, built and loaded."""
    folder = Path(tempfile.mkdtemp(dir=_BUILDS.name))
    for name, text in sources.items():
        (folder / name).write_text(text)
    command = ["cc", "-O2", "-Wall", "-Werror", "-shared", "-fPIC", "-o", "driver.so"]
    subprocess.run([*command, *folder.glob("*.c")], cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "driver.so"))


@cache
def driver():
    """One build serves all hardware and every image. Also the names of its results."""
    circuit = make_circuit(Design(), "accelerator")
    sources = {"hwsim_accelerator.h": c_header(circuit), **driver_files(circuit)}
    results = re.search(r"enum hwsim_result \{(.*?)\}", sources["hwsim_driver.h"], re.DOTALL)[1]
    library = library_of(sources)
    library.hwsim_winner.restype = c_uint32
    library.hwsim_logits.restype = ctypes.POINTER(ctypes.c_int32)
    library.hwsim_result_text.restype = ctypes.c_char_p
    return library, re.findall(r"HWSIM_(\w+)", results)


def field_of(image, name):
    """A view of one field of the image's descriptor."""
    names = list(descriptor.FIELDS)
    start = sum(descriptor.FIELDS[each].words for each in names[: names.index(name)])
    return np.frombuffer(image, "<u4", descriptor.FIELDS[name].words, 4 * start)


class WriteBackCache:
    """A processor's cache of all memory, which the accelerator cannot see, at its least helpful.

    `view` is what the processor reads and writes. A clean reaches memory only at a barrier, a line
    is fetched again as soon as it is dropped, and dirty lines are evicted just after a program.
    """

    def __init__(self, memory):
        spacious = np.zeros(len(memory) + CACHE_LINE_BYTES, np.uint8)
        self.view = spacious[-spacious.ctypes.data % CACHE_LINE_BYTES :][: len(memory)]
        self._lines, self._memory = (a.reshape(-1, CACHE_LINE_BYTES) for a in (self.view, memory))
        # What each line held when it was last clean.
        self._clean = self._lines.copy()
        self._cleaning = np.zeros(len(self._lines), bool)

    def _span(self, address, size):
        """Hooks are promised whole lines of the memory."""
        start = address - self.view.ctypes.data
        assert start % CACHE_LINE_BYTES == size % CACHE_LINE_BYTES == 0
        assert 0 <= start <= start + size <= len(self.view)
        return slice(start // CACHE_LINE_BYTES, (start + size) // CACHE_LINE_BYTES)

    def _dirty(self):
        return (self._lines != self._clean).any(axis=1)

    def _write_back(self, lines):
        self._memory[lines] = self._clean[lines] = self._lines[lines]

    def clean(self, address, size):
        self._cleaning[self._span(address, size)] = True

    def barrier(self):
        self._write_back(self._dirty() & self._cleaning)
        self._cleaning[:] = False

    def invalidate(self, address, size):
        span = self._span(address, size)
        self._lines[span] = self._clean[span] = self._memory[span]

    def evict(self):
        self._write_back(self._dirty())


class System:
    """A host, its memory with `files`' image loaded, and the accelerator.

    Each call of the driver gives its result's name, without HWSIM_.
    """

    def __init__(self, accelerator, files, cached):
        self.accelerator, self.files = accelerator, files
        self.library, self.results = driver()
        self.device = (c_uint64 * 32)()
        self.memory, self.cache = accelerator._memory, None
        self.interrupts, self.patience, self.faults = 0, 1 << 22, []
        self.handler = lambda: self.library.hwsim_acknowledge(self.device)
        self.hooks = {
            "read_register": lambda offset: accelerator._ask("r", offset),
            "write_register": lambda offset, value: accelerator._ask("w", offset, value),
            "wait_for_interrupt": self._wait,
        }
        if cached:
            self.cache = c = WriteBackCache(self.memory)
            self.hooks |= {"clean_cache": c.clean, "invalidate_cache": c.invalidate}
            self.hooks["barrier"], self.memory = c.barrier, c.view
        # The memory's last user left something in it.
        self.memory[:] = np.random.default_rng(0).integers(256, size=len(self.memory))
        self.memory[: len(files["image.bin"])] = np.frombuffer(files["image.bin"], np.uint8)
        accelerator._ask("b", BUS_ADDRESS)

    def _wait(self):
        self.accelerator._ask("t", self.patience)
        if not self.accelerator.interrupts():
            return False
        self.interrupts += 1
        self.handler()
        assert not self.accelerator.interrupts()
        if self.cache:
            self.cache.evict()
        return True

    def _callback(self, name):
        def hook(context, *arguments):
            try:
                return self.hooks[name](*arguments)
            except Exception as error:  # ctypes would only print it.
                self.faults.append(error)
                return 0

        return HOOKS[name](hook)

    def call(self, name, *arguments):
        result = getattr(self.library, f"hwsim_{name}")(self.device, *arguments)
        assert self.faults == []
        return self.results[result]

    def open(self, bus_address=BUS_ADDRESS, offset=0, size=None):
        self.platform = Platform(**{name: self._callback(name) for name in self.hooks})
        memory = c_void_p(self.memory.ctypes.data + offset)
        size = c_size_t(len(self.memory) if size is None else size)
        return self.call("open", byref(self.platform), memory, size, c_uint64(bus_address))

    def search(self, name, tokens, most):
        """The tokens of `translate` or `continue_prompt`, or else the result."""
        output, count = words([0] * (most + 1)), c_uint32()
        result = self.call(name, words(tokens), len(tokens), output, most, byref(count))
        assert output[most] == 0
        return output[: count.value] if result == "OK" else result

    def classify(self, tokens):
        label = c_uint32()
        result = self.call("classify", words(tokens), len(tokens), byref(label))
        return label.value if result == "OK" else result

    def try_program(self, program, arguments=(), entries=(), keep_logits=False):
        flat = words([word for entry in entries for word in entry]) if entries else None
        number, padded = descriptor.PROGRAMS.index(program), (*arguments, 0, 0, 0)[:3]
        return self.call("run", number, *map(c_uint32, padded), flat, c_bool(keep_logits))

    def logits(self, row):
        [count] = field_of(self.memory, "logits_per_row")
        found = self.library.hwsim_logits(self.device, row)
        return found[:count] if found else None

    def load_released_driver(self, source):
        """Its handler lowers irq as any would, by a write to the status."""
        header = self.files["hwsim_accelerator.h"]
        library = library_of({"hwsim_accelerator.h": header, "old.c": source + _RELEASED_PLATFORM})
        self.handler = lambda: self.accelerator._ask("w", registers.OFFSETS["status"], 0)
        self.callbacks = {name: self._callback(name) for name in self.hooks}
        for name, hook in self.callbacks.items():
            c_void_p.in_dll(library, f"hook_{name}").value = ctypes.cast(hook, c_void_p).value
        return library


@cache
def _built(checkpoint, machine, batch, beam):
    circuit = make_circuit(Design(machine=machine), "accelerator", checkpoint)
    harness = build_harness(circuit.text, circuit.module)
    return harness, model_files(circuit, checkpoint, batch, beam), circuit.config.latency_cycles


@contextmanager
def system_for(checkpoint, machine, cached=False, batch=1, beam=1):
    """A `System` on which nothing has run. If it is `cached`, the accelerator is not coherent."""
    harness, files, latency = _built(checkpoint, machine, batch, beam)
    [size] = field_of(files["image.bin"], "memory_bytes")
    with empty_device(harness, int(size), latency) as accelerator:
        yield System(accelerator, files, cached)
