"""Technology files, which users can replace. docs/technology.md gives both formats."""

from collections import Counter
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path
from typing import Any

from hwsim.cost.counting import gate_counts
from hwsim.cost.counting.activity import CyclesAndTraffic
from hwsim.cost.technologies import borrowing, characterized, operation_table
from hwsim.cost.technologies.borrowing import NO_DEFAULT, SHIPPED
from hwsim.cost.technologies.characterized import Characterized
from hwsim.cost.technologies.operation_table import OperationTable
from hwsim.cost.technologies.sram import Macro
from hwsim.errors import InputError
from hwsim.files import check_format, prefix_errors, read_toml, unknown_key
from hwsim_rtl.accelerator import AcceleratorConfig

# The two kinds have the same methods, through which pricing sees either.
Technology = OperationTable | Characterized
DEFAULT_FILE = SHIPPED["45nm"]


def load_technology(source: str | Path | None = None) -> Technology:
    """Read a technology file, a shipped one by its name, or the default."""
    if (path := _locate(source)) == DEFAULT_FILE:
        return borrowing.default_table()
    content = read_toml(path, "technology")
    with prefix_errors(path):
        is_table = "int8_multiply" in content or "logic" not in content
        found = content.pop("format", operation_table.FORMAT if is_table else characterized.FORMAT)
        technology: Technology
        if type(found) is int and found == characterized.FORMAT:
            technology = borrowing.characterized(content)
            _check_terms(technology)
        else:
            check_format(found, operation_table.FORMAT, "technology")
            technology = borrowing.operation_table(content)
        _check_tables(technology)
        return technology


def _locate(source: str | Path | None) -> Path:
    if source is None:
        return DEFAULT_FILE
    if Path(source).expanduser().is_file():
        return Path(source)
    if shipped := SHIPPED.get(str(source).lower()):
        return shipped
    if Path(source).name == str(source) and not Path(source).suffix:
        raise InputError(f"there is no technology {source}: give {', '.join(SHIPPED)} or a file")
    return Path(source)


def _check_tables(technology: Technology) -> None:
    logic, sram = technology.logic, technology.sram
    problem = "logic is uneven: give rising widths in bits"
    _check_axis(logic.bits, logic.array_path_ns, problem, "array_path_ns")
    if min(len(sram.words), len(sram.port_bits)) < 2:
        raise InputError("sram is too small: give at least two words and two port_bits")
    for name in Macro._fields:
        grid = getattr(sram, name)
        _check_axis(sram.words, grid, "sram is uneven: give rising words", f"row of {name}")
        for row in grid:
            _check_axis(sram.port_bits, row, "sram is uneven: give rising port_bits", name)
    for name in ("read_64_bits", "write_64_bits"):
        if entry := getattr(sram, name):
            problem = f"sram_{name} is uneven: give rising sizes in kib"
            _check_axis(entry.kib, entry.pj, problem, "pj")


def _check_terms(technology: Characterized) -> None:
    logic = technology.logic
    config = AcceleratorConfig()
    optional = {unit: {"gates": 0.0} for unit in gate_counts.OPTIONAL_UNITS}
    gates = gate_counts.unit_gates(config) | optional
    _check_keys(logic.um2_per_gate, gates, "logic.um2_per_gate.")
    for unit, terms in gates.items():
        _check_keys(logic.um2_per_gate[unit], terms, f"logic.um2_per_gate.{unit}.")
    events = gate_counts.array_events(config.array, gate_counts.ArrayUse())
    _check_keys(logic.array_pj, events, "logic.array_pj.")
    _check_keys(logic.cycle_pj_per_mm2, gate_counts.BUSY_UNITS, "logic.cycle_pj_per_mm2.")
    for working, prices in logic.cycle_pj_per_mm2.items():
        _check_keys(prices, gate_counts.OTHER_UNITS, f"logic.cycle_pj_per_mm2.{working}.")
    _check_known(logic.after_read_ns, gate_counts.OTHER_UNITS, "logic.after_read_ns.")
    if logic.sum_bits or logic.after_sums_ns:
        problem = "logic is uneven: give rising widths in sum_bits"
        _check_axis(logic.sum_bits, logic.after_sums_ns, problem, "after_sums_ns")
    beats = gate_counts.unit_beats(config, CyclesAndTraffic(0, Counter(), Counter(), 0))
    _check_known(logic.beat_pj_per_mm2, beats, "logic.beat_pj_per_mm2.")
    for beat, prices in logic.beat_pj_per_mm2.items():
        _check_known(prices, gate_counts.OTHER_UNITS, f"logic.beat_pj_per_mm2.{beat}.")


def _check_known(table: dict[str, Any], known: Collection[str], prefix: str) -> None:
    for key in table:
        if key not in known:
            raise unknown_key(prefix + key, known)


def _check_keys(table: dict[str, Any], known: Collection[str], prefix: str) -> None:
    _check_known(table, known, prefix)
    for key in known:
        if key not in table:
            raise InputError(f"{prefix}{key} is missing: {NO_DEFAULT}")


def _check_axis(axis: list[float], values: list[Any], problem: str, each: str) -> None:
    if not axis or len(axis) != len(values) or any(a >= b for a, b in pairwise(axis)):
        raise InputError(f"{problem}, and one {each} for each")
