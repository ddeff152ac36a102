"""Takes an SRAM macro's size, ports and figures out of one `cell` group."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from hwsim.cost.technologies.sram_fit import RealMacro
from hwsim.synthesis.liberty_cells import edge_energies, evaluate, every_state
from hwsim.synthesis.liberty_syntax import AND, NOT, OR, XOR, Group, postfix
from hwsim.synthesis.liberty_units import Header, number

MAX_ADDRESS_BITS, MAX_WORD_BITS = 24, 4096
# Conditions on more pins than this are not compared.
MAX_CONDITION_PINS = 12


class _Port(NamedTuple):
    """A data bus, with the names of its address and its clock."""

    bus: Group
    address: str
    clock: str


def read_macro(cell: Group, header: Header) -> RealMacro | None:
    """None for a cell that is not a clocked RAM. A figure of 0 is one that was never filled in."""
    memory = next(iter(cell.groups("memory")), None)
    readers, writers = _ports(cell, "memory_read"), _ports(cell, "memory_write")
    if memory is None or not readers or not writers:
        return None
    # A test port shares the write drivers of a port that also reads, so it is not counted.
    addresses = {port.address for port in readers}
    ports = len(addresses) + all(port.address not in addresses for port in writers)
    writer = writers[0]
    reader = next((port for port in readers if port.address != writer.address), readers[0])
    clock = _pin(cell, reader.clock)
    figures = {
        "read_pj": _energies_pj(cell, reader.clock, writers, header)[0],
        "write_pj": _energies_pj(cell, writer.clock, writers, header)[1],
        "leakage_mw": _leakage_mw(cell, header),
        "area_um2": number(cell, "area", 0),
        "access_ns": _access_ns(reader.bus, clock, header),
    }
    return RealMacro(
        name=cell.name,
        words=1 << _width(memory, "address_width", MAX_ADDRESS_BITS),
        bits=_width(memory, "word_width", MAX_WORD_BITS),
        ports=ports,
        figures={name: value for name, value in figures.items() if value > 0},
    )


def _width(memory: Group, key: str, most: int) -> int:
    width = number(memory, key)
    if not width.is_integer() or not 1 <= width <= most:
        raise ValueError(f"{key} cannot be {width:g}: give a whole number from 1 to {most:,}")
    return int(width)


def _ports(cell: Group, kind: str) -> list[_Port]:
    ports = []
    for bus in (*cell.groups("bus"), *cell.groups("pin")):
        for access in bus.groups(kind):
            clocks = [timing.text("related_pin") for timing in _timings(bus, "_edge")]
            if clock := access.text("clocked_on").strip("()!' ") or next(iter(clocks), ""):
                ports.append(_Port(bus, access.text("address"), clock))
    return ports


def _pin(cell: Group, name: str) -> Group:
    for pin in cell.groups("pin"):
        if name in pin.names:
            return pin
    raise ValueError(f"its clock {name} is not one of its pins")


def _timings(bus: Group, kind: str) -> list[Group]:
    """Those of a bus or of its pins that have `kind` in their `timing_type`."""
    timings = (timing for pin in (bus, *bus.groups("pin")) for timing in pin.groups("timing"))
    return [timing for timing in timings if kind in timing.text("timing_type")]


def _longest_ns(timing: Group, keys: tuple[str, str], header: Header) -> float:
    """At the sharpest edge and the lightest load."""
    tables = (header.table(timing, key, header.ns) for key in keys)
    return max((table.values[0][0] for table in tables if table), default=0)


def _access_ns(bus: Group, clock: Group, header: Header) -> float:
    """From the rising edge to the word, or the least period if that is longer."""
    periods = [
        _longest_ns(timing, ("rise_constraint", "fall_constraint"), header)
        for timing in _timings(clock, "minimum_period")
    ]
    period_ns = max([header.ns * number(clock, "min_period", 0), *periods])
    slowest_ns = period_ns
    for timing in _timings(bus, "_edge"):
        delay_ns = _longest_ns(timing, ("cell_rise", "cell_fall"), header)
        if timing.text("timing_type") == "falling_edge":
            delay_ns += period_ns / 2
        slowest_ns = max(slowest_ns, delay_ns)
    return slowest_ns


def _energies_pj(
    cell: Group, clock: str, writers: list[_Port], header: Header
) -> tuple[float, float]:
    """What both edges of a clock spend, on all rails, in a read and in a write.

    Pins' names and polarities vary, so a write is known by the condition under which its data has
    a setup time. Without one, the costliest state stands for both.
    """
    setups = (t for port in writers if port.clock == clock for t in _timings(port.bus, "setup_"))
    writing = next(filter(None, (timing.text("when") for timing in setups)), "")
    states: dict[str, float] = defaultdict(float)
    for group in _pin(cell, clock).groups("internal_power"):
        tables = edge_energies(group, header)
        states[group.text("when")] += sum(table.values[0][0] for table in tables)
    writes = {when for when in states if _implies(when, writing)}
    read_pj = max((pj for when, pj in states.items() if when not in writes), default=0)
    # A costlier write also reads.
    return read_pj, min((states[when] for when in writes if states[when] > 0), default=read_pj)


def _implies(first: str, second: str) -> bool:
    if not first or not second:
        return False
    names = sorted({*postfix(first), *postfix(second)} - {NOT, XOR, AND, OR, "0", "1"})
    if not 0 < len(names) <= MAX_CONDITION_PINS:
        return False
    levels = every_state(names)
    return bool(np.all(evaluate(second, levels)[evaluate(first, levels)]))


def _leakage_mw(cell: Group, header: Header) -> float:
    """The cell's own figure, or else that of each rail in its leakiest state."""
    rails: dict[str, float] = defaultdict(float)
    for group in cell.groups("leakage_power"):
        rail = group.text("related_pg_pin")
        rails[rail] = max(rails[rail], number(group, "value"))
    return header.mw * (number(cell, "cell_leakage_power", 0) or sum(rails.values()))
