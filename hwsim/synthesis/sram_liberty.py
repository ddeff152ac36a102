"""The SRAMs as Liberty cells with the timing that hwsim assumes, for another timing tool."""

from hwsim.synthesis.cells import FALL, RISE, Tables
from hwsim.synthesis.library import Library
from hwsim.synthesis.netlist import CLOCK, Sram
from hwsim.synthesis.timing import OUTSIDE_LOADS, Timing


def sram_liberty(timing: Timing) -> str:
    """In the cell library's units and thresholds, so that the files may be read in any order."""
    netlist, library = timing.netlist, timing.netlist.library
    srams = {sram.memory.module: sram for sram in netlist.srams}.values()
    widths = sorted({len(nets) for sram in srams for nets in sram.pins.values()})
    time_unit = "1ns" if library.time_unit_ns == 1 else f"{1e3 * library.time_unit_ns:g}ps"
    load_unit = "1, pf" if library.load_unit_pf == 1 else f"{1e3 * library.load_unit_pf:g}, ff"
    lines = [
        "/* Estimates of the SRAMs' timing, with no power. Replace them with your macros'. */",
        f"library ({netlist.name}_memories) {{",
        "delay_model : table_lookup;",
        f'time_unit : "{time_unit}";',
        f"capacitive_load_unit ({load_unit});",
        f"nom_voltage : {library.volts:g};",
        *(f"{key} : {value:g};" for key, value in library.thresholds.items()),
        "lu_table_template (setup) { variable_1 : constrained_pin_transition;",
        f"  index_1 ({_times(_setup_slews_ns(library), library)}); }}",
        *map(_bus_type, widths),
        *(_cell(sram, timing.access_ns(sram), library) for sram in srams),
    ]
    return "\n".join([*lines, "}\n"])


def _bus_type(width: int) -> str:
    return (
        f"type (bits_{width}) {{ base_type : array; data_type : bit; bit_width : {width}; "
        f"bit_from : {width - 1}; bit_to : 0; }}"
    )


def _cell(sram: Sram, access_ns: float, library: Library) -> str:
    load = OUTSIDE_LOADS * library.unit_load_pf / library.load_unit_pf
    lines = [f"cell ({sram.memory.module}) {{"]
    for name, nets in sram.pins.items():
        if len(nets) > 1:
            lines.append(f"  bus ({name}) {{ bus_type : bits_{len(nets)};")
        else:
            lines.append(f"  pin ({name}) {{")
        if name == CLOCK:
            lines.append("    direction : input; clock : true; }")
        elif name == "read_data":
            lines.append(f"    direction : output;\n{_access(access_ns, library)} }}")
        else:
            lines.append(f"    direction : input; capacitance : {load:.6g};\n{_setup(library)} }}")
    return "\n".join([*lines, "}"])


def _access(access_ns: float, library: Library) -> str:
    lines = [f'    timing () {{ related_pin : "{CLOCK}"; timing_type : rising_edge;']
    for edge in ("rise", "fall"):
        for key, ns in ((f"cell_{edge}", access_ns), (f"{edge}_transition", library.edge_ns)):
            lines.append(f"      {key} (scalar) {{ values ({_times([ns], library)}); }}")
    return "\n".join(lines) + " }"


def _setup(library: Library) -> str:
    """The flip-flop's setup time, at the slew of the ideal clock."""
    lines = [f'    timing () {{ related_pin : "{CLOCK}"; timing_type : setup_rising;']
    slews_ns = _setup_slews_ns(library)
    for edge, word in ((RISE, "rise"), (FALL, "fall")):
        tables = [setup.time for setup in library.flop.setups if setup.edge == edge]
        if tables:
            numbers = [[n] for n in range(len(tables))]
            times = Tables(tables).at(numbers, slews_ns, library.edge_ns).max(axis=0).tolist()
            lines.append(
                f"      {word}_constraint (setup) {{ values ({_times(times, library)}); }}"
            )
    return "\n".join(lines) + " }"


def _setup_slews_ns(library: Library) -> list[float]:
    return sorted({slew for setup in library.flop.setups for slew in setup.time.down}) or [0, 1]


def _times(times_ns: list[float], library: Library) -> str:
    return '"' + ", ".join(f"{ns / library.time_unit_ns:.6g}" for ns in times_ns) + '"'
