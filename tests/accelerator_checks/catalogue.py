"""Every check of one small accelerator, on the Verilator harness.

The test suite runs them on the true Verilog, and the mutation run on each faulty one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count

import numpy as np

from hwsim import Design, Numerics
from hwsim.backends.rtl.harness import empty_device
from hwsim.circuit.sizing import with_rotary
from hwsim.circuit.top_level import make_circuit
from hwsim.compiler import compile_graph
from hwsim.compiler.execution import follow
from hwsim.verification.stimulus import self_test
from hwsim.verification.stimulus.accelerator import self_test_scripts
from hwsim.verification.stimulus.random_programs import random_program
from hwsim.verification.stimulus.rows import ROW_UNITS
from hwsim.verification.stimulus.script import task_script
from hwsim_rtl import BlockConfig
from hwsim_rtl.benches.files import Scoreboard
from hwsim_rtl.isa import Engine
from hwsim_rtl.units import BlockRangeConfig
from tests.accelerator_checks import control, movement, operations
from tests.accelerator_checks.program import MEMORY_BYTES, assert_cleared, finish, predicted, start

# Several lanes and banks of weights, and rows that are no power of two, leave out no logic.
SETTINGS = {"array": "6x4", "lanes": 2, "block_rows": 8, "token_ranges": True, "bus_bits": 64}
SETTINGS |= {"sram_kib": 40, "dram_latency_cycles": 3}
SETTINGS |= {"max_weight_bits": 8, "max_activation_bits": 8}
SETTINGS |= {"token_step_bits": 12, "runtime_rotation": True}
_MX = BlockConfig(scaling="exponent", exponent_bits=3)


@cache
def circuit():
    """It has every unit and mode, which no one model would need."""
    made = make_circuit(Design().with_settings(SETTINGS), "accelerator")
    c = with_rotary(made.config)
    everything = replace(
        c,
        array=replace(c.array, passes=2, blocks=_MX, accumulator_bits=42),
        activation=replace(c.activation, height_bits=24),
        softmax=replace(c.softmax, probability_bits=15),
        block_range=BlockRangeConfig(lanes=c.lanes, block_rows=c.block_rows),
    )
    return replace(made, config=everything)


@dataclass(frozen=True)
class Check:
    """`make` gives a function of a device, which raises an error if that goes wrong."""

    make: Callable
    stall_percent: int = 0
    # It chooses the stalls, and the bits with which the registers power up.
    seed: int = field(default_factory=count(1).__next__)

    def run(self, harness):
        test, seed = self.make(), self.seed
        size = getattr(test, "memory_bytes", MEMORY_BYTES)
        with empty_device(harness, size, circuit().config.latency_cycles, seed) as device:
            assert_cleared(device)
            device.stall(self.stall_percent, seed)
            test(device)


def _of_config(function, *arguments):
    return cache(lambda: function(circuit().config, *arguments))


def _played(script):
    image = script.executable.image()

    def check(device):
        board = Scoreboard()
        device.move(0xA5A5A000)
        device.write(0, image)
        device.play(script.actions, board)
        board.check()

    check.memory_bytes = script.memory_bytes
    return check


@cache
def _self_tests():
    """What `hwsim verify --top accelerator` and the generated bench replay."""
    return [_played(script) for script in self_test_scripts(circuit(), seed=0)]


def _translation(config, numerics):
    """Two sentences that take more than a block of rows, with a beam of two."""
    rng = np.random.default_rng(0)
    checkpoint = self_test.miniature("t5", numerics, config, rng)
    checkpoint = replace(checkpoint, generation=replace(checkpoint.generation, max_length=7))
    design, banned = replace(circuit().design, numerics=numerics), checkpoint.generation.banned
    room = {"batch": 2, "beam": 2, "source_tokens": 7}
    executable = compile_graph(checkpoint.graph, design, banned=banned, config=config, **room)
    sources = [rng.integers(self_test.VOCABULARY, size=size).tolist() for size in (7, 4)]
    return _played(task_script(checkpoint, executable, circuit().configuration, sources))


def _overlapping(config, seed):
    """A random program leaves the same bytes as it does when no two instructions overlap."""
    program = random_program(config, seed)
    codes = program.code(wait=~Engine(0)), program.code()
    counters = [predicted(config, follow(config, code, 0), keep_logits=True) for code in codes]

    def begin(device, code=codes[1]):
        device.move(0)
        device.write(0, code)
        device.write(program.data_address, program.data)
        start(device, 0)

    def check(device):
        left = []
        for code, expected in zip(codes, counters, strict=True):
            begin(device, code)
            finish(device, expected)
            left.append(device.read(program.data_address, len(program.data)))
        assert left[0] == left[1]

    check.begin = begin
    return check


def _resets(config):
    moments = np.random.default_rng(0).integers(500, 4000, 10).tolist()
    return control.resets(config, _overlapping(config, 0).begin, moments, _copies())


_copies = _of_config(movement.copy_program, 0)
_NARROW = Numerics(weight_bits=5, activation_bits=7, kv_bits=3)
_UNSTALLED = {
    "products": _of_config(operations.product_program, 1),
    "halves and blocks": _of_config(operations.scaled_program, 14),
    "tables in blocks": _of_config(movement.scaled_gather_program, 15),
    "widths": _of_config(movement.width_program, 2),
    "scalars": _of_config(control.scalar_program, 3),
    "copies": _copies,
    "registers": lambda: control.host_registers(_copies()),
    "errors": lambda: control.errors(circuit().config, _copies()),
    "random program": _of_config(_overlapping, 4),
    "self-test of T5": lambda: _self_tests()[0],
    "self-test of BART": lambda: _self_tests()[1],
    "self-test of a language model": lambda: _self_tests()[2],
    "self-test of a classifier": lambda: _self_tests()[3],
}
# The short and searching ones come first, as the mutation run stops at a failure.
CHECKS = {
    **{name: Check(make) for name, make in _UNSTALLED.items()},
    **{
        unit: Check(_of_config(operations.row_program, unit, 5 + n))
        for n, unit in enumerate(ROW_UNITS)
    },
    "peaks": Check(_of_config(operations.peak_program, 13)),
    **{f"{name}, stalled": Check(make, 40) for name, make in _UNSTALLED.items()},
    "copies, seldom moving": Check(_copies, 90),
    "refusals": Check(_of_config(control.refusals, 10)),
    "resets": Check(_of_config(_resets), 30),
    "narrow T5": Check(_of_config(_translation, _NARROW)),
    "long counts": Check(_of_config(movement.long_program, 11)),
}
