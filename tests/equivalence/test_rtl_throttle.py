"""The accelerator's emitted Verilog on a DRAM that cannot keep its bus fed."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import replace

import pytest

from hwsim.backends import open_backend
from hwsim.backends.rtl.harness import build_harness, empty_device, simulated_device
from hwsim.backends.rtl.host import Host
from hwsim.compiler import compile_graph
from hwsim.compiler.execution import follow
from hwsim.cost.counting import programs
from hwsim.cost.counting.cycles import count_workload
from hwsim.cost.counting.timeline import counts_of, spans
from hwsim.cost.counting.workload import schedule
from hwsim.tasks.task import Decoded
from hwsim.verification.stimulus.random_programs import memory_bytes, random_program, run_on
from hwsim_rtl import isa
from tests.equivalence.test_rtl_tasks import (
    FORMATS,
    MACHINE,
    circuit_for,
    one_build_for_all_families,  # noqa: F401
)
from tests.throttles import random_throttle
from tests.tiny_models import tiny_checkpoint

NUMERICS = FORMATS["blocks"]
SOURCES = [[11, 52, 7, 90, 33, 5, 68, 24, 96, 3, 47, 18, 2], [61, 2]]


@pytest.fixture
def circuit():
    return circuit_for(NUMERICS)


@contextmanager
def device_of(circuit, size):
    harness = build_harness(circuit.text, circuit.module)
    with empty_device(harness, size, circuit.config.latency_cycles) as device:
        yield device


def one_channel(circuit, checkpoint, clock_mhz, beam=1):
    """The bus carries 8 bytes per cycle, and at 1,000 MHz the channel sustains 5.9."""
    design = replace(circuit.design, machine=replace(MACHINE, dram_channels=1, clock_mhz=clock_mhz))
    room = {"banned": checkpoint.generation.banned, "batch": 2, "beam": beam, "source_tokens": 32}
    return compile_graph(checkpoint.graph, design, config=circuit.config, **room)


@contextmanager
def booted(circuit, executable):
    with simulated_device(build_harness(circuit.text, circuit.module), executable) as device:
        host = Host(executable, device)
        host.boot()
        yield host


def predicted(executable, workload):
    phases = count_workload(executable, workload, keep_logits=True).values()
    return programs.counters(programs.total([run for runs in phases for run in runs]))


def assert_predicted(counters, executable, workload):
    assert counters == predicted(executable, workload)
    assert counters["cycles"] > predicted(replace(executable, throttle=None), workload)["cycles"]


def short_translator(family):
    checkpoint = tiny_checkpoint(family, NUMERICS)
    return replace(checkpoint, generation=replace(checkpoint.generation, max_length=14))


def translated(host, checkpoint, beam):
    generation = replace(checkpoint.generation, max_length=4)
    return host.search(SOURCES, generation, checkpoint.graph.logit_fraction_bits, beam, True)


@pytest.mark.parametrize(
    ("family", "clock_mhz", "beam"), [("t5", 1000, 1), ("t5", 10000, 1), ("marian", 4000, 2)]
)
def test_a_translation_takes_the_predicted_cycles(circuit, family, clock_mhz, beam):
    checkpoint = short_translator(family)
    executable = one_channel(circuit, checkpoint, clock_mhz, beam)
    with booted(circuit, executable) as host:
        outputs = translated(host, checkpoint, beam)
    workload = schedule(list(map(Decoded.of, map(len, SOURCES), outputs)), 2)
    assert_predicted(host.device.counters, executable, workload)
    with booted(circuit, replace(executable, throttle=None)) as host:
        assert outputs == translated(host, checkpoint, beam)


def test_a_language_model_takes_the_predicted_cycles(circuit):
    checkpoint, prompts = tiny_checkpoint("llama", NUMERICS), [[*range(20, 45)], [3]]
    executable = one_channel(circuit, checkpoint, 6000)
    with booted(circuit, executable) as host:
        outputs = host.continue_prompts(prompts, checkpoint.generation, 2, hash_logits=True)
    golden = open_backend(checkpoint, "golden")
    assert outputs == golden.continue_prompts(prompts, max_new_tokens=2, hash_logits=True)
    decoded = [Decoded.from_lengths(len(prompt), 2) for prompt in prompts]
    assert_predicted(host.device.counters, executable, schedule(decoded, 2, "language_model"))


@pytest.mark.parametrize("seed", range(8))
def test_a_random_program_at_a_random_rate_takes_the_predicted_cycles(circuit, seed):
    config = circuit.config
    program, throttle = random_program(config, seed), random_throttle(config, seed)
    with device_of(circuit, memory_bytes(config)) as device:
        expected, before = run_on(device, program), Counter(device.counters)
        device.throttle(throttle.bytes_per_million_cycles)
        assert run_on(device, program) == expected
    counts = counts_of(spans(config, follow(config, program.code(), 0), True, throttle))
    added = {name: total - before[name] for name, total in device.counters.items()}
    assert added == programs.counters(counts)


@pytest.mark.parametrize(
    "instructions",
    [
        [("load", {"columns": 400, "rows": 100, "bits": 32})],
        [("copy", {"columns": 200, "rows": 100, "target": 1 << 14})],
        2 * [("store", {"columns": 400, "groups": 100, "bits": 32, "target": 1 << 14})],
        [
            ("store", {"columns": 400, "groups": 100, "bits": 32, "target": 1 << 14}),
            ("load", {"columns": 400, "rows": 100, "bits": 32}),
        ],
    ],
    ids=["read", "copy", "writes", "both at once"],
)
def test_long_transfers_share_the_sustained_rate(circuit, instructions):
    size = circuit.config.instruction_bytes
    words = (isa.encode(*each) for each in (*instructions, ("halt", {})))
    with device_of(circuit, 1 << 15) as device:
        device.write(0, b"".join(word.to_bytes(size, "little") for word in words))
        device.throttle(5_000_000)
        device.run_at(0)
    moved = device.counters["read_bytes"] + device.counters["written_bytes"]
    assert 4.95 < moved / device.counters["cycles"] <= 5


@pytest.mark.parametrize("clock_mhz", [1000, 4000])
def test_the_rule_is_close_to_a_memory_that_paces_every_word(circuit, clock_mhz):
    checkpoint = short_translator("marian")
    executable = one_channel(circuit, checkpoint, clock_mhz, beam=2)
    with booted(circuit, replace(executable, throttle=None)) as host:
        host.device.pace(executable.throttle.bytes_per_million_cycles)
        outputs = translated(host, checkpoint, 2)
    workload = schedule(list(map(Decoded.of, map(len, SOURCES), outputs)), 2)
    paced = host.device.counters["cycles"]
    assert predicted(executable, workload)["cycles"] == pytest.approx(paced, rel=0.02)
    assert predicted(replace(executable, throttle=None), workload)["cycles"] < 0.97 * paced
