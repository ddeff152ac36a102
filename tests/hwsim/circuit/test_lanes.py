"""The setting `lanes`, and what is written about the circuits' timing."""

import itertools
import math
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from hwsim import Design, InputError, Machine
from hwsim.circuit.top_level import make_circuit, with_unit
from hwsim.export.rendering import render

SMALL = Design().with_settings({"array": "6x4", "bits": 4, "bus_bits": 32})
ROW_UNITS = ("softmax", "norm", "activation", "elementwise", "token_range", "block_range")
ROW_UNITS += ("hadamard", "rotary")


@pytest.mark.parametrize(
    ("rows", "columns", "lanes"),
    [
        (4, 4, 1),
        (16, 16, 2),
        (24, 24, 4),
        (32, 32, 8),
        (16, 64, 8),
        (64, 64, 32),
        (128, 128, 32),
        (128, 4, 4),
        (48, 48, 16),
        (63, 64, 1),
    ],
)
def test_the_accelerators_lanes_follow_from_the_array(rows, columns, lanes):
    assert Machine(rows=rows, columns=columns).accelerator_lanes == lanes


def test_given_lanes_hold_and_name_the_design():
    design = Design().with_settings({"lanes": 16})
    assert (design.machine.accelerator_lanes, design.name) == (16, "w8a8-lanes16")


@pytest.mark.parametrize("lanes", [3, 6, 8])
def test_lanes_must_be_a_power_of_two_that_divides_both_sides(lanes):
    with pytest.raises(InputError, match=f"lanes cannot be {lanes}: .* 12x24 array, so at most 4"):
        Machine(rows=12, columns=24, lanes=lanes)


@pytest.mark.parametrize(
    ("top", "released"),
    [
        ("array", "2a70c4fea71b26b7"),
        ("softmax", "60b713a33b3841d5"),
        ("norm", "1868a0d9538d45b3"),
        ("activation", "de2c8caed3c216b2"),
        ("elementwise", "fdfd6024b805edf8"),
        ("token_range", "47cb3574fddab242"),
        ("gather", "cf5096853832372b"),
        ("argmax", "3df9d482edadb29e"),
    ],
)
def test_without_lanes_a_circuit_is_the_released_one(top, released):
    design = Design().with_settings({"array": "6x3", "token_ranges": True})
    assert make_circuit(design, top).configuration == released


def readme_cycles(circuit):
    """The formula of the generated README, as a function."""
    # The formula does not depend on the Verilog, which is slow to make.
    verilog = SimpleNamespace(ports=(), memories=())
    page = render("array.md" if circuit.top == "array" else "unit.md", circuit, verilog=verilog)
    [formula] = re.findall(r"## Timing\n.*?```\n(.*?)```", page, re.DOTALL)

    def cycles(**sizes):
        exec(formula, {"ceil": math.ceil}, sizes)
        return sizes["cycles"]

    return cycles


@pytest.mark.parametrize("settings", [{}, {"lanes": 2}, {"array": "18x2"}])
def test_the_arrays_readme_gives_its_cycles(settings):
    circuit = make_circuit(SMALL.with_settings(settings), "array")
    groups = (1, 3) if "lanes" in settings else (1,)
    jobs = list(itertools.product((1, 2, 12), (1, 4, 5, 15), (1, 2, 9), groups))
    written, names = readme_cycles(circuit), ("rows", "outputs", "tiles", "groups")
    expected = [written(**dict(zip(names, job, strict=True))) for job in jobs]
    assert circuit.config.cycles(*np.array(jobs).T).tolist() == expected


@pytest.mark.parametrize("lanes", [None, 2])
@pytest.mark.parametrize("top", [*ROW_UNITS, "gather"])
def test_a_units_readme_gives_its_cycles(top, lanes):
    circuit = make_circuit(
        with_unit(SMALL.with_settings({"lanes": lanes} if lanes else {}), top), top
    )
    written = readme_cycles(circuit)
    for columns, rows, centred in itertools.product((1, 7, 99), (1, 5 if lanes else 1), (0, 1)):
        sizes = {"columns": columns, "rows": rows, "centred": centred, "rounds": 3 * centred}
        more = {"gather": [], "norm": ["rows", "centred"], "hadamard": ["rows", "rounds"]}
        needed = ["columns", *more.get(top, ["rows"])]
        assert written(**sizes) == circuit.config.cycles(**{key: sizes[key] for key in needed})


def test_the_manual_gives_each_units_cycles():
    manual = (Path(__file__).parents[3] / "docs" / "hardware.md").read_text(encoding="utf-8")
    formulas = re.findall(r"(?m)^\|.*\| \d \| `(.*)` \|$", manual)
    configs = (make_circuit(with_unit(SMALL, top), top).config for top in ROW_UNITS)
    softmax, norm, *others, hadamard, rotary = configs
    values = {"n": 100, "norm_bits": norm.norm_bits, "reciprocal_bits": softmax.reciprocal_bits}
    values |= {"block": 4, "max_rounds": hadamard.max_rounds}
    written = [eval(re.sub(r"(\d) ?([a-z])", r"\1 * \2", each), values) for each in formulas]
    norms = [norm.cycles(100, centred) for centred in (0, 1)]
    plain, turning = (
        [unit.cycles(100) for unit in others],
        [hadamard.cycles(100, 2), rotary.cycles(100)],
    )
    assert written == [softmax.cycles(100), *norms, *plain, *turning]
