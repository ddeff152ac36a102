"""Maps a circuit to an FPGA with Yosys, and for the ECP5 places and routes it with nextpnr."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from hwsim import progress
from hwsim.circuit.top_level import Circuit
from hwsim.eda.yosys import require_yosys
from hwsim.errors import InputError
from hwsim.files import OutputFolder
from hwsim.synthesis.fpga.families import FAMILIES, RESOURCES
from hwsim.synthesis.fpga.routing import CAPACITY, DEVICE, Routing, place_and_route, require_nextpnr

FORMAT = 1


@dataclass(frozen=True)
class FpgaSynthesis:
    """What a circuit takes of an FPGA. Without a `routing`, `not_routed` says why."""

    top: str
    configuration: str
    family: str
    luts: int
    flip_flops: int
    dsps: int
    block_rams: int
    cells: dict[str, int]
    tools: dict[str, str]
    clock_ns: float | None = None
    routing: Routing | None = None
    not_routed: str | None = None

    @property
    def fmax_mhz(self) -> float | None:
        return self.routing.fmax_mhz if self.routing else None

    @property
    def meets_clock(self) -> bool | None:
        """None unless a clock was asked for and the circuit was routed."""
        if self.clock_ns is None or self.routing is None:
            return None
        return self.routing.fmax_mhz * self.clock_ns >= 1000

    def to_dict(self) -> dict[str, Any]:
        found = {"format": FORMAT, **asdict(self), "meets_clock": self.meets_clock}
        if routing := found.pop("routing"):
            found |= {"device": DEVICE, **routing}
        return {key: value for key, value in found.items() if value is not None}

    def summary(self) -> str:
        family = FAMILIES[self.family]
        lines = [f"{self.top} on {family.title}"]
        for key, name in RESOURCES.items():
            unit = f" ({family.units[key]})" if key in family.units else ""
            share = f"{getattr(self, key) / CAPACITY[key]:7.1%}" if self.routing else ""
            lines.append(f"  {name + unit:<22}{getattr(self, key):>8,}{share}")
        if (routing := self.routing) is None:
            return "\n".join([*lines, f"Not routed: {self.not_routed}."])
        lines += [
            f"Routed on an {DEVICE} at {routing.fmax_mhz:.1f} MHz, with an ideal clock "
            "and no pins.",
            f"The slowest path has {routing.logic_ns:.1f} ns of logic "
            f"and {routing.routing_ns:.1f} ns of routing:",
            f"  from {routing.path_from}",
            f"  to   {routing.path_to}",
        ]
        if self.clock_ns is not None:
            verdict = "meets" if self.meets_clock else "misses"
            lines.append(f"It {verdict} the clock of {self.clock_ns:g} ns.")
        return "\n".join(lines)

    __repr__ = summary


def synthesize_fpga(
    circuit: Circuit,
    family: str,
    *,
    clock_ns: float | None = None,
    route: bool = True,
    folder: OutputFolder | None = None,
) -> FpgaSynthesis:
    """Count what `circuit` takes of an `ecp5`, an `ice40` or a `xilinx` FPGA.

    An ECP5 design that fits the device is also placed and routed, unless `route` is false.
    `folder` gets the result, the netlist and the tools' logs.
    """
    if family not in FAMILIES:
        raise InputError(f"there is no FPGA family {family!r}: choose from {', '.join(FAMILIES)}")
    tools = {"yosys": require_yosys()}
    if route and family == "ecp5":
        tools["nextpnr"] = require_nextpnr()
    if folder:
        folder.check(("netlist.json", "yosys.log", "nextpnr.log", "fpga.json"))

    progress.note(f"Mapping the {circuit.top} to {FAMILIES[family].title}")
    mapped = FAMILIES[family].map(circuit.text, circuit.module)
    if folder:
        folder.replace_all({"netlist.json": mapped.netlist, "yosys.log": mapped.log})
    used: dict[str, Any] = FAMILIES[family].resources(mapped.cells)
    result = FpgaSynthesis(
        circuit.top,
        circuit.configuration,
        family,
        **used,
        cells=mapped.cells,
        tools=tools,
        clock_ns=clock_ns,
        not_routed=_why_not_route(family, route, used),
    )
    if result.not_routed is None:
        attempt = place_and_route(mapped.netlist, clock_ns)
        if folder:
            folder.write("nextpnr.log", attempt.log)
        result = replace(result, routing=attempt.routing, not_routed=attempt.failure)
    if folder:
        folder.write("fpga.json", json.dumps(result.to_dict(), indent=2) + "\n")
    return result


def _why_not_route(family: str, route: bool, used: Mapping[str, int]) -> str | None:
    if family != "ecp5":
        return "only ECP5 designs are placed and routed"
    if not route:
        return "routing was not asked for"
    lacking = [
        f"{used[key]:,} {name} of {CAPACITY[key]:,}"
        for key, name in RESOURCES.items()
        if used[key] > CAPACITY[key]
    ]
    if lacking:
        memory = "sram_kib or " if used["block_rams"] > CAPACITY["block_rams"] else ""
        return f"it needs {' and '.join(lacking)} on an {DEVICE}, so try a smaller {memory}array"
    return None
