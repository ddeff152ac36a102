"""What a cell library says of its cells, in ns, pF, pJ, mW and square micrometres."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

GATE, FLOP, CLOCK_GATE = "gate", "flop", "clock_gate"
RISE, FALL = 0, 1
# A gate's truth table then fits one machine word.
MAX_INPUTS = 6
# A flop or a clock gate has its clock first, and then its data or its enable.
CLOCK_PIN, DATA_PIN = 0, 1


class Table(NamedTuple):
    """Values over a pin's slew, and over the load or, in a setup time, the clock's slew."""

    down: list[float]
    across: list[float]
    values: list[list[float]]


class Arc(NamedTuple):
    pin: int
    pin_edge: int
    output_edge: int
    delay: Table
    slew: Table


class Setup(NamedTuple):
    edge: int
    time: Table


class Power(NamedTuple):
    """Internal energy when `pin` toggles, or when it toggles the output.

    `shares` has the part of the table that counts in each state of the cell.
    """

    pin: int
    at_output: bool
    loaded: bool
    shares: list[float]
    energy: Table


@dataclass(frozen=True)
class Cell:
    """A cell with one output in use.

    A *state* has a bit for each input, and in a flop or a clock gate one more for the output.
    `truth` has a gate's output for each state. A flop's is 1 if its output is inverted.
    """

    name: str
    kind: str
    area_um2: float
    inputs: list[str]
    output: str
    truth: int
    # The level of each input after the clock and the data: a reset, a set or a scan enable.
    tied: list[int]
    # Rising and falling, for each input. Timing takes the top of a range, where one is given.
    capacitance_pf: list[list[float]]
    max_capacitance_pf: list[list[float]]
    arcs: list[Arc]
    setups: list[Setup]
    powers: list[Power]
    leakage_mw: list[float]

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Cell":
        arcs = [Arc(a[0], a[1], a[2], Table(*a[3]), Table(*a[4])) for a in stored["arcs"]]
        setups = [Setup(edge, Table(*time)) for edge, time in stored["setups"]]
        powers = [Power(p[0], p[1], p[2], p[3], Table(*p[4])) for p in stored["powers"]]
        return replace(Cell(**stored), arcs=arcs, setups=setups, powers=powers)

    def computes(self, inputs: int, truth: int) -> bool:
        return (self.kind, len(self.inputs), self.truth) == (GATE, inputs, truth)

    def sensitive(self, pin: int) -> np.ndarray:
        """The states in which a toggle of `pin` can toggle the output."""
        states = np.arange(len(self.leakage_mw))
        if self.kind != GATE:
            return np.full(len(states), pin == CLOCK_PIN)
        outputs = np.array([self.truth >> state & 1 for state in states.tolist()])
        return np.asarray(outputs != outputs[states ^ 1 << pin])


class Tables:
    """Many tables, to be read all at once. Beyond its points, each goes on in a straight line."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self._sizes = np.array([(len(t.down), len(t.across)) for t in tables], int).reshape(-1, 2)
        most = self._sizes.max(initial=2)
        self._axes = np.full((2, len(tables), most), np.inf)
        self._values = np.zeros((len(tables), most, most))
        for n, (down, across, values) in enumerate(tables):
            self._axes[0, n, : len(down)], self._axes[1, n, : len(across)] = down, across
            self._values[n, : len(down), : len(across)] = values

    def at(self, table: ArrayLike, down: ArrayLike, across: ArrayLike) -> np.ndarray:
        n, x, y = np.broadcast_arrays(table, down, across)
        (i, u), (j, v) = self._place(0, n, x), self._place(1, n, y)
        values = self._values
        above = values[n, i, j] * (1 - v) + values[n, i, j + 1] * v
        below = values[n, i + 1, j] * (1 - v) + values[n, i + 1, j + 1] * v
        return np.asarray(above * (1 - u) + below * u)

    def _place(self, axis: int, n: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = self._axes[axis]
        at = np.clip((points[n] <= x[..., None]).sum(-1) - 1, 0, self._sizes[n, axis] - 2)
        return at, (x - points[n, at]) / (points[n, at + 1] - points[n, at])
