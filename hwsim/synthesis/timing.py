"""Static timing of a netlist before placement: an ideal clock, and pins but no wires as loads."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hwsim.cost.technologies.sram import SramTable
from hwsim.synthesis.cells import DATA_PIN, FLOP, MAX_INPUTS, Tables
from hwsim.synthesis.netlist import HIGH, LOW, Netlist, Sram

# What an output port or an SRAM's pin presents, in inputs of a NAND.
OUTSIDE_LOADS = 2


class Step(NamedTuple):
    """A point of a path: a cell's output, an input port or an SRAM's data."""

    name: str
    unit: str
    arrival_ns: float


@dataclass(frozen=True)
class Path:
    """`delay_ns` includes the setup time at its end."""

    start: str
    end: str
    delay_ns: float
    steps: list[Step]


class _Arcs(NamedTuple):
    """Sources and targets are *events*: twice a net, plus its edge."""

    source: np.ndarray
    target: np.ndarray
    delay_ns: np.ndarray


class Timing:
    """`load_pf` and `slew_ns` have a row for each net, and a column for rising and falling."""

    def __init__(self, netlist: Netlist, srams: SramTable) -> None:
        self.netlist, self._srams = netlist, srams
        self.load_pf = _loads(netlist)
        self.slew_ns = np.full((netlist.nets, 2), netlist.library.edge_ns)
        self._arcs = self._delays()
        self._ends, self._setup_ns, self._end_units = self._endpoints()
        n = netlist
        starts = np.full((n.nets, 2), -np.inf)
        starts[np.concatenate([*n.input_ports.values(), n.clock_nets])] = 0
        for sram in n.srams:
            starts[sram.outputs] = self.access_ns(sram)
        self._arrival_ns, self._cause = self._propagate(starts)
        self._end_ns = self._arrival_ns[self._ends] + self._setup_ns

    def access_ns(self, sram: Sram) -> float:
        return self._srams.memory(sram.memory.depth, sram.memory.width).access_ns

    @property
    def period_ns(self) -> float:
        """The shortest period: that of the longest path, or of the slowest SRAM."""
        return max([float(self._end_ns.max()), *map(self.access_ns, self.netlist.srams)])

    def by_unit(self) -> dict[str, float]:
        """The longest path that ends in each unit."""
        longest = np.zeros(len(self.netlist.units))
        np.maximum.at(longest, self._end_units, self._end_ns)
        return dict(zip(self.netlist.units, longest.tolist(), strict=True))

    def around(self, srams: list[Sram], ignored_unit: str) -> tuple[float, float]:
        """The longest path that starts at none of `srams`, and the longest logic after them.

        The first leaves out the paths that end in `ignored_unit`.
        """
        starts = np.where(self._cause < 0, self._arrival_ns, -np.inf).reshape(-1, 2)
        after = np.full_like(starts, -np.inf)
        for sram in srams:
            starts[sram.outputs], after[sram.outputs] = -np.inf, 0
        first, second = (
            self._propagate(each)[0][self._ends] + self._setup_ns for each in (starts, after)
        )
        counted = self._end_units != self.netlist.units.index(ignored_unit)
        return float(first[counted].max()), float(second.max())

    def late_modules(self, clock_ns: float) -> set[str]:
        """Those with a gate on the longest path to an end that misses the clock."""
        n, late = self.netlist, np.zeros(self.netlist.nets, bool)
        events = self._ends[self._end_ns > clock_ns]
        while len(events):
            late[events // 2] = True
            events = np.unique(self._cause[events])
            events = events[events >= 0]
        late[n.output[n.clocked]] = False
        return {n.places[place].module for place in np.unique(n.place[late[n.output]])}

    def critical_path(self) -> Path:
        n, end = self.netlist, int(np.argmax(self._end_ns))
        events = [int(self._ends[end])]
        while (cause := int(self._cause[events[0]])) >= 0 and cause // 2 not in n.clock_nets:
            events.insert(0, cause)
        names = n.net_names()
        drivers = {net: cell for cell, net in enumerate(n.output.tolist())}
        steps = []
        for event in events:
            name, unit = names[event // 2], "input"
            if (cell := drivers.get(event // 2)) is not None:
                name, unit = n.library.cells[n.cell[cell]].name, n.places[n.place[cell]].unit
            elif srams := [sram for sram in n.srams if event // 2 in sram.outputs]:
                name, unit = f"{srams[0].path} (SRAM)", srams[0].unit
            steps.append(Step(name, unit, float(self._arrival_ns[event])))
        first, last = events[0] // 2, events[-1] // 2
        readers = [
            *(n.signals[net] for net in n.output[n.clocked][n.inputs[n.clocked, DATA_PIN] == last]),
            *(f"{sram.path} (SRAM)" for sram in n.srams if last in sram.inputs),
            names[last],
        ]
        start = n.signals.get(first, steps[0].name)
        return Path(start, readers[0], float(self._end_ns[end]), steps)

    def _delays(self) -> list[_Arcs]:
        """Each level's arcs. Slews are filled in on the way: the worst of a net's arcs."""
        n, slew_ns, load_pf = self.netlist, self.slew_ns.ravel(), self.load_pf.ravel()
        arcs = [arc for cell in n.library.cells for arc in cell.arcs]
        delays, slews = Tables([arc.delay for arc in arcs]), Tables([arc.slew for arc in arcs])
        pin, pin_edge, output_edge = np.array([arc[:3] for arc in arcs]).T
        counts = np.array([len(cell.arcs) for cell in n.library.cells])
        firsts, levels = np.cumsum(counts) - counts, []
        for level in (n.of_kind(FLOP), *n.levels):
            each = counts[n.cell[level]]
            cells = np.repeat(level, each)
            arc = (
                firsts[n.cell[cells]]
                + np.arange(len(cells))
                - np.repeat(each.cumsum() - each, each)
            )
            source = 2 * n.inputs[cells, pin[arc]] + pin_edge[arc]
            target = 2 * n.output[cells] + output_edge[arc]
            at = arc, slew_ns[source], load_pf[target]
            slew_ns[target] = 0
            np.maximum.at(slew_ns, target, slews.at(*at))
            levels.append(_Arcs(source, target, delays.at(*at)))
        return levels

    def _propagate(self, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each event's latest time, and the event that decides it."""
        arrival_ns, cause = starts.flatten(), np.full(starts.size, -1)
        for source, target, delay_ns in self._arcs:
            through = arrival_ns[source] + delay_ns
            np.maximum.at(arrival_ns, target, through)
            latest = through == arrival_ns[target]
            cause[target[latest]] = source[latest]
        return arrival_ns, cause

    def _endpoints(self) -> tuple[np.ndarray, ...]:
        """The events that a clock edge waits for, their setup times, and their units."""
        n, library, ends = self.netlist, self.netlist.library, []
        unit_of = np.array([n.units.index(place.unit) for place in n.places])
        # An SRAM is taken to latch its inputs as a flop does.
        groups = [(library.flop.setups, s.inputs, n.units.index(s.unit)) for s in n.srams]
        groups += [([], nets, unit_of[0]) for nets in n.output_ports.values()]
        for cell in np.unique(n.cell[n.clocked]):
            uses = n.by_cell[cell]
            groups.append(
                (library.cells[cell].setups, n.inputs[uses, DATA_PIN], unit_of[n.place[uses]])
            )
        for setups, nets, unit in groups:
            for edge in (0, 1):
                tables = [setup.time for setup in setups if setup.edge == edge]
                numbers = np.arange(len(tables))[:, None]
                times = Tables(tables).at(numbers, self.slew_ns[nets, edge], library.edge_ns)
                ends.append(
                    np.broadcast_arrays(2 * nets + edge, times.max(axis=0) if tables else 0.0, unit)
                )
        return tuple(map(np.concatenate, zip(*ends, strict=True)))


def pin_capacitances(netlist: Netlist, worst: bool = False) -> np.ndarray:
    """In pF, by cell, input and edge. The `worst` is the top of a pin's range."""
    table = np.zeros((len(netlist.library.cells), MAX_INPUTS, 2))
    for row, cell in zip(table, netlist.library.cells, strict=True):
        row[: len(cell.inputs)] = cell.max_capacitance_pf if worst else cell.capacitance_pf
    return table[netlist.cell]


def _loads(n: Netlist) -> np.ndarray:
    pins = pin_capacitances(n, worst=True).reshape(-1, 2).T
    load_pf = np.stack([np.bincount(n.inputs.ravel(), edge, n.nets) for edge in pins], axis=1)
    for nets in (*n.output_ports.values(), *(sram.inputs for sram in n.srams)):
        np.add.at(load_pf, nets, OUTSIDE_LOADS * n.library.unit_load_pf)
    load_pf[[LOW, HIGH]] = 0
    return load_pf
