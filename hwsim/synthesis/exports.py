"""The netlist, its constraints and its activity, in the formats that other tools read."""

import math
import re
from typing import TextIO

import numpy as np

from hwsim import __version__
from hwsim.synthesis.netlist import CLOCK, HIGH, Netlist
from hwsim.synthesis.power import Switching
from hwsim.synthesis.timing import OUTSIDE_LOADS


def verilog(netlist: Netlist) -> str:
    """One flat module. The SRAMs are the wrappers that `hwsim generate` writes."""
    n, names = netlist, netlist.net_names()
    ports = n.input_ports | n.output_ports
    lines = [f"// Mapped by hwsim {__version__}.", f"module {n.name} ({', '.join(ports)});"]
    for port, nets in ports.items():
        width = f" [{len(nets) - 1}:0]" if len(nets) > 1 else ""
        lines.append(f"  {'input' if port in n.input_ports else 'output'}{width} {port};")
    lines += [f"  wire {name};" for net, name in enumerate(names) if name == f"n{net}"]
    for port, nets in n.output_ports.items():
        for bit, net in enumerate(nets.tolist()):
            if (name := f"{port}[{bit}]" if len(nets) > 1 else port) != names[net]:
                lines.append(f"  assign {name} = {names[net]};")
    cells = [
        (_identifier(cell.name), [_identifier(pin) for pin in (cell.output, *cell.inputs)])
        for cell in n.library.cells
    ]
    for number, (cell, *nets) in enumerate(np.column_stack([n.cell, n.output, n.inputs]).tolist()):
        name, pins = cells[cell]
        wires = ", ".join(f".{pin}({names[net]})" for pin, net in zip(pins, nets, strict=False))
        lines.append(f"  {name} g{number} ({wires});")
    for sram in n.srams:
        wires = ", ".join(
            f".{pin}({{{', '.join(names[net] for net in nets[::-1])}}})"
            for pin, nets in sram.pins.items()
        )
        lines.append(f"  {sram.memory.module} {sram.path.replace('.', '_')} ({wires});")
    return "\n".join([*lines, "endmodule\n"])


def _identifier(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else f"\\{name} "


def constraints(netlist: Netlist, period_ns: float) -> str:
    """What hwsim's own timing assumes, as SDC. Tools read its numbers in the library's units."""
    library = netlist.library
    period, edge = period_ns / library.time_unit_ns, library.edge_ns / library.time_unit_ns
    load = OUTSIDE_LOADS * library.unit_load_pf / library.load_unit_pf
    inputs = f"[get_ports {{{' '.join(_patterns(netlist))}}}]"
    return (
        f"# A clock of {period_ns:.6g} ns. The units are those of the first Liberty file: "
        f"{library.time_unit_ns:g} ns and {library.load_unit_pf:g} pF.\n"
        f"{_unit_check('time', 's', 1e-9 * library.time_unit_ns)}"
        f"{_unit_check('capacitance', 'F', 1e-12 * library.load_unit_pf)}"
        f"create_clock -name {CLOCK} -period {period:.6g} [get_ports {CLOCK}]\n"
        f"set_clock_transition {edge:.6g} [get_clocks {CLOCK}]\n"
        f"set_input_delay -clock {CLOCK} 0 {inputs}\n"
        f"set_input_transition {edge:.6g} [all_inputs]\n"
        f"set_output_delay -clock {CLOCK} 0 [all_outputs]\n"
        "# No wires: this overrides the library's wire load. Remove it for placement.\n"
        "set_load 0 [get_nets *]\n"
        f"set_load {load:.6g} [all_outputs]\n"
    )


def _unit_check(quantity: str, symbol: str, size: float) -> str:
    """`set_units` converts nothing: it only has the tool check. OpenSTA's cannot say 10ps."""
    for prefix, scale in (("u", 1e-6), ("n", 1e-9), ("p", 1e-12), ("f", 1e-15)):
        if math.isclose(size, scale):
            return f"set_units -{quantity} {prefix}{symbol}\n"
    return ""


def _patterns(netlist: Netlist) -> list[str]:
    ports = netlist.input_ports.items()
    return [f"{name}[*]" if len(nets) > 1 else name for name, nets in ports if name != CLOCK]


def _half_period_ps(period_ns: float) -> int:
    return max(round(500 * period_ns), 1)


def saif(netlist: Netlist, switching: Switching, period_ns: float) -> str:
    period_ps = 2 * _half_period_ps(period_ns)
    duration_ps = switching.cycles * period_ps
    high_ps = np.rint(switching.high_cycles * period_ps).astype(np.int64).tolist()
    nets = list(zip(netlist.net_names(), high_ps, switching.toggles.tolist(), strict=True))
    entries = "".join(
        f"    ({re.escape(name)} (T0 {duration_ps - high}) (T1 {high}) (TX 0) (TC {count}))\n"
        for name, high, count in nets[HIGH + 1 :]
    )
    return (
        f'(SAIFILE\n(SAIFVERSION "2.0")\n(DIRECTION "backward")\n(DESIGN "{netlist.name}")\n'
        f'(PROGRAM_NAME "hwsim")\n(VERSION "{__version__}")\n(DIVIDER / )\n(TIMESCALE 1 ps)\n'
        f"(DURATION {duration_ps})\n(INSTANCE {netlist.name}\n  (NET\n{entries}  )\n)\n)\n"
    )


class VcdRecorder:
    """A simulator's observer. Every net changes at the start of a cycle, and clocks at its middle.

    A run has millions of changes, so each cycle's are looked up and joined in one step.
    """

    def __init__(self, file: TextIO, netlist: Netlist, period_ns: float) -> None:
        self._file, self._half_ps, self._now_ps = file, _half_period_ps(period_ns), 0
        self._clocks, self._ticked = netlist.clock_nets, np.zeros(len(netlist.clock_nets), np.uint8)
        self._before = np.full(netlist.nets, 2, np.uint8)
        codes = [f"{net:x}" for net in range(netlist.nets)]
        self._changes = np.array([[f"{level}{code}\n" for code in codes] for level in "01"], object)
        self._changes[:, : HIGH + 1] = ""
        file.write(f"$version hwsim {__version__} $end\n$timescale 1 ps $end\n")
        file.write(f"$scope module {netlist.name} $end\n")
        for code, name in list(zip(codes, netlist.net_names(), strict=True))[HIGH + 1 :]:
            file.write(f"$var wire 1 {code} {name.replace('[', ' [')} $end\n")
        file.write("$upscope $end\n$enddefinitions $end\n")

    def __call__(self, levels: np.ndarray, ticking: np.ndarray) -> None:
        now = levels.copy()
        for clocks in (self._ticked, 0):
            now[self._clocks] = clocks
            changed = np.flatnonzero(now != self._before)
            self._file.write(f"#{self._now_ps}\n{''.join(self._changes[now[changed], changed])}")
            self._before[:], self._now_ps = now, self._now_ps + self._half_ps
        self._ticked = ticking
