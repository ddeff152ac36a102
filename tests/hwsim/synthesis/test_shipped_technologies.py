"""The shipped technologies still describe today's RTL. reports/README.md says how to renew them."""

import json
import re
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from hwsim import Design
from hwsim.circuit.sizing import array_config
from hwsim.circuit.top_level import make_circuit
from hwsim.cost.counting.gate_counts import ArrayUse, array_gates
from hwsim.cost.counting.memories import memories
from hwsim.cost.estimate import integer_cost
from hwsim.cost.technologies.loading import load_technology
from hwsim.defaults import ACCELERATOR_WIDTHS, CHARACTERIZED_WIDTHS
from hwsim.synthesis.characterization.plan import make_plan
from hwsim.synthesis.characterization.rtl_size import module_sizes, reference_circuits, rtl_sizes
from hwsim.synthesis.characterization.trials import make_trial

REPORTS = Path(__file__).parents[3] / "reports" / "synthesis"
PLAN = make_plan(Design(), CHARACTERIZED_WIDTHS, ACCELERATOR_WIDTHS)
each_library = pytest.mark.parametrize("name", ["sky130", "asap7"])


@cache
def measurements(name):
    return json.loads((REPORTS / name / "measurements.json").read_text(encoding="utf-8"))


def drift(then, now):
    """The sizes that have changed by more than 3%, and by more than a few bits."""
    before, after = (
        {(module, kind): bits for module, size in sizes.items() for kind, bits in size.items()}
        for sizes in (then, now)
    )
    pairs = {key: (before.get(key, 0), after.get(key, 0)) for key in before | after}
    return {key: (a, b) for key, (a, b) in pairs.items() if b != pytest.approx(a, rel=0.03, abs=4)}


@pytest.fixture(scope="module")
def todays_sizes():
    return rtl_sizes()


@each_library
def test_the_rtl_is_that_which_was_characterized(name, todays_sizes):
    changed = drift(measurements(name)["rtl_sizes"], todays_sizes)
    assert not changed, f"characterize {name} again, as reports/README.md says"


def test_the_memories_that_are_priced_are_those_of_the_rtl():
    circuit, priced, built = reference_circuits()[0], Counter(), Counter()
    for each in memories(circuit.config):
        priced[each.words, each.bits] += each.copies
    for each in circuit.verilog.memories:
        built[each.depth, each.width] += each.count
    assert priced == built


def test_a_wider_unit_is_drift_and_a_renamed_signal_is_not():
    usual, wider = (
        make_circuit(Design().with_settings({"norm_bits": bits}), "norm").verilog
        for bits in (16, 20)
    )
    sizes = module_sizes(usual)
    assert drift(sizes, module_sizes(wider))
    renamed, changes = re.subn(r"\b(\w*epsilon\w*)", r"other_\1", usual.logic)
    assert changes and module_sizes(replace(usual, logic=renamed)) == sizes


@each_library
def test_the_file_prices_each_array_as_its_report_says(name):
    technology, record = load_technology(name), measurements(name)
    assert not technology.borrowed
    points = zip(PLAN.widths + PLAN.shapes, record["widths"] + record["shapes"], strict=True)
    for planned, point in points:
        config = array_config(planned.design)
        assert (point["name"], point["fitted"]) == (planned.design.name, planned.fitted)
        area_um2 = technology.logic_um2("array", array_gates(config))
        assert area_um2 == pytest.approx(point["predicted_logic_area_um2"], rel=0.01)
        assert area_um2 == pytest.approx(point["logic_area_um2"], rel=0.1)
        runs = point["samples"]
        spent_pj = sum(technology.array_pj(config, ArrayUse(**run["use"])) for run in runs)
        assert spent_pj == pytest.approx(sum(run["dynamic_pj"] for run in runs), rel=0.1)


@pytest.fixture(scope="module")
def held_out_trial():
    [planned] = (each for each in PLAN.accelerators if not each.fitted)
    return planned, make_trial(planned.models[0], planned.circuit)


@each_library
def test_an_estimate_is_within_a_tenth_of_the_held_out_accelerators_gates(name, held_out_trial):
    planned, trial = held_out_trial
    [point] = (each for each in measurements(name)["accelerators"] if each["name"] == planned.name)
    design = Design(trial.checkpoint.numerics, planned.circuit.design.machine)
    estimate = integer_cost(trial.checkpoint.graph, design, trial.workload, load_technology(name))
    assert estimate.cycles == sum(run["cycles"] for run in point["samples"])

    area_um2 = 1e6 * estimate.chip.logic_area_mm2
    assert area_um2 == pytest.approx(point["predicted_logic_area_um2"], rel=0.01)
    assert area_um2 == pytest.approx(point["logic_area_um2"], rel=0.1)
    logic_pj = estimate.energy.mac_pj + estimate.energy.logic_pj
    assert logic_pj == pytest.approx(sum(run["predicted_pj"] for run in point["samples"]), rel=0.02)
    assert logic_pj == pytest.approx(sum(run["energy_pj"] for run in point["samples"]), rel=0.1)
