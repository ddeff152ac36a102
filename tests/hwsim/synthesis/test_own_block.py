"""`synth --verilog`: other people's arrays as gates, against the golden model and beside ours."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import hwsim
from hwsim import Design, InputError
from hwsim.circuit.top_level import make_circuit
from hwsim.cli import main
from hwsim.ir.formats import Format
from hwsim.synthesis import asic, exports
from hwsim.synthesis.gate_level import Target
from hwsim.synthesis.library import load_library
from hwsim.synthesis.own_block import comparing
from hwsim.synthesis.own_block.block import read_block
from hwsim.synthesis.own_block.stand_ins import MappedArray
from tests.hwsim.synthesis.test_opensta import opensta
from tests.hwsim_rtl.benches.maps import VERILOG, port_map
from tests.tiny_library import liberty
from tests.tiny_models import tiny_checkpoint

EXAMPLE = Path(__file__).parents[3] / "examples" / "mac_array"
SMALL = {"multiplier_bits": 4, "reciprocal_bits": 2, "max_dot_length": 64, "bus_bits": 32}
DESIGN = Design().with_settings({"bits": 4, **SMALL})
ONE_MAC = {
    **{"dataflow": "dot_product", "rows": 1, "columns": 1, "activations": "a", "weights": "w"},
    "results": {"data": "y", "latency": 1},
}


@pytest.fixture(autouse=True)
def short_layers(monkeypatch):
    monkeypatch.setattr(asic, "LAYER_CYCLES", 40)


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    path = tmp_path_factory.mktemp("cells") / "tiny.lib"
    path.write_text(liberty())
    return path


@pytest.fixture
def as_gates(cells):
    """The block alone, after its check and its stimulus."""

    def as_gates(ports, verilog, design=DESIGN):
        library, block = load_library(cells), read_block(design, ports, verilog, "array", None)
        mapped = MappedArray(block, Target(library, asic.srams_for(library), threads=1))
        for run in mapped.test_runs():
            mapped.play(run)
        return mapped

    return as_gates


def one_mac(folder, body, more=""):
    """A file with a module for `ONE_MAC`. `body` is on its second line."""
    path = folder / "mac.sv"
    path.write_text(
        "module mac(input clk, other, input signed [3:0] a, w, output logic signed [7:0] y);\n"
        f"{body}\nendmodule\n{more}"
    )
    return path


def test_the_mended_example_matches_the_golden_model_and_the_faulty_one_fails(
    cells, tmp_path, capsys
):
    command = ["synth", "--bits=8", *(f"--set={key}={value}" for key, value in SMALL.items())]
    command += [f"--liberty={cells}", "--threads=1", f"--ports={EXAMPLE / 'ports.toml'}"]
    command += ["--verilog", str(EXAMPLE / "array.v")]

    assert main([*command, str(EXAMPLE / "mended.v"), "--json", f"--out={tmp_path}"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found == json.loads((tmp_path / "mac_array_mapped.json").read_text())
    ours = found["ours"]
    assert found["check"]["compared"] > 150 and found["check"]["mismatches"] == 0
    assert found["module"] == "mac_array" and re.match("w8a8-.*4x4", ours["name"])
    assert set(found["units"]) == {"mac_array", "mac", "requantizer"}
    assert (found["macs"], found["period_ns"]) == (ours["macs"], ours["period_ns"])
    assert found["period_ns"] == max(found["critical_path_ns"], ours["critical_path_ns"])
    # Sums, operands that are passed on, results, two lines of flags, the row and the valid bit.
    assert found["flip_flops"] == 16 * 28 + 2 * 12 * 8 + 32 + 6 + 7 + 2 + 1
    assert any("partial sums" in line for line in found["differences"])

    commands = ["read_sdc mac_array_mapped.sdc", "report_checks -digits 5"]
    slack_ns = float(
        opensta(tmp_path, [cells], "mac_array", commands).split("slack")[0].split()[-1]
    )
    assert found["period_ns"] - slack_ns == pytest.approx(found["critical_path_ns"], rel=1e-4)

    assert main([*command, str(EXAMPLE / "faulty.v")]) == 1
    printed = capsys.readouterr().out
    assert re.search(r"first mismatch: one_tile, row \d, column \d: expected", printed)
    assert "Our netlist against the golden model: PASS" in printed


@pytest.mark.parametrize(
    "top", ["systolic", "streaming", "counted", "buffered", "combinational", "per_lane"]
)
def test_every_style_of_the_cross_check_works_as_gates(as_gates, top):
    design = Design().with_settings({"bits": 6, "max_dot_length": 40})
    mapped = as_gates(port_map(top), VERILOG, design)
    [layer] = asic.array_layers(mapped.circuit, None).products
    [(piece, switching)] = asic.multiply_each(
        mapped, [comparing._for_lanes(layer, mapped.limits)], rows=2, cycles=40
    )
    assert (mapped.check.first_mismatch, mapped.check.compared > 50) == (None, True)
    assert switching.cycles >= len(piece.x) * piece.weight.size / 6
    assert np.sum(mapped.energies(switching)) > 0


def test_verilog_as_people_write_it(as_gates, tmp_path):
    folder = tmp_path / 'my "rtl"; it\'s é'
    folder.mkdir()
    (tmp_path / "weights.hex").write_text("\n".join(f"{n:x}" for n in range(16)))
    (folder / "types.svh").write_text(
        "package types; typedef struct packed { logic signed [3:0] a, w; } pair; endpackage\n"
        "interface ring(input clk); logic [7:0] key = 8'ha5; endinterface\n"
        "module rotator(ring r); always @(posedge r.clk) r.key <= {r.key, r.key[7]}; endmodule"
    )
    (folder / "part.v").write_text(
        f"""module part(input types::pair \\in.pair , output signed [7:0] product,
            input open, output unused);
          assign unused = open;
          reg signed [3:0] same[0:15];
          initial $readmemh("{tmp_path / "weights.hex"}", same);
          assign product = \\in.pair .a * same[$unsigned(\\in.pair .w)];
        endmodule"""
    )
    (folder / "my top.sv").write_text(
        """`timescale 1ns/1ps
        `include "types.svh"
        module top$1 #(parameter MODE = "", parameter N = 1) (
          input ck$1, rst_n, g0, n9, \\spare[0] , input signed [3:0] a[0:1], w[1:0],
          output logic signed [8:0] y, output logic valid);
          initial begin $dumpfile("a;b.vcd"); $dumpvars(0, top$1); end  // $finish comes below
          logic signed [7:0] products[N];
          for (genvar n = 0; n < N; n++) part core({a[n], w[n]}, products[n], , );
          ring turning(ck$1);
          rotator r(turning);
          wire [7:0] key = turning.key;
          wire right = MODE == "a; b" && $countones(key) == 4 && key[3:0] != key[7:4];
          always_ff @(posedge ck$1 or negedge rst_n)
            if (!rst_n) {y, valid} <= 0;
            else begin
              valid <= #1 g0 && !n9;
              if (g0) y <= right ? products[0] + products[1] : 0;
              assert (right) else $error("the key is %h", key);
            end
        endmodule"""
    )
    ports = {
        **{"dataflow": "dot_product", "rows": 2, "columns": 1, "clock": "ck$1", "reset": "!rst_n"},
        **{"activations": {"data": "a", "valid": "g0"}, "weights": "w"},
        **{"results": {"data": "y", "valid": "valid"}, "parameters": {"MODE": "a; b", "N": 2}},
    }
    mapped = as_gates(ports, [folder / "my top.sv", folder / "part.v"])
    assert (mapped.check.first_mismatch, mapped.check.compared > 100) == (None, True)
    asynchronous, initial, undriven = comparing._notes(mapped, [])
    assert "of 10 flip-flops" in asynchronous and "of 8 flip-flops" in initial
    assert undriven.endswith(": n9.")

    (tmp_path / "cells.lib").write_text(liberty())
    (tmp_path / "own_mapped.v").write_text(exports.verilog(mapped.netlist).replace("top$1", "own"))
    (tmp_path / "own.sdc").write_text(exports.constraints(mapped.netlist, 100))
    assert "MET" in opensta(tmp_path, ["cells.lib"], "own", ["read_sdc own.sdc", "report_checks"])


def test_an_asynchronous_reset_acts_before_the_edge(as_gates, tmp_path):
    # `gate` is always cleared by the time that `y` reads it. A synchronous reset would be late.
    body = """reg turn = 0, gate = 0;
        always @(posedge clk) turn <= !turn;
        always @(posedge clk or posedge turn) if (turn) gate <= 0; else gate <= 1;
        always @(posedge clk) y <= gate ? 0 : a * w;"""
    assert as_gates(ONE_MAC, one_mac(tmp_path, body)).check.passed


def test_a_block_without_logic_is_refused(as_gates, tmp_path):
    with pytest.raises(InputError, match="no logic of mac reaches an output"):
        as_gates(ONE_MAC, one_mac(tmp_path, "always @(posedge clk) y <= 0;"))


def test_real_tensors_reach_both_arrays(cells, tmp_path):
    checkpoint = tiny_checkpoint("t5", DESIGN.numerics)
    design = Design(checkpoint.numerics, DESIGN.machine)
    verilog = one_mac(tmp_path, "assign y = a * w;")
    ports = ONE_MAC | {"clock": "", "results": {"data": "y", "latency": 0}}
    options = {"liberty": cells, "threads": 1, "clock_ns": 50, "out": tmp_path, "vcd": True}
    result = hwsim.synthesize(
        design, verilog=verilog, ports=ports, checkpoint=checkpoint, **options
    )
    assert result.passed and "real sentences" in result.stimulus
    assert (result.stimulus, result.macs) == (result.ours.stimulus, result.ours.macs)
    assert (result.flip_flops, result.period_ns, result.ours.period_ns) == (0, 50, 50)
    assert 0 < result.energy_pj_per_mac < result.ours.energy_pj_per_mac
    assert "Yours gives raw sums, with no requantizer" in result.summary()
    commands = ["read_sdc mac_mapped.sdc", "report_checks"]
    assert "MET" in opensta(tmp_path, [cells], "mac", commands)


def test_the_zeros_of_a_relu_stay_zeros_on_signed_lanes():
    codes, of = comparing._recoded(np.array([0, 7, 255]), Format(8, signed=False), Format(8))
    assert (codes.tolist(), of) == ([0, 3, 127], Format(8))


def test_our_streams_under_other_names(cells, tmp_path):
    design = Design().with_settings({"bits": 3, "array": "2x2", "block_rows": 2})
    text = make_circuit(design, "argmax", prefix="my", reset="async_low").text
    (tmp_path / "mine.v").write_text(text.replace("results_valid", "offered"))
    ports = {"dataflow": "hwsim", "names": {"results_valid": "offered"}}
    result = hwsim.synthesize(
        design, top="argmax", verilog=tmp_path / "mine.v", ports=ports, liberty=cells, threads=1
    )
    assert result.passed and (result.module, result.cycles) == ("my_argmax", result.ours.cycles)


CLOCKED = "always @(posedge clk) y <= a * w;"
STUB = "module multiplier(input [3:0] a, w, output [7:0] y); endmodule"
INNER = "module inner(input [7:0] i, output [7:0] o); assign o = i + 1; endmodule"


@pytest.mark.parametrize(
    ("body", "more", "message"),
    [
        ("always @* if (other) y = a * w;", "", r"mac\.sv:2: y is a latch"),
        ("always @(posedge other) y <= a * w;", "", "y is clocked by other: clock every"),
        ("always @(negedge clk) y <= a * w;", "", "y is clocked by a falling edge"),
        ("wire g = clk & other; always @(posedge g) y <= a;", "", "clk goes through|clocked by g"),
        ("assign y = clk ? a : w;", "", "the clock clk goes through logic"),
        ("wire t; bufif1(t, a[0], other); assign y = t;", "", r"\w is tri-state"),
        ("assign y = other ? a * w : 'z;", "", r"sv:2: .* tri-state"),
        (
            "always @* case (a) 0: y = w; 1: y = 2; default: y = 'z; endcase",
            "",
            r"sv:2: .* tri-state",
        ),
        ("multiplier m(a, w, y);", STUB, "m is a black box, multiplier"),
        ("multiplier m(a, w, y);", "", r"mac\.sv:2: unknown module 'multiplier': give its"),
        ("inner i(y ^ a, y);", INNER, r"\w is in a combinational loop"),
        ("always @(posedge clk or posedge y[7]) if (y[7]) y <= 0; else y <= a;", "", "loop"),
        ("wire [7:0] t = a * w; assign t = a + w, y = t;", "", r"\w has several drivers"),
        ("wire [7:0] t = a * w; assign t = 0, y = t;", "", r"\w has several drivers"),
        ("wire [3:0] t = a; assign t = 0, y = t;", "", r"a\[0\] has several drivers"),
        ("always @(posedge clk) y <= a *;", "", r"cannot read the Verilog: .*mac\.sv:2: expected"),
        (
            "reg [7:0] m[1 << 20]; always @(posedge clk) m[{5{a}}] <= w; assign y = m[a];",
            "",
            "the memory m of mac has 8,388,608 bits",
        ),
    ],
)
def test_what_gates_cannot_simulate_is_refused_by_name(tmp_path, body, more, message):
    verilog = one_mac(tmp_path, body, more)
    with pytest.raises(InputError, match=message):
        hwsim.synthesize(DESIGN, verilog=verilog, ports=ONE_MAC, liberty="unread.lib")


@pytest.mark.parametrize(
    ("options", "changes", "message"),
    [
        ({"ports": None}, {}, "--verilog needs --ports"),
        ({"liberty": None, "fpga": "ecp5"}, {}, "--verilog has no effect with --fpga"),
        ({"top": "softmax"}, {}, 'only dataflow = "hwsim" goes with --top softmax'),
        ({}, {"clock": "clock"}, "the port map: mac has no port clock: did you mean clk"),
        ({}, {"clock": ""}, "y is clocked by clk: name that in the port map"),
        ({}, {"weights": "ww"}, "mac has no port ww: did you mean w"),
        ({}, {"tie": {"y": 1}}, "y is an output"),
        ({}, {"parameters": {"ROWS": 3}}, "the port map: parameter 'ROWS' does not exist"),
    ],
)
def test_bad_usage_is_refused_before_any_mapping(tmp_path, options, changes, message):
    given = {"verilog": one_mac(tmp_path, CLOCKED), "ports": ONE_MAC | changes, "liberty": "a.lib"}
    with pytest.raises(InputError, match=message):
        hwsim.synthesize(DESIGN, **given | options)
