"""Takes what the mapper can use out of one `cell` group."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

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
from hwsim.synthesis.liberty_syntax import AND, NOT, OR, XOR, Group, postfix
from hwsim.synthesis.liberty_units import Header, number, numbers

_SPECIAL = ("dont_use", "pad_cell", "is_isolation_cell", "is_level_shifter", "always_on")
_EDGES = {"rise": RISE, "fall": FALL}
_OPERATORS = {AND: np.logical_and, OR: np.logical_or, XOR: np.logical_xor}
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


def read_cell(group: Group, header: Header) -> Cell | None:
    """None for a cell that is not a plain gate, a rising-edge flop or a clock gate."""
    pins = {name: pin for pin in group.groups("pin") for name in pin.names}
    role = _role(group, pins)
    if role is None:
        return None
    inputs = [pins[name] for name in role.inputs]
    cell = Cell(
        name=group.name,
        kind=role.kind,
        area_um2=number(group, "area"),
        inputs=role.inputs,
        output=role.output,
        truth=role.truth,
        tied=list(role.tied),
        capacitance_pf=[[_capacitance(pin, edge, header) for edge in _EDGES] for pin in inputs],
        max_capacitance_pf=[
            [_max_capacitance(pin, edge, header) for edge in _EDGES] for pin in inputs
        ],
        arcs=[],
        setups=[] if role.kind == GATE else list(_setups(inputs[DATA_PIN], header)),
        powers=[],
        leakage_mw=_leakage(group, role, header).tolist(),
    )
    arcs = list(_arcs(pins[role.output], cell, header))
    for pin, name in enumerate(role.inputs):
        timed = {arc.output_edge for arc in arcs if arc.pin == pin}
        if cell.sensitive(pin).any() and len(timed) < len(_EDGES):
            raise ValueError(f"it has no delay table from {name} to {role.output}")
    return replace(cell, arcs=arcs, powers=list(_powers(pins, role, cell, header)))


def _capacitance(pin: Group, edge: str, header: Header) -> float:
    either = number(pin, "capacitance", number(header.group, "default_input_pin_cap", 0))
    return header.pf * number(pin, f"{edge}_capacitance", either)


def _max_capacitance(pin: Group, edge: str, header: Header) -> float:
    key = f"{edge}_capacitance_range"
    if not pin.text(key):
        return _capacitance(pin, edge, header)
    ends = numbers(pin.text(key), key)
    if len(ends) != 2 or ends[1] < 0:
        raise ValueError(f"{key} cannot be {pin.text(key)!r}")
    return header.pf * float(ends[1])


def _role(group: Group, pins: dict[str, Group]) -> _Role | None:
    inputs, outputs = (
        [name for name, pin in pins.items() if pin.text("direction") == direction]
        for direction in ("input", "output")
    )
    if (
        any(group.text(flag) == "true" for flag in _SPECIAL)
        or any(pg.text("pg_type") == "backup_power" for pg in group.groups("pg_pin"))
        or any(pins[name].text("three_state") for name in outputs)
        or any(group.groups(kind) for kind in ("bus", "bundle", "ff_bank"))
        or not (outputs and 0 < len(inputs) <= MAX_INPUTS)
    ):
        return None
    if gating := group.text("clock_gating_integrated_cell"):
        return _clock_gate(pins, inputs, outputs) if gating.startswith("latch_posedge") else None
    if flops := group.groups("ff"):
        return _flop(flops[0], pins, inputs, outputs)
    function = pins[outputs[0]].text("function")
    if len(outputs) > 1 or not function or any(map(group.groups, ("latch", "statetable"))):
        return None
    levels = every_state(inputs)
    levels[outputs[0]] = evaluate(function, levels)
    truth = sum(int(level) << state for state, level in enumerate(levels[outputs[0]]))
    return _Role(GATE, inputs, outputs[0], levels, truth)


def _clock_gate(pins: dict[str, Group], inputs: list[str], outputs: list[str]) -> _Role | None:
    marked = [
        next((name for name, pin in pins.items() if pin.text(flag) == "true"), "")
        for flag in ("clock_gate_clock_pin", "clock_gate_enable_pin", "clock_gate_out_pin")
    ]
    if len(set(marked[:2]) & set(inputs)) < 2 or outputs != marked[2:]:
        return None
    rest = [name for name in inputs if name not in marked]
    ordered = [*marked[:2], *rest]
    levels = every_state([*ordered, marked[2]])
    # The latch inside follows the enable.
    levels |= {name: levels[marked[1]] for name in pins if name not in levels}
    return _Role(CLOCK_GATE, ordered, marked[2], levels, tied=(0,) * len(rest))


def _flop(ff: Group, pins: dict[str, Group], inputs: list[str], outputs: list[str]) -> _Role | None:
    clock, data = ff.text("clocked_on").strip("() "), ff.text("next_state").strip("()!' ")
    if clock not in inputs or data not in inputs or clock == data:
        return None
    ordered = [clock, data, *(name for name in inputs if name not in (clock, data))]
    if not ff.names:
        raise ValueError("its ff group names no state")
    stored, *complement = ff.names
    levels = every_state([*ordered, stored])
    levels |= dict.fromkeys(complement, ~levels[stored])
    levels |= {name: evaluate(pins[name].text("function"), levels) for name in outputs}
    stores_complement = evaluate(ff.text("next_state"), levels)[0]
    output = min(outputs, key=lambda name: levels[name][0] ^ stores_complement)
    inverted = bool(levels[output][0] ^ stores_complement)
    forced = evaluate(f"({ff.text('clear') or 0}) | ({ff.text('preset') or 0})", levels)
    at_rest = int(np.argmin(forced))
    # A state's last bit is the output, which may be the complement of what is stored.
    order = np.arange(len(forced)) ^ int(levels[output][0]) << len(ordered)
    levels = {name: level[order] for name, level in levels.items()}
    tied = tuple(at_rest >> n & 1 for n in range(2, len(ordered)))
    return _Role(FLOP, ordered, output, levels, int(inverted), tied)


def every_state(names: list[str]) -> Levels:
    return {name: np.arange(1 << len(names)) >> n & 1 == 1 for n, name in enumerate(names)}


def evaluate(function: str, levels: Levels) -> np.ndarray:
    states = len(next(iter(levels.values())))
    stack: list[np.ndarray] = []
    for token in postfix(function):
        if token == NOT:
            stack.append(~stack.pop())
        elif token in _OPERATORS:
            stack.append(_OPERATORS[token](stack.pop(), stack.pop()))
        elif token in levels:
            stack.append(levels[token])
        elif token in ("0", "1"):
            stack.append(np.full(states, token == "1"))
        else:
            raise ValueError(f"{function!r} names {token}, which is not one of its pins")
    return stack.pop()


def _related_pins(group: Group) -> list[str]:
    return list(dict.fromkeys(group.text("related_pin").split()))


def _arcs(output: Group, cell: Cell, header: Header) -> Iterator[Arc]:
    for timing in output.groups("timing"):
        related = [name for name in _related_pins(timing) if name in cell.inputs]
        for edge, output_edge in _EDGES.items():
            delay = header.table(timing, f"cell_{edge}", header.ns)
            slew = header.table(timing, f"{edge}_transition", header.ns)
            if delay is None or slew is None:
                continue
            for pin in map(cell.inputs.index, related):
                for pin_edge in _causes(cell, pin, output_edge, timing.text("timing_sense")):
                    yield Arc(pin, pin_edge, output_edge, delay, slew)


def _causes(cell: Cell, pin: int, output_edge: int, sense: str) -> list[int]:
    """The edges of `pin` that make this edge of the output."""
    states = np.flatnonzero(cell.sensitive(pin)).tolist()
    if cell.kind != GATE:
        if not states:
            return []
        return [RISE if cell.kind == FLOP else output_edge]
    inversions = {"positive_unate": {0}, "negative_unate": {1}}.get(
        sense, {(cell.truth >> state ^ state >> pin) & 1 for state in states}
    )
    return [output_edge ^ inverts for inverts in sorted(inversions)]


def _setups(data: Group, header: Header) -> Iterator[Setup]:
    for timing in data.groups("timing"):
        if timing.text("timing_type") != "setup_rising":
            continue
        for edge, code in _EDGES.items():
            if table := header.table(timing, f"{edge}_constraint", header.ns):
                yield Setup(code, table)


def _shares(groups: list[Group], levels: Levels) -> np.ndarray:
    """For groups on one rail: each one's share of each state. Those without a `when` fill gaps."""
    conditions = [group.text("when") for group in groups]
    holds = np.array([evaluate(when or "0", levels) for when in conditions])
    holds[[not when for when in conditions]] = ~holds.any(axis=0)
    return np.asarray(holds / np.maximum(holds.sum(axis=0), 1))


def _leakage(cell: Group, role: _Role, header: Header) -> np.ndarray:
    rails = defaultdict(list)
    for group in cell.groups("leakage_power"):
        rails[group.text("related_pg_pin")].append(group)
    leakage, covered = np.zeros((2, len(role.levels[role.output])))
    for groups in rails.values():
        shares = _shares(groups, role.levels)
        leakage += np.array([number(group, "value") for group in groups]) @ shares
        covered += shares.sum(axis=0)
    default = number(header.group, "default_cell_leakage_power", 0)
    return header.mw * np.where(covered, leakage, number(cell, "cell_leakage_power", default))


def _powers(pins: dict[str, Group], role: _Role, cell: Cell, header: Header) -> Iterator[Power]:
    rails = defaultdict(list)
    for name in pins:
        for group in pins[name].groups("internal_power"):
            causes = _related_pins(group) or role.inputs
            if name in role.inputs:
                causes = [name]
            for cause in causes:
                if cause in role.inputs:
                    rails[name, cause, group.text("related_pg_pin")].append(group)
    for (name, cause, _), groups in rails.items():
        pin, at_output = role.inputs.index(cause), name != cause
        shares = _shares(groups, role.levels)
        if at_output:
            # An output that toggles has cost something, even in a state that no group names.
            shares = np.where(shares.any(axis=0), shares, 1 / len(groups)) * cell.sensitive(pin)
        for group, share in zip(groups, shares, strict=True):
            if not share.any():
                continue
            for table in edge_energies(group, header):
                # Half of the toggles rise, and half fall.
                yield Power(pin, at_output, name == role.output, (share / 2).tolist(), table)


def edge_energies(group: Group, header: Header) -> list[Table]:
    either = header.table(group, "power", header.pj)
    tables = (header.table(group, f"{edge}_power", header.pj) or either for edge in _EDGES)
    return [table for table in tables if table and np.any(table.values)]
