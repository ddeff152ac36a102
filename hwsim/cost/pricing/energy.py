"""Prices an activity on a chip."""

from dataclasses import dataclass, replace

from hwsim.cost.counting.activity import Activity, CyclesAndTraffic
from hwsim.cost.counting.gate_counts import ArrayUse
from hwsim.cost.pricing import memories
from hwsim.cost.pricing.chip import Chip
from hwsim.cost.pricing.dram import DramEnergy, dram_energy
from hwsim.cost.technologies.loading import Technology
from hwsim.ir.ops.counts import Arithmetic


@dataclass(frozen=True)
class Energy:
    mac_pj: float
    logic_pj: float
    sram_pj: float
    dram: DramEnergy
    # How much of the first three the clock and leakage would spend even if nothing were computed.
    idle_pj: float

    @property
    def dram_pj(self) -> float:
        return self.dram.total_pj

    @property
    def onchip_pj(self) -> float:
        return self.mac_pj + self.logic_pj + self.sram_pj

    @property
    def total_pj(self) -> float:
        return self.onchip_pj + self.dram_pj


def price_activity(activity: Activity, chip: Chip) -> Energy:
    technology, config = chip.technology, chip.config
    work, movement, use = activity.work, activity.movement, _array_use(activity, chip)
    nanoseconds = 1e3 * movement.cycles / chip.clock_mhz
    leakage_pj_per_mm2 = technology.logic.leakage_mw_per_mm2 * nanoseconds
    array_leakage_pj = leakage_pj_per_mm2 * chip.logic_mm2["array"]
    other_leakage_pj = leakage_pj_per_mm2 * chip.logic_area_mm2 - array_leakage_pj
    sram_leakage_pj = memories.leakage_mw(config, technology.sram) * nanoseconds
    clock_pj = technology.idle_pj(config) * movement.cycles
    array_pj = technology.array_dynamic_pj(config, use) + _float_pj(work.array, technology)
    other_pj = technology.units_dynamic_pj(config, activity) + _float_pj(work.logic, technology)
    return Energy(
        mac_pj=array_pj + array_leakage_pj,
        logic_pj=other_pj + other_leakage_pj,
        sram_pj=memories.access_pj(config, technology.sram, movement, use) + sram_leakage_pj,
        dram=_dram(movement, chip),
        idle_pj=clock_pj + array_leakage_pj + other_leakage_pj + sram_leakage_pj,
    )


def _array_use(activity: Activity, chip: Chip) -> ArrayUse:
    work, movement = activity.work, activity.movement
    use = ArrayUse(movement.cycles, weights=movement.array_weights, results=movement.array_results)
    if work.array.float_multiplies:  # They do not use the integer multipliers.
        return use
    return use._replace(
        macs=work.macs,
        partial_products=work.array.partial_products,
        rectified_macs=work.rectified_macs,
        split_macs=work.split_macs if chip.config.array.passes else 0,
    )


def _float_pj(work: Arithmetic, technology: Technology) -> float:
    multiplies_pj = work.float_multiplies * technology.float32_multiply.pj
    return multiplies_pj + work.float_adds * technology.float32_add.pj


def _dram(movement: CyclesAndTraffic, chip: Chip) -> DramEnergy:
    energy = dram_energy(movement, chip.machine)
    if bit := chip.technology.dram_bit:
        return replace(energy, activation_pj=0, transfer_pj=8 * movement.dram_bytes * bit.pj)
    return energy
