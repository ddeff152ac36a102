"""Prices an activity with a technology."""

from dataclasses import dataclass

from hwsim.cost.activity import Activity, Arithmetic
from hwsim.cost.technology import Technology
from hwsim.design import Machine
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


def price(activity: Activity, technology: Technology, machine: Machine) -> Energy:
    work, movement = activity.work, activity.movement

    def sram_pj(kib: float, read_bytes: int, written_bytes: int) -> float:
        reads = read_bytes / 8 * technology.sram_read_64_bits.pj_at(kib)
        return reads + written_bytes / 8 * technology.sram_write_64_bits.pj_at(kib)

    main_pj = sram_pj(machine.sram_kib, movement.sram_read_bytes, movement.sram_write_bytes)
    # What streams over the bus passes through the DMA's small queue, and not through the SRAM.
    queue_kib = queue_words(machine.dram_latency_cycles) * machine.bus_bits / 8 / 1024
    queue_pj = sram_pj(queue_kib, movement.dram_bytes, movement.dram_bytes)
    return Energy(
        mac_pj=_arithmetic_pj(work.array, technology),
        logic_pj=_arithmetic_pj(work.logic, technology),
        sram_pj=main_pj + queue_pj,
        dram_pj=movement.dram_bytes * 8 * technology.dram_bit.pj,
    )


def _arithmetic_pj(work: Arithmetic, technology: Technology) -> float:
    return (
        work.partial_products / (8 * 8) * technology.int8_multiply.pj
        + work.adder_bits / 32 * technology.int32_add.pj
        + work.float_multiplies * technology.float32_multiply.pj
        + work.float_adds * technology.float32_add.pj
    )
