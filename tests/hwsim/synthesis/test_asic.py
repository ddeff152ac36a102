import json
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import hwsim
from hwsim import Design, InputError
from hwsim.circuit.top_level import make_circuit
from hwsim.cli import main
from hwsim.synthesis import asic, gate_level, stimulus
from hwsim.synthesis.library import FAN_OUT, load_library
from hwsim.verification.check import replay
from hwsim.verification.stimulus.bench_vectors import make_vectors
from tests.tiny_library import GATES, MODELS, liberty

SETTINGS = {"bits": 3, "array": "2x2", "multiplier_bits": 2, "reciprocal_bits": 2}
SETTINGS |= {"max_dot_length": 16, "bus_bits": 32}
DESIGN = Design().with_settings(SETTINGS)
OPTIONS = [f"--set={key}={value}" for key, value in SETTINGS.items()]


@pytest.fixture(autouse=True)
def short_layers(monkeypatch):
    monkeypatch.setattr(asic, "LAYER_CYCLES", 40)


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    path = tmp_path_factory.mktemp("my cells é") / "tiny; 1.lib"
    path.write_text(liberty())
    return path


@pytest.fixture(scope="module")
def target(cells):
    library = load_library(cells)
    return gate_level.Target(library, asic.srams_for(library), threads=1)


def test_the_command_and_its_files(cells, tmp_path, capsys):
    out = tmp_path / "out é"
    arguments = ["synth", *OPTIONS, "--liberty", str(cells), "--threads=1"]
    assert main([*arguments, "--json", "--vcd", "--out", str(out)]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found == json.loads((out / "hwsim_array_mapped.json").read_text())
    assert found["check"]["compared"] > 100 and found["check"]["mismatches"] == 0
    assert found["energy_pj_per_mac"] == pytest.approx(
        sum(found["energy_pj"].values()) / found["macs"]
    )
    assert set(found["units"]) == {"array", "columns", "requantizer"}
    assert found["clock_gates"] > 0

    # The cells of the written netlist add up to the area.
    netlist = (out / "hwsim_array_mapped.v").read_text()
    counts = Counter(re.findall(r"(?m)^  ([A-Z]\w+) g\d+ ", netlist))
    sizes = {name: size for name, (*_, size) in GATES.items()} | {"DFF": 8, "ICG": 6}
    assert counts == found["cells"]
    assert found["logic_area_um2"] == sum(2 * sizes[name] * n for name, n in counts.items())
    assert found["area_um2"] == pytest.approx(found["logic_area_um2"] + found["sram_area_um2"])

    clock = re.search(r"\(clk .*\(TC (\d+)\)", (out / "hwsim_array_mapped.saif").read_text())
    assert int(clock[1]) == 2 * found["cycles"]
    assert (out / "hwsim_array_mapped.vcd").exists()

    assert main([*arguments, "--out", str(out)]) == 0
    assert "before placement" in capsys.readouterr().out
    assert not (out / "hwsim_array_mapped.vcd").exists()


def test_icarus_agrees_that_the_written_netlist_works(cells, tmp_path):
    hwsim.synthesize(DESIGN, liberty=cells, threads=1, out=tmp_path)
    files = (tmp_path / f"hwsim_array_mapped{ending}.v" for ending in ("", "_memories"))
    netlist, memories = (file.read_text() for file in files)
    # Gates cannot tell that an unwritten word's X does not matter.
    memories = memories.replace("] read_data\n", "] read_data = 0\n")
    vectors = make_vectors(make_circuit(DESIGN, "array"), None, 0)
    vectors["runs"] = vectors["runs"][:4]
    assert replay(vectors, netlist + memories + MODELS, "hwsim_array", "icarus").passed


def test_a_wrong_gate_fails_the_check(cells, monkeypatch, capsys):
    close_timing = gate_level.close_timing

    def with_a_fault(*arguments):
        timing = close_timing(*arguments)
        n = timing.netlist
        names = [cell.name for cell in n.library.cells]
        in_column = np.array([place.unit == "columns" for place in n.places])[n.place]
        n.cell[np.flatnonzero(in_column & (n.cell == names.index("XOR2")))[0]] = names.index("NOR2")
        del vars(n)["by_cell"]
        return timing

    monkeypatch.setattr(gate_level, "close_timing", with_a_fault)
    assert main(["synth", *OPTIONS, "--liberty", str(cells)]) == 1
    assert "FAIL" in capsys.readouterr().out


def test_zero_activations_cost_clearly_less(target):
    circuit = gate_level.MappedCircuit(make_circuit(DESIGN, "array"), target)
    [layer] = stimulus.default_layers(DESIGN.numerics, circuit.circuit.config).products
    jobs = asic.multiply_each(circuit, [layer, replace(layer, x=0 * layer.x)], 4, 200)
    real, zero = (circuit.energies(switching) for _, switching in jobs)
    assert circuit.check.passed
    assert zero.switching.sum() < 0.5 * real.switching.sum()
    assert zero.clock.sum() == pytest.approx(real.clock.sum(), rel=0.02)

    n = circuit.netlist
    fan_out = np.bincount(n.inputs.ravel())
    assert np.delete(fan_out, [0, 1, *n.clock_nets]).max() <= FAN_OUT


def test_a_unit_is_sped_up_for_a_clock_and_a_miss_is_reported(cells):
    def argmax(**more):
        return hwsim.synthesize(DESIGN, top="argmax", liberty=cells, threads=1, **more)

    plain, rushed = argmax(dont_use=["ICG"]), argmax(dont_use=["ICG"], clock_ns=0.01)
    assert plain.check.passed and rushed.check.passed
    assert (plain.clock_gates, plain.energy_pj_per_mac, plain.meets_clock) == (0, None, None)
    assert rushed.critical_path_ns < plain.critical_path_ns
    assert rushed.period_ns == rushed.critical_path_ns and "MISSES" in rushed.summary()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either --liberty"),
        ({"liberty": "a.lib", "fpga": "ecp5"}, "either --liberty"),
        ({"liberty": []}, "no cell library"),
        ({"liberty": "a.lib", "clock_ns": 0}, "positive number of ns"),
        ({"liberty": "a.lib", "clock_ns": float("nan")}, "positive number of ns"),
        ({"liberty": "a.lib", "vcd": True}, "add --out"),
        ({"liberty": "a.lib", "route": False}, "--no-route has no effect"),
        ({"fpga": "ecp5", "dont_use": ["X"]}, "--dont-use has no effect"),
        ({"fpga": "virtex"}, "no FPGA family"),
    ],
)
def test_bad_usage_is_refused_before_any_work(arguments, message):
    with pytest.raises(InputError, match=message):
        hwsim.synthesize(DESIGN, **arguments)
