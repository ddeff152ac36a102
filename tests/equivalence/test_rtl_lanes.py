"""The array and the units with lanes, under cocotb, against the golden model."""

import pytest
from amaranth import Module
from amaranth.lib import wiring

from hwsim import Design, verify
from hwsim.circuit.top_level import UNITS, make_circuit, with_unit
from hwsim.eda.simulators import Bench
from hwsim.eda.sources import Sources
from hwsim.verification.stimulus.bench_vectors import make_vectors
from hwsim_rtl import emit
from hwsim_rtl.units import Multipliers

SMALL = Design().with_settings({"array": "4x4", "max_dot_length": 64, "table_index_bits": 3})


@pytest.mark.parametrize(
    "settings",
    [
        {"array": "3x2", "lanes": 1, "zero_points": False},
        {"array": "4x8", "lanes": 4, "bits": "w5a7", "bus_bits": 32, "rounding": "half_even"},
        # These are large enough for a further stage in each tree, and for repeaters.
        {"array": "18x2", "lanes": 2, "bits": 3, "block_rows": 4},
        {"array": "2x18", "lanes": 2, "bits": 3, "bus_bits": 32},
        {"array": "17x17", "bits": 2, "block_rows": 2, "bus_bits": 64},
    ],
    ids=lambda settings: settings["array"],
)
def test_groups_and_short_tiles(settings):
    check = verify(SMALL.with_settings(settings))
    assert check.first_mismatch is None
    assert check.compared > 100


@pytest.mark.parametrize("top", [top for top in UNITS if top != "append"])
def test_blocks_of_rows_in_four_lanes(top):
    design = SMALL.with_settings({"lanes": 4, "rounding": "half_away"})
    check = verify(with_unit(design, top), top=top)
    assert check.first_mismatch is None
    assert check.compared > 100


def test_one_lane_of_softmax_spaces_its_rows_for_the_divider():
    assert verify(SMALL.with_settings({"lanes": 1, "block_rows": 3}), top="softmax").passed


def test_a_mismatch_names_its_lane():
    circuit = make_circuit(SMALL.with_settings({"lanes": 2}), "gather")
    vectors = make_vectors(circuit, None, 0)
    vectors["runs"] = [run] = vectors["runs"][2:3]
    run["outputs"]["results"][1]["code"][1] += 1
    report = Bench("icarus", Sources(circuit.text), circuit.module).run(vectors)
    assert report["mismatches"] == 1
    assert report["first_mismatch"]["element"].endswith("column 2: lane 1 of results_code")


class Sharing(wiring.Component):
    """Units with one set of multipliers. Each one's streams are under its name."""

    def __init__(self, circuits):
        multipliers = Multipliers()
        self.units = {c.top: UNITS[c.top](c.config, multipliers) for c in circuits}
        super().__init__({name: wiring.Out(unit.signature) for name, unit in self.units.items()})

    def elaborate(self, platform):
        m = Module()
        for name, unit in self.units.items():
            m.submodules[name] = unit
            wiring.connect(m, wiring.flipped(getattr(self, name)), unit)
        return m


def test_units_that_share_their_multipliers_keep_their_results_and_cycles():
    design = SMALL.with_settings({"lanes": 2, "block_rows": 2, "activation_table_bits": 3})
    tops = ("activation", "norm", "token_range", "elementwise")
    circuits = [make_circuit(with_unit(design, top), top) for top in tops]
    files = {circuit.top: make_vectors(circuit, None, 0) for circuit in circuits}

    def streams(side, top, run):
        idle = {f"{t}_{name}": [] for t in tops for name in files[t]["runs"][0][side]}
        return idle | {f"{top}_{name}": transfers for name, transfers in run[side].items()}

    runs = [
        run | {side: streams(side, top, run) for side in ("inputs", "outputs")}
        for top in tops
        for run in files[top]["runs"]
    ]
    verilog = emit(Sharing(circuits), "sharing")
    text = verilog.logic + verilog.memory_models
    report = Bench("icarus", Sources(text), "sharing").run(files["norm"] | {"runs": runs})
    assert (report["mismatches"], report["first_mismatch"]) == (0, None)
    assert report["compared"] > 1000
    # Two in each lane, and the one that scales a row's peak.
    assert verilog.logic.count(" * ") == 2 * 2 + 1
