"""Verilog as Yosys reads it: registers, multiplexers, sums, products and gates."""

import json
from dataclasses import dataclass
from typing import Any

from hwsim.verification.formal.engines import yosys
from hwsim.verification.formal.outcome import Deadline, Undecided

# A net's number, or one of "0", "1", "x" and "z".
Net = int | str

_WORD_CELLS = ("$add", "$sub", "$mul", "$neg", "$mux", "$dff")
LEFT_SHIFTS = ("$shl", "$sshl")
_GATES = ("$_AND_", "$_OR_", "$_XOR_", "$_NOT_", "$_MUX_")


@dataclass(frozen=True)
class Netlist:
    """The fields of Yosys's JSON. `drivers` gives a net's cell, and its place in the output."""

    ports: dict[str, Any]
    names: dict[str, Any]
    cells: list[dict[str, Any]]
    drivers: dict[Net, tuple[int, int]]

    def port(self, name: str) -> list[Net]:
        if name not in self.ports:
            raise Undecided(f"the Verilog has no port {name}")
        return self.ports[name]["bits"]


def read_netlist(verilog: str, top: str, deadline: Deadline, shifts: bool = False) -> Netlist:
    """With `shifts`, left shifts stay whole, for the algebra. Otherwise they become gates."""
    whole = _WORD_CELLS + LEFT_SHIFTS if shifts else _WORD_CELLS
    others = " ".join(f"t:{kind} %d" for kind in whole)
    script = f"""
        read_verilog design.v
        hierarchy -check -top {top}
        proc -norom; memory_collect; memory_map; async2sync; dffunmap; pmuxtree; opt_clean
        techmap t:$* {others}
        flatten -noscopeinfo; opt_clean; check -assert
        setattr -unset src; write_json -compat-int netlist.json
    """
    run = yosys(script, {"design.v": verilog}, deadline, "netlist.json")
    module = json.loads(run.outputs["netlist.json"])["modules"][top]
    cells = list(module["cells"].values())
    drivers: dict[Net, tuple[int, int]] = {}
    for number, cell in enumerate(cells):
        kind, pins = cell["type"], cell["connections"]
        if kind not in whole + _GATES:
            raise Undecided(f"the Verilog has a {kind} cell, which the proofs cannot model")
        if kind == "$dff" and not _on_rising_clock(cell, module["ports"]):
            raise Undecided("the Verilog has a register that the rise of clk does not clock")
        drivers |= {net: (number, n) for n, net in enumerate(pins.get("Y") or pins["Q"])}
    return Netlist(module["ports"], module["netnames"], cells, drivers)


def _on_rising_clock(register: dict[str, Any], ports: dict[str, Any]) -> bool:
    clock = ports.get("clk", {}).get("bits")
    return register["connections"]["CLK"] == clock and bool(register["parameters"]["CLK_POLARITY"])
