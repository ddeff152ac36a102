import json

import pytest

import hwsim
from hwsim import Design
from hwsim.cli import main
from hwsim.synthesis.fpga import families, routing

SETTINGS = {"bits": 8, "array": "2x1", "multiplier_bits": 1, "reciprocal_bits": 2}
SETTINGS |= {"max_dot_length": 16, "zero_points": False}
DESIGN = Design().with_settings(SETTINGS)


@pytest.mark.parametrize("family", families.FAMILIES)
def test_multipliers_land_in_dsps_and_memories_in_block_ram(family):
    found = hwsim.synthesize(DESIGN, fpga=family, route=False)
    # Two multipliers, and one column's memories of partial sums and of results.
    assert found.dsps >= 2 and found.block_rams >= 2
    assert found.luts > 100 and found.flip_flops > 100
    assert found.fmax_mhz is None and "fmax_mhz" not in found.to_dict()
    assert "Not routed" in found.summary()


def test_an_ecp5_is_routed_and_a_missed_clock_is_reported(tmp_path, capsys):
    out = tmp_path / "my fpga é"
    command = ["synth", "--top=argmax", "--fpga=ecp5", "--clock-ns=1", "--json", f"--out={out}"]
    assert main(command) == 0
    found = json.loads(capsys.readouterr().out)
    assert found == json.loads((out / "fpga.json").read_text())
    assert found["meets_clock"] is False
    assert 1e3 / found["fmax_mhz"] == pytest.approx(found["logic_ns"] + found["routing_ns"], 0.02)
    assert f"{found['fmax_mhz']:.2f} MHz" in (out / "nextpnr.log").read_text()


def test_a_design_that_does_not_fit_is_counted_and_not_routed(monkeypatch):
    monkeypatch.setitem(routing.CAPACITY, "block_rams", 0)
    found = hwsim.synthesize(DESIGN, top="argmax", fpga="ecp5")
    assert found.routing is None and "block RAMs of 0" in found.not_routed
