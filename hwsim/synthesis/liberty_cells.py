"""Takes what the mapper can use out of one `cell` group, as liberty-parser gives it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from liberty.boolean_functions import parse_boolean_function
from sympy.logic import boolalg

from hwsim.synthesis.cells import (
    CLOCK_GATE,
    DATA_PIN,
    FALL,
    FLOP,
    GATE,
    MAX_INPUTS,
    RISE,
    Arc,
    Cell,
    Power,
    Setup,
    Table,
)
from hwsim.synthesis.liberty_units import Header, name_of, number, text

_SPECIAL = ("dont_use", "pad_cell", "is_isolation_cell", "is_level_shifter", "always_on")
_EDGES = {"rise": RISE, "fall": FALL}
_OPERATORS = {
    boolalg.And: np.logical_and,
    boolalg.Or: np.logical_or,
    boolalg.Xor: np.logical_xor,
}
Levels = dict[str, np.ndarray]


@dataclass(frozen=True)
class _Role:
    """How a cell is used. `levels` has each named signal's level in each state."""

    kind: str
    inputs: list[str]
    output: str
    levels: Levels
    truth: int = 0
    tied: tuple[int, ...] = ()


def read_cell(group: Any, header: Header) -> Cell | None:
    """None for a cell that is not a plain gate, a rising-edge flop or a clock gate."""
    pins = {name_of(name): pin for pin in group.get_groups("pin") for name in pin.args}
    role = _role(group, pins)
    if role is None:
        return None
    default_pf = number(header.group, "default_input_pin_cap", 0)
    capacitance_pf = [
        [
            header.pf * number(pin, f"{edge}_capacitance", number(pin, "capacitance", default_pf))
            for edge in _EDGES
        ]
        for pin in map(pins.get, role.inputs)
    ]
    cell = Cell(
        name=name_of(group.args[0]),
        kind=role.kind,
        area_um2=number(group, "area"),
        inputs=role.inputs,
        output=role.output,
        truth=role.truth,
        tied=list(role.tied),
        capacitance_pf=capacitance_pf,
        arcs=[],
        setups=[] if role.kind == GATE else list(_setups(pins[role.inputs[DATA_PIN]], header)),
        powers=[],
        leakage_mw=_leakage(group, role, header).tolist(),
    )
    arcs = list(_arcs(pins[role.output], cell, header))
    for pin, name in enumerate(role.inputs):
        timed = {arc.output_edge for arc in arcs if arc.pin == pin}
        if cell.sensitive(pin).any() and len(timed) < len(_EDGES):
            raise ValueError(f"it has no delay table from {name} to {role.output}")
    return replace(cell, arcs=arcs, powers=list(_powers(pins, role, cell, header)))


def _role(group: Any, pins: dict[str, Any]) -> _Role | None:
    inputs, outputs = (
        [name for name, pin in pins.items() if text(pin, "direction") == direction]
        for direction in ("input", "output")
    )
    if (
        any(text(group, flag) == "true" for flag in _SPECIAL)
        or any(text(pg, "pg_type") == "backup_power" for pg in group.get_groups("pg_pin"))
        or any(text(pins[name], "three_state") for name in outputs)
        or any(group.get_groups(kind) for kind in ("bus", "bundle", "ff_bank"))
        or not (outputs and 0 < len(inputs) <= MAX_INPUTS)
    ):
        return None
    if gating := text(group, "clock_gating_integrated_cell"):
        return _clock_gate(pins, inputs, outputs) if gating.startswith("latch_posedge") else None
    if flops := group.get_groups("ff"):
        return _flop(flops[0], pins, inputs, outputs)
    function = text(pins[outputs[0]], "function")
    if len(outputs) > 1 or not function or any(map(group.get_groups, ("latch", "statetable"))):
        return None
    levels = _levels(inputs)
    levels[outputs[0]] = _evaluate(function, levels)
    truth = sum(int(level) << state for state, level in enumerate(levels[outputs[0]]))
    return _Role(GATE, inputs, outputs[0], levels, truth)


def _clock_gate(pins: dict[str, Any], inputs: list[str], outputs: list[str]) -> _Role | None:
    marked = [
        next((name for name, pin in pins.items() if text(pin, flag) == "true"), "")
        for flag in ("clock_gate_clock_pin", "clock_gate_enable_pin", "clock_gate_out_pin")
    ]
    if not all(marked) or len(outputs) > 1:
        return None
    rest = [name for name in inputs if name not in marked]
    ordered = [*marked[:2], *rest]
    levels = _levels([*ordered, marked[2]])
    # The latch inside follows the enable.
    levels |= {name: levels[marked[1]] for name in pins if name not in levels}
    return _Role(CLOCK_GATE, ordered, marked[2], levels, tied=(0,) * len(rest))


def _flop(ff: Any, pins: dict[str, Any], inputs: list[str], outputs: list[str]) -> _Role | None:
    clock, data = text(ff, "clocked_on").strip("() "), text(ff, "next_state").strip("()!' ")
    if clock not in inputs or data not in inputs:
        return None
    ordered = [clock, data, *(name for name in inputs if name not in (clock, data))]
    stored, *complement = map(name_of, ff.args)
    levels = _levels([*ordered, stored])
    levels |= dict.fromkeys(complement, ~levels[stored])
    levels |= {name: _evaluate(text(pins[name], "function"), levels) for name in outputs}
    stores_complement = _evaluate(text(ff, "next_state"), levels)[0]
    output = min(outputs, key=lambda name: levels[name][0] ^ stores_complement)
    inverted = bool(levels[output][0] ^ stores_complement)
    forced = _evaluate(f"({text(ff, 'clear') or 0}) | ({text(ff, 'preset') or 0})", levels)
    at_rest = int(np.argmin(forced))
    # A state's last bit is the output, which may be the complement of what is stored.
    order = np.arange(len(forced)) ^ int(levels[output][0]) << len(ordered)
    levels = {name: level[order] for name, level in levels.items()}
    tied = tuple(at_rest >> n & 1 for n in range(2, len(ordered)))
    return _Role(FLOP, ordered, output, levels, int(inverted), tied)


def _levels(names: list[str]) -> Levels:
    return {name: np.arange(1 << len(names)) >> n & 1 == 1 for n, name in enumerate(names)}


@cache
def _parsed(function: str) -> Any:
    try:
        return parse_boolean_function(function)
    except Exception as error:
        raise ValueError(f"{function!r} is not a Boolean function") from error


def _evaluate(function: str, levels: Levels) -> np.ndarray:
    def level(node: Any) -> Any:
        if node.is_Symbol:
            if node.name not in levels:
                raise ValueError(f"{function!r} names {node.name}, which is not one of its pins")
            return levels[node.name]
        if not node.args:
            return np.full_like(next(iter(levels.values())), bool(node))
        operands = list(map(level, node.args))
        return ~operands[0] if node.is_Not else _OPERATORS[node.func].reduce(operands)

    return np.asarray(level(_parsed(function)))


def _arcs(output: Any, cell: Cell, header: Header) -> Iterator[Arc]:
    for timing in output.get_groups("timing"):
        related = [name for name in text(timing, "related_pin").split() if name in cell.inputs]
        for edge, output_edge in _EDGES.items():
            delay = header.table(timing, f"cell_{edge}", header.ns)
            slew = header.table(timing, f"{edge}_transition", header.ns)
            for pin in map(cell.inputs.index, related if delay and slew else ()):
                for pin_edge in _causes(cell, pin, output_edge, text(timing, "timing_sense")):
                    yield Arc(pin, pin_edge, output_edge, delay, slew)  # type: ignore[arg-type]


def _causes(cell: Cell, pin: int, output_edge: int, sense: str) -> list[int]:
    """The edges of `pin` that make this edge of the output."""
    states = np.flatnonzero(cell.sensitive(pin)).tolist()
    if cell.kind != GATE:
        return [RISE if cell.kind == FLOP else output_edge] * bool(states)
    inversions = {"positive_unate": {0}, "negative_unate": {1}}.get(
        sense, {(cell.truth >> state ^ state >> pin) & 1 for state in states}
    )
    return [output_edge ^ inverts for inverts in sorted(inversions)]


def _setups(data: Any, header: Header) -> Iterator[Setup]:
    for timing in data.get_groups("timing"):
        for edge, code in _EDGES.items() if text(timing, "timing_type") == "setup_rising" else ():
            if table := header.table(timing, f"{edge}_constraint", header.ns):
                yield Setup(code, table)


def _shares(groups: list[Any], levels: Levels) -> np.ndarray:
    """For groups on one rail: each one's share of each state. Those without a `when` fill gaps."""
    conditions = [text(group, "when") for group in groups]
    holds = np.array([_evaluate(when or "0", levels) for when in conditions])
    holds[[not when for when in conditions]] = ~holds.any(axis=0)
    return np.asarray(holds / np.maximum(holds.sum(axis=0), 1))


def _leakage(cell: Any, role: _Role, header: Header) -> np.ndarray:
    rails = defaultdict(list)
    for group in cell.get_groups("leakage_power"):
        rails[text(group, "related_pg_pin")].append(group)
    leakage, covered = np.zeros((2, len(role.levels[role.output])))
    for groups in rails.values():
        shares = _shares(groups, role.levels)
        leakage += np.array([number(group, "value") for group in groups]) @ shares
        covered += shares.sum(axis=0)
    default = number(header.group, "default_cell_leakage_power", 0)
    return header.mw * np.where(covered, leakage, number(cell, "cell_leakage_power", default))


def _powers(pins: dict[str, Any], role: _Role, cell: Cell, header: Header) -> Iterator[Power]:
    rails = defaultdict(list)
    for name, pin in pins.items():
        for group in pin.get_groups("internal_power"):
            related = text(group, "related_pin").split() or role.inputs
            for cause in [name] if name in role.inputs else related:
                if cause in role.inputs:
                    rails[name, cause, text(group, "related_pg_pin")].append(group)
    for (name, cause, _), groups in rails.items():
        pin, at_output = role.inputs.index(cause), name != cause
        shares = _shares(groups, role.levels)
        if at_output:
            # An output that toggles has cost something, even in a state that no group names.
            shares = np.where(shares.any(axis=0), shares, 1 / len(groups)) * cell.sensitive(pin)
        for group, share in zip(groups, shares, strict=True):
            for table in _energies(group, header) if share.any() else ():
                # Half of the toggles rise, and half fall.
                yield Power(pin, at_output, name == role.output, (share / 2).tolist(), table)


def _energies(group: Any, header: Header) -> list[Table]:
    either = header.table(group, "power", header.pj)
    tables = (header.table(group, f"{edge}_power", header.pj) or either for edge in _EDGES)
    return [table for table in tables if table and np.any(table.values)]
