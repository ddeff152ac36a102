"""Circuits of a few cells, against calculations from the planes in tests/tiny_library.py.

Inputs and the clock have a buffer's slew into four pins: 0.03 + 4 * 0.008 = 0.062 ns. An output
port is a load of two pins, 0.004 pF. One toggle of one pin takes 0.002 * 2^2 / 2 = 0.004 pJ.
"""

from dataclasses import replace

import numpy as np
import pytest

from hwsim.cost.technologies.sram import cacti_table
from hwsim.synthesis.cells import MAX_INPUTS
from hwsim.synthesis.library import load_library
from hwsim.synthesis.netlist import HIGH, Netlist, Place, Sram
from hwsim.synthesis.power import PowerModel
from hwsim.synthesis.simulator import Simulator
from hwsim.synthesis.timing import Timing
from hwsim_rtl.verilog import Memory
from tests.tiny_library import NANO, PICO, liberty

CLK, A, B, N, Y = range(2, 7)


@pytest.fixture(scope="module", params=[NANO, PICO], ids=["ns", "ps"])
def library(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("liberty") / "tiny.lib"
    path.write_text(liberty(units=request.param))
    return load_library(path)


def netlist(library, *cells):
    """Each cell is a name, an output and inputs."""
    names = [cell.name for cell in library.cells]
    return Netlist(
        name="top",
        library=library,
        nets=Y + 1,
        cell=np.array([names.index(name) for name, *_ in cells]),
        place=np.zeros(len(cells), int),
        output=np.array([output for _, output, *_ in cells]),
        inputs=np.array([[*nets, *[0] * (MAX_INPUTS - len(nets))] for _, _, *nets in cells]),
        places=[Place("", "top", "top")],
        input_ports={"clk": np.array([CLK]), "a": np.array([A]), "b": np.array([B])},
        output_ports={"y": np.array([Y])},
        signals={Y: "held", N: "gated"},
    )


def simulate(circuit, inputs, warm_up=1):
    """The outputs, and the energies in pJ at a clock of 10 ns, after the first cycles."""
    simulator, outputs = Simulator(circuit), []
    for cycle, (simulator.ports["a"].value, simulator.ports["b"].value) in enumerate(inputs):
        simulator.settle()
        outputs.append(simulator.ports["y"].value)
        simulator.tick()
        if cycle + 1 == warm_up:
            start = simulator.switching()
    model = PowerModel(Timing(circuit, cacti_table()), cacti_table())
    energies = model.energies(simulator.switching() - start, 10)
    return outputs[warm_up:], {part: pj.sum() for part, pj in energies._asdict().items()}


def test_a_nand_and_an_inverter(library):
    circuit = netlist(library, ("INV", Y, N), ("NAND2", N, A, B))
    assert circuit.area_um2.sum() == 2 + 4
    nand_rise, inverter_fall = 0.04 + 0.1 * 0.062 + 2 * 0.002, 0.01 + 0.1 * 0.038 + 2 * 0.004
    assert Timing(circuit, cacti_table()).period_ns == pytest.approx(nand_rise + inverter_fall)

    # a toggles three times, b twice, and each gate four times. The NAND is high half the time.
    outputs, pj = simulate(circuit, [(0, 0), (1, 1), (0, 1), (1, 1), (1, 0)])
    assert outputs == [1, 0, 1, 0]
    assert pj == pytest.approx(
        {
            "switching": (3 + 2 + 4) * 0.004,
            "internal": 4 * (0.0082 + 0.0062) / 2 + 4 * (0.0044 + 0.0024) / 2,
            "clock": 0,
            "leakage": (2 + (3 + 1) / 2) * 1e-6 * 40,
            "sram": 0,
        }
    )


def test_a_flop_behind_a_clock_gate(library):
    circuit = netlist(library, ("ICG", N, CLK, A), ("DFF", Y, N, B, HIGH))
    path = Timing(circuit, cacti_table()).critical_path()
    assert (path.start, path.end) == ("held", "y")
    assert path.delay_ns == pytest.approx(0.16 + 0.1 * 0.062 + 2 * 0.004)

    # The gate is open in one cycle of four, when the flop takes a 1.
    outputs, pj = simulate(circuit, [(1, 0), (0, 0), (0, 1), (1, 1), (0, 1), (0, 1)], warm_up=2)
    assert outputs == [1, 1, 0, 0]
    clock_pin, gate_output = 0.004 + 0.01, (0.0242 + 0.0222) / 2
    assert pj["clock"] == pytest.approx(8 * clock_pin + 2 * (gate_output + clock_pin))
    assert pj["internal"] == pytest.approx((0.0324 + 0.0304) / 2)
    assert pj["switching"] == pytest.approx((2 + 1) * 0.004)


def test_a_path_allows_for_an_sram_and_for_setup(library):
    pins = {"clk": CLK, "write_enable": A, "write_address": 0, "write_data": B}
    pins |= {"read_enable": HIGH, "read_address": 0, "read_data": N}
    pins = {name: np.array([net]) for name, net in pins.items()}
    circuit = replace(
        netlist(library, ("DFF", Y, CLK, N, HIGH)),
        srams=[Sram("table", "top", Memory("ram", 2048, 1, 1, 1), pins)],
    )
    macro, path = cacti_table().macro(2048, 1), Timing(circuit, cacti_table()).critical_path()
    assert (path.end, path.delay_ns) == ("held", pytest.approx(macro.access_ns + 0.07))

    outputs, pj = simulate(circuit, [(1, 0), (0, 0), (1, 1), (0, 0), (0, 0), (0, 0)], warm_up=2)
    assert outputs[1:] == [1, 1, 0]
    assert pj["sram"] == pytest.approx(4 * macro.read_pj + macro.write_pj + 40 * macro.leakage_mw)
