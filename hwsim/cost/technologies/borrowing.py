"""Completes a technology file that lacks prices, as those of earlier releases do."""

import math
import tomllib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

from hwsim.circuit.sizing import accelerator_config
from hwsim.cost.counting import gate_counts
from hwsim.cost.counting.gate_counts import ArrayUse
from hwsim.cost.technologies.characterized import Characterized, Logic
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
# The units that the first release lacked, each with one that keeps the rest of the chip as busy.
_LATER_UNITS = {"hadamard": "elementwise", "rotary": "elementwise", "block_range": "token_range"}
_LATER_UNITS_NOTE = (
    "The technology file lacks prices for the hadamard, rotary and block_range units, so they "
    "take those of its norm unit: run hwsim characterise again to measure today's accelerator."
)


def characterized(content: dict[str, Any]) -> Characterized:
    """The technology in a file of format 2."""
    sram = content.get("sram")
    if not isinstance(sram, dict) or "banking" in sram:
        technology = validated(Characterized, content, missing=NO_DEFAULT)
    else:
        content = content | {"sram": sram | {"banking": cacti_table().banking}}
        technology = _with_nearest_banking(validated(Characterized, content, missing=NO_DEFAULT))
    logic = technology.logic
    # One that lacks these too is refused later, by the key.
    with suppress(KeyError):
        if not _LATER_UNITS.keys() & logic.um2_per_gate.keys():
            borrowed = [*technology.borrowed, _LATER_UNITS_NOTE]
            return replace(technology, logic=_with_later_units(logic), borrowed=borrowed)
    return technology


def _with_later_units(logic: Logic) -> Logic:
    """Each is priced as the file's own norm unit is, when busy and when idle."""
    table = logic.cycle_pj_per_mm2
    idle = dict.fromkeys(_LATER_UNITS, table["sequencer"]["norm"])
    cycles = {busy: prices | idle for busy, prices in table.items()}
    for unit, like in _LATER_UNITS.items():
        cycles[unit] = cycles[like] | {unit: table["norm"]["norm"]}
    areas = logic.um2_per_gate | dict.fromkeys(_LATER_UNITS, logic.um2_per_gate["norm"])
    return replace(logic, um2_per_gate=areas, cycle_pj_per_mm2=cycles)


def default_table() -> OperationTable:
    return validated(OperationTable, _shipped("45nm") | {"sram": cacti_table()})


def operation_table(content: dict[str, Any]) -> OperationTable:
    """The technology in a file of format 1.

    The nearest shipped technology lends it the tables that it lacks. A file without `logic` names
    no node, so its energies say which one that is.
    """
    default = default_table()
    lent = {key: getattr(default, key) for key in _LENT if key not in content}
    table = validated(OperationTable, lent | content, missing=NO_DEFAULT)
    if lent:
        name = _nearest_in_energy(table) if "logic" in lent else _nearest_node(table.logic.node_nm)
        lender = _shipped_technologies()[name]
        cells = _cells(lender, default.logic) if isinstance(lender, Characterized) else lender.logic
        tables: dict[str, Any] = {key: cells if key == "logic" else lender.sram for key in lent}
        note = (
            f"The technology file lacks {', and '.join(_LENT[key] for key in lent)}. Those figures "
            f"come from {name}, the nearest shipped technology: add [{'] and ['.join(lent)}] to "
            "give your own."
        )
        table = replace(table, **tables, borrowed=[*table.borrowed, note])
    sram = replace(
        table.sram,
        read_64_bits=table.sram_read_64_bits or table.sram.read_64_bits,
        write_64_bits=table.sram_write_64_bits or table.sram.write_64_bits,
    )
    return replace(table, sram=sram)


def _with_nearest_banking(technology: Characterized) -> Characterized:
    name = _nearest_node(technology.logic.node_nm)
    note = (
        f"The technology file lacks the wires between banks of SRAM. They come from {name}, the "
        "shipped technology of the nearest node: add [sram.banking] to give your own."
    )
    sram = replace(technology.sram, banking=_shipped_technologies()[name].sram.banking)
    return replace(technology, sram=sram, borrowed=[*technology.borrowed, note])


def _nearest_node(node_nm: float) -> str:
    return _nearest(node_nm, lambda shipped: shipped.logic.node_nm)


def _nearest_in_energy(table: OperationTable) -> str:
    default = default_table()
    mac_pj, default_pj = (each.int8_multiply.pj + each.int32_add.pj for each in (table, default))
    # A library's float units are the default ones, scaled to it.
    return _nearest(
        mac_pj / default_pj, lambda shipped: shipped.float32_add.pj / default.float32_add.pj
    )


def _nearest(wanted: float, figure: Callable[[OperationTable | Characterized], float]) -> str:
    shipped = _shipped_technologies()
    return min(shipped, key=lambda name: abs(math.log(figure(shipped[name]) / wanted)))


@cache
def _shipped_technologies() -> dict[str, OperationTable | Characterized]:
    libraries = {name: characterized(_shipped(name)) for name in SHIPPED if name != "45nm"}
    return {"45nm": default_table(), **libraries}


def _cells(library: Characterized, default: Cells) -> Cells:
    """A characterization in brief: its means over the default design."""
    config, logic = accelerator_config(Design()), library.logic
    areas_um2, gates = library.areas_um2(config), gate_counts.unit_gates(config).values()
    array_mm2, all_mm2 = areas_um2["array"] / 1e6, sum(areas_um2.values()) / 1e6
    array_pj = library.array_dynamic_pj(config, ArrayUse(cycles=1))
    shared = {key: value for key, value in asdict(logic).items() if hasattr(default, key)}
    shared["other_path_ns"] = library.path_ns(config)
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
