"""Runs a driver in C against the simulated accelerator."""

import ctypes
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

from hwsim import Design
from hwsim.backends.rtl.harness import build_harness, simulated_device
from hwsim.circuit.top_level import make_circuit
from hwsim.compiler import compile_graph
from hwsim.export.deliverables import c_header

PLATFORM = """
    uint32_t (*ask)(char, uint32_t, uint32_t);
    void write_register(uint32_t offset, uint32_t value) { ask('w', offset, value); }
    uint32_t read_register(uint32_t offset) { return ask('r', offset, 0); }
    void wait_for_interrupt(void) { ask('t', 1000000, 0); }
"""


def driver_in_the_manual(function):
    """The listing that all drivers begin with, and the one that has `function`."""
    page = (Path(__file__).parents[2] / "docs" / "accelerator.md").read_text()
    common, *drivers = re.findall(r"(?s)```c\n(.*?)```", page)
    return common + next(driver for driver in drivers if f"int {function}(" in driver)


def words(values):
    return (ctypes.c_uint32 * len(values))(*values)


@contextmanager
def running(listing, checkpoint, machine, folder):
    """The driver's functions, after its `boot`, and the memory to give them."""
    circuit = make_circuit(Design(machine=machine), "accelerator", checkpoint)
    executable = compile_graph(checkpoint.graph, circuit.design)
    (folder / "hwsim_accelerator.h").write_text(c_header(circuit, checkpoint, executable))
    (folder / "driver.c").write_text(listing + PLATFORM)
    command = ["cc", "-Wall", "-Werror", "-shared", "-fPIC", "driver.c", "-o", "driver.so"]
    subprocess.run(command, cwd=folder, check=True)

    driver = ctypes.CDLL(str(folder / "driver.so"))
    with simulated_device(build_harness(circuit.text, circuit.module), executable) as device:
        signature = ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_char, *2 * [ctypes.c_uint32])
        ask = signature(lambda command, *numbers: device._ask(command.decode(), *numbers))
        ctypes.c_void_p.in_dll(driver, "ask").value = ctypes.cast(ask, ctypes.c_void_p).value
        assert driver.boot(0) == 1
        yield driver, device._memory.ctypes
