"""Compares hwsim's timing and power with OpenSTA's, on one netlist and one uniform activity.

    python benchmarks/opensta.py sg13g2_stdcell_typ_1p20V_25C.lib --bits 8 --array 4x4

It needs `sta` on PATH (apt install opensta), and one plain Liberty file in ns and pF. OpenSTA has
no model of the SRAMs, so their pins become ports for both tools.

Debian's OpenSTA dates from 2019, and reads internal_power in three ways that overcount. It is run
on the library as it is, and again on a copy that is `restated` to undo them.
"""

import argparse
import json
import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from liberty.parser import parse_liberty
from liberty.types import EscapedString

from hwsim.cost.sram import cacti_table
from hwsim.design import Design
from hwsim.hardware.circuit import make_circuit
from hwsim.synthesis import exports
from hwsim.synthesis.cells import Cell
from hwsim.synthesis.closure import close_timing
from hwsim.synthesis.liberty_units import name_of, text
from hwsim.synthesis.library import load_library
from hwsim.synthesis.netlist import HIGH, LOW, Netlist
from hwsim.synthesis.power import PowerModel, Switching
from hwsim.synthesis.timing import Timing

PERIOD_NS = 10
SCRIPT = """\
read_liberty cells.lib
read_verilog netlist.v
link_design {top}
read_sdc constraints.sdc
set_load 0 [get_nets *]
read_sdc constraints.sdc
set_power_activity -global -activity {activity} -duty 0.5
report_checks -digits 4
report_power -digits 5
"""


def without_srams(netlist: Netlist) -> Netlist:
    return replace(
        netlist,
        srams=[],
        input_ports=netlist.input_ports | {f"q{n}": s.outputs for n, s in enumerate(netlist.srams)},
        output_ports=netlist.output_ports
        | {"d": np.unique(np.concatenate([sram.inputs for sram in netlist.srams]))},
    )


def restated(liberty: str, flop: Cell) -> str:
    """The library with the energies that this OpenSTA must be given to charge them once."""
    library = parse_liberty(liberty)
    tied = dict(zip(flop.inputs[2:], flop.tied, strict=True))
    for cell in library.get_groups("cell"):
        for pin in cell.get_groups("pin"):
            powers = pin.get_groups("internal_power")
            for power in powers:
                cause = text(power, "related_pin") or name_of(pin.args[0])
                rivals = (p for p in powers if text(p, "related_pin") == text(power, "related_pin"))
                # It adds the default group to those with a `when`, and lets tied pins toggle.
                is_default = not power["when"] and any(rival["when"] for rival in rivals)
                if is_default or cause in tied:
                    pin.groups.remove(power)
                for name, level in tied.items() if power["when"] else ():
                    power["when"] = EscapedString(text(power, "when").replace(name, str(level)))
                # It charges each toggle for a rise and for a fall. Later releases take their mean.
                for table in power.groups:
                    table.set_array("values", table.get_array("values") / 2)
    # The writer puts attributes first, but these must follow the groups that they name.
    written = str(library)
    defaults = re.findall(r"(?m)^ *default_(?:operating_conditions|wire_load\w*) :.*\n", written)
    return written.removesuffix("}") + "".join(defaults) + "}"


def ours(netlist: Netlist, activity: float) -> dict[str, float]:
    timing = Timing(netlist, cacti_table())
    toggles, duty = np.full(netlist.nets, activity), np.full(netlist.nets, 0.5)
    toggles[netlist.clock_nets], toggles[[LOW, HIGH]], duty[[LOW, HIGH]] = 2, 0, (0, 1)
    switching = Switching(1, toggles, duty, np.zeros(0), np.zeros(0))
    energies = PowerModel(timing, cacti_table()).energies(switching, PERIOD_NS)
    leakage_mw, total_mw = energies.leakage.sum() / PERIOD_NS, np.sum(energies) / PERIOD_NS
    # OpenSTA's switching power is that of the nets that cells drive.
    charge_pj = (timing.load_pf.mean(axis=1) * toggles)[netlist.output].sum() / 2
    switching_mw = charge_pj * netlist.library.volts**2 / PERIOD_NS
    return {
        "critical_path_ns": timing.period_ns,
        "switching_mw": switching_mw,
        "leakage_mw": leakage_mw,
        "total_mw": total_mw,
    }


def opensta(netlist: Netlist, liberty: str, activity: float) -> dict[str, float]:
    files = {
        "cells.lib": liberty,
        "netlist.v": exports.verilog(netlist),
        "constraints.sdc": exports.constraints(netlist, PERIOD_NS),
        "script.tcl": SCRIPT.format(top=netlist.name, activity=activity),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_text(content, encoding="utf-8")
        command = ["sta", "-no_splash", "-exit", "script.tcl"]
        log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    [slack] = re.findall(r"(\S+)\s+slack", log)
    [watts] = re.findall(r"(?m)^Total +(\S+) +(\S+) +(\S+) +(\S+)", log)
    keys = ("internal_mw", "switching_mw", "leakage_mw", "total_mw")
    powers = {key: 1e3 * float(value) for key, value in zip(keys, watts, strict=True)}
    return {"critical_path_ns": PERIOD_NS - float(slack), **powers}


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare timing and power with OpenSTA's.")
    parser.add_argument("liberty", type=Path)
    parser.add_argument("--bits", default="8")
    parser.add_argument("--array", default="4x4")
    parser.add_argument("--activity", type=float, default=0.2, help="toggles of a net in a cycle")
    arguments = parser.parse_args()
    design = Design().with_settings({"bits": arguments.bits, "array": arguments.array})
    library, verilog = load_library(arguments.liberty), make_circuit(design, "array").verilog
    netlist = without_srams(close_timing(verilog, library, cacti_table(), None, 1).netlist)
    liberty = arguments.liberty.read_text(encoding="utf-8")
    found = {
        "library": library.name,
        "design": design.name,
        "cells": len(netlist.cell),
        "activity": arguments.activity,
        "hwsim": ours(netlist, arguments.activity),
        "opensta": opensta(netlist, liberty, arguments.activity),
        "opensta_restated": opensta(netlist, restated(liberty, library.flop), arguments.activity),
    }
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
