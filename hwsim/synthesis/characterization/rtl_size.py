"""The size of the RTL in no library's cells. It tells when a characterization is out of date."""

import json
import re
from collections import Counter

from hwsim.circuit.top_level import Circuit, make_circuit
from hwsim.design import Design
from hwsim.eda.yosys import run_yosys
from hwsim.synthesis.characterization.plan import with_every_unit
from hwsim_rtl.verilog import Verilog

# Each module's `register_bits`, `product_bits` and `other_bits`.
Sizes = dict[str, dict[str, int]]

_ACCELERATOR = {"array": "2x2", "lanes": 2, "bus_bits": 64, "residual_bits": 16}
# It has what that accelerator's array lacks: repeaters, deeper trees and multipliers for scales.
_ARRAY = {"bits": "2", "array": "64x18", "weight_block": 32}
_SCRIPT = """\
read_verilog -lib memories.v
read_verilog -noopt design.v
proc -norom -noopt
tee -q -o sizes.json stat -width -json"""
_KINDS = {"dff": "register_bits", "mul": "product_bits"}


def reference_circuits() -> list[Circuit]:
    """Small ones, which between them have every module."""
    return [
        with_every_unit(Design().with_settings(_ACCELERATOR)).circuit,
        make_circuit(Design().with_settings(_ARRAY), "array"),
    ]


def rtl_sizes() -> Sizes:
    return {
        module: size
        for circuit in reference_circuits()
        for module, size in module_sizes(circuit.verilog).items()
    }


def module_sizes(verilog: Verilog) -> Sizes:
    """The widths of the word-level cells that Yosys reads, summed by their kind."""
    inputs = {"design.v": verilog.logic, "memories.v": verilog.memory_models}
    modules = json.loads(run_yosys(_SCRIPT, inputs, ["sizes.json"]).outputs["sizes.json"])
    sizes: Sizes = {}
    for name, module in modules["modules"].items():
        size = sizes[name.lstrip("\\")] = Counter()
        for cell, count in module["num_cells_by_type"].items():
            if found := re.fullmatch(r"\$(\w+)_(\d+)", cell):
                size[_KINDS.get(found[1], "other_bits")] += count * int(found[2])
    return sizes
