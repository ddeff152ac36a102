"""A technology that `hwsim characterise` measured from a cell library: format 2."""

from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

import numpy as np
from pydantic import ConfigDict, with_config

from hwsim.cost.counting import gate_counts
from hwsim.cost.counting.activity import Activity
from hwsim.cost.counting.gate_counts import ArrayUse, Terms
from hwsim.cost.counting.memories import main_memories, memories
from hwsim.cost.technologies.figures import Amount, Amounts, Entry, Prices, Words, stated
from hwsim.cost.technologies.sram import SramTable
from hwsim_rtl import ArrayConfig
from hwsim_rtl.accelerator import AcceleratorConfig

FORMAT = 2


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
    # The first release measured none of these.
    beat_pj_per_mm2: dict[str, Prices] = field(default_factory=dict)
    sum_bits: Amounts = field(default_factory=list)
    after_sums_ns: Amounts = field(default_factory=list)
    after_read_ns: Prices = field(default_factory=dict)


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
        return priced(gates, self.logic.um2_per_gate[unit])

    def cycle_pj(self, busy: str, areas_mm2: Terms) -> float:
        """What units of these areas spend, beats apart, in a cycle in which `busy` alone works."""
        return priced(areas_mm2, self.logic.cycle_pj_per_mm2[busy])

    def areas_um2(self, config: AcceleratorConfig) -> Terms:
        """The logic of each unit."""
        gates = gate_counts.unit_gates(config)
        return {unit: self.logic_um2(unit, terms) for unit, terms in gates.items()}

    def path_ns(self, config: AcceleratorConfig) -> float:
        """The longest path that does not start at one of the main memories."""
        logic, a = self.logic, config.array
        bits = (a.activation_bits + a.weight_bits) / 2
        paths = [float(np.interp(bits, logic.bits, logic.array_path_ns)), logic.other_path_ns]
        after_ns = dict(logic.after_read_ns)
        if logic.sum_bits:
            after_ns["array"] = np.interp(a.accumulator_bits, logic.sum_bits, logic.after_sums_ns)
        main = main_memories(config).values()
        for each in memories(config):
            if each not in main and each.unit in after_ns:
                access_ns = self.sram.memory(each.words, each.bits).access_ns
                paths.append(access_ns + float(after_ns[each.unit]))
        return max(paths)

    def idle_pj(self, config: AcceleratorConfig) -> float:
        """What the clock spends in every cycle. The two dynamic energies include it."""
        others_pj = self.cycle_pj("sequencer", self._others_mm2(config))
        return self.array_dynamic_pj(config, ArrayUse(cycles=1)) + others_pj

    def array_dynamic_pj(self, config: AcceleratorConfig, use: ArrayUse) -> float:
        return self.array_pj(config.array, use)

    def array_pj(self, array: ArrayConfig, use: ArrayUse) -> float:
        """The dynamic energy of an array, in an accelerator or alone."""
        return priced(gate_counts.array_events(array, use), self.logic.array_pj)

    def units_dynamic_pj(self, config: AcceleratorConfig, activity: Activity) -> float:
        """Every cycle costs what one of the sequencer's does. Busy units and beats add to it."""
        movement, others_mm2 = activity.movement, self._others_mm2(config)
        idle_pj = self.cycle_pj("sequencer", others_mm2)
        busy_pj = sum(
            cycles * max(self.cycle_pj(unit, others_mm2) - idle_pj, 0)
            for unit, cycles in movement.busy_cycles.items()
        )
        beats = gate_counts.unit_beats(config, movement)
        beats_pj = sum(
            beats[beat] * price * others_mm2.get(unit, 0)
            for beat, prices in self.logic.beat_pj_per_mm2.items()
            for unit, price in prices.items()
        )
        return idle_pj * movement.cycles + busy_pj + beats_pj

    def _others_mm2(self, config: AcceleratorConfig) -> Terms:
        return {unit: um2 / 1e6 for unit, um2 in self.areas_um2(config).items() if unit != "array"}


def priced(amounts: Terms, prices: Terms) -> float:
    return sum(amount * prices[term] for term, amount in amounts.items())
