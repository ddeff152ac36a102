"""What `hwsim synth --liberty` finds."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from tabulate import tabulate

from hwsim.synthesis.timing import Path
from hwsim.verification.verdict import RtlCheck

FORMAT = 1
CAVEAT = (
    "These figures are before placement. They leave out wires, glitches and the clock tree, "
    "so a finished chip is larger, slower and takes more energy."
)
# The cells of the summary. The rest are in `cells`.
_COMMON_CELLS = 8
# The rows of a block's comparison with ours: a label, a figure and its format.
_COMPARED = (
    ("Area, µm²", "area_um2", ",.0f"),
    ("of which SRAM", "sram_area_um2", ",.0f"),
    ("Flip-flops", "flip_flops", ","),
    ("Critical path, ns", "critical_path_ns", ".3f"),
    ("Cycles", "cycles", ","),
    ("Power, mW", "power_mw", ",.3f"),
    ("pJ per MAC, in blocks of rows", "energy_pj_per_mac", ",.3f"),
    ("pJ per MAC, for one row", "one_row_energy_pj_per_mac", ",.3f"),
)


@dataclass(frozen=True)
class UnitFigures:
    """`path_ns` is the longest path that ends in the unit. The energies are the stimulus's."""

    cells: int
    logic_area_um2: float
    sram_area_um2: float
    path_ns: float
    logic_energy_pj: float
    sram_energy_pj: float


@dataclass(frozen=True)
class AsicSynthesis:
    """A circuit in a library's cells. docs/synthesis.md says what each figure is."""

    top: str
    name: str
    configuration: str
    library: str
    area_um2: float
    critical_path_ns: float
    energy_pj_per_mac: float | None
    one_row_energy_pj_per_mac: float | None
    clock_ns: float | None
    period_ns: float
    check: RtlCheck
    stimulus: str
    cycles: int
    macs: int
    energy_pj: dict[str, float]
    units: dict[str, UnitFigures]
    cells: dict[str, int]
    flip_flops: int
    clock_gates: int
    srams: list[dict[str, Any]]
    sram_source: str
    critical_path: Path
    tools: dict[str, str]

    @property
    def logic_area_um2(self) -> float:
        return sum(unit.logic_area_um2 for unit in self.units.values())

    @property
    def sram_area_um2(self) -> float:
        return sum(unit.sram_area_um2 for unit in self.units.values())

    @property
    def power_mw(self) -> float:
        return sum(self.energy_pj.values()) / (self.cycles * self.period_ns)

    @property
    def meets_clock(self) -> bool | None:
        return None if self.clock_ns is None else self.critical_path_ns <= self.clock_ns

    @property
    def passed(self) -> bool:
        return self.check.passed

    def to_dict(self) -> dict[str, Any]:
        """What `hwsim synth --json` prints."""
        derived = ("logic_area_um2", "sram_area_um2", "power_mw", "meets_clock")
        found = {"format": FORMAT, **asdict(self), **{key: getattr(self, key) for key in derived}}
        found["critical_path"]["steps"] = [step._asdict() for step in self.critical_path.steps]
        return found | {"check": self.check.to_dict(), "caveat": CAVEAT}

    def summary(self) -> str:
        return "\n\n".join(
            [
                self._title(),
                self._unit_table(),
                "\n".join([*self._cell_lines(), *self._timing_lines()]),
                "\n".join(self._energy_lines()),
                f"The netlist against the golden model: {self.check}",
                f"SRAMs: {self.sram_source}.\n{CAVEAT}" if self.srams else CAVEAT,
            ]
        )

    __repr__ = summary

    def _title(self) -> str:
        return f"{self.top} of {self.name} in {self.library}"

    def _unit_table(self) -> str:
        headers = ["Unit", "Cells", "Logic µm²", "SRAM µm²", "Path ns", "Logic pJ/cycle"]
        rows: list[list[Any]] = [[name, *vars(unit).values()] for name, unit in self.units.items()]
        totals = [sum(column) for column in list(zip(*rows, strict=True))[1:]]
        rows.append(["total", *totals[:3], self.critical_path_ns, *totals[4:]])
        for row in rows:
            row[-2:] = (pj / self.cycles for pj in row[-2:])
        formats = ("", "", ",.0f", ",.0f", ".3f", ".3f", ".3f")
        return tabulate(rows, [*headers, "SRAM pJ/cycle"], floatfmt=formats, intfmt=",")

    def _cell_lines(self) -> list[str]:
        common = [f"{count:,} {name}" for name, count in self.cells.items()][:_COMMON_CELLS]
        return [
            f"Area: {self.area_um2:,.0f} µm², with {self.flip_flops:,} flip-flops and "
            f"{self.clock_gates:,} clock gates.",
            f"Commonest cells: {', '.join(common)}.",
        ]

    def _timing_lines(self) -> list[str]:
        path = self.critical_path
        lines = [
            f"Critical path: {self.critical_path_ns:.3f} ns ({1e3 / self.critical_path_ns:,.0f} "
            f"MHz) through {len(path.steps)} cells, from {path.start} to {path.end}."
        ]
        if self.clock_ns is not None:
            verdict = "meets" if self.meets_clock else "MISSES"
            lines.append(f"It {verdict} the clock of {self.clock_ns:g} ns.")
        return lines

    def _energy_lines(self) -> list[str]:
        total_pj = sum(self.energy_pj.values())
        shares = ", ".join(f"{part} {pj / total_pj:.0%}" for part, pj in self.energy_pj.items())
        headline = f"{total_pj / self.cycles:.3g} pJ per cycle"
        if self.energy_pj_per_mac is not None:
            headline = f"{self.energy_pj_per_mac:.3g} pJ per MAC"
        if self.one_row_energy_pj_per_mac is not None:
            headline += f" in blocks of rows, and {self.one_row_energy_pj_per_mac:.3g} for one row"
        return [
            f"Energy: {headline}.",
            f"Power: {self.power_mw:.3g} mW with a clock of {self.period_ns:.3g} ns ({shares}).",
            f"Stimulus: {self.cycles:,} cycles of {self.stimulus}.",
        ]


@dataclass(frozen=True)
class BlockSynthesis(AsicSynthesis):
    """A user's `module`, beside `ours` of the same shape and widths, at one clock.

    `differences` says what makes the two unlike, and `notes` what was assumed of the module.
    """

    module: str
    ours: AsicSynthesis
    differences: list[str]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return self.check.passed and self.ours.passed

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"ours": self.ours.to_dict()}

    def summary(self) -> str:
        table = tabulate(
            self._comparison(),
            ["", self.module, f"Our {self.top}", "Ratio"],
            colalign=("left", "right", "right", "right"),
            disable_numparse=True,
        )
        parts = [
            super().summary(),
            f"Beside our {self.top}, on the same operands and clock:",
            table,
        ]
        for heading, lines in (
            ("What makes them unlike:", self.differences),
            ("Notes:", self.notes),
        ):
            if lines:
                parts.append("\n- ".join([heading, *lines]))
        parts.append(f"Our netlist against the golden model: {self.ours.check}")
        if mismatch := self.check.first_mismatch:
            parts.append(f"{self.module} FAILS at {mismatch}. hwsim verify --ports can say why.")
        return "\n\n".join(parts)

    __repr__ = summary

    def _title(self) -> str:
        return f"{self.module}, as the {super()._title()}"

    def _comparison(self) -> Iterator[list[str]]:
        for label, key, style in _COMPARED:
            own, ours = getattr(self, key), getattr(self.ours, key)
            if own is not None:
                ratio = f"{own / ours:.2f}" if own and ours else ""
                yield [label, f"{own:{style}}", f"{ours:{style}}", ratio]
