"""Prices an activity with a technology."""

from dataclasses import dataclass

from hwsim.cost.counting import gate_counts
from hwsim.cost.counting.activity import Activity
from hwsim.cost.pricing import memories
from hwsim.cost.pricing.chip import Chip
from hwsim.cost.technologies.characterized import Characterized
from hwsim.cost.technologies.loading import OperationTable, Technology
from hwsim.design import Machine
from hwsim.ir.ops.counts import Arithmetic
from hwsim_rtl.accelerator.config import queue_words


@dataclass(frozen=True)
class Energy:
    mac_pj: float
    logic_pj: float
    sram_pj: float
    dram_pj: float

    @property
    def onchip_pj(self) -> float:
        return self.mac_pj + self.logic_pj + self.sram_pj

    @property
    def total_pj(self) -> float:
        return self.onchip_pj + self.dram_pj


def price_activity(
    activity: Activity, technology: Technology, machine: Machine, chip: Chip
) -> Energy:
    if isinstance(technology, Characterized):
        return price_on_chip(activity, technology, chip)
    return price(activity, technology, machine)


def price(activity: Activity, technology: OperationTable, machine: Machine) -> Energy:
    """From the published energy of each operation."""
    work, movement = activity.work, activity.movement

    def sram_pj(kib: float, read_bytes: int, written_bytes: int) -> float:
        reads = read_bytes / 8 * technology.sram_read_64_bits.pj_at(kib)
        return reads + written_bytes / 8 * technology.sram_write_64_bits.pj_at(kib)

    read_bits, written_bits = movement.sram_read_bits.total(), movement.sram_write_bits.total()
    main_pj = sram_pj(machine.sram_kib, read_bits // 8, written_bits // 8)
    # What streams over the bus passes through the DMA's small queue, and not through the SRAM.
    queue_kib = queue_words(machine.dram_latency_cycles) * machine.bus_bits / 8 / 1024
    queue_pj = sram_pj(queue_kib, movement.dram_bytes, movement.dram_bytes)
    return Energy(
        mac_pj=_arithmetic_pj(work.array, technology),
        logic_pj=_arithmetic_pj(work.logic, technology),
        sram_pj=main_pj + queue_pj,
        dram_pj=movement.dram_bytes * 8 * technology.dram_bit.pj,
    )


def price_on_chip(activity: Activity, technology: Characterized, chip: Chip) -> Energy:
    """From a characterization, with the clock pins and the leakage of every cycle."""
    work, movement, logic = activity.work, activity.movement, technology.logic
    array, clock_ns = chip.config.array, 1e3 / chip.clock_mhz
    # Float products do not use the integer multipliers, but the array's clock runs all the same.
    use = gate_counts.ArrayUse(
        cycles=movement.cycles,
        macs=work.macs if work.array.partial_products else 0,
        partial_products=work.array.partial_products,
        rectified_macs=work.rectified_macs if work.array.partial_products else 0,
        split_macs=work.split_macs if array.passes else 0,
        weights=movement.array_weights,
        results=movement.array_results,
    )
    # The float model has no program, and is taken to multiply all the time.
    busy_cycles = movement.busy_cycles or {"array": movement.cycles}
    others_mm2 = {unit: mm2 for unit, mm2 in chip.logic_mm2.items() if unit != "array"}
    leakage_mw = logic.leakage_mw_per_mm2 * sum(others_mm2.values())
    # Every cycle costs as much as one in which only the sequencer works. Each busy unit adds to it.
    idle_pj = technology.cycle_pj("sequencer", others_mm2)
    units_pj = (leakage_mw * clock_ns + idle_pj) * movement.cycles + sum(
        cycles * max(technology.cycle_pj(unit, others_mm2) - idle_pj, 0)
        for unit, cycles in busy_cycles.items()
    )
    sram_leakage_pj = memories.leakage_mw(chip.config, technology.sram) * movement.cycles * clock_ns
    return Energy(
        mac_pj=technology.array_pj(array, use, clock_ns) + _float_pj(work.array, technology),
        logic_pj=units_pj + _float_pj(work.logic, technology),
        sram_pj=memories.access_pj(chip.config, technology.sram, movement, use) + sram_leakage_pj,
        dram_pj=movement.dram_bytes * 8 * technology.dram_bit.pj,
    )


def _float_pj(work: Arithmetic, technology: Characterized) -> float:
    multiplies_pj = work.float_multiplies * technology.float32_multiply.pj
    return multiplies_pj + work.float_adds * technology.float32_add.pj


def _arithmetic_pj(work: Arithmetic, technology: OperationTable) -> float:
    return (
        work.partial_products / (8 * 8) * technology.int8_multiply.pj
        + work.adder_bits / 32 * technology.int32_add.pj
        + work.float_multiplies * technology.float32_multiply.pj
        + work.float_adds * technology.float32_add.pj
    )
