"""A cocotb test as a user would write it. The arrays that it drives lie in the top module."""

import cocotb
import numpy as np
from cocotb.clock import Clock

from hwsim_rtl.benches import ArrayDriver, Scoreboard
from tests.hwsim_rtl.benches.maps import port_map

STYLES = {
    "systolic": port_map("systolic"),
    "sums added by the driver": port_map("systolic", partial_sums={"data": []}, tie={"above": 0}),
    "streaming": port_map("streaming"),
    "buffered": port_map("buffered"),
}


@cocotb.test()
@cocotb.parametrize(style=list(STYLES), stall=[0.0, 0.5])
async def products_of_any_size(dut, style, stall):
    ports, rng, board = STYLES[style], np.random.default_rng(0), Scoreboard()
    array = dut[f"the_{ports['top']}"]
    Clock(array[ports.get("clock", "clk")], 10, "ns").start()
    driver = ArrayDriver(array, ports, board=board, stall=stall)
    await driver.reset()
    lowest = 0 if style == "streaming" else -32
    for rows, inputs, outputs in ((1, 1, 1), (3, 3, 2), (5, 7, 3)):
        x = rng.integers(lowest, lowest + 64, (rows, inputs))
        weight = rng.integers(-32, 32, (outputs, inputs))
        board.compare_matrix(style, x @ weight.T, await driver.multiply(x, weight))
    board.check()
    assert board.compared == 1 + 6 + 15


@cocotb.test(expect_error=ValueError)
async def a_code_too_wide_for_its_lane_is_refused(dut):
    await ArrayDriver(dut.the_buffered, STYLES["buffered"]).multiply([[32]], [[1]])
