"""Joins mapped modules into one netlist, and buffers the nets that run between them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from hwsim.errors import InputError
from hwsim.synthesis.cells import MAX_INPUTS
from hwsim.synthesis.library import FAN_OUT, Library
from hwsim.synthesis.mapping import Module, Part
from hwsim.synthesis.netlist import CLOCK, HIGH, LOW, Netlist, Place, Sram
from hwsim_rtl.verilog import Verilog

# These count as part of the module around them.
_UNCOUNTED = re.compile(r"_engine$|_repeater_")


@dataclass(frozen=True)
class Naming:
    """The clock's port, and the unit that each module counts with if not as in our circuits."""

    clock: str
    unit_of: Callable[[str], str] | None = None


OUR_NAMING = Naming(CLOCK)


def flatten(
    verilog: Verilog,
    modules: Mapping[str, Module],
    parts: Mapping[str, Part],
    library: Library,
    naming: Naming,
) -> Netlist:
    joiner = _Joiner(verilog, modules, parts, library, naming)
    ports = joiner.add(verilog.top, ())
    first, second = np.concatenate(joiner.joins, axis=1)
    links = coo_array((np.ones(len(first)), (first, second)), (joiner.nets, joiner.nets))
    # Components are numbered in the order of their first nets, so the constants keep theirs.
    nets, merged = connected_components(links, directed=False)
    rows, is_input = np.concatenate(joiner.rows), {p.name: p.is_input for p in verilog.ports}
    netlist = Netlist(
        name=verilog.top,
        library=library,
        nets=joiner.nets,
        cell=rows[:, 0],
        place=np.repeat(np.arange(len(joiner.rows)), list(map(len, joiner.rows))),
        output=rows[:, 1],
        inputs=rows[:, 2:],
        places=joiner.places,
        input_ports={name: ports[name] for name in is_input if is_input[name]},
        output_ports={name: ports[name] for name in is_input if not is_input[name]},
        srams=joiner.srams,
        signals=joiner.signals,
        clock=naming.clock,
        initial=joiner.initial,
    )
    netlist = _swept(_renumbered(netlist, merged, nets))
    if not len(netlist.cell):
        raise InputError(f"no logic of {verilog.top} reaches an output: check its connections")
    return _buffered(netlist)


class _Joiner:
    def __init__(
        self,
        verilog: Verilog,
        modules: Mapping[str, Module],
        parts: Mapping[str, Part],
        library: Library,
        naming: Naming,
    ) -> None:
        self._memories = {memory.module: memory for memory in verilog.memories}
        self._modules, self._parts, self._unit_of = modules, parts, naming.unit_of
        self._tables = {name: _table(part, library) for name, part in parts.items()}
        self._top = verilog.top.partition("_")[2]
        self.nets = HIGH + 1
        self.rows: list[np.ndarray] = []
        self.joins: list[np.ndarray] = [np.zeros((2, 0), int)]
        self.places: list[Place] = []
        self.srams: list[Sram] = []
        self.signals: dict[int, str] = {}
        self.initial: dict[int, int] = {}

    def add(self, module: str, path: tuple[str, ...]) -> dict[str, np.ndarray]:
        """Give one use of `module` nets of its own. Returns those of its ports."""
        part, rows, offset = self._parts[module], self._tables[module].copy(), self.nets

        def own(nets: list[int] | np.ndarray) -> np.ndarray:
            local = np.asarray(nets, int)
            self.nets = max(self.nets, offset + int(local.max(initial=0)) + 1)
            return np.where(local > HIGH, local + offset, local)

        rows[:, 1:] = own(rows[:, 1:])
        self.rows.append(rows)
        unit = self._unit_of(module) if self._unit_of else _unit(path, self._top)
        self.places.append(Place(".".join(path), module, unit))
        self.initial |= {output + offset: level for output, level in part.initial}
        for name, (_, output, *_) in part.clocked.items():
            self.signals[output + offset] = ".".join((*path, name))
        ports = {name: own(nets) for name, nets in part.ports.items()}
        wired = {
            name: {pin: own(nets) for pin, nets in pins.items()}
            for name, (_, pins) in part.instances.items()
        }
        for name, pins in wired.items():
            child = self._modules[module].children[part.instances[name][0]]
            inner = path if name == "core" else (*path, name)
            if memory := self._memories.get(child):
                self.srams.append(Sram(".".join(inner), unit, memory, pins))
                continue
            for pin, nets in self.add(child, inner).items():
                if len(pins.get(pin, ())):
                    self.joins.append(np.stack([pins[pin], nets]))
        return ports


def _table(part: Part, library: Library) -> np.ndarray:
    """A row for each cell: its place in the library, its output and its inputs."""
    clocked = ([*row, *library.cells[row[0]].tied] for row in part.clocked.values())
    rows = [row + [LOW] * (2 + MAX_INPUTS - len(row)) for row in (*part.gates, *clocked)]
    return np.array(rows, int).reshape(-1, 2 + MAX_INPUTS)


_COUNTED_WITH = {"burst_writer": "dma", "weight_sram": "dma"}


def _unit(path: tuple[str, ...], top: str) -> str:
    """In the accelerator, `datapath` is the engines without their units. Columns count together."""
    names = [_COUNTED_WITH.get(name, name) for name in path if not _UNCOUNTED.search(name)]
    own = "datapath" if top == "accelerator" else top
    return re.sub(r"_\d+$", "s", names[0]) if names else own


def _renumbered(netlist: Netlist, number: np.ndarray, nets: int) -> Netlist:
    def ports(pins: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: number[each] for name, each in pins.items()}

    return replace(
        netlist,
        nets=nets,
        output=number[netlist.output],
        inputs=number[netlist.inputs],
        input_ports=ports(netlist.input_ports),
        output_ports=ports(netlist.output_ports),
        srams=[replace(sram, pins=ports(sram.pins)) for sram in netlist.srams],
        signals={int(number[net]): name for net, name in netlist.signals.items()},
        initial={int(number[net]): level for net, level in netlist.initial.items()},
    )


def _swept(netlist: Netlist) -> Netlist:
    """Without the cells and nets that no port and no SRAM depends on."""
    n = netlist
    pins = (nets for sram in n.srams for nets in sram.pins.values())
    roots = np.concatenate([[HIGH], *n.input_ports.values(), *n.output_ports.values(), *pins])
    readers = np.concatenate([np.repeat(n.output, MAX_INPUTS), np.full(len(roots), LOW)])
    read = np.concatenate([n.inputs.ravel(), roots])
    needs = coo_array((np.ones(len(read)), (readers, read)), (n.nets, n.nets)).tocsr()
    live = np.zeros(n.nets, bool)
    live[breadth_first_order(needs, LOW, return_predecessors=False)] = True
    kept = live[n.output]
    swept = replace(
        n,
        **{key: getattr(n, key)[kept] for key in ("cell", "place", "output", "inputs")},
        signals={net: name for net, name in n.signals.items() if live[net]},
        initial={net: level for net, level in n.initial.items() if live[net]},
    )
    return _renumbered(swept, np.cumsum(live) - 1, int(live.sum()))


def _buffered(netlist: Netlist) -> Netlist:
    """ABC limits fan-out within a module. Here a net that feeds many modules gets its tree."""
    n, inputs = netlist, netlist.inputs.copy()
    fan_out = np.bincount(inputs.ravel(), minlength=n.nets)
    fan_out[[LOW, HIGH, *n.clock_nets]] = 0
    cells, pins = np.nonzero((fan_out > FAN_OUT)[inputs])
    if not len(cells):
        return n
    order = np.argsort(inputs[cells, pins], kind="stable")
    cells, pins = cells[order], pins[order]
    sources = inputs[cells, pins]
    # Each buffer takes an even share of its net's pins, and neighbours stay together.
    rank = np.arange(len(sources)) - np.searchsorted(sources, sources)
    buffers = np.ceil(fan_out[sources] / FAN_OUT).astype(int)
    share = rank * buffers // fan_out[sources]
    starts = (rank == 0) | (share != np.roll(share, 1))
    inputs[cells, pins] = n.nets + np.cumsum(starts) - 1
    count = int(starts.sum())
    added = np.full((count, MAX_INPUTS), LOW)
    added[:, 0] = sources[starts]
    return _buffered(
        replace(
            n,
            nets=n.nets + count,
            cell=np.append(n.cell, np.full(count, n.library.cells.index(n.library.buffer))),
            place=np.append(n.place, n.place[cells[starts]]),
            output=np.append(n.output, n.nets + np.arange(count)),
            inputs=np.concatenate([inputs, added]),
        )
    )
