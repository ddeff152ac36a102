"""Whole translations on the accelerator's emitted Verilog, against the golden model."""

import ctypes
import io
import json
import re
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from hwsim import Design, Machine, MissingProgramError, Numerics, translate
from hwsim.backends import open_backend
from hwsim.backends.rtl.backend import RtlBackend
from hwsim.backends.rtl.harness import build_harness, simulated_device
from hwsim.circuit.top_level import make_circuit
from hwsim.cli import main
from hwsim.compiler import compile_graph
from hwsim.cost.counting import programs
from hwsim.cost.counting.cycles import count_workload
from hwsim.cost.counting.workload import schedule
from hwsim.export.deliverables import c_header
from hwsim.tasks.translation.translate import decoded_as
from hwsim.verification.check import replay, verify
from hwsim.verification.stimulus.accelerator import vector_runs
from hwsim.verification.stimulus.bench_vectors import vector_file
from hwsim.verification.stimulus.script import translation_script
from hwsim_rtl import isa
from hwsim_rtl.benches.files import Scoreboard
from tests.released.frozen import RELEASED
from tests.tiny_models import FAMILIES, SENTENCES, tiny_checkpoint

# One build serves every test of the harness. In so small an SRAM, rows go in several blocks.
SETTINGS = {"rows": 3, "columns": 2, "bus_bits": 64, "dram_latency_cycles": 3, "sram_kib": 8}
SETTINGS |= {"max_weight_bits": 8, "max_activation_bits": 8}
MACHINE = Machine(**SETTINGS)


def shortened(checkpoint, max_length):
    """A model with random weights never ends a sentence by itself."""
    return replace(checkpoint, generation=replace(checkpoint.generation, max_length=max_length))


def under_cocotb(family, out, faults=False, spoil=lambda actions: None):
    checkpoint = shortened(tiny_checkpoint(family), 3)
    design = Design(checkpoint.numerics, Machine(rows=4, columns=4, bus_bits=256, sram_kib=32))
    circuit = make_circuit(design, "accelerator", checkpoint)
    executable = compile_graph(checkpoint.graph, design, banned=checkpoint.generation.banned)
    script = translation_script(checkpoint, executable, circuit.configuration, [[40, 9, 2]], faults)
    spoil(script.actions)
    vectors = vector_file(circuit, vector_runs([script], seed=FAMILIES.index(family)))
    return replay(vectors, circuit.text, circuit.module, "icarus", out)


@pytest.mark.parametrize("family", ["t5", "marian", "bart"])
def test_a_translation_under_random_bus_stalls(family, tmp_path):
    check = under_cocotb(family, tmp_path, faults=family == "t5")
    assert check.first_mismatch is None
    assert check.compared > 2 * 97


def test_a_program_that_outlasts_its_watchdog_fails(tmp_path):
    def spoil(actions):
        next(action for action in actions if action["do"] == "wait")["cycles"] = 1

    check = under_cocotb("t5", tmp_path, spoil=spoil)
    assert (check.passed, check.first_mismatch.actual) == (False, "a hang")
    assert check.waveform.stat().st_size > 0


@pytest.mark.parametrize(
    ("family", "numerics", "batch", "beam"),
    [
        ("t5", Numerics(), 1, 1),
        ("t5-gated", Numerics(weight_bits=5, activation_bits=7, kv_bits=3), 2, 2),
        ("marian", Numerics(weight_bits=6, activation_bits=6, scheme="uniform"), 3, 3),
        ("marian-swish", Numerics(widths=(("*.ffn.*", "w4a8"), ("logits", "w7a5"))), 2, 1),
        ("bart", Numerics(), 1, 4),
    ],
)
def test_the_harness_gives_the_golden_bits_in_the_predicted_cycles(family, numerics, batch, beam):
    checkpoint = shortened(tiny_checkpoint(family, numerics), 14)
    # The first source, and each output, reaches beyond T5's last position bias.
    sources = [[11, 52, 7, 90, 33, 5, 68, 24, 96, 3, 47, 18, 2], [2], [61, 61, 14, 2]]
    backend = RtlBackend(checkpoint, 1, MACHINE, batch)
    outputs = backend.decode(sources, beam=beam, hash_logits=True)
    assert outputs == open_backend(checkpoint, "golden").decode(
        sources, beam=beam, hash_logits=True
    )

    design, banned = Design(numerics, MACHINE), checkpoint.generation.banned
    executable = compile_graph(checkpoint.graph, design, banned=banned, batch=batch, beam=beam)
    workload = schedule(list(map(decoded_as, map(len, sources), outputs)), batch)
    encoder, decoder = count_workload(executable, workload, keep_logits=True).values()
    assert programs.total([*encoder, *decoder]).counters == tuple(backend.counters.values())


@pytest.mark.parametrize(("family", "scale_depth"), [("t5", 40), ("marian-swish", 25)])
def test_scales_and_position_biases_that_do_not_fit_come_in_pieces(family, scale_depth):
    checkpoint = shortened(tiny_checkpoint(family), 4)
    circuit = make_circuit(Design(machine=MACHINE), "accelerator", checkpoint)
    smaller, banned = replace(circuit.config, scale_depth=scale_depth), checkpoint.generation.banned
    executable = compile_graph(
        checkpoint.graph, circuit.design, banned=banned, beam=2, config=smaller
    )
    assert executable.listing().count("  logits ") > 2
    script = translation_script(checkpoint, executable, circuit.configuration, [[7, 80, 31, 2]])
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


def test_a_causal_softmax_of_several_rows_in_a_program_written_by_hand():
    """Compiled programs decode a token at a time, so they never have a key to mask."""
    checkpoint = tiny_checkpoint("t5")
    circuit = make_circuit(Design(machine=MACHINE), "accelerator", checkpoint)
    executable = compile_graph(checkpoint.graph, circuit.design)
    at, shape = executable.address_of("logits"), {"rows": 2, "columns": 4, "bits": 8}
    square = {"rows": 2, "columns": 4, "source_pitch": 4, "destination": 8, "pitch": 4}
    program = [
        ("load", {"address": at, "bits": 16, "space": isa.Space.EXPONENTIALS}),
        ("load", {**shape, "address": at + 8, "stride": 8, "pitch": 4, "signed": 1}),
        ("softmax", {**square, "index": 1, "causal": 1, "sum_bits": 16}),
        (
            "store",
            {**shape, "source": 8, "source_pitch": 4, "target": at, "row_stride": 4, "run": 4},
        ),
        ("halt", {}),
    ]
    with simulated_device(build_harness(circuit.text, circuit.module), executable) as device:
        device.write(0, b"".join(isa.encode(*each).to_bytes(64, "little") for each in program))
        # The table's first entry, and two rows of scores in octaves, at positions 1 and 2.
        device.write(at, struct.pack("<q4b4x4b4x", 200, 3, 5, 90, 90, -1, -4, -2, 90))
        device.run("encode", (), keep_logits=False)
        assert list(device.read(at, 8)) == [50, 200, 0, 0, 200, 25, 100, 0]


def test_forced_logits():
    checkpoint, tokens = tiny_checkpoint("t5"), ([9, 8, 1], [0, 96, 50])
    actual = open_backend(checkpoint, "rtl", machine=MACHINE).forced_logits(*tokens)
    assert (actual == open_backend(checkpoint, "golden").forced_logits(*tokens)).all()


def test_translate_and_estimate_agree_on_the_command_line(tmp_path, monkeypatch, capsys):
    tiny_checkpoint("marian").save(tmp_path / "tiny.safetensors")

    def ask(command, *more):
        monkeypatch.setattr(
            "sys.stdin", io.TextIOWrapper(io.BytesIO(f"{SENTENCES[1]}\n\n".encode()))
        )
        settings = [f"--set={key}={value}" for key, value in SETTINGS.items()]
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


def test_verify_runs_the_self_test_and_then_the_checkpoint():
    check = verify(Design(machine=MACHINE), top="accelerator", checkpoint=tiny_checkpoint("bart"))
    assert check.first_mismatch is None
    assert check.compared > 16 * 97


def test_the_backend_needs_verilator(tmp_path, monkeypatch):
    checkpoint = tiny_checkpoint("t5")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MissingProgramError, match="apt install verilator"):
        open_backend(checkpoint, "rtl", machine=MACHINE)


def driver_in_the_manual():
    page = (Path(__file__).parents[2] / "docs" / "accelerator.md").read_text()
    return re.search(r"(?s)```c\n(.*?)```", page)[1]


@pytest.mark.parametrize(
    "listing", [driver_in_the_manual, (RELEASED / "driver.c").read_text], ids=["today", "released"]
)
def test_the_documented_c_driver_translates(listing, tmp_path):
    checkpoint, source = shortened(tiny_checkpoint("bart"), 6), [0, 40, 9, 2]
    circuit = make_circuit(Design(machine=MACHINE), "accelerator", checkpoint)
    executable = compile_graph(checkpoint.graph, circuit.design)
    (tmp_path / "hwsim_accelerator.h").write_text(c_header(circuit, checkpoint, executable))
    platform = """
        uint32_t (*ask)(char, uint32_t, uint32_t);
        void write_register(uint32_t offset, uint32_t value) { ask('w', offset, value); }
        uint32_t read_register(uint32_t offset) { return ask('r', offset, 0); }
        void wait_for_interrupt(void) { ask('t', 1000000, 0); }
    """
    (tmp_path / "driver.c").write_text(listing() + platform)
    command = ["cc", "-Wall", "-Werror", "-shared", "-fPIC", "driver.c", "-o", "driver.so"]
    subprocess.run(command, cwd=tmp_path, check=True)

    driver, words = ctypes.CDLL(str(tmp_path / "driver.so")), ctypes.c_uint32 * 8
    with simulated_device(build_harness(circuit.text, circuit.module), executable) as device:
        signature = ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_char, *2 * [ctypes.c_uint32])
        ask = signature(lambda command, *numbers: device._ask(command.decode(), *numbers))
        ctypes.c_void_p.in_dll(driver, "ask").value = ctypes.cast(ask, ctypes.c_void_p).value
        assert driver.boot(0) == 1
        output = words()
        count = driver.translate(device._memory.ctypes, words(*source), len(source), output)
    assert output[:count] == open_backend(checkpoint, "golden").decode([source])[0].tokens
