"""Maps a circuit to an FPGA with Yosys, and for the ECP5 places and routes it with nextpnr."""

import json
from collections.abc import Mapping
from dataclasses import replace

from hwsim import progress
from hwsim.circuit.top_level import Circuit
from hwsim.eda.yosys import require_yosys
from hwsim.errors import InputError
from hwsim.files import OutputFolder
from hwsim.synthesis.fpga.families import FAMILIES, RESOURCES
from hwsim.synthesis.fpga.result import FpgaSynthesis
from hwsim.synthesis.fpga.routing import CAPACITY, DEVICE, place_and_route, require_nextpnr

__all__ = ["FAMILIES", "FpgaSynthesis", "synthesize_fpga"]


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
    if clock_ns is not None and not 0 < clock_ns < float("inf"):
        raise InputError(f"the clock's period must be a positive number of ns, not {clock_ns:g}")
    tools = {"yosys": require_yosys()}
    if route and family == "ecp5":
        tools["nextpnr"] = require_nextpnr()
    if folder:
        folder.check(("netlist.json", "yosys.log", "nextpnr.log", "fpga.json"))

    progress.note(f"Mapping the {circuit.top} to {FAMILIES[family].title}")
    mapped = FAMILIES[family].map(circuit.text, circuit.module)
    if folder:
        folder.replace_all({"netlist.json": mapped.netlist, "yosys.log": mapped.log})
    used = FAMILIES[family].resources(mapped.cells)
    result = FpgaSynthesis(
        circuit.top,
        circuit.configuration,
        family,
        used["luts"],
        used["flip_flops"],
        used["dsps"],
        used["block_rams"],
        mapped.cells,
        tools,
        clock_ns,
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
