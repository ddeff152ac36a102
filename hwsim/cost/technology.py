"""The table of energies, which users can replace."""

import math
from dataclasses import asdict, dataclass, fields
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from hwsim.design.settings import nearest
from hwsim.errors import InputError
from hwsim.tomlfile import check_format, naming, read_toml

FORMAT = 1
DEFAULT_FILE = Path(__file__).with_name("45nm-lpddr4.toml")


@dataclass(frozen=True)
class Entry:
    pj: float
    source: str


@dataclass(frozen=True)
class SramEntry:
    """The energy of one access, for each of several sizes of SRAM."""

    kib: list[float]
    pj: list[float]
    source: str

    def pj_at(self, kib: float) -> float:
        """A power law joins the listed sizes. Beyond them, energy goes as the root of the size."""
        inside = min(max(kib, self.kib[0]), self.kib[-1])
        log_pj = np.interp(math.log(inside), np.log(self.kib), np.log(self.pj))
        return math.exp(log_pj) * math.sqrt(kib / inside)


@dataclass(frozen=True)
class Technology:
    name: str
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


def load_technology(path: str | Path | None = None) -> Technology:
    """Read a technology file, or the default one. No entry has a default."""
    path = DEFAULT_FILE if path is None else path
    content = read_toml(path, "technology")
    with naming(path):
        check_format(content.pop("format", FORMAT), FORMAT, "technology")
        _check_keys(content, Technology, "")
        entries = {
            entry.name: _entry(entry.name, content[entry.name], entry.type)
            for entry in fields(Technology)
            if entry.name != "name"
        }
        return Technology(_text(content["name"], "name"), **entries)


def _entry(name: str, table: Any, kind: Any) -> Any:
    if not isinstance(table, dict):
        raise InputError(f"{name} must be a table: write [{name}], then its pj and source")
    _check_keys(table, kind, f"{name}.")
    source = _text(table["source"], f"{name}.source")
    if kind is Entry:
        return Entry(_amount(table["pj"], f"{name}.pj"), source)
    kib, pj = (
        [_amount(value, f"{name}.{key}") for value in _listed(table[key])] for key in ("kib", "pj")
    )
    if not kib or len(kib) != len(pj) or any(a >= b for a, b in pairwise(kib)):
        raise InputError(f"{name} is uneven: give rising sizes in kib, and one pj for each")
    return SramEntry(kib, pj, source)


def _check_keys(table: dict[str, Any], kind: Any, prefix: str) -> None:
    known = [entry.name for entry in fields(kind)]
    for key in table:
        if key not in known:
            raise InputError(f"unknown entry {prefix + key!r}: did you mean {nearest(key, known)}?")
    for key in known:
        if key not in table:
            raise InputError(f"{prefix}{key} is missing: add it, since no entry has a default")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _amount(value: Any, name: str) -> float:
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise InputError(f"{name} cannot be {value!r}: give a number above 0, without quotes")
    return float(value)


def _text(value: Any, name: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{name} cannot be {value!r}: give some words in quotes")
    return value
