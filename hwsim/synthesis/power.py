"""Applies a library's energies to the toggles of a netlist's nets."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from hwsim.cost.technologies.sram import SramTable
from hwsim.synthesis.cells import CLOCK_GATE, CLOCK_PIN, GATE, Cell, Tables
from hwsim.synthesis.library import FAN_OUT
from hwsim.synthesis.timing import Timing, pin_capacitances


@dataclass(frozen=True)
class Switching:
    """What happened in some cycles: to each net, and to each SRAM in whole words."""

    cycles: int
    toggles: np.ndarray
    high_cycles: np.ndarray
    reads: np.ndarray
    writes: np.ndarray

    def __add__(self, other: "Switching") -> "Switching":
        return Switching(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def __sub__(self, other: "Switching") -> "Switching":
        return Switching(*(getattr(self, f.name) - getattr(other, f.name) for f in fields(self)))


class UnitEnergies(NamedTuple):
    """In pJ, each with an element for each of the netlist's units.

    `clock` is all that the clock pins of flops and clock gates take, whether or not data changes.
    """

    switching: np.ndarray
    internal: np.ndarray
    clock: np.ndarray
    leakage: np.ndarray
    sram: np.ndarray

    @property
    def dynamic_logic(self) -> np.ndarray:
        return self.switching + self.internal + self.clock


class PowerModel:
    """The tables are read once, at the slews and loads of `timing`."""

    def __init__(self, timing: Timing, srams: SramTable) -> None:
        self._netlist = n = timing.netlist
        self._macros = [srams.memory(sram.memory.depth, sram.memory.width) for sram in n.srams]
        # Charging and discharging a pin takes CV^2 from the supply: half of that a toggle.
        self._pin_pj = pin_capacitances(n).mean(axis=2) * n.library.volts**2 / 2
        slew_ns, load_pf = timing.slew_ns.mean(axis=1), timing.load_pf.mean(axis=1)
        # A clock gate would drive a tree, and not all its flops at once.
        load_pf[n.clock_nets] = np.minimum(load_pf[n.clock_nets], FAN_OUT * n.library.unit_load_pf)
        self._internal_pj = {}
        for number, uses in n.by_cell.items():
            powers = n.library.cells[number].powers
            slews = slew_ns[n.inputs[uses][:, [power.pin for power in powers]]]
            loads = load_pf[n.output[uses], None] * [power.loaded for power in powers]
            tables = Tables([power.energy for power in powers])
            self._internal_pj[number] = tables.at(np.arange(len(powers)), slews, loads)

    def energies(self, switching: Switching, period_ns: float) -> UnitEnergies:
        n, duration_ns = self._netlist, switching.cycles * period_ns
        toggles, duty = switching.toggles, switching.high_cycles / switching.cycles
        charging, internal = self._pin_pj * toggles[n.inputs], np.zeros(len(n.cell))
        clock, leakage_mw = np.zeros((2, len(n.cell)))
        clock[n.clocked] = charging[n.clocked, CLOCK_PIN]
        charging[n.clocked, CLOCK_PIN] = 0
        for number, uses in n.by_cell.items():
            cell = n.library.cells[number]
            nets = np.column_stack([n.inputs[uses, : len(cell.inputs)], n.output[uses]])
            states = _state_odds(duty[nets[:, : len(cell.inputs) + (cell.kind != GATE)]])
            leakage_mw[uses] = states @ cell.leakage_mw
            if cell.powers:
                pj = self._internal_pj[number] * _events(cell, states, toggles[nets])
                on_clock = np.array([_is_clocking(cell, p.pin, p.at_output) for p in cell.powers])
                clock[uses] += pj[:, on_clock].sum(axis=1)
                internal[uses] = pj[:, ~on_clock].sum(axis=1)
        sram = np.zeros(len(n.units))
        for each, macro, reads, writes in zip(
            n.srams, self._macros, switching.reads, switching.writes, strict=True
        ):
            accesses_pj = reads * macro.read_pj + writes * macro.write_pj
            sram[n.units.index(each.unit)] += accesses_pj + macro.leakage_mw * duration_ns
        by_cell = (charging.sum(axis=1), internal, clock, leakage_mw * duration_ns)
        return UnitEnergies._make([*map(n.by_unit, by_cell), sram])


def _is_clocking(cell: Cell, pin: int, at_output: bool) -> bool:
    return cell.kind != GATE and pin == CLOCK_PIN and (cell.kind == CLOCK_GATE or not at_output)


def _state_odds(duty: np.ndarray) -> np.ndarray:
    """The share of time in each state, if a cell's pins are independent."""
    odds = np.ones((len(duty), 1))
    for high in duty.T[:, :, None]:
        odds = np.hstack([odds * (1 - high), odds * high])
    return odds


def _events(cell: Cell, states: np.ndarray, toggles: np.ndarray) -> np.ndarray:
    """How often each of `cell.powers` is spent. `toggles` has the inputs' and then the output's.

    The output's toggles are shared among the inputs by how often each could have caused one.
    """
    pins = [power.pin for power in cell.powers]
    sensitive = np.array([cell.sensitive(pin) for pin in range(len(cell.inputs))])
    causes = (toggles[:, :-1] * (states @ sensitive.T)).sum(axis=1)
    caused = np.divide(toggles[:, -1], causes, out=np.zeros(len(causes)), where=causes > 0)
    events = toggles[:, pins] * (states @ np.array([power.shares for power in cell.powers]).T)
    events[:, [power.at_output for power in cell.powers]] *= caused[:, None]
    return np.asarray(events)
