"""Builds the Verilator harness, and drives it as a host's driver would."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from hwsim import progress
from hwsim.cache import cached_file, fingerprint
from hwsim.compiler import Executable
from hwsim.compiler.linking import Program
from hwsim.eda.verilator import VerilatorError, build_simulation, verilator_version
from hwsim.errors import AcceleratorError, CrashError, MissingProgramError
from hwsim.ir.graph import Array
from hwsim_rtl.accelerator import registers
from hwsim_rtl.benches.files import Scoreboard, compare_words

OLDEST_VERILATOR = "5.006"
_SOURCES = [Path(__file__).with_name(n) for n in ("harness.cpp", "throttle.h", "throttle.vlt")]
_OPTIONS = ("-O3", "--x-assign", "fast", "-Wno-fatal", "-Wno-lint", "-CFLAGS", "-std=c++17")
# Python gets a turn this often, to show progress and to notice Ctrl-C.
_SLICE_CYCLES = 1 << 16
# Stalls may slow a program by this much.
_SLOWDOWN = 20


def require_verilator() -> str:
    version = verilator_version()
    if version is None or float(version) < float(OLDEST_VERILATOR):
        raise MissingProgramError(
            f"a real model on the RTL needs Verilator {OLDEST_VERILATOR} or newer, make and a C++ "
            "compiler: install them (apt install verilator g++ make)"
        )
    return version


def build_harness(verilog: str, module: str, threads: int | None = None) -> Path:
    """The harness's executable, from the cache if it is there."""
    version = require_verilator()
    polarity = ("-CFLAGS", "-DACTIVE_LOW_RESET") if re.search(r"\binput rst_n\b", verilog) else ()

    def write(path: Path) -> None:
        progress.note("building the accelerator with Verilator, once for this design")
        with tempfile.TemporaryDirectory(prefix="hwsim-") as work:
            Path(work, "design.v").write_text(verilog, encoding="utf-8")
            for source in _SOURCES:
                shutil.copy(source, work)
            arguments = [*_OPTIONS, *polarity, "--top-module", module, "throttle.vlt", "design.v"]
            try:
                program = build_simulation(
                    Path(work),
                    arguments,
                    model="Vaccelerator",
                    main="harness.cpp",
                    optimization="-O1",
                    jobs=threads,
                )
            except VerilatorError as error:
                reason = str(error).splitlines()[0]
                message = f"Verilator could not build the harness: {reason}"
                raise MissingProgramError(message) from error
            shutil.copy(program, path)

    key = fingerprint(verilog, *map(Path.read_bytes, _SOURCES), _OPTIONS, version)
    return cached_file("harness", key, ".bin", write)


@contextmanager
def simulated_device(
    harness: Path, executable: Executable, cycles: int | None = None, spare_bytes: int = 0
) -> Iterator["SimulatedDevice"]:
    """An accelerator fresh from reset, with the executable's image in its memory.

    A progress bar counts its cycles, out of `cycles` if they are known. The memory has
    `spare_bytes` more than the executable needs.
    """
    size, latency = executable.memory.memory_bytes + spare_bytes, executable.config.latency_cycles
    bar = progress.bar("simulating", cycles, " cycles")
    with bar as shown, empty_device(harness, size, latency) as device:
        shown.unit_scale = True
        device.programs, device.on_cycles = executable.programs, shown.update
        device.write(0, executable.image())
        if throttle := executable.throttle:
            logits = executable.memory.regions["logits"]
            unmetered = (0, 0) if throttle.needs_logits else (logits.address, logits.size)
            device.throttle(throttle.bytes_per_million_cycles, *unmetered)
        yield device


@contextmanager
def empty_device(
    harness: Path, memory_bytes: int, latency: int, seed: int = 1
) -> Iterator["SimulatedDevice"]:
    """An accelerator fresh from reset, with a memory of zeros. `seed` gives its other bits."""
    with tempfile.TemporaryDirectory(prefix="hwsim-") as folder:
        file = Path(folder, "memory")
        memory = np.memmap(file, np.uint8, "w+", shape=memory_bytes)
        command, pipe = [str(harness), str(file), str(latency), str(seed)], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as process:
            yield SimulatedDevice(process, memory)


class SimulatedDevice:
    """A `Device`. `counters` sums the accelerator's own, over every program that it has run."""

    def __init__(self, process: Any, memory: Array) -> None:
        self._process, self._memory, self.stalls, self._base = process, memory, False, 0
        self.programs: dict[str, Program] = {}
        self.on_cycles: Callable[[int], object] = lambda cycles: None
        self.counters = dict.fromkeys(registers.COUNTERS, 0)

    def _ask(self, command: str, first: int, second: int = 0) -> int:
        with suppress(BrokenPipeError):  # It has ended, and gives no answer either.
            os.write(self._process.stdin.fileno(), f"{command} {first} {second}\n".encode())
        if not (answer := self._process.stdout.readline().strip()):
            raise CrashError(f"the simulation of the RTL died with status {self._process.wait()}")
        if not answer.isdigit():
            raise AcceleratorError(f"the RTL broke a rule of its buses: {answer}")
        return int(answer)

    def write(self, address: int, content: bytes | bytearray) -> None:
        self._memory[address : address + len(content)] = np.frombuffer(content, np.uint8)

    def read(self, address: int, size: int) -> bytes:
        return self._memory[address : address + size].tobytes()

    def stall(self, percent: int, seed: int = 0) -> None:
        """From now on, each channel of both buses stalls at random for this share of the time."""
        self.stalls = bool(self._ask("s", percent, seed))

    def throttle(self, rate: int, unmetered_address: int = 0, unmetered_bytes: int = 0) -> None:
        """From now on, the memory sustains `rate` bytes per million cycles, or with 0 any."""
        self._ask("d", rate)
        self._ask("u", unmetered_address, unmetered_bytes)

    def pace(self, rate: int) -> None:
        """The same word by word, which no model predicts. It shows how true the throttle is."""
        self._ask("p", rate)

    def move(self, base: int) -> None:
        """Put the memory at another bus address, and tell the accelerator."""
        self._base = self._ask("b", base)
        self.set("base", base)

    def set(self, register: str, value: int) -> None:
        self._ask("w", registers.OFFSETS[register], value)

    def get(self, register: str) -> int:
        return self._ask("r", registers.OFFSETS[register])

    def run(self, program: str, arguments: Sequence[int], keep_logits: bool) -> None:
        self.run_at(self.programs[program].address, arguments, keep_logits)

    def run_at(
        self, address: int, arguments: Sequence[int] = (), keep_logits: bool = False
    ) -> None:
        self.set("program", address)
        for n, value in enumerate(arguments, start=1):
            self.set(f"argument_{n}", value)
        self.set("control", registers.START | registers.KEEP_LOGITS * keep_logits)
        while cycles := self._ask("t", _SLICE_CYCLES):
            self.on_cycles(cycles)
        for name in self.counters:
            self.counters[name] += self.get(f"{name}_high") << 32 | self.get(f"{name}_low")
        if (status := self.get("status")) != registers.DONE:
            cause = "an illegal instruction" if status & registers.ILLEGAL else "a bus error"
            raise AcceleratorError(
                f"the program stopped at {self.get('instruction'):#x} on {cause}"
            )

    def play(self, actions: Sequence[dict[str, Any]], board: Scoreboard) -> None:
        """Replay a script. Unless the buses stall, cycles count."""
        for action in actions:
            match action["do"]:
                case "poke":
                    self.write(action["address"], np.array(action["words"], "<u4").tobytes())
                case "peek":
                    compare_words(board, action, self._memory)
                case "set":
                    self._ask("w", action["address"], action["value"])
                case "get" if not (self.stalls and action["timed"]):
                    board.compare(
                        action["element"], action["value"], self._ask("r", action["address"])
                    )
                case "irq":
                    board.compare(action["element"], action["value"], int(self.interrupts()))
                case "wait":
                    self.wait(action["cycles"])
                case "reset":
                    self.reset(action["cycles"])
                    self.move(self._base)

    def interrupts(self) -> bool:
        """Whether irq is high. If it is not, a cycle passes."""
        return self._ask("t", 1) == 0

    def reset(self, after_cycles: int) -> None:
        self._ask("x", after_cycles)

    def wait(self, cycles: int) -> None:
        """Wait for a program of so many cycles. If it is late, its status shows it."""
        cycles *= _SLOWDOWN if self.stalls else 1
        while cycles > 0 and (spent := self._ask("t", min(cycles, _SLICE_CYCLES))):
            self.on_cycles(spent)
            cycles -= spent
