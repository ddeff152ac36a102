"""Prices made-up counts, so that nothing has to be compiled."""

from collections import Counter
from dataclasses import replace

import pytest

from hwsim.cost.counting.activity import Activity, CyclesAndTraffic, OperationCounts
from hwsim.cost.pricing.chip import size_chip
from hwsim.cost.pricing.energy import price_activity
from hwsim.cost.pricing.notes import notes
from hwsim.cost.technologies.loading import SHIPPED, load_technology
from hwsim.design import Design
from hwsim.ir.ops.counts import Arithmetic
from tests.released.frozen import RELEASED

NOTHING = Arithmetic()
RELEASED_FILES = [RELEASED / "technology-1.toml", RELEASED / "technology-2.toml"]
each_technology = pytest.mark.parametrize("technology", [*SHIPPED, *RELEASED_FILES], ids=str)


def chip(technology=None, **settings):
    return size_chip(Design().with_settings(settings), load_technology(technology))


def activity(array=NOTHING, macs=0, cycles=1000, dram_bytes=0):
    movement = CyclesAndTraffic(cycles, Counter(), Counter(), dram_bytes)
    return Activity(OperationCounts(macs, array, NOTHING), movement, roofline_cycles=0)


def mac_pj(on, array, macs=1):
    return price_activity(activity(array, macs, cycles=0), on).mac_pj


@each_technology
def test_doing_nothing_costs_more_on_a_larger_or_slower_chip(technology):
    usual, larger, slower = (
        price_activity(activity(), chip(technology, array=array, clock_mhz=mhz))
        for array, mhz in (("16x16", 20), ("64x64", 20), ("16x16", 10))
    )
    assert usual.idle_pj == pytest.approx(usual.onchip_pj)
    assert min(usual.mac_pj, usual.logic_pj, usual.sram_pj, usual.dram_pj) > 0
    # sky130 hardly leaks, and an idle array's clock reaches only its clock gates and its edges.
    assert larger.mac_pj > 2 * usual.mac_pj
    assert slower.idle_pj > usual.idle_pj
    assert slower.dram_pj == pytest.approx(2 * usual.dram_pj)


@each_technology
def test_the_clock_is_lowered_to_one_that_is_then_reached(technology):
    lowered = chip(technology, clock_mhz=10000)
    assert lowered.clock_mhz < 1000
    assert "lowered from 10,000" in notes(lowered, 10000)[0]
    assert chip(technology, clock_mhz=lowered.clock_mhz).clock_limit is None


def test_wide_operands_and_a_large_sram_each_lower_the_limit():
    usual, wide, large = (
        chip(clock_mhz=10000, **settings) for settings in ({}, {"bits": 16}, {"sram_kib": 65536})
    )
    assert (wide.clock_limit, large.clock_limit) == ("the logic", "the slowest SRAM")
    assert large.clock_mhz < 500 < wide.clock_mhz < usual.clock_mhz


def test_a_mac_is_priced_at_the_widths_of_the_array():
    # A multiplication, a 20-bit addition in the column's tree, and a 16th of one of 29 bits.
    additions_pj = (20 + 29 / 16) / 32 * 0.1
    assert mac_pj(chip(), Arithmetic(8 * 8)) == pytest.approx(0.2 + additions_pj)
    half_used_pj = 0.2 * (1 + 0.51) / 2
    assert mac_pj(chip(), Arithmetic(8 * 4)) == pytest.approx(half_used_pj + additions_pj)
    assert mac_pj(chip(weight_block=32), Arithmetic(8 * 8)) > 0.2 + additions_pj


def test_a_float_mac_takes_no_integer_multiplier():
    assert mac_pj(chip(), Arithmetic(float_multiplies=1, float_adds=1)) == pytest.approx(3.7 + 0.9)


@pytest.mark.parametrize("file", RELEASED_FILES, ids=str)
def test_a_file_that_prices_a_dram_bit_keeps_that_price(file):
    on = chip(file, clock_mhz=50)
    own = price_activity(activity(dram_bytes=4096), on).dram
    part = price_activity(activity(dram_bytes=4096), chip(clock_mhz=50)).dram
    assert own == replace(part, activation_pj=0, transfer_pj=4096 * 8 * 8.0)
    assert "8 pJ per bit" in notes(on, 50)[-1]


def test_too_few_channels_get_a_note():
    assert notes(chip(dram_channels=2), 500) == []
    [note] = notes(chip(dram_channels=1), 500)
    assert "5.9 of the bus's 8.0 GB/s" in note
    assert "dram_channels=2" in note
