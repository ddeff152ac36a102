"""Maps a circuit to an FPGA with Yosys, and for the ECP5 places and routes it with nextpnr."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from hwsim import progress
from hwsim.errors import InputError
from hwsim.hardware.circuit import Circuit
from hwsim.hardware.yosys import require_yosys
from hwsim.storage import replacing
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
    out: Path | str | None = None,
) -> FpgaSynthesis:
    """Count what `circuit` takes of an `ecp5`, an `ice40` or a `xilinx` FPGA.

    An ECP5 design that fits the device is also placed and routed, unless `route` is false.
    The folder `out` gets the result, the netlist and the tools' logs.
    """
    if family not in FAMILIES:
        raise InputError(f"there is no FPGA family {family!r}: choose from {', '.join(FAMILIES)}")
    if clock_ns is not None and not 0 < clock_ns < float("inf"):
        raise InputError(f"the clock's period must be a positive number of ns, not {clock_ns:g}")
    tools = {"yosys": require_yosys()}
    if route and family == "ecp5":
        tools["nextpnr"] = require_nextpnr()
    if out is not None:
        # Before the long work, so that a folder that cannot be made costs nothing.
        Path(out).mkdir(parents=True, exist_ok=True)

    def keep(name: str, text: str) -> None:
        if out is not None:
            with replacing(Path(out) / name) as draft:
                draft.write_text(text, encoding="utf-8")

    progress.note(f"Mapping the {circuit.top} to {FAMILIES[family].title}")
    mapped = FAMILIES[family].map(circuit.text, circuit.module)
    keep("netlist.json", mapped.netlist)
    keep("yosys.log", mapped.log)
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
        keep("nextpnr.log", attempt.log)
        result = replace(result, routing=attempt.routing, not_routed=attempt.failure)
    keep("fpga.json", json.dumps(result.to_dict(), indent=2) + "\n")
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
