"""The same run takes the same cycles in cocotb, in mapped gates and in the proofs' simulation."""

import pytest

from hwsim import Design
from hwsim.circuit.top_level import make_circuit
from hwsim.synthesis.asic import srams_for
from hwsim.synthesis.gate_level import MappedCircuit, Target
from hwsim.synthesis.library import load_library
from hwsim.verification.check import replay
from hwsim.verification.formal.netlist import read_netlist
from hwsim.verification.formal.outcome import Deadline
from hwsim.verification.formal.simulation import Simulation
from hwsim.verification.formal.terms import Terms
from hwsim.verification.stimulus.bench_vectors import make_vectors
from hwsim_rtl.benches.player import Stalls
from tests.tiny_library import liberty


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    path = tmp_path_factory.mktemp("liberty") / "tiny.lib"
    path.write_text(liberty())
    library = load_library(path)
    design = Design().with_settings({"bits": 3, "array": "2x2", "multiplier_bits": 2})
    circuit = make_circuit(design, "elementwise")
    return MappedCircuit(circuit, Target(library, srams_for(library), threads=1))


def test_the_three_players_stall_alike(mapped):
    circuit, deadline = mapped.circuit, Deadline(600)
    vectors = make_vectors(circuit, None, 0)
    job = min(vectors["runs"], key=lambda run: abs(len(run["outputs"]["results"]) - 30))
    netlist = read_netlist(circuit.text, circuit.module, deadline)
    runs = []
    for stalls in ({"stall": 0}, {"stall": 0.1}, {"stall": 0.1, "output_stall": 0.8}):
        run = {**job, "cycles": None, "resets_after": [], "seed": 7, **stalls}
        cycles = mapped.play(run).cycles
        simulation = Simulation(netlist, Terms(), deadline)
        results = len(run["outputs"]["results"])
        assert simulation.play(run["inputs"], results, Stalls.of(run))[-1] == cycles
        runs.append({**run, "cycles": cycles})
    assert mapped.check.passed
    assert replay({**vectors, "runs": runs}, circuit.text, circuit.module, "icarus").passed
    free, stalled, backed_up = (run["cycles"] for run in runs)
    assert free < stalled < backed_up / 2
