"""A technology that lists the published energies of single operations: format 1."""

from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

import numpy as np
from pydantic import ConfigDict, with_config

from hwsim.cost.counting import gate_counts
from hwsim.cost.counting.activity import Activity
from hwsim.cost.counting.gate_counts import ArrayUse, Terms
from hwsim.cost.technologies.figures import Amount, Amounts, Entry, Price, Share, Words, stated
from hwsim.cost.technologies.sram import SramEntry, SramTable
from hwsim.ir.ops.counts import Arithmetic, addition, multiplication
from hwsim_rtl.accelerator import AcceleratorConfig
from hwsim_rtl.column import tile_sum_bits

FORMAT = 1


@dataclass(frozen=True)
class Cells:
    """What logic costs besides its arithmetic. docs/technology.md says what each figure is."""

    node_nm: Amount
    source: Words
    gate_um2: Amount
    leakage_mw_per_mm2: Amount
    array_clock_pj_per_mm2: Price
    other_clock_pj_per_mm2: Price
    weight_bit_pj: Price
    unused_product_share: Share
    bits: Amounts
    array_path_ns: Amounts
    other_path_ns: Amount
    after_sram_ns: Amount


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True, kw_only=True)
class OperationTable:
    area_basis: ClassVar[str] = "estimated from gate counts, before placement"

    name: Words
    note: Words | None = None
    borrowed: list[Words] = field(default_factory=list)
    int8_multiply: Entry
    int32_add: Entry
    float32_multiply: Entry
    float32_add: Entry
    logic: Cells
    sram: SramTable
    sram_read_64_bits: SramEntry | None = None
    sram_write_64_bits: SramEntry | None = None
    dram_bit: Entry | None = None

    def to_dict(self) -> dict[str, Any]:
        """The content of its file."""
        return {"format": FORMAT, **stated(asdict(self)), "sram": self.sram.to_dict()}

    def areas_um2(self, config: AcceleratorConfig) -> Terms:
        """The logic of each unit."""
        gates = gate_counts.unit_gates(config)
        return {unit: sum(terms.values()) * self.logic.gate_um2 for unit, terms in gates.items()}

    def path_ns(self, config: AcceleratorConfig) -> float:
        """The longest path that does not start at an SRAM."""
        logic, a = self.logic, config.array
        bits = (a.activation_bits + a.weight_bits) / 2
        return max(float(np.interp(bits, logic.bits, logic.array_path_ns)), logic.other_path_ns)

    def idle_pj(self, config: AcceleratorConfig) -> float:
        """What the clock spends in every cycle. The two dynamic energies include it."""
        return sum(self._clock_pj(config))

    def array_dynamic_pj(self, config: AcceleratorConfig, use: ArrayUse) -> float:
        """Each MAC takes a multiplier and an adder of the array, however narrow its operands."""
        a, logic, macs = config.array, self.logic, use.macs + use.split_macs
        unused = macs * a.activation_bits * a.weight_bits - use.partial_products
        products = use.partial_products + logic.unused_product_share * unused
        # A column adds a segment's products together, scales the sum if weights have blocks, and
        # accumulates it.
        sum_bits = tile_sum_bits(a.segment, a.activation_bits, a.weight_bits)
        per_segment = addition(a.accumulator_bits)
        if a.blocks:
            # A shifter counts as a multiplier that has a row for each bit of its amount.
            per_segment += multiplication(sum_bits, a.blocks.scale_bits + a.exponent_bits)
        return (
            products * self._arithmetic_pj(multiplication(1, 1))
            + macs * self._arithmetic_pj(addition(sum_bits))
            + macs / a.segment * self._arithmetic_pj(per_segment)
            + use.weights * a.weight_bits * logic.weight_bit_pj
            + use.cycles * self._clock_pj(config)[0]
        )

    def units_dynamic_pj(self, config: AcceleratorConfig, activity: Activity) -> float:
        """All the logic outside the array."""
        clock_pj = activity.movement.cycles * self._clock_pj(config)[1]
        return self._arithmetic_pj(activity.work.logic) + clock_pj

    def _clock_pj(self, config: AcceleratorConfig) -> tuple[float, float]:
        """That of one cycle, in the array and outside it."""
        logic, areas_um2 = self.logic, self.areas_um2(config)
        array_mm2, other_mm2 = areas_um2.pop("array") / 1e6, sum(areas_um2.values()) / 1e6
        return array_mm2 * logic.array_clock_pj_per_mm2, other_mm2 * logic.other_clock_pj_per_mm2

    def _arithmetic_pj(self, work: Arithmetic) -> float:
        multiplies_pj = work.partial_products / (8 * 8) * self.int8_multiply.pj
        return multiplies_pj + work.adder_bits / 32 * self.int32_add.pj
