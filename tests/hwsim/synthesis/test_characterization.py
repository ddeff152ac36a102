"""A whole characterization, of a tiny library on a tiny model."""

import json

import pytest

import hwsim
from hwsim import Design, InputError
from hwsim.cost.technologies.loading import load_technology
from hwsim.synthesis import asic
from hwsim.synthesis.characterization import measuring
from tests.tiny_library import liberty
from tests.tiny_models import SENTENCES, tiny_calibration, tiny_checkpoint, tiny_folder

SETTINGS = {"array": "2x2", "bus_bits": 32, "sram_kib": 16, "max_dot_length": 1024}
SETTINGS |= {"multiplier_bits": 4, "reciprocal_bits": 4, "residual_bits": 8, "norm_bits": 6}
SETTINGS |= {"score_bits": 8, "exponential_bits": 6, "table_index_bits": 3}
DESIGN = Design().with_settings(SETTINGS)


@pytest.fixture(scope="module")
def technology(tmp_path_factory):
    folder = tmp_path_factory.mktemp("characterized")
    (folder / "tiny.lib").write_text(liberty())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(asic, "LAYER_CYCLES", 60)
        patch.setattr(measuring, "HELD_OUT_CYCLES", 120)
        patch.setattr(measuring, "SHAPES", ("4x2",))
        return hwsim.characterise(
            folder / "tiny.lib",
            folder / "out",
            node_nm=90,
            clock_ns=100,
            design=DESIGN,
            bits=(3, 4, 5),
            accelerator_bits=(4,),
            model=tiny_folder("t5"),
            calibration=tiny_calibration(),
            threads=1,
        )


def test_the_fit_predicts_a_width_that_it_has_not_seen(technology):
    record = json.loads(technology.with_name("measurements.json").read_text())
    [unseen] = (point for point in record["widths"] if not point["fitted"])
    assert unseen["name"].startswith("w4a4")
    assert load_technology(technology).logic.bits == [3, 5]
    assert unseen["predicted_logic_area_um2"] == pytest.approx(unseen["logic_area_um2"], rel=0.1)
    for sample in unseen["samples"]:
        assert sample["predicted_pj"] == pytest.approx(sample["energy_pj"], rel=0.2)
    assert unseen["name"] in technology.with_name("report.md").read_text()


def test_an_estimate_has_the_area_and_the_path_that_were_synthesized(technology):
    [measured] = json.loads(technology.with_name("measurements.json").read_text())["accelerators"]
    design = DESIGN.with_settings({"bits": 4})
    checkpoint = tiny_checkpoint("t5", design.numerics)
    figures = hwsim.estimate(checkpoint, SENTENCES, design.machine, technology=technology).to_dict()
    assert 1e6 * figures["logic_area_mm2"] == pytest.approx(measured["logic_area_um2"], rel=0.03)
    assert 1e6 * figures["sram_area_mm2"] == pytest.approx(measured["sram_area_um2"])
    assert 1e3 / figures["clock_mhz"] == pytest.approx(measured["critical_path_ns"], rel=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"bits": (4, 8, 8)}, "three widths"), ({"node_nm": 0}, "node"), ({"clock_ns": -1}, "clock")],
)
def test_bad_usage_is_refused_before_any_work(arguments, message, tmp_path):
    with pytest.raises(InputError, match=message):
        hwsim.characterise("a.lib", tmp_path, **{"node_nm": 7, "clock_ns": 1, **arguments})
