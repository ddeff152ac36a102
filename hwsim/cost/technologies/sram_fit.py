"""Makes a library's table of SRAMs from real macros, and from CACTI where they say nothing."""

import math
import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hwsim import progress
from hwsim.cost.technologies.sram import (
    NAND2_45NM_UM2,
    Banking,
    Macro,
    Scaling,
    SramTable,
    cacti_table,
)

PUBLISHED_FILE = Path(__file__).with_name("published-macros.toml")
# Real macros over scaled CACTI: for each figure, the median of the published processes.
CORRECTION = Macro(read_pj=2.6, write_pj=2.3, leakage_mw=6.0, area_um2=1.2, access_ns=1.6)
# A flip-flop, with its share of the read multiplexer and of the clock gates.
REGISTER_NAND2S = 8
# A figure this many times more or less than the estimate is taken to be in the wrong unit.
# Leakage really does vary a thousandfold between processes and corners.
_CREDIBLE = Macro(read_pj=30, write_pj=30, leakage_mw=1e5, area_um2=30, access_ns=30)
_WORDING = {
    "area_um2": "area",
    "read_pj": "read energy",
    "write_pj": "write energy",
    "leakage_mw": "leakage",
    "access_ns": "access time",
}
_LEAST_WORDS, _LEAST_BITS = 4, 8
# A macro that is missed by 5% weighs as much as a parameter that is moved by a factor of e.
_PRIOR_WEIGHT = 0.05


class RealMacro(NamedTuple):
    """`figures` has those of `Macro`'s fields that are known."""

    name: str
    words: int
    bits: int
    ports: int
    figures: dict[str, float]


class Law(NamedTuple):
    """One figure of a macro. Its periphery costs as much as some extra words and extra bits."""

    scale: float
    extra_words: float
    extra_bits: float
    per_port: float
    power: float = 1

    def at(self, words: float, bits: float, ports: int = 2) -> float:
        size = (words + self.extra_words) * (bits + self.extra_bits)
        return float(self.scale * size**self.power * self.per_port ** (ports - 2))


# Where a fit starts. The area's periphery is that of ASAP7's banks, and the rest is read off CACTI.
_SHAPES = {
    "read_pj": Law(1, 250, 2, 1.25),
    "write_pj": Law(1, 500, 2, 1.25),
    "leakage_mw": Law(1, 20, 2, 1.25),
    "area_um2": Law(1, 100, 8, 2),
    "access_ns": Law(1, 200, 16, 1.1, power=0.25),
}


def sram_table(scaling: Scaling, macros: Sequence[RealMacro], origin: str) -> SramTable:
    """Fitted to the `macros`, if there are any. `origin` says whose they are."""
    macros = [_credible(macro, scaling) for macro in macros]
    macros = [macro for macro in macros if macro.figures]
    fitted = [name for name in _WORDING if any(name in macro.figures for macro in macros)]
    laws = [
        fit_law(name, macros) if name in fitted else estimated_law(name, scaling)
        for name in Macro._fields
    ]
    words, bits = _largest(macros)
    depths, widths = _halvings(words, _LEAST_WORDS), _halvings(bits, _LEAST_BITS)
    points = [[_smaller(laws, scaling, depth, width) for width in widths] for depth in depths]
    grids = {
        name: [[_short(getattr(point, name)) for point in row] for row in points]
        for name in Macro._fields
    }
    return SramTable(
        volts=_short(cacti_table().volts * scaling.volts),
        source=f"banks of two-port macros of up to {words:,} x {bits} bits, "
        + _basis(macros, fitted, origin),
        words=depths,
        port_bits=widths,
        banking=_scaled_banking(scaling),
        **grids,  # type: ignore[arg-type]
    )


def fit_law(name: str, macros: Sequence[RealMacro]) -> Law:
    """Least squares of the logarithms. What the macros leave open stays at its usual value."""
    from scipy.optimize import least_squares  # It is slow to import.

    known, shape = [macro for macro in macros if name in macro.figures], _SHAPES[name]

    def law(logs: np.ndarray) -> Law:
        return Law._make([*(np.exp(logs) * shape[:-1]).tolist(), shape.power])

    def errors(logs: np.ndarray) -> np.ndarray:
        ratios = [law(logs).at(m.words, m.bits, m.ports) / m.figures[name] for m in known]
        return np.concatenate([np.log(ratios), _PRIOR_WEIGHT * logs[1:]])

    start = np.zeros(len(shape) - 1)
    start[0] = -errors(start)[0]
    return law(least_squares(errors, start).x)


def held_out_error(name: str, macro: RealMacro, macros: Sequence[RealMacro]) -> float:
    """By what fraction a fit to the other `macros` misses one figure of `macro`."""
    law = fit_law(name, [other for other in macros if other != macro])
    return law.at(macro.words, macro.bits, macro.ports) / macro.figures[name] - 1


def estimated_law(name: str, scaling: Scaling) -> Law:
    """The usual shape, through the largest macro of CACTI's table, scaled and corrected."""
    words, bits = _largest([])
    value = getattr(_scaled_cacti(scaling, words, bits), name) * getattr(CORRECTION, name)
    return _SHAPES[name]._replace(scale=value / _SHAPES[name].at(words, bits))


class Process(NamedTuple):
    """One with published macros. Its cell libraries have names that begin with its own."""

    name: str
    nand2_um2: float
    volts: float
    macros: list[RealMacro]

    @property
    def scaling(self) -> Scaling:
        return Scaling.to_library(self.nand2_um2, self.volts)


@cache
def published_processes() -> list[Process]:
    def real(name: str, words: int, bits: int, ports: int, **figures: float) -> RealMacro:
        return RealMacro(name, words, bits, ports, figures)

    return [
        Process(name, each["nand2_um2"], each["volts"], [real(**m) for m in each["macros"]])
        for name, each in tomllib.loads(PUBLISHED_FILE.read_text(encoding="utf-8")).items()
    ]


def published_macros(library: str, volts: float) -> list[RealMacro]:
    """Those for a cell library of this name. At another voltage, only their areas hold."""
    for process in published_processes():
        if library.lower().startswith(process.name):
            if math.isclose(volts, process.volts):
                return process.macros
            return [m._replace(figures={"area_um2": m.figures["area_um2"]}) for m in process.macros]
    return []


def _credible(macro: RealMacro, scaling: Scaling) -> RealMacro:
    """Without the figures that no SRAM of its size could have."""
    figures = {}
    for name, value in macro.figures.items():
        usual = estimated_law(name, scaling).at(macro.words, macro.bits, macro.ports)
        factor = getattr(_CREDIBLE, name)
        if usual / factor <= value <= usual * factor:
            figures[name] = value
        else:
            progress.note(
                f"{macro.name} has {name} {value:.3g}, where about {usual:.2g} is expected, "
                "so that figure is not used: check the units of its Liberty file"
            )
    return macro._replace(figures=figures)


def _largest(macros: Sequence[RealMacro]) -> tuple[int, int]:
    """The words and bits of the largest macro, of those with two ports if there are any."""
    if not macros:
        return int(cacti_table().words[-1]), int(cacti_table().port_bits[-1])
    largest = max(macros, key=lambda macro: (macro.ports > 1, macro.words * macro.bits, macro.bits))
    return largest.words, largest.bits


def _halvings(most: int, least: int) -> list[float]:
    steps = max(math.floor(math.log2(most / least)), 1)
    return [most / 2**step for step in range(steps, -1, -1)]


def _smaller(laws: Sequence[Law], scaling: Scaling, words: float, bits: float) -> Macro:
    """A macro, or flip-flops where its periphery would make it the larger."""
    macro = Macro._make(law.at(words, bits) for law in laws)
    registers_um2 = words * bits * REGISTER_NAND2S * NAND2_45NM_UM2 * scaling.length**2
    if macro.area_um2 <= registers_um2:
        return macro
    # CACTI's small macros have next to no periphery, so they stand in for the other figures.
    registers = Macro._make(map(min, _scaled_cacti(scaling, words, bits), macro))
    return registers._replace(area_um2=registers_um2)


def _scaled_cacti(scaling: Scaling, words: float, bits: float) -> Macro:
    macro = cacti_table().macro(words, bits)
    return Macro(
        read_pj=macro.read_pj * scaling.energy,
        write_pj=macro.write_pj * scaling.energy,
        leakage_mw=macro.leakage_mw * scaling.volts,
        area_um2=macro.area_um2 * scaling.length**2,
        access_ns=macro.access_ns * scaling.length,
    )


def _scaled_banking(scaling: Scaling) -> Banking:
    """A millimetre of wire has the same capacitance in any process, but a thinner one is slower."""
    banking = cacti_table().banking
    return Banking(
        wire_pj_per_mm=_short(banking.wire_pj_per_mm * scaling.volts**2),
        wire_ns_per_mm=_short(banking.wire_ns_per_mm / math.sqrt(scaling.length)),
        mux_ns=_short(banking.mux_ns * scaling.length),
        mux_um2=_short(banking.mux_um2 * scaling.length**2),
    )


def _basis(macros: Sequence[RealMacro], fitted: list[str], origin: str) -> str:
    estimate = "estimated by scaling CACTI 7 from 45 nm to the library's NAND2 and voltage"
    if not macros:
        return f"{estimate}, since no macro's figures were given"
    basis = f"fitted to {progress.counted(len(macros), f'{origin} macro')}"
    if all(macro.ports == 1 for macro in macros):
        basis += " of one port, with an estimate for the second"
    if lacking := [words for name, words in _WORDING.items() if name not in fitted]:
        basis += f", but for the {' and '.join(lacking)}, {estimate}"
    return basis


def _short(value: float) -> float:
    return float(f"{value:.4g}")
