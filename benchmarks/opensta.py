"""Compares hwsim's timing, and with --power its power, with OpenSTA's on the exported files.

    python benchmarks/opensta.py sg13g2_stdcell_typ_1p20V_25C.lib --top array argmax --array 2x2

It prints Markdown. It needs `sta` on PATH (apt install opensta).

Debian's OpenSTA dates from 2019, and reads internal_power in three ways that overcount. For power
it is run on the library as it is, and again on a copy that is `restated` to undo them.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from measuring import show_table

from hwsim import progress
from hwsim.circuit.top_level import make_circuit
from hwsim.design import Design
from hwsim.synthesis import exports
from hwsim.synthesis.asic import srams_for
from hwsim.synthesis.cells import Cell
from hwsim.synthesis.gate_level import close_timing
from hwsim.synthesis.liberty_syntax import parse
from hwsim.synthesis.library import load_library, read_liberty
from hwsim.synthesis.netlist import HIGH, LOW
from hwsim.synthesis.power import PowerModel, Switching
from hwsim.synthesis.sram_liberty import sram_liberty
from hwsim.synthesis.timing import Timing, pin_capacitances

PERIOD_NS = 10
SCRIPT = """\
foreach file [lsort [glob cells_*.lib]] {{ read_liberty $file }}
read_liberty memories.lib
read_verilog netlist.v
link_design {top}
read_sdc constraints.sdc
report_checks -digits 5
"""
POWER_SCRIPT = """\
set_power_activity -global -activity {activity} -duty 0.5
report_power -digits 5
"""
POWER_GROUP = re.compile(r"internal_power\s*\([^)]*\)\s*\{(?:[^{}]|\{[^{}]*\})*\}")


def run_opensta(timing: Timing, libraries: list[str], more: str = "") -> str:
    """OpenSTA's log."""
    netlist = timing.netlist
    files = {f"cells_{n:03}.lib": text for n, text in enumerate(libraries)} | {
        "memories.lib": sram_liberty(timing),
        "netlist.v": exports.verilog(netlist),
        "constraints.sdc": exports.constraints(netlist, PERIOD_NS),
        "script.tcl": SCRIPT.format(top=netlist.name) + more,
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_text(content, encoding="utf-8")
        command = ["sta", "-no_splash", "-exit", "script.tcl"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def compare_paths(timing: Timing, libraries: list[str]) -> list[str]:
    """Our path, OpenSTA's, and their difference. OpenSTA's warnings go to standard error."""
    log = run_opensta(timing, libraries)
    for warning in re.findall(r"(?m)^(?:Warning|Error).*", log):
        progress.note(warning)
    slack = min(map(float, re.findall(r"(\S+)\s+slack", log)))
    ours_ns, theirs_ns = timing.period_ns, PERIOD_NS - slack * timing.netlist.library.time_unit_ns
    return [f"{ours_ns:.4f}", f"{theirs_ns:.4f}", f"{ours_ns / theirs_ns - 1:+z.3%}"]


def restated(liberty: str, flop: Cell) -> str:
    """The library with the energies that this OpenSTA must be given to charge them once."""
    tied = dict(zip(flop.inputs[2:], flop.tied, strict=True))
    return "".join(_restated_pin(part, tied) for part in re.split(r"(?=\bpin\s*\()", liberty))


def _restated_pin(text: str, tied: dict[str, int]) -> str:
    powers = {written: parse(written.encode())[0] for written in POWER_GROUP.findall(text)}
    conditional = {power.text("related_pin") for power in powers.values() if power.text("when")}

    def restate(found: re.Match[str]) -> str:
        written, power = found[0], powers[found[0]]
        related, when = power.text("related_pin"), power.text("when")
        cause = related or re.findall(r"\w+", text)[1]
        # It adds the default group to those with a `when`, and lets tied pins toggle.
        if cause in tied or (not when and related in conditional):
            return ""
        held = re.sub(r"\w+", lambda name: str(tied.get(name[0], name[0])), when)
        written = written.replace(f'"{when}"', f'"{held}"')
        # It charges each toggle for a rise and for a fall. Later releases take their mean.
        return re.sub(r"values\s*\([^)]*\)", _halved, written)

    return POWER_GROUP.sub(restate, text)


def _halved(values: re.Match[str]) -> str:
    return re.sub(r"[-\d.][-+\d.eE]*", lambda number: str(float(number[0]) / 2), values[0])


def our_power(timing: Timing, activity: float) -> dict[str, float]:
    """Without the SRAMs' own, of which OpenSTA is told nothing."""
    netlist = timing.netlist
    toggles, duty = np.full(netlist.nets, activity), np.full(netlist.nets, 0.5)
    toggles[netlist.clock_nets], toggles[[LOW, HIGH]], duty[[LOW, HIGH]] = 2, 0, (0, 1)
    accesses = np.zeros(len(netlist.srams))
    model = PowerModel(timing, srams_for(netlist.library))
    energies = model.energies(Switching(1, toggles, duty, accesses, accesses), PERIOD_NS)
    # OpenSTA's switching power is that of the nets that cells drive.
    driven = np.concatenate([netlist.output, *(sram.outputs for sram in netlist.srams)])
    pins_pf = pin_capacitances(netlist).mean(axis=2)
    charge_pj = (pins_pf * toggles[netlist.inputs])[np.isin(netlist.inputs, driven)].sum() / 2
    return {
        "switching_mw": charge_pj * netlist.library.volts**2 / PERIOD_NS,
        "leakage_mw": energies.leakage.sum() / PERIOD_NS,
        "total_mw": (energies.dynamic_logic + energies.leakage).sum() / PERIOD_NS,
    }


def opensta_power(timing: Timing, libraries: list[str], activity: float) -> dict[str, float]:
    log = run_opensta(timing, libraries, POWER_SCRIPT.format(activity=activity))
    [watts] = re.findall(r"(?m)^Total +\S+ +(\S+) +(\S+) +(\S+)", log)
    keys = ("switching_mw", "leakage_mw", "total_mw")
    return {key: 1e3 * float(value) for key, value in zip(keys, watts, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare timing and power with OpenSTA's.")
    parser.add_argument("liberty", type=Path, nargs="+")
    parser.add_argument("--top", nargs="+", default=["array"])
    parser.add_argument("--bits", default="8")
    parser.add_argument("--array", default="4x4")
    parser.add_argument("--clock-ns", type=float, help="the period to map for")
    parser.add_argument("--power", type=float, metavar="ACTIVITY", help="toggles a net and cycle")
    arguments = parser.parse_args()
    design = Design().with_settings({"bits": arguments.bits, "array": arguments.array})
    library = load_library(arguments.liberty)
    texts = [read_liberty(file).decode("utf-8", "replace") for file in arguments.liberty]
    paths, powers = [], []
    for top in arguments.top:
        verilog = make_circuit(design, top).verilog
        timing = close_timing(verilog, library, srams_for(library), arguments.clock_ns, 1)
        paths.append([top, f"{len(timing.netlist.cell):,}", *compare_paths(timing, texts)])
        if arguments.power is not None:
            corrected = [restated(text, library.flop) for text in texts]
            for tool, power in {
                "hwsim": our_power(timing, arguments.power),
                "OpenSTA": opensta_power(timing, texts, arguments.power),
                "OpenSTA, restated": opensta_power(timing, corrected, arguments.power),
            }.items():
                powers.append([f"{top}: {tool}", *(f"{mw:.3g}" for mw in power.values())])
    show_table(library.name, ["Unit", "Cells", "hwsim, ns", "OpenSTA, ns", "Difference"], paths)
    if powers:
        show_table("Power, in mW", ["", "Switching", "Leakage", "Total"], powers)


if __name__ == "__main__":
    main()
