"""A flat netlist of library cells and SRAM macros, as arrays with an element for each cell."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hwsim.synthesis.cells import CLOCK_GATE, FLOP, GATE
from hwsim.synthesis.library import Library
from hwsim_rtl.verilog import Memory

LOW, HIGH = 0, 1
CLOCK = "clk"


@dataclass(frozen=True)
class Place:
    """One use of a module."""

    path: str
    module: str
    unit: str


@dataclass(frozen=True)
class Sram:
    path: str
    unit: str
    memory: Memory
    pins: dict[str, np.ndarray]

    @property
    def outputs(self) -> np.ndarray:
        return self.pins["read_data"]

    @property
    def inputs(self) -> np.ndarray:
        """All but the clock."""
        return np.concatenate(
            [n for pin, n in self.pins.items() if pin not in (CLOCK, "read_data")]
        )


class Instance(NamedTuple):
    """A cell or an SRAM as the exported files have it, with the nets of each pin."""

    name: str
    cell: str
    pins: dict[str, list[int]]


@dataclass(frozen=True, repr=False)
class Netlist:
    """Nets are numbers below `nets`. `LOW` and `HIGH` are the constants, and need no cell."""

    name: str
    library: Library
    nets: int
    # Each cell's place in `library.cells` and in `places`, and its nets. Absent inputs are LOW.
    cell: np.ndarray
    place: np.ndarray
    output: np.ndarray
    inputs: np.ndarray
    places: list[Place]
    input_ports: dict[str, np.ndarray]
    output_ports: dict[str, np.ndarray]
    srams: list[Sram] = field(default_factory=list)
    # What the RTL calls the output of each flop and clock gate.
    signals: dict[int, str] = field(default_factory=dict)
    # The clock's port, or "" for logic that has none.
    clock: str = CLOCK
    # The level at which a flop's output starts, if the RTL gives it one.
    initial: dict[int, int] = field(default_factory=dict)

    def of_kind(self, kind: str) -> np.ndarray:
        return np.flatnonzero(np.array([c.kind == kind for c in self.library.cells])[self.cell])

    @cached_property
    def by_cell(self) -> dict[int, np.ndarray]:
        """The uses of each library cell."""
        return {int(n): np.flatnonzero(self.cell == n) for n in np.unique(self.cell)}

    @cached_property
    def clocked(self) -> np.ndarray:
        return np.concatenate([self.of_kind(FLOP), self.of_kind(CLOCK_GATE)])

    @cached_property
    def clock_nets(self) -> np.ndarray:
        """The clock, and then the output of each clock gate."""
        if not self.clock:
            return np.zeros(0, int)
        gated = self.output[self.of_kind(CLOCK_GATE)]
        return np.concatenate([self.input_ports[self.clock], gated])

    @cached_property
    def levels(self) -> list[np.ndarray]:
        """The gates, in groups that each read only from earlier ones."""
        waiting, known, levels = self.of_kind(GATE), np.ones(self.nets, bool), []
        known[self.output[waiting]] = False
        while len(waiting):
            ready = known[self.inputs[waiting]].all(axis=1)
            if not ready.any():
                raise RuntimeError(f"{self.name} has a combinational loop")
            levels.append(waiting[ready])
            known[self.output[levels[-1]]] = True
            waiting = waiting[~ready]
        return levels

    @cached_property
    def units(self) -> list[str]:
        return sorted({each.unit for each in (*self.places, *self.srams)})  # type: ignore[attr-defined]

    def by_unit(self, amounts: np.ndarray) -> np.ndarray:
        """Sums an amount for each cell, in the order of `units`."""
        unit = np.array([self.units.index(place.unit) for place in self.places])
        return np.bincount(unit[self.place], amounts, len(self.units))

    @property
    def area_um2(self) -> np.ndarray:
        return np.array([cell.area_um2 for cell in self.library.cells])[self.cell]

    @property
    def ports(self) -> dict[str, np.ndarray]:
        return self.input_ports | self.output_ports

    def inner_wires(self) -> dict[str, int]:
        """The name of each net that is neither a constant nor on a port."""
        prefix = self._free_prefix("n")
        inner = np.setdiff1d(np.arange(HIGH + 1, self.nets), np.concatenate([*self.ports.values()]))
        return {f"{prefix}{net}": net for net in inner.tolist()}

    def net_names(self) -> list[str]:
        """As the exported files have them: a port's name where there is one."""
        named = self.inner_wires() | bit_names(self.output_ports | self.input_ports)
        names = {net: name for name, net in named.items()} | {LOW: "1'b0", HIGH: "1'b1"}
        return [names[net] for net in range(self.nets)]

    def instances(self) -> Iterator[Instance]:
        prefix, rows = self._free_prefix("g"), np.column_stack([self.output, self.inputs]).tolist()
        for number, (place, nets) in enumerate(zip(self.cell.tolist(), rows, strict=True)):
            cell = self.library.cells[place]
            pins = {pin: [net] for pin, net in zip((cell.output, *cell.inputs), nets, strict=False)}
            yield Instance(f"{prefix}{number}", cell.name, pins)
        for sram in self.srams:
            pins = {pin: nets.tolist() for pin, nets in sram.pins.items()}
            yield Instance(sram.path.replace(".", "_"), sram.memory.module, pins)

    def _free_prefix(self, prefix: str) -> str:
        """One that no port has before a number."""
        while any(re.fullmatch(rf"{prefix}\d+", port) for port in self.ports):
            prefix += "_"
        return prefix


def bit_names(ports: Mapping[str, np.ndarray] | Mapping[str, list[int]]) -> dict[str, int]:
    """The net of each bit of some ports or pins, by names such as `y[3]` and `valid`."""
    return {
        f"{port}[{bit}]" if len(nets) > 1 else port: int(net)
        for port, nets in ports.items()
        for bit, net in enumerate(nets)
    }
