"""Maps each module of a circuit to gates, with Yosys and ABC.

A module is mapped once however often it is used, and the result is cached by its content. So a
large array costs little more than one column, and a new width maps only the units that it changes.
"""

import json
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any

import numpy as np

from hwsim import progress
from hwsim.cache import cached_json, fingerprint
from hwsim.eda.yosys import require_yosys, run_yosys
from hwsim.synthesis.abc_library import abc_liberty
from hwsim.synthesis.cells import Tables
from hwsim.synthesis.library import FAN_OUT, Library
from hwsim_rtl.verilog import Verilog

# Smaller sets of flops with one enable keep a multiplexer each, as a clock gate would cost more.
GATED_FLOPS = 4
# From the smallest netlist to the fastest. `{D}` stands for the time that the logic may take.
EFFORTS = (
    "&get -n; &dch; &put; amap -m; {buffer}; upsize {D}; dnsize {D}",
    "&get -n; &dch; &put; amap -m; {buffer}; upsize; dnsize",
    "dch; map; {buffer}; upsize; dnsize",
)

# With -nosdff a reset becomes part of the enable, so registers with both can be gated too.
_SPLIT = """\
read_verilog -lib memories.v
read_verilog design.v
hierarchy -top {top}
proc -norom
opt -nosdff -hier
wreduce
opt -nosdff -hier -purge
rename -enumerate -pattern auto%_
write_rtlil design.il"""

_MAP = """\
read_rtlil part.il
read_verilog -lib primitives.v
alumacc
arith_tree -strategy fa -final ripple
opt -nosdff -full -purge
techmap
setundef -zero -undriven
opt -nosdff -fast -purge
dfflegalize -cell $_DFF_P_ {initial} -cell $_DFFE_PP_ {initial}
opt_merge
{gating}
dfflegalize -cell $_DFF_P_ {initial}
rename -wire t:$_DFF_P_
techmap -map flop.v
simplemap
abc -liberty gates.lib -constr gates.constr -script gates.abc
opt_clean -purge
json -o part.json part"""

_PRIMITIVES = """\
module flop(input i0, i1, output y); endmodule
module clock_gate(input i0, i1, output y); endmodule
"""
_FLOP = """\
module \\$_DFF_P_ (input C, D, output Q);
  wire stored;
  flop _TECHMAP_REPLACE_ (.i0(C), .i1(D), .y(stored));
  assign Q = {inversion}stored;
endmodule
"""
# For a module whose RTL has initial values, which only a user's has.
_INITIALIZED_FLOP = """\
module \\$_DFF_P_ (input C, D, output Q);
  parameter _TECHMAP_WIREINIT_Q_ = 1'bx;
  wire _TECHMAP_REMOVEINIT_Q_ = 1'b1;
  wire stored;
  flop #(.LEVEL({inversion}_TECHMAP_WIREINIT_Q_)) _TECHMAP_REPLACE_ (.i0(C), .i1(D), .y(stored));
  assign Q = {inversion}stored;
endmodule
"""


@dataclass(frozen=True)
class Module:
    """RTLIL in which the module is `part`, and its submodules are boxes: `child0` and on."""

    rtlil: str
    children: list[str]


@dataclass(frozen=True)
class Part:
    """A mapped module. Its nets are numbers, of which 0 and 1 are the constants."""

    ports: dict[str, list[int]]
    # For each: the cell's place in the library, its output and its inputs.
    gates: list[list[int]]
    # The same, by the name of the signal that it holds or gates.
    clocked: dict[str, list[int]]
    # For each submodule by name: its place in `Module.children`, and the nets of its ports.
    instances: dict[str, tuple[int, dict[str, list[int]]]]
    # The output of each flop that has an initial value, and its level.
    initial: list[list[int]]


def split(verilog: Verilog) -> dict[str, Module]:
    """The modules that hold logic, after constants have been carried across their ports."""
    inputs = {"design.v": verilog.logic, "memories.v": verilog.memory_models}
    script = _SPLIT.format(top=verilog.top)
    rtlil = cached_json(
        "mapping",
        fingerprint(script, inputs, require_yosys()),
        lambda: run_yosys(script, inputs, ["design.il"]).outputs["design.il"],
    )
    rtlil = re.sub(r"(?m)^ *attribute (?!\\init ).*\n", "", rtlil)
    # Numbered names must yield to those of the RTL when Yosys chooses what to call a net.
    rtlil = re.sub(r"\\((?:auto|_)\d+_)(?=\s)", r"$\1", rtlil)
    bodies = dict(re.findall(r"(?ms)^module \\(\S+)\n(.*?)^end$", rtlil))
    srams = {memory.module for memory in verilog.memories}
    return {name: _alone(body, bodies) for name, body in bodies.items() if name not in srams}


def _alone(body: str, bodies: Mapping[str, str]) -> Module:
    children, boxes = list(dict.fromkeys(re.findall(r"(?m)^  cell \\(\S+) ", body))), ""
    for n, child in enumerate(children):
        body = body.replace(f"  cell \\{child} ", f"  cell \\child{n} ")
        ports = re.findall(r"(?m)^  wire .*\b(?:input|output) \d+ .*\n", bodies[child])
        boxes += f"attribute \\blackbox 1\nmodule \\child{n}\n{''.join(ports)}end\n"
    return Module(f"{boxes}module \\part\n{body}end\n", children)


class Mapper:
    """Maps modules to one library, for one clock period or for none."""

    def __init__(self, library: Library, clock_ns: float | None, threads: int) -> None:
        self._library, self._threads = library, threads
        self._limit = f"-D {_logic_ps(library, clock_ns)}" if clock_ns else ""
        gating = f"clockgate -pos clock_gate i1:i0:y -min_net_size {GATED_FLOPS}"
        self._gating = gating if library.clock_gate else ""
        self._inputs = {
            "primitives.v": _PRIMITIVES,
            "gates.lib": abc_liberty(library),
            "gates.constr": f"set_driving_cell c{library.cells.index(library.buffer)}\n"
            f"set_load {2e3 * library.unit_load_pf:.6g}\n",
        }

    def map(self, modules: Mapping[str, Module], efforts: Mapping[str, int]) -> dict[str, Part]:
        """The modules that `efforts` names."""
        # In a user's design each instance is a module of its own, and many have the same content.
        work = {name: (modules[name].rtlil, effort) for name, effort in efforts.items()}
        largest_first = sorted(set(work.values()), key=lambda each: -len(each[0]))
        pool = ThreadPoolExecutor(self._threads)
        try:
            jobs = {
                (rtlil, effort): pool.submit(copy_context().run, self._part, rtlil, effort)
                for rtlil, effort in largest_first
            }
            parts = {key: jobs[key].result() for key in progress.track(jobs, "mapping", "module")}
            return {name: parts[key] for name, key in work.items()}
        finally:
            pool.shutdown(cancel_futures=True)

    def _part(self, rtlil: str, effort: int) -> Part:
        recipe = EFFORTS[effort].format(D=self._limit, buffer=f"topo; buffer -p -N {FAN_OUT}")
        initial, flop = ("01", _INITIALIZED_FLOP) if "attribute \\init " in rtlil else ("x", _FLOP)
        script = _MAP.format(gating=self._gating, initial=initial)
        inputs = {**self._inputs, "part.il": rtlil, "gates.abc": f"strash; {recipe}\n"}
        inputs["flop.v"] = flop.format(inversion="~" if self._library.flop.truth else "")
        cells = self._library.cells
        places = {"flop": cells.index(self._library.flop)}
        if clock_gate := self._library.clock_gate:
            places["clock_gate"] = cells.index(clock_gate)

        def run() -> dict[str, Any]:
            written = run_yosys(script, inputs, ["part.json"]).outputs["part.json"]
            return vars(_read_part(json.loads(written)["modules"]["part"], places))

        key = fingerprint(script, inputs, places, require_yosys())
        return Part(**cached_json("mapping", key, run))


def _logic_ps(library: Library, clock_ns: float) -> int:
    """What a flop's delay and its setup time leave of a cycle."""
    flop, edge_ns = library.flop, library.edge_ns

    def worst(tables: list[Any], across: float) -> float:
        return float(Tables(tables).at(np.arange(len(tables)), edge_ns, across).max(initial=0))

    delay_ns = worst([arc.delay for arc in flop.arcs], FAN_OUT * library.unit_load_pf)
    setup_ns = worst([setup.time for setup in flop.setups], edge_ns)
    return int(np.clip(1e3 * (clock_ns - delay_ns - setup_ns), 1, 1e9))


def _read_part(module: dict[str, Any], places: Mapping[str, int]) -> Part:
    def nets(bits: list[int | str]) -> list[int]:
        return [bit if isinstance(bit, int) else int(bit == "1") for bit in bits]

    ports = {name: nets(port["bits"]) for name, port in module["ports"].items()}
    part = Part(ports, [], {}, {}, [])
    for name, cell in module["cells"].items():
        kind, pins = cell["type"], {pin: nets(bits) for pin, bits in cell["connections"].items()}
        if kind.startswith("child"):
            part.instances[name] = int(kind.removeprefix("child")), pins
            continue
        if kind.startswith("$"):
            raise RuntimeError(f"Yosys left {name}, a {kind}, unmapped")
        row = [*pins.pop("y"), *(pins[pin][0] for pin in sorted(pins))]
        if kind not in places:
            part.gates.append([int(kind.removeprefix("c")), *row])
            continue
        if (level := cell["parameters"].get("LEVEL")) in ("0", "1"):
            part.initial.append([row[0], int(level)])
        signal = name.partition("$")[0] if kind == "flop" else ""
        is_new = signal and signal not in part.clocked
        part.clocked[signal if is_new else f"{kind}_{len(part.clocked)}"] = [places[kind], *row]
    return part
