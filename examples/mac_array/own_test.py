"""A cocotb test of your own, with hwsim's driver and scoreboard.

hwsim vectors --bits 8 --array 4x4 --out out/vectors
python examples/mac_array/own_test.py out/vectors
"""

import sys
import tempfile
from pathlib import Path

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb_tools.runner import get_results, get_runner

from hwsim_rtl.benches import ArrayDriver, Scoreboard

HERE = Path(__file__).resolve().parent


@cocotb.test()
async def several_tiles(dut):
    name = "linear.signed.several_tiles"
    vectors = np.load(Path(cocotb.plusargs["vectors"], "vectors.npz"))
    given = {
        key: vectors[f"{name}/{key}"] for key in ("x", "weight", "bias", "multiplier", "shift")
    }

    Clock(dut.clk, 10, "ns").start()
    board = Scoreboard()
    driver = ArrayDriver(dut, HERE / "ports.toml", board=board)
    await driver.reset()
    board.compare_matrix(name, vectors[f"{name}/expected"], await driver.multiply(**given))
    board.check()


if __name__ == "__main__":
    runner = get_runner("icarus")
    with tempfile.TemporaryDirectory() as work:
        common = {"hdl_toplevel": "mac_array", "build_dir": work, "timescale": ("1ns", "1ps")}
        runner.build(sources=[HERE / "array.v", HERE / "mended.v"], **common)
        plusargs = [f"+vectors={Path(sys.argv[1]).resolve()}"]
        _, failures = get_results(runner.test("own_test", plusargs=plusargs, **common))
    sys.exit(failures)
