"""The walk among machines, on a cost model that is small enough to search in full."""

from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import pytest

from hwsim import InputError, Machine
from hwsim.explore.search.machine_search import SIZES, choose_machine, smallest
from hwsim.results.goal import Goal, excess
from hwsim.tasks.translation.bleu import METRIC

MODEL_KIB = 16384
CUSTOMARY = {"area_mm2": 2.0, "latency_ms": 10.0}


def figures_on(machine):
    if machine.sram_kib < 32:
        raise InputError("the model does not fit")
    macs, resident = machine.rows * machine.columns, machine.sram_kib >= MODEL_KIB
    onchip = 1 + machine.sram_kib**0.5 / 50 + 4 / machine.columns
    area_mm2 = macs / 500 + machine.sram_kib / 400 + machine.bus_bits / 2000
    return SimpleNamespace(
        area_mm2=area_mm2,
        total_area_mm2=area_mm2,
        latency_ms=500 / macs + 800 / machine.bus_bits,
        onchip_energy_pj_per_token=onchip,
        energy_pj_per_token=onchip + (0 if resident else 50),
    )


def chosen_for(goal, held=(), default_limits=CUSTOMARY):
    return choose_machine(figures_on, [Machine()], held, goal, default_limits)


@pytest.mark.parametrize("minimize", ["energy", "onchip-energy", "area"])
def test_the_walk_ends_at_the_best_machine_within_the_customary_limits(minimize):
    goal, sizes = Goal(METRIC, 0.5, minimize), {**SIZES, "sram_kib": (32, 64, 128, 256, 512)}
    every = (Machine(**dict(zip(sizes, each, strict=True))) for each in product(*sizes.values()))
    within = (found for found in map(figures_on, every) if not excess(found, CUSTOMARY))
    found = figures_on(chosen_for(goal))
    assert not excess(found, CUSTOMARY)
    assert goal.cost(found) == pytest.approx(min(map(goal.cost, within)))


def test_enough_area_brings_the_model_on_to_the_chip():
    assert chosen_for(Goal(METRIC, 0.5, max_area_mm2=50)).sram_kib == MODEL_KIB
    assert chosen_for(Goal(METRIC, 0.5, max_area_mm2=30)).sram_kib == 32


def test_a_stated_limit_overrides_a_customary_one_that_it_rules_out():
    found = figures_on(chosen_for(Goal(METRIC, 0.5, "area", max_latency_ms=1.0)))
    assert found.latency_ms <= 1.0
    assert found.area_mm2 > CUSTOMARY["area_mm2"]


def test_held_sizes_stay():
    machine = chosen_for(Goal(METRIC, 0.5, "area"), held=("rows", "columns", "bus_bits"))
    assert machine == replace(Machine(), sram_kib=32)


def figures_with_lanes(machine):
    """Lanes are worth their area up to 8, and a larger array never is."""
    lanes, macs = machine.accelerator_lanes, machine.rows * machine.columns
    cost = 64 / lanes + lanes + macs / 1000
    keys = ("area_mm2", "latency_ms", "onchip_energy_pj_per_token", "energy_pj_per_token")
    return SimpleNamespace(**dict.fromkeys(keys, cost), total_area_mm2=cost)


@pytest.mark.parametrize(
    ("start", "held", "expected"),
    [
        (Machine(), (), (8, 8, 8)),
        (Machine(lanes=4), ("lanes",), (4, 4, 4)),
        (Machine(rows=4, columns=12), ("rows", "columns"), (4, 12, 4)),
    ],
)
def test_lanes_are_chosen_or_held_and_always_divide_the_array(start, held, expected):
    machine = choose_machine(figures_with_lanes, [start], held, Goal(METRIC, 0.5), {})
    assert (machine.rows, machine.columns, machine.lanes) == expected


def test_lanes_that_return_to_their_default_leave_the_name():
    start, held = Machine(rows=32, columns=32, lanes=2), ("rows", "columns")
    assert choose_machine(figures_with_lanes, [start], held, Goal(METRIC, 0.5), {}).name == "32x32"


def figures_with_dram(machine):
    """The DRAM sets the pace. Each channel takes area and power, and the SRAM holds no model."""
    area_mm2 = machine.sram_kib / 400 + machine.bus_bits / 2000
    return SimpleNamespace(
        area_mm2=area_mm2,
        total_area_mm2=area_mm2 + machine.channels,
        dram_channels=machine.channels,
        latency_ms=100 / machine.dram_bytes_per_cycle,
        power_w=machine.dram_bytes_per_cycle / 10 + machine.channels / 20,
        onchip_energy_pj_per_token=1,
        energy_pj_per_token=50 + 10 / machine.dram_bytes_per_cycle,
    )


@pytest.mark.parametrize(
    ("limits", "held", "expected"),
    [
        ({"max_power_w": 1.3}, (), "sram8-channels1"),
        ({"max_power_w": 0.9}, (), "sram8-bus64"),
        ({"max_area_mm2": 50}, (), "sram8-bus256-channels2"),
        ({"minimize": "area", "max_latency_ms": 2.2}, (), "sram8-bus512-channels4"),
        ({"max_power_w": 1.3}, ("dram_channels",), "sram8-bus64"),
    ],
)
def test_the_channels_are_chosen_within_the_limits(limits, held, expected):
    goal = Goal(METRIC, 0.5, **limits)
    defaults = {"area_mm2": 1.0, "dram_channels": 2, "latency_ms": 6.25}
    machine = choose_machine(figures_with_dram, [Machine()], held, goal, defaults)
    assert machine.name == expected


def test_the_smallest_array_has_room_for_held_lanes():
    assert smallest(Machine(lanes=8), ("lanes",)).name == "8x8-lanes8-sram8-bus32"
