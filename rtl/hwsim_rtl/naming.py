"""Names for the instances, ports and wires of a netlist, which a waveform's reader can follow.

Amaranth names a port after whichever signal it meets first, and tells equal names apart by a count
of all that came before. Here a name depends only on the module that it is in:

- A module's own signal keeps its name. A second of the same name gets `__2`, in order of creation.
- Any other begins with the instance that it belongs to, as in `norm__job__ready`.
- A port that carries only a part of a signal ends in that field's name, or in its bits.

Amaranth has no public way to this, so this file alone works on its netlist.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from amaranth import Fragment, Signal, Value
from amaranth.back import rtlil
from amaranth.hdl import _ast, _ir
from amaranth.lib import wiring

Path = tuple[str, ...]


class _Rank(IntEnum):
    """Of the signals that are the same wire, the first in this order names it."""

    OWN_PORT = 0
    OWN = 1
    SOURCE = 2
    SINK = 3


class _Owner(NamedTuple):
    path: Path
    # The signal's flow in its component's signature, or None if it is no part of one.
    flow: Any = None


def convert(
    fragment: Fragment, name: str, ports: Sequence[Any], placed: Sequence[Any]
) -> tuple[str, list[Path]]:
    """The RTLIL of a module, and the path within it of each of the `placed` parts."""
    design = fragment.prepare(ports=ports, hierarchy=(name,))
    netlist = _ir.build_netlist(design)
    instances = [netlist.cells[_first_output(netlist, part).cell] for part in placed]
    for cell in instances:
        cell.name = _given(cell.name)
    for module in netlist.modules:
        module.name = tuple(map(_given, module.name))
    paths = [(*netlist.modules[cell.module_idx].name, cell.name) for cell in instances]
    owners = _owners(design, dict(zip(placed, paths, strict=True)))
    everything = [*paths, *(module.name for module in netlist.modules)]
    for module in netlist.modules:
        _rename(netlist, module, owners, {p[-1] for p in everything if p[:-1] == module.name})
    return _rtlil(netlist), [path[1:] for path in paths]


def _given(name: str) -> str:
    """Without the number that Amaranth adds to a name which is taken."""
    return name.partition("$")[0] or "unnamed"


def _members(component: Any) -> Iterator[tuple[Any, Any]]:
    for _, member, value in component.signature.flatten(component):
        if isinstance(signal := Value.cast(value), Signal):
            yield signal, member.flow


def _first_output(netlist: Any, part: Any) -> Any:
    return next(netlist.signals[signal][0] for signal, flow in _members(part) if flow == wiring.Out)


def _owners(design: Any, placed: dict[Any, Path]) -> Any:
    """For each signal, the component that has it as a port, or else the module that drives it."""
    owners, components = _ast.SignalDict(), dict(placed)
    for fragment, info in design.fragments.items():
        path = tuple(map(_given, info.name))
        for statements in fragment.statements.values():
            for signal in statements._lhs_signals():
                owners[signal] = _Owner(path)
        for origin in fragment.origins or ():
            if isinstance(origin, wiring.Component):
                components[origin] = path
    for component, path in components.items():
        for signal, flow in _members(component):
            owners[signal] = _Owner(path, flow)
    # The clock and the reset are every module's own.
    for domain in design.fragment.domains.values():
        if domain.rst is not None:
            owners.pop(domain.rst, None)
    return owners


def _rename(netlist: Any, module: Any, owners: Any, taken: set[str]) -> None:
    """`taken` starts as the names of the module's instances."""

    def unique(name: str) -> str:
        chosen, count = name, 1
        while chosen in taken:
            count += 1
            chosen = f"{name}__{count}"
        taken.add(chosen)
        return chosen

    def rank(signal: Any) -> _Rank:
        path, flow = owners.get(signal, _Owner(module.name))
        if path == module.name:
            return _Rank.OWN if flow is None else _Rank.OWN_PORT
        return _Rank.SINK if flow == wiring.In else _Rank.SOURCE

    is_top = module.parent is None
    if is_top:
        taken.update(module.ports)
    names, wires = _ast.SignalDict(), dict[Any, str]()
    for signal in sorted(module.signal_names, key=lambda signal: (rank(signal), signal.duid)):
        nets, name = netlist.signals[signal], _given(signal.name)
        if is_top and module.signal_names[signal] in module.ports:
            names[signal] = module.signal_names[signal]
        elif rank(signal) <= _Rank.OWN:
            names[signal] = unique(name)
        elif nets not in wires:
            names[signal] = unique(f"{owners[signal].path[-1]}__{name}")
        if signal in names:
            wires.setdefault(nets, names[signal])
    module.signal_names = names
    if not is_top:
        ports = module.ports.values()
        named = ((wires.get(n) or unique(_part(netlist, names, n)), (n, flow)) for n, flow in ports)
        module.ports = dict(named)


def _part(netlist: Any, names: Any, nets: Any) -> str:
    """The name of a port that is no whole signal, after a signal that has its first bit."""
    holders = [signal for signal in names if nets[0] in netlist.signals[signal]]
    for signal in holders:
        for path, field in netlist.signal_fields[signal].items():
            if field.value == nets:
                return "__".join([names[signal], *map(str, path)])
    whole = netlist.signals[holders[0]]
    bits = [whole.index(net) for net in nets if net in whole]
    part = f"bit_{bits[0]}" if len(bits) == 1 else f"bits_{bits[-1]}_to_{bits[0]}"
    return f"{names[holders[0]]}__{part}"


def _rtlil(netlist: Any) -> str:
    """As `rtlil.convert_fragment` does once it has a netlist."""
    design, empty = rtlil.Design(emit_src=False), rtlil.EmptyModuleChecker(netlist)
    for index, module in enumerate(netlist.modules):
        if not empty.is_empty(index):
            written = design.module(".".join(module.name))
            rtlil.ModuleEmitter(written, netlist, module, _ast.SignalDict(), empty).emit()
    return str(design)
