"""The driver and the scoreboard, as other people's tests import them."""

import pytest
from cocotb_tools.runner import get_results, get_runner

from hwsim_rtl.benches import Scoreboard
from hwsim_rtl.benches.files import PortMapError
from hwsim_rtl.benches.portmap import PortMap
from hwsim_rtl.benches.tiling import with_lane_counts
from tests.hwsim_rtl.benches.maps import VERILOG, port_map


def test_every_style_of_array_multiplies_exactly(tmp_path):
    modules = ("systolic", "streaming", "buffered")
    top = tmp_path / "top.sv"
    top.write_text(f"module top; {' '.join(f'{m} the_{m}();' for m in modules)} endmodule")
    runner = get_runner("icarus")
    common = {"hdl_toplevel": "top", "build_dir": tmp_path, "timescale": ("1ns", "1ps")}
    runner.build(sources=[VERILOG, top], **common)
    assert get_results(runner.test("tests.hwsim_rtl.benches.own_bench", **common)) == (9, 0)


def test_the_scoreboard_fails_on_a_difference_an_x_and_no_comparison():
    board = Scoreboard()
    with pytest.raises(AssertionError, match="nothing was compared"):
        board.check()
    board.compare_matrix("y", [[1, 2], [3, 4]], [[1, 2], [None, 5]])
    with pytest.raises(AssertionError, match=r"2 of 4 .* y, row 1, column 0: expected 3, got X"):
        board.check()
    with pytest.raises(ValueError, match="shorter"):
        board.compare_matrix("y", [[1, 2]], [[1]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "format 2 is newer"),
        ({"format": True}, "write format = 1"),
        ({"rows": True}, "rows cannot be True: give a whole number from 1"),
        ({"rows": 0}, "rows cannot be 0"),
        ({"bias": ""}, "bias.data cannot be ''"),
        ({"bias": 3}, "bias.data cannot be 3: give a name"),
        ({"results": {"valid": ["v0", 1]}}, "results.valid cannot be .* or a list of them"),
        ({"dataflow": "tpu"}, "choose from weight_stationary"),
        ({"results": {"latancy": 3}}, "'results.latancy': did you mean latency"),
        ({"results": {"reset": "rst"}}, "move reset above the first"),
        ({"results": {"latency": "3"}}, "results.latency cannot be '3'"),
        ({"results": {"valid": "v"}}, "exactly one of valid, done and latency"),
        ({"results": {"lanes": 3}}, "must divide the 2 results"),
        ({"weights": {"valid": ""}}, "need weights.valid"),
        ({"activations": {"valid": "v", "ready": "r"}}, "can have no skew"),
        ({"activations": {"first": "f"}}, "partial_sums is for raw results"),
        ({"multiplier": "m"}, "a multiplier needs a shift"),
        ({"top": "a; touch b"}, "give a Verilog name"),
        ({"parameters": {"N=1 -GM": 2}}, "give Verilog names"),
        ({"defines": {"N": "1\nmodule"}}, "a line of text"),
    ],
)
def test_a_faulty_map_is_refused_with_its_key(changes, message):
    with pytest.raises(PortMapError, match=message):
        with_lane_counts(PortMap.from_dict(port_map("systolic", **changes)))


@pytest.mark.parametrize("part", ["[", "a.", "#" * 20])
def test_a_huge_or_deep_map_is_refused(tmp_path, part):
    (tmp_path / "ports.toml").write_text("a = " + part * 5000)
    with pytest.raises(PortMapError, match=r"too large or too deep|not TOML"):
        PortMap.load(tmp_path / "ports.toml")
