"""The check can fail, and says where."""

import copy
import json

import pytest

from hwsim.circuit.top_level import make_circuit
from hwsim.cli import main
from hwsim.design import Design, load_design
from hwsim.eda import simulators
from hwsim.errors import InputError
from hwsim.export.generate import generate
from hwsim.verification.check import replay, verify
from hwsim.verification.stimulus.bench_vectors import make_vectors

SETTINGS = {"bits": "w5a7", "kv_bits": 5, "array": "2x2", "max_dot_length": 512}
OPTIONS = [f"--set={key}={value}" for key, value in SETTINGS.items()]
DESIGN = Design().with_settings(SETTINGS)
CIRCUIT = make_circuit(DESIGN, "array")


@pytest.fixture(scope="module")
def vectors():
    return make_vectors(CIRCUIT, None, seed=0)


def replay_runs(vectors, runs, out, text=None):
    return replay({**vectors, "runs": runs}, text or CIRCUIT.text, CIRCUIT.module, "icarus", out)


def test_verilator_gets_what_icarus_cannot_build(tmp_path, monkeypatch):
    def run(bench, vectors, real=simulators.Bench.run):
        if bench.simulator == "verilator":  # Its build takes a minute, and test_module.py runs one.
            raise NotImplementedError(bench.simulator)
        return real(bench, vectors)

    monkeypatch.setattr(simulators.Bench, "run", run)
    # Icarus has no unpacked unions.
    text = CIRCUIT.text.replace("endmodule", "union { int p; int q; } unused; endmodule")
    (tmp_path / "mine.sv").write_text(text)
    with pytest.raises(NotImplementedError, match="verilator"):
        verify(DESIGN, verilog=tmp_path / "mine.sv")
    with pytest.raises(InputError, match="give --simulator verilator"):
        verify(DESIGN, verilog=tmp_path / "mine.sv", simulator="icarus")


def test_one_flipped_expected_bit_fails(vectors, tmp_path):
    run = copy.deepcopy(vectors["runs"][1])
    result = run["outputs"]["results"][3]
    result["code"] ^= 1
    check = replay_runs(vectors, [run], tmp_path)
    assert (check.passed, check.mismatches) == (False, 1)
    assert "row 0, column 3" in check.first_mismatch.element
    assert check.first_mismatch.expected == result["code"] == check.first_mismatch.actual ^ 1
    assert check.waveform.stat().st_size > 0


def test_zero_comparisons_fail(vectors, tmp_path):
    empty = {"inputs": {"job": []}, "outputs": {"results": []}, "cycles": None}
    check = replay_runs(vectors, [{**vectors["runs"][0], **empty}], tmp_path)
    assert (check.compared, check.passed) == (0, False)


def test_a_hang_fails(vectors, tmp_path):
    run = copy.deepcopy(vectors["runs"][0])
    run["inputs"]["weights"].pop()
    assert replay_runs(vectors, [run], tmp_path).first_mismatch.actual == "a hang"


def test_the_vectors_hold_the_corner_cases_with_sums_known_by_hand(vectors):
    def high_column(name):
        run = next(run for run in vectors["runs"] if run["name"].startswith(name))
        return run["outputs"]["results"][0]["code"]

    for length in (511, 512, 513):
        assert high_column(f"{length} products of the most negative") == length * -64 * -16
    assert high_column("3 products of the largest unsigned") == 3 * 127 * -16
    assert high_column("512 products of the widest") == 512 * -127 * 31
    assert any(run["stall"] for run in vectors["runs"])
    assert any(run["resets_after"] for run in vectors["runs"])


def test_generate_then_verify_a_mutated_copy(tmp_path, capsys):
    folder = tmp_path / "mes données"
    style = ["--prefix", "npu", "--reset", "async_low"]
    assert main(["generate", *OPTIONS, *style, "--out", str(folder)]) == 0
    verilog = folder / "npu_array.v"
    assert capsys.readouterr().out.strip() == str(verilog)
    assert load_design(folder / "design.toml") == DESIGN
    assert CIRCUIT.configuration in (folder / "README.md").read_text()
    text = verilog.read_text()

    # As a Windows editor would save it.
    verilog.write_text(text, encoding="utf-8-sig", newline="\r\n")
    command = ["verify", *OPTIONS, "--verilog", str(verilog), "--out", str(folder), "--json"]
    assert main(command) == 0
    assert json.loads(capsys.readouterr().out)["configuration"] == CIRCUIT.configuration

    verilog.write_text(text.replace("$signed(activations[6:0]) *", "activations[6:0] *"))
    assert main(command) == 1
    report = json.loads(capsys.readouterr().out)
    assert 0 < report["mismatches"] < report["compared"]
    assert report["waveform"] == str(folder / "mismatch.fst")


def test_verilog_of_another_configuration_is_refused(tmp_path):
    verilog = generate(DESIGN, tmp_path)
    with pytest.raises(InputError, match=f"has configuration {CIRCUIT.configuration}"):
        verify(DESIGN.with_settings({"rounding": "floor"}), verilog=verilog)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there is no module in"),
        ("module hwsim_array(;", "cannot build the Verilog: .*mine.v:1: syntax error"),
        ("module hwsim_array(input clk, rst); endmodule", "has no port job_valid.*--ports"),
    ],
)
def test_broken_verilog_gets_one_line(tmp_path, text, message):
    (tmp_path / "mine.v").write_text(text)
    with pytest.raises(InputError, match=message):
        verify(DESIGN, verilog=tmp_path / "mine.v")


def test_a_missing_simulator_fails(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["verify", *OPTIONS]) == 3
    assert "apt install iverilog" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["README.md", "design.toml", "hwsim_array.v"])
def test_generate_keeps_a_file_that_is_not_its_own(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="would be lost"):
        generate(DESIGN, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--depth=3"], "--depth has no effect without --formal"),
        (["--formal", "--seed=0"], "--seed has no effect with --formal"),
        (["--formal", "--time-limit=0"], "the time limit cannot be 0"),
        (["--formal", "--verilog", "a.v", "b.v"], "one --verilog file"),
    ],
)
def test_options_of_a_proof_and_of_a_simulation_do_not_mix(flags, message, capsys):
    assert main(["verify", *OPTIONS, *flags]) == 2
    assert message in capsys.readouterr().err


def test_a_proof_that_runs_out_of_time_does_not_pass(capsys):
    assert main(["verify", "--top=argmax", "--formal", "--time-limit=1e-9", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["unproved"] == 1
