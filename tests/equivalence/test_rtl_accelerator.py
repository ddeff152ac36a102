"""Whole translations on the accelerator's emitted Verilog, against the golden model."""

import io
import json
import random
from dataclasses import replace

import pytest

from hwsim import Design, Machine, MissingProgramError, Numerics, load_checkpoint, translate
from hwsim.backends import open_backend
from hwsim.backends.rtl.backend import RtlBackend
from hwsim.backends.rtl.harness import build_harness, simulated_device
from hwsim.backends.rtl.host import Host
from hwsim.circuit.top_level import make_circuit
from hwsim.cli import main
from hwsim.compiler import compile_graph
from hwsim.cost.counting import programs
from hwsim.cost.counting.cycles import count_workload
from hwsim.cost.counting.workload import schedule
from hwsim.tasks.task import Decoded
from hwsim.verification.check import replay, verify
from hwsim.verification.stimulus.accelerator import vector_runs
from hwsim.verification.stimulus.bench_vectors import vector_file
from hwsim.verification.stimulus.random_programs import (
    check_random_programs,
    random_program,
    run_on,
)
from hwsim.verification.stimulus.script import task_script
from hwsim_rtl.benches.files import Scoreboard
from hwsim_rtl.isa import Engine
from tests.equivalence.c_drivers import shortened
from tests.equivalence.self_tests import keep_self_tests
from tests.released.frozen import RELEASED, stored
from tests.tiny_models import FAMILIES, SENTENCES, tiny_checkpoint

# Each build takes many seconds, so the tests share five. This machine has one for BART and one for
# the other families, at 6 to 8 bits. In so small an SRAM, rows go in several blocks.
SETTINGS = {"rows": 6, "columns": 4, "lanes": 2, "bus_bits": 64, "dram_latency_cycles": 3}
SETTINGS |= {"sram_kib": 10, "max_weight_bits": 8, "max_activation_bits": 8}
MACHINE = Machine(**SETTINGS)
# The third has the optional units and weights of 4 or 5 bits, and loads and stores fewer codes a
# cycle than it has lanes.
OPTIONS = Numerics(weight_bits=5, token_ranges=True, runtime_rotation=True)
LANES = replace(MACHINE, rows=4, columns=8, lanes=4, sram_kib=24)
# The last two are random machines, for the released checkpoints that are wider than 8 bits.
WIDE_FAMILIES = ("marian-swish", "bart")


def random_machine(family):
    rng = random.Random(WIDE_FAMILIES.index(family))
    lanes = rng.choice([2, 4])
    return Machine(
        rows=lanes * rng.randint(1, 3),
        columns=lanes * rng.randint(1, 3),
        lanes=lanes,
        block_rows=rng.randint(2, 12),
        bus_bits=rng.choice([32, 64, 128, 256]),
        dram_latency_cycles=rng.randint(1, 40),
        sram_kib=rng.choice([16, 64, 512]),
    )


def released(family):
    return load_checkpoint(RELEASED / "checkpoints" / f"{family}.safetensors")


def under_cocotb(out, spoil=lambda actions: None):
    checkpoint = shortened(tiny_checkpoint("t5"), 3)
    design = Design(checkpoint.numerics, Machine(rows=4, columns=4, bus_bits=256, sram_kib=32))
    circuit = make_circuit(design, "accelerator", checkpoint)
    executable = compile_graph(checkpoint.graph, design, banned=checkpoint.generation.banned)
    script = task_script(checkpoint, executable, circuit.configuration, [[40, 9, 2]])
    spoil(script.actions)
    vectors = vector_file(circuit, vector_runs([script], seed=0))
    return replay(vectors, circuit.text, circuit.module, "icarus", out)


def test_a_translation_under_random_bus_stalls(tmp_path):
    check = under_cocotb(tmp_path)
    assert check.first_mismatch is None
    assert check.compared > 2 * 97


def test_a_program_that_outlasts_its_watchdog_fails(tmp_path):
    def spoil(actions):
        next(action for action in actions if action["do"] == "wait")["cycles"] = 1

    check = under_cocotb(tmp_path, spoil)
    assert (check.passed, check.first_mismatch.actual) == (False, "a hang")
    assert check.waveform.stat().st_size > 0


def assert_exact(checkpoint, machine, batch, beam):
    checkpoint = shortened(checkpoint, 14)
    # The first source, and each output, reaches beyond T5's last position bias.
    sources = [[11, 52, 7, 90, 33, 5, 68, 24, 96, 3, 47, 18, 2], [2], [61, 61, 14, 2]]
    backend = RtlBackend(checkpoint, 1, machine, batch)
    outputs = backend.decode(sources, beam=beam, hash_logits=True)
    assert outputs == open_backend(checkpoint, "golden").decode(
        sources, beam=beam, hash_logits=True
    )

    design, banned = Design(checkpoint.numerics, machine), checkpoint.generation.banned
    executable = compile_graph(checkpoint.graph, design, banned=banned, batch=batch, beam=beam)
    workload = schedule(list(map(Decoded.of, map(len, sources), outputs)), batch)
    encoder, decoder = count_workload(executable, workload, keep_logits=True).values()
    assert programs.counters(programs.total([*encoder, *decoder])) == backend.counters


@pytest.mark.parametrize(
    ("family", "numerics", "batch", "beam"),
    [
        ("t5", Numerics(), 1, 1),
        ("t5-gated", Numerics(weight_bits=6, activation_bits=7, kv_bits=3), 2, 2),
        ("marian", Numerics(weight_bits=6, activation_bits=6, scheme="uniform"), 3, 3),
        ("marian-swish", Numerics(widths=(("*.ffn.*", "w6a8"), ("logits", "w7a5"))), 2, 1),
        ("bart", Numerics(), 1, 4),
    ],
)
def test_the_harness_gives_the_golden_bits_in_the_predicted_cycles(family, numerics, batch, beam):
    assert_exact(tiny_checkpoint(family, numerics), MACHINE, batch, beam)


@pytest.mark.parametrize(("family", "depth"), [("t5", 20), ("marian-swish", 16)])
def test_scales_and_position_biases_that_do_not_fit_come_in_pieces(family, depth):
    checkpoint = shortened(tiny_checkpoint(family), 4)
    circuit = make_circuit(Design(machine=MACHINE), "accelerator", checkpoint)
    smaller = replace(circuit.config, requant_params_depth=depth, vector_params_depth=depth)
    banned = checkpoint.generation.banned
    executable = compile_graph(
        checkpoint.graph, circuit.design, banned=banned, beam=2, config=smaller
    )
    assert executable.listing().count("  logits ") > 2
    script = task_script(checkpoint, executable, circuit.configuration, [[7, 80, 31, 2]])
    board = Scoreboard(circuit.configuration)
    with simulated_device(build_harness(circuit.text, circuit.module), executable) as device:
        device.play(script.actions, board)
    assert (board.first_mismatch, board.compared > 5 * 97) == (None, True)


def test_a_banned_token_cannot_win():
    checkpoint = shortened(tiny_checkpoint("marian"), 3)
    [free] = open_backend(checkpoint, "golden").decode([[5, 2]])
    banning = replace(
        checkpoint, generation=replace(checkpoint.generation, banned=(free.tokens[0],))
    )
    [output] = RtlBackend(banning, 1, MACHINE).decode([[5, 2]])
    assert output.tokens[0] != free.tokens[0]
    assert [output] == open_backend(banning, "golden").decode([[5, 2]])


@pytest.mark.parametrize("family", FAMILIES)
def test_a_frozen_checkpoint_gives_the_hash_of_the_release(family):
    expected = stored("checkpoints/expected.json")
    machine = LANES if family == "t5-gated" else MACHINE
    if family in WIDE_FAMILIES:
        machine = random_machine(family)
    result = translate(
        released(family), expected["sentences"], backend="rtl", machine=machine, hash_logits=True
    )
    assert result.logits_sha256 == expected["checkpoints"][family]["beam 1"]["logits_sha256"]


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_a_prompt_of_several_blocks_under_the_causal_mask(family):
    checkpoint, tokens = tiny_checkpoint(family), ([9, 8, 1], list(range(60, 90)))
    actual = open_backend(checkpoint, "rtl", machine=MACHINE).forced_logits(*tokens)
    assert (actual == open_backend(checkpoint, "golden").forced_logits(*tokens)).all()


@pytest.mark.parametrize(
    ("family", "numerics"),
    [
        ("t5-gated", replace(OPTIONS, weight_bits=8, widths=(("*.ffn.*", "w4a8"),))),
        ("marian", replace(OPTIONS, activation_bits=5, kv_bits=5)),
    ],
)
def test_more_lanes_than_the_bus_has_with_rotations_and_token_ranges(family, numerics):
    assert_exact(tiny_checkpoint(family, numerics), LANES, batch=2, beam=2)


@pytest.mark.parametrize(("family", "batch", "beam"), [("marian-swish", 3, 1), ("bart", 2, 3)])
def test_a_random_machine_with_several_lanes(family, batch, beam):
    assert_exact(released(family), random_machine(family), batch, beam)


@pytest.mark.parametrize("family", ["t5", "marian", "bart"])
def test_a_translation_on_a_memory_that_stalls(family):
    checkpoint, sources = shortened(tiny_checkpoint(family), 14), [list(range(20, 33)), [7, 2]]
    circuit = make_circuit(Design(machine=MACHINE), "accelerator", checkpoint)
    banned = checkpoint.generation.banned
    executable = compile_graph(checkpoint.graph, circuit.design, banned=banned, batch=2, beam=2)
    with simulated_device(build_harness(circuit.text, circuit.module), executable) as device:
        device.stall(50, seed=1)
        host = Host(executable, device)
        host.boot()
        outputs = host.search(
            sources, checkpoint.generation, checkpoint.graph.logit_fraction_bits, 2, True
        )
    assert outputs == open_backend(checkpoint, "golden").decode(sources, beam=2, hash_logits=True)


@pytest.mark.parametrize(
    "design", [Design(machine=MACHINE), Design(OPTIONS, LANES)], ids=["6x4", "4x8"]
)
def test_random_programs_do_not_race_and_take_the_predicted_cycles(design):
    checkpoint = tiny_checkpoint("t5-gated", design.numerics)
    circuit = make_circuit(design, "accelerator", checkpoint)
    executable, board = compile_graph(checkpoint.graph, design), Scoreboard(circuit.configuration)
    with simulated_device(build_harness(circuit.text, circuit.module), executable) as device:
        check_random_programs(device, circuit.config, range(8), board)
        assert (board.first_mismatch, board.compared > 8 * 20) == (None, True)
        # Without its waits such a program does race, so the check can fail.
        program = random_program(circuit.config, seed=0)
        assert run_on(device, program, Engine(0)) != run_on(device, program)


@pytest.mark.parametrize("dram", [{}, {"dram": "ddr3l", "dram_channels": 1}], ids=["fed", "slow"])
def test_translate_and_estimate_agree_on_the_command_line(dram, tmp_path, monkeypatch, capsys):
    tiny_checkpoint("marian").save(tmp_path / "tiny.safetensors")

    def ask(command, *more):
        monkeypatch.setattr(
            "sys.stdin", io.TextIOWrapper(io.BytesIO(f"{SENTENCES[1]}\n\n".encode()))
        )
        settings = [f"--set={key}={value}" for key, value in (SETTINGS | dram).items()]
        assert main([command, str(tmp_path / "tiny.safetensors"), "--json", *settings, *more]) == 0
        return json.loads(capsys.readouterr().out)

    simulated, estimated = ask("translate", "--backend=rtl", "--hash"), ask("estimate")
    golden = translate(
        tiny_checkpoint("marian"), [SENTENCES[1], ""], backend="golden", hash_logits=True
    )
    assert simulated["logits_sha256"] == golden.logits_sha256
    assert simulated["cycles"] == estimated["cycles"]
    for by in ("layers", "units"):
        parts = (part for phase in estimated["breakdown"].values() for part in phase[by].values())
        assert sum(part["cycles"] for part in parts) == simulated["cycles"]


def test_verify_runs_the_self_test_and_then_the_checkpoint(monkeypatch):
    # test_rtl_instructions.py runs all four models under stalls.
    keep_self_tests(monkeypatch, ["t5"])
    checkpoint = tiny_checkpoint("marian")
    check = verify(Design(machine=MACHINE), top="accelerator", checkpoint=checkpoint)
    assert check.first_mismatch is None
    assert check.compared > 16 * 97


def test_the_backend_needs_verilator(tmp_path, monkeypatch):
    checkpoint = tiny_checkpoint("t5")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MissingProgramError, match="apt install verilator"):
        open_backend(checkpoint, "rtl", machine=MACHINE)
