"""The FPGA families: how Yosys maps a design to each, and what its cells count as."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from hwsim.eda.yosys import run_yosys

RESOURCES = {
    "luts": "LUTs",
    "flip_flops": "flip-flops",
    "dsps": "DSPs",
    "block_rams": "block RAMs",
}


@dataclass(frozen=True)
class Mapped:
    """A netlist in Yosys's JSON, and the number of its cells of each kind."""

    netlist: str
    cells: dict[str, int]
    log: str


@dataclass(frozen=True)
class Family:
    title: str
    command: str
    # For each resource: what one of it is, and how many of it each kind of cell takes.
    units: Mapping[str, str]
    cells: Mapping[str, Mapping[str, int]]

    def map(self, verilog: str, module: str) -> Mapped:
        script = [
            "read_verilog design.v",
            # Yosys 0.70 fails an assertion on an array that its own scripts flatten.
            f"hierarchy -top {module}",
            "proc",
            "flatten",
            "opt_clean -purge",
            # Left to itself, Yosys builds the shallow memories from LUTs or flip-flops.
            'setattr -set ram_style "block" m:*',
            # The last step is slow, for it names every cell.
            f"{self.command} -top {module} -run :check",
            "hierarchy -check",
            "blackbox =A:whitebox",
            # The ends of the slowest path are then known by the designer's names.
            "rename -wire -suffix $register t:TRELLIS_FF",
            "tee -q -o cells.json stat -json",
            "write_json netlist.json",
        ]
        run = run_yosys("\n".join(script), {"design.v": verilog}, ["netlist.json", "cells.json"])
        cells = json.loads(run.outputs["cells.json"])["design"]["num_cells_by_type"]
        cells.pop("$scopeinfo", None)
        return Mapped(run.outputs["netlist.json"], cells, run.log)

    def resources(self, cells: Mapping[str, int]) -> dict[str, int]:
        """How much of each of `RESOURCES` these cells take."""
        return {
            resource: sum(
                count * weight
                for pattern, weight in weights.items()
                for name, count in cells.items()
                if re.fullmatch(pattern, name)
            )
            for resource, weights in self.cells.items()
        }


# ABC knows neither the delay of a wire nor that of a memory, and by default lets every path grow
# as deep as the deepest, to save LUTs. With -t it keeps each one as shallow as it can.
_SHALLOW = "scratchpad -set abc9.script +&scorr;&sweep;&dc2;&dch,-f;&if,-W,900,-t,-v"

FAMILIES = {
    "ecp5": Family(
        "Lattice ECP5",
        f"{_SHALLOW}\nsynth_ecp5 -nowidelut",
        {"luts": "LUT4", "dsps": "18 x 18", "block_rams": "18 Kib"},
        {
            "luts": {"LUT4": 1, "CCU2C": 2},
            "flip_flops": {"TRELLIS_FF": 1},
            "dsps": {"MULT18X18D": 1},
            "block_rams": {"DP16KD|PDPW16KD": 1},
        },
    ),
    "ice40": Family(
        "Lattice iCE40 UltraPlus",
        "synth_ice40 -dsp",
        {"luts": "LUT4", "dsps": "16 x 16", "block_rams": "4 Kib"},
        {
            "luts": {"SB_LUT4": 1},
            "flip_flops": {r"SB_DFF\w*": 1},
            "dsps": {"SB_MAC16": 1},
            "block_rams": {r"SB_RAM40_4K\w*": 1},
        },
    ),
    "xilinx": Family(
        "Xilinx 7-series",
        "synth_xilinx -family xc7 -noiopad -noclkbuf",
        {"luts": "LUT6", "dsps": "25 x 18", "block_rams": "18 Kib"},
        {
            "luts": {r"LUT\d|INV|SRL\w+": 1},
            "flip_flops": {r"FD[RSCP]E": 1},
            "dsps": {"DSP48E1": 1},
            "block_rams": {"RAMB18E1": 1, "RAMB36E1": 2},
        },
    ),
}
