"""A technology that `hwsim characterise` measured from a cell library: format 2."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from pydantic import ConfigDict, with_config

from hwsim.cost.counting import gate_counts, memories
from hwsim.cost.counting.gate_counts import ArrayUse, Terms
from hwsim.cost.technologies.figures import Amount, Amounts, Prices, Words
from hwsim.cost.technologies.sram import SramTable
from hwsim_rtl import ArrayConfig
from hwsim_rtl.accelerator import AcceleratorConfig

FORMAT = 2
# Its own prices serve for the logic of each unit that a characterization leaves out.
_STAND_IN = "norm"


@dataclass(frozen=True)
class Entry:
    pj: Amount
    source: Words


@dataclass(frozen=True)
class Logic:
    """docs/cost.md says what each figure is."""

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
@dataclass(frozen=True)
class Characterized:
    name: Words
    note: Words
    logic: Logic
    sram: SramTable
    float32_multiply: Entry
    float32_add: Entry
    dram_bit: Entry

    def to_dict(self) -> dict[str, Any]:
        """The content of its file."""
        return {"format": FORMAT, **asdict(self), "sram": self.sram.to_dict()}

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

    def period_ns(self, config: AcceleratorConfig) -> float:
        """The shortest clock period that the logic and the slowest SRAM allow."""
        logic, a = self.logic, config.array
        bits = (a.activation_bits + a.weight_bits) / 2
        macros = (self.sram.memory(m.words, m.bits) for m in memories.memories(config))
        return max(
            float(np.interp(bits, logic.bits, logic.array_path_ns)),
            logic.other_path_ns,
            max(macro.access_ns for macro in macros) + logic.after_sram_ns,
        )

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
