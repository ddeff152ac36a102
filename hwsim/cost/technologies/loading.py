"""Technology files, which users can replace. docs/cost.md gives both formats."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, with_config

from hwsim.cost.counting import gate_counts
from hwsim.cost.technologies import characterized
from hwsim.cost.technologies.characterized import Characterized, Entry
from hwsim.cost.technologies.figures import Words
from hwsim.cost.technologies.sram import Macro, SramEntry
from hwsim.errors import InputError
from hwsim.files import check_format, prefix_errors, read_toml, unknown_key, validated
from hwsim_rtl.accelerator import AcceleratorConfig
from hwsim_rtl.units import TokenRangeConfig

FORMAT = 1
DEFAULT_FILE = Path(__file__).with_name("45nm-lpddr4.toml")
SHIPPED = {
    "45nm": DEFAULT_FILE,
    "sky130": Path(__file__).with_name("sky130.toml"),
    "asap7": Path(__file__).with_name("asap7.toml"),
}
_NO_DEFAULT = "add it, since no entry has a default"


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class OperationTable:
    """Published energies of single operations: format 1."""

    name: Words
    int8_multiply: Entry
    int32_add: Entry
    float32_multiply: Entry
    float32_add: Entry
    sram_read_64_bits: SramEntry
    sram_write_64_bits: SramEntry
    dram_bit: Entry

    def to_dict(self) -> dict[str, Any]:
        """The content of its file."""
        return {"format": FORMAT, **asdict(self)}


Technology = OperationTable | Characterized


def load_technology(source: str | Path | None = None) -> Technology:
    """Read a technology file, a shipped one by its name, or the default. No entry has a default."""
    path = _locate(source)
    content = read_toml(path, "technology")
    with prefix_errors(path):
        found = content.pop("format", characterized.FORMAT if "logic" in content else FORMAT)
        if type(found) is int and found == characterized.FORMAT:
            return _checked(validated(Characterized, content, missing=_NO_DEFAULT))
        check_format(found, FORMAT, "technology")
        table = validated(OperationTable, content, missing=_NO_DEFAULT)
        for name in ("sram_read_64_bits", "sram_write_64_bits"):
            entry = getattr(table, name)
            _check_axis(entry.kib, entry.pj, f"{name} is uneven: give rising sizes in kib", "pj")
        return table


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


def _checked(technology: Characterized) -> Characterized:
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

    config = AcceleratorConfig(token_range=TokenRangeConfig())
    gates = gate_counts.unit_gates(config)
    _check_keys(logic.um2_per_gate, gates, "logic.um2_per_gate.")
    for unit, terms in gates.items():
        _check_keys(logic.um2_per_gate[unit], terms, f"logic.um2_per_gate.{unit}.")
    events = gate_counts.array_events(config.array, gate_counts.ArrayUse())
    _check_keys(logic.array_pj, events, "logic.array_pj.")
    _check_keys(logic.cycle_pj_per_mm2, gate_counts.BUSY_UNITS, "logic.cycle_pj_per_mm2.")
    for working, prices in logic.cycle_pj_per_mm2.items():
        _check_keys(prices, gate_counts.OTHER_UNITS, f"logic.cycle_pj_per_mm2.{working}.")
    return technology


def _check_keys(table: dict[str, Any], known: Collection[str], prefix: str) -> None:
    for key in table:
        if key not in known:
            raise unknown_key(prefix + key, known)
    for key in known:
        if key not in table:
            raise InputError(f"{prefix}{key} is missing: {_NO_DEFAULT}")


def _check_axis(axis: list[float], values: list[Any], problem: str, each: str) -> None:
    if not axis or len(axis) != len(values) or any(a >= b for a, b in pairwise(axis)):
        raise InputError(f"{problem}, and one {each} for each")
