"""The DRAM's energy, and what a throttle does to an instruction, worked by hand."""

from collections import Counter

import pytest

from hwsim import Design, Machine
from hwsim.circuit.sizing import accelerator_config, throttle_of
from hwsim.compiler.execution import Step
from hwsim.cost.counting.activity import CyclesAndTraffic
from hwsim.cost.counting.timeline import counts_of, spans
from hwsim.cost.pricing.dram import dram_energy, interface_mm2
from hwsim_rtl import isa

DEFAULTS = {key: field.default for key, field in isa.FIELDS.items()}


def moved(cycles, dram_bytes, **more):
    return CyclesAndTraffic(cycles, Counter(), Counter(), dram_bytes, **more)


@pytest.mark.parametrize(
    ("machine", "pj_per_bit"), [(Machine(dram_channels=1), 0.9), (Machine(clock_mhz=72), 4.6)]
)
def test_a_slow_bus_pays_more_for_standing_by(machine, pj_per_bit):
    movement = moved(10**6, int(10**6 * machine.dram_bytes_per_cycle))
    energy = dram_energy(movement, machine)
    idle_pj = energy.refresh_pj + energy.standby_pj
    assert idle_pj / (8 * movement.dram_bytes) == pytest.approx(pj_per_bit, abs=0.05)


def test_each_part_of_the_energy():
    """Three channels for 78 µs read 8 KiB and write 2 KiB, in five runs."""
    movement = moved(39_000, 10_240, dram_written_bytes=2048, dram_runs=5)
    energy = dram_energy(movement, Machine(dram="ddr3l"))
    bursts_pj = (512 + 5) * 1270 + 128 * 840
    assert energy.activation_pj == pytest.approx((5 + 5) * 1530)
    assert energy.transfer_pj == pytest.approx(bursts_pj + 65_536 * 3.2 + 16_384 * 16.6)
    assert energy.refresh_pj == pytest.approx(3 * 10 * 66_000)
    assert energy.standby_pj == pytest.approx(3 * 63 * 78_000)


def test_a_wide_bus_pays_for_its_channels():
    narrow, wide = Machine(), Machine(bus_bits=1024)
    idle = moved(1000, 0)
    assert dram_energy(idle, wide).total_pj == pytest.approx(
        5.5 * dram_energy(idle, narrow).total_pj
    )
    assert interface_mm2(wide) == pytest.approx(5.5 * interface_mm2(narrow))


def counted(machine, name, **fields):
    config, throttle = accelerator_config(Design(machine=machine)), throttle_of(machine, beam=1)
    return counts_of(spans(config, [Step(0, name, DEFAULTS | fields, False)], False, throttle))


def test_a_product_takes_the_longer_of_its_own_time_and_its_bytes():
    """The manual's example: a mebibyte of weights, at 11.76 bytes per cycle."""

    def cycles(rows, channels):
        sizes = {"rows": rows, "columns": 2048, "inputs": 512, "bits": 8}
        return counted(Machine(dram_channels=channels), "matmul", **sizes)["array_busy"]

    assert (cycles(1, 2), cycles(1, 1)) == (65_586, 89_141 + 24)
    assert cycles(32, 2) == cycles(32, 1) > 131_072


def test_each_line_of_the_cache_is_a_run_and_weights_are_one():
    appended = counted(Machine(), "store", groups=32, columns=16, bits=8, joined=1)
    assert (appended["written_bytes"], appended["dram_runs"]) == (512, 32)
    assert counted(Machine(), "matmul", columns=64, inputs=64, bits=8)["dram_runs"] == 1
    assert (
        counted(Machine(), "matmul", columns=64, inputs=64, bits=8, from_sram=1)["dram_runs"] == 0
    )
