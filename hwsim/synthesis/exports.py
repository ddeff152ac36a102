"""The netlist and its constraints, in the formats that other tools read."""

import math
import re
from functools import cache

from hwsim import __version__
from hwsim.synthesis.netlist import CLOCK, Netlist, bit_names
from hwsim.synthesis.timing import OUTSIDE_LOADS


def verilog(netlist: Netlist) -> str:
    """One flat module. The SRAMs are the wrappers that `hwsim generate` writes."""
    n, names = netlist, netlist.net_names()
    lines = [f"// Mapped by hwsim {__version__}.", f"module {n.name} ({', '.join(n.ports)});"]
    for port, nets in n.ports.items():
        width = f" [{len(nets) - 1}:0]" if len(nets) > 1 else ""
        lines.append(f"  {'input' if port in n.input_ports else 'output'}{width} {port};")
    lines += [f"  wire {name};" for name in n.inner_wires()]
    for name, net in bit_names(n.output_ports).items():
        if name != names[net]:
            lines.append(f"  assign {name} = {names[net]};")

    def connection(pin: str, nets: list[int]) -> str:
        bits = ", ".join(names[net] for net in reversed(nets))
        return f".{_identifier(pin)}({bits if len(nets) == 1 else '{' + bits + '}'})"

    for name, cell, pins in n.instances():
        wires = ", ".join(connection(pin, nets) for pin, nets in pins.items())
        lines.append(f"  {_identifier(cell)} {name} ({wires});")
    return "\n".join([*lines, "endmodule\n"])


@cache
def _identifier(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else f"\\{name} "


def constraints(netlist: Netlist, period_ns: float) -> str:
    """What hwsim's own timing assumes, as SDC. Tools read its numbers in the library's units."""
    library = netlist.library
    period, edge = period_ns / library.time_unit_ns, library.edge_ns / library.time_unit_ns
    load = OUTSIDE_LOADS * library.unit_load_pf / library.load_unit_pf
    inputs = f"[get_ports {{{' '.join(_patterns(netlist))}}}]"
    clock = f"create_clock -name {CLOCK} -period {period:.6g}"
    # Logic without a clock port gets a virtual clock, which has no slew.
    if netlist.clock:
        clock += f" [get_ports {{{netlist.clock}}}]\n"
        clock += f"set_clock_transition {edge:.6g} [get_clocks {CLOCK}]"
    return (
        f"# A clock of {period_ns:.6g} ns. The units are those of the first Liberty file: "
        f"{library.time_unit_ns:g} ns and {library.load_unit_pf:g} pF.\n"
        f"{_unit_check('time', 's', 1e-9 * library.time_unit_ns)}"
        f"{_unit_check('capacitance', 'F', 1e-12 * library.load_unit_pf)}"
        f"{clock}\n"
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
    ports = {name: nets for name, nets in netlist.input_ports.items() if name != netlist.clock}
    return [f"{name}[*]" if len(nets) > 1 else name for name, nets in ports.items()]
