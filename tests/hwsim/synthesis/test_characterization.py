"""A whole characterization, of a tiny library on a tiny model."""

import json
from dataclasses import replace
from importlib import import_module

import pytest

import hwsim
from hwsim import Design, InputError
from hwsim.cost.counting.gate_counts import OPTIONAL_UNITS
from hwsim.cost.technologies.loading import load_technology
from hwsim.synthesis.characterization import measuring, plan
from tests.tiny_library import liberty
from tests.tiny_models import SENTENCES, tiny_calibration, tiny_checkpoint, tiny_folder

SETTINGS = {"array": "2x2", "bus_bits": 32, "sram_kib": 16, "max_dot_length": 1024}
SETTINGS |= {"multiplier_bits": 4, "reciprocal_bits": 4, "residual_bits": 8, "norm_bits": 6}
SETTINGS |= {"score_bits": 8, "exponential_bits": 6, "table_index_bits": 3}
DESIGN = Design().with_settings(SETTINGS)


def small_plan(design, bits, accelerator_bits):
    """One more shape, and only the accelerator that has every unit."""
    every_unit = plan.with_every_unit(design)
    models = [model._replace(channels=32, tokens=2) for model in every_unit.models]
    return replace(
        plan.make_plan(design, bits, accelerator_bits),
        shapes=[plan.Array(design.with_settings({"bits": 3, "array": "4x2"}))],
        accelerators=[every_unit._replace(models=models)],
    )


@pytest.fixture(scope="module")
def technology(tmp_path_factory):
    folder = tmp_path_factory.mktemp("characterized")
    (folder / "tiny.lib").write_text(liberty())
    command = import_module("hwsim.synthesis.characterization.characterise")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measuring, "LAYER_CYCLES", (120, 20, 60, 60))
        patch.setattr(command, "make_plan", small_plan)
        patch.setattr(command, "rtl_sizes", dict)
        return hwsim.characterise(
            folder / "tiny.lib",
            folder / "out",
            node_nm=90,
            clock_ns=100,
            design=DESIGN,
            bits=(3, 4, 5),
            model=tiny_folder("t5"),
            calibration=tiny_calibration(),
            threads=1,
        )


@pytest.fixture(scope="module")
def record(technology):
    return json.loads(technology.with_name("measurements.json").read_text())


def test_the_fit_predicts_a_width_that_it_has_not_seen(technology, record):
    [unseen] = (point for point in record["widths"] if not point["fitted"])
    assert unseen["name"].startswith("w4a4")
    assert load_technology(technology).logic.bits == [3, 5]
    assert unseen["predicted_logic_area_um2"] == pytest.approx(unseen["logic_area_um2"], rel=0.1)
    for sample in unseen["samples"]:
        assert sample["predicted_pj"] == pytest.approx(sample["energy_pj"], rel=0.2)
    kept_out = technology.with_name("report.md").read_text().split("## ")[1]
    assert f"array of {unseen['name']}" in kept_out


def test_every_unit_is_measured_at_work(technology, record):
    fitted, [accelerator] = load_technology(technology), record["accelerators"]
    assert not fitted.borrowed
    for unit in OPTIONAL_UNITS:
        cycle_pj, beat_pj = fitted.logic.cycle_pj_per_mm2, fitted.logic.beat_pj_per_mm2
        assert cycle_pj[unit][unit] + beat_pj[unit].get(unit, 0) > 2 * cycle_pj["sequencer"][unit]
    for run in accelerator["samples"]:
        others_pj = run["energy_pj"] - run["array_pj"]
        assert run["predicted_pj"] - run["predicted_array_pj"] == pytest.approx(others_pj, rel=0.1)


def test_an_estimate_takes_the_file(technology, record):
    [measured] = record["accelerators"]
    checkpoint = tiny_checkpoint("t5", DESIGN.numerics)
    figures = hwsim.estimate(checkpoint, SENTENCES, DESIGN.machine, technology=technology).to_dict()
    # Its accelerator is the measured one without the optional units.
    assert 0.5 < 1e6 * figures["logic_area_mm2"] / measured["logic_area_um2"] < 1
    assert 1e3 / figures["clock_mhz"] >= measured["other_path_ns"] * 0.999


@pytest.mark.parametrize(
    "settings",
    [{"scheme": "uniform"}, {"weight_block": 8, "token_ranges": True}, {"lanes": 16, "kv_bits": 4}],
)
def test_the_variations_suit_any_design(settings):
    design = Design().with_settings(settings)
    made = plan.make_plan(design, (8, 4, 6), (8,))
    assert [each.design for each in made.widths] == [
        design.with_settings({"bits": bits}) for bits in (4, 6, 8)
    ]
    assert made.shapes == plan.make_plan(Design(), (4, 6, 8), (8,)).shapes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"bits": (4, 8, 8)}, "three widths"), ({"node_nm": 0}, "node"), ({"clock_ns": -1}, "clock")],
)
def test_bad_usage_is_refused_before_any_work(arguments, message, tmp_path):
    with pytest.raises(InputError, match=message):
        hwsim.characterise("a.lib", tmp_path, **{"node_nm": 7, "clock_ns": 1, **arguments})
