"""SRAM macros, costed from a table over depth and port width."""

import math
import tomllib
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hwsim.cost.technologies.figures import Amount, Amounts, Words

CACTI_FILE = Path(__file__).with_name("cacti-45nm.toml")
# The smallest two-input NAND at 45 nm: NAND2_X1 of the Nangate open cell library.
NAND2_45NM_UM2 = 0.798

Grid = list[Amounts]


class Macro(NamedTuple):
    """The energies are those of a whole word."""

    read_pj: float
    write_pj: float
    leakage_mw: float
    area_um2: float
    access_ns: float


class Scaling(NamedTuple):
    """How a library differs from 45 nm. A node's name says little of its sizes; its cells do."""

    length: float
    volts: float

    @staticmethod
    def to_library(nand2_um2: float, volts: float) -> "Scaling":
        return Scaling(math.sqrt(nand2_um2 / NAND2_45NM_UM2), volts / cacti_table().volts)

    @property
    def energy(self) -> float:
        return self.length * self.volts**2

    def __str__(self) -> str:
        return (
            f"scaled from 45 nm to the logic by the size of its NAND2 and its voltage: area by "
            f"{self.length**2:.3g}, time by {self.length:.3g} and energy by {self.energy:.3g}"
        )


@dataclass(frozen=True)
class SramEntry:
    """The energy of one access, for each of several sizes of SRAM."""

    kib: Amounts
    pj: Amounts
    source: Words

    def pj_at(self, kib: float) -> float:
        """A power law joins the listed sizes. Beyond them, energy goes as the root of the size."""
        inside = min(max(kib, self.kib[0]), self.kib[-1])
        log_pj = np.interp(math.log(inside), np.log(self.kib), np.log(self.pj))
        return math.exp(log_pj) * math.sqrt(kib / inside)


@dataclass(frozen=True)
class SramTable:
    """Each grid has a row for each of `words`, and a column for each of `port_bits`."""

    node_nm: Amount
    volts: Amount
    source: Words
    words: Amounts
    port_bits: Amounts
    read_pj: Grid
    write_pj: Grid
    leakage_mw: Grid
    area_um2: Grid
    access_ns: Grid
    # If stated, these are the energies of whole memories, and replace the table's.
    read_64_bits: SramEntry | None = None
    write_64_bits: SramEntry | None = None

    def macro(self, words: int, bits: int) -> Macro:
        """Power laws join the listed points, and go on beyond the depths.

        A port beyond the listed widths is part of a macro, or several side by side.
        """
        listed_bits = min(max(bits, self.port_bits[0]), self.port_bits[-1])
        down, across = _shares(self.words, words), _shares(self.port_bits, listed_bits)
        logs = np.log([getattr(self, name) for name in Macro._fields])
        *amounts, access_ns = np.exp(down @ logs @ across).tolist()
        return Macro._make([*(amount * bits / listed_bits for amount in amounts), access_ns])

    def memory(self, words: int, bits: int) -> Macro:
        """A whole memory."""
        macro, kib = self.macro(words, bits), words * bits / 8 / 1024
        if self.read_64_bits:
            macro = macro._replace(read_pj=self.read_64_bits.pj_at(kib) * bits / 64)
        if self.write_64_bits:
            macro = macro._replace(write_pj=self.write_64_bits.pj_at(kib) * bits / 64)
        return macro

    def to_dict(self) -> dict[str, Any]:
        """Its table in a technology file."""
        return {key: value for key, value in asdict(self).items() if value is not None}

    def scaled(self, by: Scaling) -> "SramTable":
        def times(grid: Grid, factor: float) -> Grid:
            return [[float(f"{value * factor:.4g}") for value in row] for row in grid]

        return replace(
            self,
            source=f"{self.source}; {by}",
            read_pj=times(self.read_pj, by.energy),
            write_pj=times(self.write_pj, by.energy),
            leakage_mw=times(self.leakage_mw, by.volts),
            area_um2=times(self.area_um2, by.length**2),
            access_ns=times(self.access_ns, by.length),
        )


@cache
def cacti_table() -> SramTable:
    return SramTable(**tomllib.loads(CACTI_FILE.read_text(encoding="utf-8")))


def _shares(listed: list[float], value: float) -> np.ndarray:
    """The weight of each listed point in a straight line through the logarithms."""
    at = int(np.clip(np.searchsorted(listed, value) - 1, 0, len(listed) - 2))
    upper = math.log(value / listed[at]) / math.log(listed[at + 1] / listed[at])
    shares = np.zeros(len(listed))
    shares[at : at + 2] = 1 - upper, upper
    return shares
