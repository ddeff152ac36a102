"""Completes a technology file that lacks prices, as those of earlier releases do."""

import math
import tomllib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hwsim.circuit.sizing import accelerator_config
from hwsim.cost.counting import gate_counts
from hwsim.cost.counting.gate_counts import ArrayUse
from hwsim.cost.technologies.characterized import Characterized
from hwsim.cost.technologies.operation_table import Cells, OperationTable
from hwsim.cost.technologies.sram import cacti_table
from hwsim.design import Design
from hwsim.files import validated

SHIPPED = {name: Path(__file__).with_name(f"{name}.toml") for name in ("45nm", "sky130", "asap7")}
NO_DEFAULT = "add it, since it has no default"
_LENT = {
    "logic": "its logic's area, clock energy, leakage and delays",
    "sram": "its table of SRAMs",
}


def characterized(content: dict[str, Any]) -> Characterized:
    """The technology in a file of format 2."""
    sram = content.get("sram")
    if not isinstance(sram, dict) or "banking" in sram:
        return validated(Characterized, content, missing=NO_DEFAULT)
    content = content | {"sram": sram | {"banking": cacti_table().banking}}
    return _with_nearest_banking(validated(Characterized, content, missing=NO_DEFAULT))


def default_table() -> OperationTable:
    return validated(OperationTable, _shipped("45nm") | {"sram": cacti_table()})


def operation_table(content: dict[str, Any]) -> OperationTable:
    """The technology in a file of format 1.

    Such a file names no node, so the shipped technology whose MAC costs most nearly the same lends
    it the tables that it lacks.
    """
    default = default_table()
    lent = {key: getattr(default, key) for key in _LENT if key not in content}
    table = validated(OperationTable, lent | content, missing=NO_DEFAULT)
    if lent:
        name, lender = _nearest(table, default)
        what = ", and ".join(_LENT[key] for key in lent)
        note = (
            f"The technology file lacks {what}. They come from {name}, the shipped technology "
            f"that is nearest in energy: add [{'] and ['.join(lent)}] to give your own."
        )
        tables = {key: getattr(lender, key) for key in lent}
        table = replace(table, **tables, borrowed=[*table.borrowed, note])
    sram = replace(
        table.sram,
        read_64_bits=table.sram_read_64_bits or table.sram.read_64_bits,
        write_64_bits=table.sram_write_64_bits or table.sram.write_64_bits,
    )
    return replace(table, sram=sram)


def _with_nearest_banking(technology: Characterized) -> Characterized:
    lenders = {"45nm": (45.0, cacti_table())}
    for name in SHIPPED.keys() - lenders:
        library = characterized(_shipped(name))
        lenders[name] = library.logic.node_nm, library.sram
    name = min(lenders, key=lambda each: abs(math.log(lenders[each][0] / technology.logic.node_nm)))
    note = (
        f"The technology file lacks the wires between banks of SRAM. They come from {name}, the "
        "shipped technology of the nearest node: add [sram.banking] to give your own."
    )
    sram = replace(technology.sram, banking=lenders[name][1].banking)
    return replace(technology, sram=sram, borrowed=[*technology.borrowed, note])


def _nearest(table: OperationTable, default: OperationTable) -> tuple[str, OperationTable]:
    def mac_pj(each: OperationTable) -> float:
        return each.int8_multiply.pj + each.int32_add.pj

    libraries = {name: characterized(_shipped(name)) for name in SHIPPED if name != "45nm"}
    # A library's float units are the default ones, scaled to it.
    scales = {n: t.float32_add.pj / default.float32_add.pj for n, t in libraries.items()}
    scales["45nm"] = 1
    wanted = mac_pj(table) / mac_pj(default)
    name = min(scales, key=lambda each: abs(math.log(scales[each] / wanted)))
    if library := libraries.get(name):
        return name, replace(default, logic=_cells(library, default.logic), sram=library.sram)
    return name, default


def _cells(library: Characterized, default: Cells) -> Cells:
    """A characterization in brief: its means over the default design."""
    config, logic = accelerator_config(Design()), library.logic
    areas_um2, gates = library.areas_um2(config), gate_counts.unit_gates(config).values()
    array_mm2, all_mm2 = areas_um2["array"] / 1e6, sum(areas_um2.values()) / 1e6
    array_pj = library.array_dynamic_pj(config, ArrayUse(cycles=1))
    shared = {key: value for key, value in asdict(logic).items() if hasattr(default, key)}
    return replace(
        default,
        **shared,
        gate_um2=1e6 * all_mm2 / sum(sum(terms.values()) for terms in gates),
        array_clock_pj_per_mm2=array_pj / array_mm2,
        other_clock_pj_per_mm2=(library.idle_pj(config) - array_pj) / (all_mm2 - array_mm2),
        weight_bit_pj=logic.array_pj["weight_bit"],
    )


def _shipped(name: str) -> dict[str, Any]:
    content = tomllib.loads(SHIPPED[name].read_text(encoding="utf-8"))
    del content["format"]
    return content
