"""A table of SRAM macros, and memories of any size as banks of them. docs/sram.md is the model."""

import math
import tomllib
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hwsim.cost.technologies.figures import Amount, Amounts, Words
from hwsim.files import validated

CACTI_FILE = Path(__file__).with_name("cacti-45nm.toml")
# The smallest two-input NAND at 45 nm: NAND2_X1 of the Nangate open cell library.
NAND2_45NM_UM2 = 0.798

Grid = list[Amounts]


class Macro(NamedTuple):
    """The figures of a macro, or of a whole memory. The energies are those of a whole word."""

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
            "scaled from 45 nm to the logic by the size of its NAND2 and its voltage: "
            f"energy by {self.energy:.3g}"
        )


@dataclass(frozen=True)
class Banking:
    """What joins macros into a memory: one repeated wire, and one two-way multiplexer."""

    wire_pj_per_mm: Amount
    wire_ns_per_mm: Amount
    mux_ns: Amount
    mux_um2: Amount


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


@dataclass(frozen=True, kw_only=True)
class SramTable:
    """Macros with a read port and a write port. The largest that it lists is the largest there is.

    Each grid has a row for each of `words`, and a column for each of `port_bits`.
    """

    node_nm: Amount | None = None
    volts: Amount
    source: Words
    words: Amounts
    port_bits: Amounts
    read_pj: Grid
    write_pj: Grid
    leakage_mw: Grid
    area_um2: Grid
    access_ns: Grid
    banking: Banking
    # If stated, these are the energies of whole memories, and replace the table's.
    read_64_bits: SramEntry | None = None
    write_64_bits: SramEntry | None = None

    def macro(self, words: float, bits: float) -> Macro:
        """Power laws join the listed points, and go on below the least depth.

        A port below the least width is that share of the narrowest macro.
        """
        listed_bits = max(bits, self.port_bits[0])
        down, across = _shares(self.words, words), _shares(self.port_bits, listed_bits)
        *amounts, access_ns = np.exp(down @ self._logs @ across).tolist()
        return Macro._make([*(amount * bits / listed_bits for amount in amounts), access_ns])

    def memory(self, words: int, bits: int) -> Macro:
        """A whole memory: its macros, and what joins them."""
        if (words, bits) not in self._memories:
            self._memories[words, bits] = self._stated(self._banked(words, bits), words, bits)
        return self._memories[words, bits]

    def to_dict(self) -> dict[str, Any]:
        """Its table in a technology file."""
        return {key: value for key, value in asdict(self).items() if value is not None}

    @cached_property
    def _logs(self) -> np.ndarray:
        return np.log([getattr(self, name) for name in Macro._fields])

    @cached_property
    def _memories(self) -> dict[tuple[int, int], Macro]:
        """A search prices the same few sizes again and again."""
        return {}

    def _banked(self, words: int, bits: int) -> Macro:
        """A bank is a row of macros as wide as the word. An access works one bank of full depth."""
        depths, widths = _pieces(words, self.words[-1]), _pieces(bits, self.port_bits[-1])
        every = [(m * n, self.macro(depth, width)) for m, depth in depths for n, width in widths]
        bank = [(n, self.macro(depths[0][1], width)) for n, width in widths]
        banks, largest = sum(count for count, _ in depths), bank[0][1]
        macros_um2 = sum(count * macro.area_um2 for count, macro in every)
        # The macros make a square. The address goes in, and the word comes back, over its side.
        wire_mm = (math.sqrt(macros_um2) - math.sqrt(largest.area_um2)) / 1e3
        wires_pj = (bits + math.log2(words)) * wire_mm * self.banking.wire_pj_per_mm
        wires_ns = 2 * wire_mm * self.banking.wire_ns_per_mm
        return Macro(
            read_pj=sum(count * macro.read_pj for count, macro in bank) + wires_pj,
            write_pj=sum(count * macro.write_pj for count, macro in bank) + wires_pj,
            leakage_mw=sum(count * macro.leakage_mw for count, macro in every),
            area_um2=macros_um2 + (banks - 1) * bits * self.banking.mux_um2,
            access_ns=largest.access_ns + wires_ns + math.log2(banks) * self.banking.mux_ns,
        )

    def _stated(self, memory: Macro, words: int, bits: int) -> Macro:
        kib = words * bits / 8 / 1024
        if self.read_64_bits:
            memory = memory._replace(read_pj=self.read_64_bits.pj_at(kib) * bits / 64)
        if self.write_64_bits:
            memory = memory._replace(write_pj=self.write_64_bits.pj_at(kib) * bits / 64)
        return memory


@cache
def cacti_table() -> SramTable:
    return validated(SramTable, tomllib.loads(CACTI_FILE.read_text(encoding="utf-8")))


def _pieces(total: int, most: float) -> list[tuple[int, float]]:
    """How many pieces of which size make up `total`: whole ones, and then one for the rest."""
    whole, rest = divmod(total, most)
    return [(count, size) for count, size in ((int(whole), most), (1, rest)) if count and size]


def _shares(listed: list[float], value: float) -> np.ndarray:
    """The weight of each listed point in a straight line through the logarithms."""
    at = int(np.clip(np.searchsorted(listed, value) - 1, 0, len(listed) - 2))
    upper = math.log(value / listed[at]) / math.log(listed[at + 1] / listed[at])
    shares = np.zeros(len(listed))
    shares[at : at + 2] = 1 - upper, upper
    return shares
