"""`verify --ports`: other people's arrays pass when they are right, and fail with a reason."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from hwsim.circuit.top_level import make_circuit
from hwsim.cli import main
from hwsim.design import Design
from hwsim.eda import simulators
from hwsim.eda.simulators import Bench
from hwsim.errors import InputError
from hwsim.verification.crosscheck.module import verify_module
from tests.hwsim_rtl.benches.maps import VERILOG, port_map
from tests.tiny_models import tiny_checkpoint

EXAMPLE = Path(__file__).parents[4] / "examples" / "mac_array"
DESIGN = Design().with_settings({"bits": 6, "max_dot_length": 40})


@pytest.fixture
def check(tmp_path, monkeypatch):
    # A waveform takes one more simulation, and the example's test has one.
    monkeypatch.setattr(Bench, "record", lambda *_: {})

    def check(top, design=DESIGN, **changes):
        return verify_module(design, port_map(top, **changes), verilog=VERILOG, out=tmp_path)

    return check


def causes(check):
    assert not check.passed
    return [str(cause) for each in check.diagnosis.explanations for cause in each.causes]


def test_the_example_fails_and_then_passes_from_files_saved_on_windows(
    tmp_path, monkeypatch, capsys
):
    folder = tmp_path / "mes données; $HOME"
    (folder / "en-têtes").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(folder / "en-têtes"))
    for name in ("faulty.v", "ports.toml"):
        (folder / name).write_text((EXAMPLE / name).read_text(), "utf-8-sig", newline="\r\n")
    shutil.copy(EXAMPLE / "array.v", folder / "en-têtes" / "le réseau.vh")
    (folder / "top.v").write_bytes('`include "en-têtes\\le réseau.vh"'.encode() + b" // \xe9t\xe9")
    command = ["verify", f"--ports={folder / 'ports.toml'}", "--set=max_dot_length=100", "--json"]
    command += [f"--out={folder}", f"--verilog={folder / 'top.v'}", "--verilog"]

    assert main([*command, str(folder / "faulty.v")]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["settings"] == ["rounding=floor", "accumulator_bits=20"]
    assert Path(report["waveform"]).stat().st_size > 0

    assert main([*command, str(EXAMPLE / "mended.v")]) == 0
    assert json.loads(capsys.readouterr().out)["compared"] > 200


def test_the_example_of_an_own_test_passes(corners):
    subprocess.run([sys.executable, EXAMPLE / "own_test.py", corners], check=True)


@pytest.mark.parametrize("top", ["counted", "combinational"])
def test_a_correct_array_passes(check, top):
    outcome = check(top)
    assert (outcome.first_mismatch, outcome.compared > 100) == (None, True)


def test_real_tensors_with_stalls_resets_and_overlapping_jobs():
    design = Design().with_settings({"max_dot_length": 40})
    ports = port_map("streaming", activations={"lane_bits": 6}, weights={"lane_bits": 6})
    with pytest.raises(InputError, match="too few for 8-bit codes"):
        verify_module(design, ports, verilog=VERILOG)
    checkpoint = tiny_checkpoint("t5", DESIGN.numerics)
    outcome = verify_module(design, ports, verilog=VERILOG, checkpoint=checkpoint)
    assert (outcome.first_mismatch, outcome.compared > 700) == (None, True)


def test_a_wrong_latency_is_named(check):
    assert causes(check("buffered", results={"latency": 0})) == [
        "offset: the results come 1 cycle after they are due; if that is meant, set latency = 1"
    ]


def test_a_slip_in_the_map_is_named(check):
    assert causes(check("systolic", weights={"reverse": False})) == [
        "port map: the module behaves as if the map said weights.reverse = true"
    ]


@pytest.mark.parametrize(("fault", "kind"), [("drops", "stalls"), ("keeps", "reset")])
def test_a_fault_that_shows_only_under_stress(check, fault, kind):
    [cause] = causes(check("streaming", parameters={"FAULT": fault}))
    assert cause.startswith(f"{kind}: the results are right until")


def test_a_hang_names_the_input_that_nothing_drives(check):
    outcome = check("counted", patience=20, tie={})
    assert outcome.first_mismatch.actual == "a hang: the module gives no result in 20 cycles"
    assert "nothing drives mode" in str(outcome)


def one_mac(tmp_path, verilog, results, **options):
    (tmp_path / "mac.sv").write_text(verilog)
    signed = results.get("signed", True)
    ports = {
        **{"dataflow": "dot_product", "rows": 1, "columns": 1},
        "activations": {"data": "a", "signed": signed},
        "weights": {"data": "w", "signed": signed},
        "results": {"data": "y", "latency": 1, **results},
        **options.pop("keys", {}),
    }
    return verify_module(DESIGN, ports, verilog=tmp_path / "mac.sv", out=tmp_path, **options)


def mac(bits, value, sign="signed"):
    return f"""module mac(input clk, input {sign} [5:0] a, w, output reg {sign} [{bits - 1}:0] y);
        always @(posedge clk) y <= {value};
    endmodule"""


@pytest.mark.parametrize(
    ("bits", "sign", "keys"),
    [(64, "", {}), (128, "signed", {}), (80, "signed", {"shift": {"value": 0}})],
)
def test_a_wide_result_passes(tmp_path, bits, sign, keys):
    assert one_mac(tmp_path, mac(bits, "a * w", sign), {"signed": bool(sign)}, keys=keys).passed


def test_a_wrong_top_bit_of_a_wide_result_fails(tmp_path):
    outcome = one_mac(tmp_path, mac(96, "a * w + (96'b1 << 64)", ""), {"signed": False})
    assert (outcome.passed, "over 63 bits" in str(outcome)) == (False, True)


@pytest.mark.parametrize(("value", "shown"), [("0", "0"), ("-1", "0xffffffffffffffff")])
def test_a_constant_output_is_called_constant(tmp_path, value, shown):
    outcome = one_mac(tmp_path, mac(64, value, ""), {"signed": False})
    assert causes(outcome) == [f"constant output: the output is constant: every result is {shown}"]
    assert not outcome.diagnosis.settings


def test_verilator_runs_what_icarus_cannot_parse(tmp_path, monkeypatch):
    # Icarus has no unpacked unions.
    verilog = mac(16, "a * w").replace("always", "union { int p; int q; } unused; always")
    outcome = one_mac(tmp_path, verilog, {})
    assert (outcome.passed, outcome.simulator) == (True, "verilator")
    with pytest.raises(InputError, match=r"mac\.sv:2: .*give --simulator verilator"):
        one_mac(tmp_path, verilog, {}, simulator="icarus")
    monkeypatch.setattr(simulators, "verilator_version", lambda: "5.006")
    with pytest.raises(InputError, match=r"install Verilator 5\.036"):
        one_mac(tmp_path, verilog, {})


def test_each_lane_may_have_a_handshake_of_its_own(check):
    outcome = check("per_lane")
    assert (outcome.first_mismatch, outcome.compared > 100) == (None, True)


def test_a_lane_that_is_always_valid_fails(check):
    outcome = check("per_lane", parameters={"ALWAYS_VALID": 1})
    assert outcome.first_mismatch.element == "lane 1 of v0, !v1_n with no result due"


def test_our_streams_under_other_names(tmp_path):
    design = Design().with_settings({"array": "2x2"})
    text = make_circuit(design, "argmax", reset="sync_low").text.partition("\n\n")[2]
    valid = next(p.name for p in make_circuit(design, "argmax").verilog.ports if "valid" in p.name)
    (tmp_path / "mine.v").write_text(text.replace(valid, "offered").replace("rst_n", "resetb"))
    ports = {"dataflow": "hwsim", "reset": "!resetb", "names": {valid: "offered"}}
    assert verify_module(design, ports, top="argmax", verilog=tmp_path / "mine.v").passed


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"clock": "clk"}, "systolic has no port clk: did you mean clock"),
        ({"rows": 2}, "x has 18 bits, which are not 2 lanes of 6 bits"),
        ({"parameters": {"ROWS": 3}}, "systolic has no parameter ROWS"),
        ({"files": ["no such.v"]}, "cannot read no such.v"),
    ],
)
def test_a_map_that_does_not_fit_the_module_is_refused(check, changes, message):
    with pytest.raises(InputError, match=message):
        check("systolic", **changes)
