"""A technology that `hwsim characterise` measured from a cell library: format 2."""

from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

import numpy as np
from pydantic import ConfigDict, with_config

from hwsim.cost.counting import gate_counts, memories
from hwsim.cost.counting.activity import Activity
from hwsim.cost.counting.gate_counts import ArrayUse, Terms
from hwsim.cost.technologies.figures import Amount, Amounts, Entry, Prices, Words, stated
from hwsim.cost.technologies.sram import SramTable
from hwsim_rtl import ArrayConfig
from hwsim_rtl.accelerator import AcceleratorConfig

FORMAT = 2
# Its own prices serve for the logic of each unit that a characterization leaves out.
_STAND_IN = "norm"


@dataclass(frozen=True)
class Logic:
    """docs/technology.md says what each figure is."""

    node_nm: Amount
    source: Words
    clock_target_ns: Amount
    leakage_mw_per_mm2: Amount
    bits: Amounts
    array_path_ns: Amounts
    other_path_ns: Amount
    after_sram_ns: Amount
    um2_per_gate: dict[str, Prices]
    array_pj: Prices
    cycle_pj_per_mm2: dict[str, Prices]


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True, kw_only=True)
class Characterized:
    area_basis: ClassVar[str] = "fitted to synthesis, before placement"

    name: Words
    note: Words
    borrowed: list[Words] = field(default_factory=list)
    logic: Logic
    sram: SramTable
    float32_multiply: Entry
    float32_add: Entry
    dram_bit: Entry | None = None

    def to_dict(self) -> dict[str, Any]:
        """The content of its file."""
        return {"format": FORMAT, **stated(asdict(self)), "sram": self.sram.to_dict()}

    def logic_um2(self, unit: str, gates: Terms) -> float:
        measured = _STAND_IN if unit in gate_counts.UNMEASURED_UNITS else unit
        return priced(gates, self.logic.um2_per_gate[measured])

    def cycle_pj(self, busy: str, areas_mm2: Terms) -> float:
        """What units of these areas spend in a cycle in which only the `busy` one works."""
        table, unmeasured = self.logic.cycle_pj_per_mm2, gate_counts.UNMEASURED_UNITS
        prices = dict(table[unmeasured.get(busy, busy)])
        for unit in unmeasured:
            prices[unit] = table[_STAND_IN if unit == busy else "sequencer"][_STAND_IN]
        return priced(areas_mm2, prices)

    def areas_um2(self, config: AcceleratorConfig) -> Terms:
        """The logic of each unit."""
        gates = gate_counts.unit_gates(config)
        return {unit: self.logic_um2(unit, terms) for unit, terms in gates.items()}

    def path_ns(self, config: AcceleratorConfig) -> float:
        """The longest path that does not start at an SRAM."""
        logic, a = self.logic, config.array
        bits = (a.activation_bits + a.weight_bits) / 2
        return max(float(np.interp(bits, logic.bits, logic.array_path_ns)), logic.other_path_ns)

    def idle_pj(self, config: AcceleratorConfig) -> float:
        """What the clock spends in every cycle. The two dynamic energies include it."""
        others_pj = self.cycle_pj("sequencer", self._others_mm2(config))
        return self.array_dynamic_pj(config, ArrayUse(cycles=1)) + others_pj

    def array_dynamic_pj(self, config: AcceleratorConfig, use: ArrayUse) -> float:
        return priced(gate_counts.array_events(config.array, use), self.logic.array_pj)

    def units_dynamic_pj(self, config: AcceleratorConfig, activity: Activity) -> float:
        """Every cycle costs as much as one in which only the sequencer works. Busy units add."""
        movement, others_mm2 = activity.movement, self._others_mm2(config)
        idle_pj = self.cycle_pj("sequencer", others_mm2)
        return idle_pj * movement.cycles + sum(
            cycles * max(self.cycle_pj(unit, others_mm2) - idle_pj, 0)
            for unit, cycles in movement.busy_cycles.items()
        )

    def _others_mm2(self, config: AcceleratorConfig) -> Terms:
        return {unit: um2 / 1e6 for unit, um2 in self.areas_um2(config).items() if unit != "array"}

    def array_pj(self, config: ArrayConfig, use: ArrayUse, clock_ns: float) -> float:
        """The array's logic, with its clock pins and leakage."""
        area_mm2 = self.logic_um2("array", gate_counts.array_gates(config)) / 1e6
        leakage_pj = self.logic.leakage_mw_per_mm2 * area_mm2 * use.cycles * clock_ns
        return priced(gate_counts.array_events(config, use), self.logic.array_pj) + leakage_pj

    def array_sram_pj(self, config: ArrayConfig, use: ArrayUse) -> float:
        """The accesses to the array's own memories."""
        memory = memories.sum_memory(config)
        macro = self.sram.memory(memory.words, memory.bits)
        return gate_counts.sum_accesses(config, use) * (macro.read_pj + macro.write_pj)


def priced(amounts: Terms, prices: Terms) -> float:
    return sum(amount * prices[term] for term, amount in amounts.items())
