"""Turns a user's SystemVerilog into the plain Verilog that the mapper takes, with Yosys's slang.

A wrapper places the module and sets its parameters, so those are Verilog text and never part of
a script. The only names in a script are the module's and its ports', if they are identifiers.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hwsim.eda.simulators import parameter_literal
from hwsim.eda.sources import Sources
from hwsim.eda.yosys import YosysError, YosysRun, run_yosys
from hwsim.errors import InputError
from hwsim.synthesis.own_block.rules import FlatDesign
from hwsim.verification.crosscheck.module_files import OwnModule
from hwsim_rtl.benches.files import IDENTIFIER
from hwsim_rtl.verilog import Port, Verilog

# Every bit of a memory becomes a flip-flop.
MAX_MEMORY_BITS = 1 << 17
# slang makes a module of each instance, and names it `MODULE$hwsim_wrapper.dut.PATH`.
_WRAPPER = "hwsim_wrapper"
_SIMULATION_TASKS = (
    *(r"dump\w+", "display", "write", "strobe", "monitor", "timeformat"),
    *("finish", "stop", "fatal", "error", "warning", "info"),
)

_READ = (
    f"read_slang design.v --top {_WRAPPER} -j 1 --best-effort-hierarchy --empty-blackboxes "
    "--timescale 1ns/1ps --ignore-timing --ignore-assertions --unroll-limit 200000 "
    "--allow-use-before-declare --allow-dup-initial-drivers --relax-enum-conversions "
    "--allow-hierarchical-const"
)
_SURVEY = f"""\
{_READ}
delete t:*
write_json survey.json"""
# As memories, the registers of a systolic array would have a write port for every word.
_ELABORATE = f"""\
{_READ} --ast-compilation-only -D {_WRAPPER}_types
{_READ} --no-implicit-memories
hierarchy -top {{top}}${_WRAPPER}.dut
rename -top {{top}}
delete t:$print t:$check
setattr -unset keep -unset keep_hierarchy
setattr -mod -unset keep_hierarchy
rename -unescape {{top}}/x:* {{except_names}}
opt_clean
memory_collect
memory_map
design -save hierarchical
flatten -noscopeinfo
write_json flat.json
async2sync
check -force-detailed-loop-check
design -load hierarchical
bmuxmap
demuxmap
simplemap t:$bwmux
async2sync
opt_clean
write_verilog -noattr plain.v"""


@dataclass(frozen=True)
class Elaborated:
    """`bit_orders` has each port's bits as a port map counts them: an array's element 0 first."""

    verilog: Verilog
    bit_orders: dict[str, np.ndarray]
    asynchronous_flops: int


def elaborate(module: OwnModule, clock: str) -> Elaborated:
    """Refuses what cannot be mapped, or could not be simulated rightly."""
    top, sources = module.name, module.sources.without_tasks(_SIMULATION_TASKS)
    parameters = module.ports.parameters
    survey = _run(_SURVEY, _wrapped(sources, top, parameters, []), ["survey.json"])
    surveyed = json.loads(survey.outputs["survey.json"])["modules"]
    _check_memories(surveyed)
    if (shell := surveyed.get(f"{top}${_WRAPPER}.dut")) is None:
        raise InputError(f"{top} is empty, or a black box: give that module's logic")

    names = [name for name in shell["ports"] if IDENTIFIER.fullmatch(name)]
    # Escaped ports get plain names, which every file format can hold. A map cannot name them.
    script = _ELABORATE.format(
        top=top, except_names=" ".join(f"{top}/x:{name} %d" for name in names)
    )
    run = _run(script, _wrapped(sources, top, parameters, names), ["flat.json", "plain.v"])
    flat = FlatDesign(top, json.loads(run.outputs["flat.json"])["modules"][top], sources)
    flat.check(clock, run.log)
    ports = tuple(
        Port(name, port["direction"] == "input", len(port["bits"]))
        for name, port in flat.ports.items()
    )
    types = dict(re.findall(r"(?m)\$info encountered: port (\S+) (.*)$", run.log))
    return Elaborated(
        Verilog(top, run.outputs["plain.v"], "", ports, ()),
        {port.name: _bit_order(port.bits, types.get(port.name, "")) for port in ports},
        flat.asynchronous_flops,
    )


def module_as_written(name: str) -> str:
    """The user's name for one of the modules that `elaborate` gives."""
    return name.partition(f"${_WRAPPER}")[0]


def _wrapped(
    sources: Sources, top: str, parameters: Mapping[str, int | str], ports: Sequence[str]
) -> Sources:
    """With the wrapper, which can print the types of `ports`: Yosys keeps only their widths."""
    values = (f".{name}({parameter_literal(name, value)})" for name, value in parameters.items())
    lines = [
        f"module {_WRAPPER}; {top} #({', '.join(values)}) dut();",
        f"`ifdef {_WRAPPER}_types",
        *(f'$info("port {port} %s", $typename(dut.\\{port} ));' for port in ports),
        "`endif",
        "endmodule\n",
    ]
    return Sources(sources.text + "\n".join(lines), (*sources.origins, "the port map"))


def _run(script: str, sources: Sources, outputs: Sequence[str]) -> YosysRun:
    try:
        return run_yosys(script, {"design.v": sources.text}, outputs)
    except YosysError as error:
        found = re.search(r"(?m)^design\.v:(\d+): ERROR: (.*?)(?: \[-W\S+\])?$", error.log)
        if not found:
            raise
        cure = ": give its Verilog too" if "unknown module" in found[2] else ""
        place = sources.place(int(found[1]))
        raise InputError(f"Yosys cannot read the Verilog: {place}: {found[2]}{cure}") from error


def _check_memories(modules: Mapping[str, Any]) -> None:
    for module, content in modules.items():
        for name, memory in content.get("memories", {}).items():
            if (bits := memory["width"] * memory["size"]) > MAX_MEMORY_BITS:
                raise InputError(
                    f"the memory {name} of {module_as_written(module)} has {bits:,} bits, and at "
                    f"most {MAX_MEMORY_BITS:,} are mapped to flip-flops: leave it outside the block"
                )


def _bit_order(bits: int, type_name: str) -> np.ndarray:
    """Yosys packs an unpacked array, such as `logic[7:0]$[0:3]`, with its left end highest."""
    ranges = re.findall(r"(-?\d+):(-?\d+)", type_name.partition("$[")[2])
    ends = [(int(left), int(right)) for left, right in ranges]
    sizes = [abs(left - right) + 1 for left, right in ends]
    ascending = tuple(axis for axis, (left, right) in enumerate(ends) if left < right)
    return np.flip(np.arange(bits).reshape(*sizes, -1), ascending).ravel()
