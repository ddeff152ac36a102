"""The exported netlist and constraints, in OpenSTA."""

import re
import subprocess
from dataclasses import replace

import pytest

import hwsim
from hwsim import Design
from hwsim.circuit.top_level import make_circuit
from hwsim.export.rendering import render
from tests.equivalence.test_rtl_accelerator import MACHINE
from tests.tiny_library import NANO, PICO, Units, liberty

DESIGN = Design().with_settings({"bits": 3, "array": "2x2", "clock_mhz": 250})
TENS = Units('"10ps"; capacitive_load_unit (10, ff); leakage_power_unit : "1nW"', 100, 100, 1, 1)
DERATED = NANO._replace(header=NANO.header + "; slew_derate_from_library : 0.5")


def opensta(folder, libraries, top, commands):
    """Its log, which must hold no complaint."""
    script = [f"read_liberty {name}" for name in libraries]
    script += [f"read_verilog {top}_mapped.v", f"link_design {top}", *commands]
    (folder / "script.tcl").write_text("\n".join([*script, ""]))
    command = ["sta", "-no_splash", "-exit", "script.tcl"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    log = done.stdout + done.stderr
    assert not re.findall(r"(?:Warning|Error).*", log)
    return log


@pytest.mark.parametrize(
    ("units", "options"),
    [
        (NANO, {}),
        (PICO, {}),
        (TENS, {}),
        (DERATED, {}),
        (NANO, {"wire_load": True}),
        (PICO, {"ranges": True, "wire_load": True}),
    ],
    ids=["ns", "ps", "10ps", "derated", "wire load", "ranges"],
)
def test_opensta_finds_our_slack_and_our_srams_paths(units, options, tmp_path):
    (tmp_path / "cells.lib").write_text(liberty(units=units, **options))
    result = hwsim.synthesize(
        DESIGN, top="argmax", liberty=tmp_path / "cells.lib", clock_ns=20, threads=1, out=tmp_path
    )
    libraries = ["hwsim_argmax_mapped_memories.lib", "cells.lib"]
    commands = ["read_sdc hwsim_argmax_mapped.sdc", "report_checks -digits 5"]
    commands.append("report_checks -digits 5 -through [get_pins */read_data*]")
    worst, after_sram = opensta(tmp_path, libraries, "hwsim_argmax", commands).split("slack")[:2]
    path_ns = 20 - float(worst.split()[-1]) / units.ns
    assert path_ns == pytest.approx(result.critical_path_ns, rel=1e-4)
    [access] = re.findall(r"(\S+) +\S+ [v^] \w+/read_data", after_sram)
    assert float(access) / units.ns == pytest.approx(result.srams[0]["access_ns"], rel=1e-4)


@pytest.mark.parametrize("units", [NANO, PICO, TENS], ids=["ns", "ps", "10ps"])
def test_the_generated_constraints_mean_one_clock_in_any_units(units, tmp_path):
    # Other tests leave this accelerator's Verilog in the cache.
    circuit = make_circuit(Design(machine=replace(MACHINE, clock_mhz=250)), "accelerator")
    (tmp_path / "cells.lib").write_text(liberty(units=units))
    constraints = render("constraints.sdc", circuit, verilog=circuit.verilog)
    (tmp_path / "constraints.sdc").write_text(constraints)
    # Constraints need only the ports.
    ports = circuit.verilog.ports
    shell = f"module top ({', '.join(port.name for port in ports)});\n"
    for port in ports:
        width = f"[{port.bits - 1}:0]" if port.bits > 1 else ""
        shell += f"{'input' if port.is_input else 'output'} {width} {port.name};\n"
    (tmp_path / "top_mapped.v").write_text(shell + "endmodule\n")
    commands = ["read_sdc constraints.sdc", 'puts "seconds [[get_clocks clk] period]"']
    log = opensta(tmp_path, ["cells.lib"], "top", commands)
    assert float(log.split("seconds")[1]) == pytest.approx(4e-9, rel=1e-5, abs=0)
