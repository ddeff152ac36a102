"""Prices the accelerator's memories, each as banks of macros of its own size."""

from collections import defaultdict

from hwsim.cost.counting import gate_counts, memories
from hwsim.cost.counting.activity import CyclesAndTraffic
from hwsim.cost.counting.gate_counts import ArrayUse
from hwsim.cost.counting.memories import Memory
from hwsim.cost.technologies.sram import SramTable
from hwsim_rtl import ArrayConfig
from hwsim_rtl.accelerator import AcceleratorConfig


def area_mm2(config: AcceleratorConfig, table: SramTable) -> dict[str, float]:
    """By unit."""
    areas: dict[str, float] = defaultdict(float)
    for unit, words, bits, copies in memories.memories(config):
        areas[unit] += copies * table.memory(words, bits).area_um2 / 1e6
    return dict(areas)


def leakage_mw(config: AcceleratorConfig, table: SramTable) -> float:
    return sum(
        m.copies * table.memory(m.words, m.bits).leakage_mw for m in memories.memories(config)
    )


def access_ns(config: AcceleratorConfig, table: SramTable) -> float:
    """That of the slowest memory, from the clock's edge to the word at its reader."""
    return max(table.memory(m.words, m.bits).access_ns for m in memories.memories(config))


def access_pj(
    config: AcceleratorConfig, table: SramTable, movement: CyclesAndTraffic, use: ArrayUse
) -> float:
    """The energy of a run's reads and writes, without leakage."""

    def traffic_pj(memory: Memory, read_bits: int, written_bits: int) -> float:
        word = table.memory(memory.words, memory.bits)
        return (read_bits * word.read_pj + written_bits * word.write_pj) / memory.bits

    main_pj = sum(
        traffic_pj(memory, movement.sram_read_bits[name], movement.sram_write_bits[name])
        for name, memory in memories.main_memories(config).items()
    )
    # What crosses the bus passes through one of the DMA's queues.
    bus_bits = 8 * movement.dram_bytes
    queue_pj = traffic_pj(memories.read_queue(config), bus_bits, bus_bits)
    return main_pj + queue_pj + sums_pj(config.array, table, use)


def sums_pj(array: ArrayConfig, table: SramTable, use: ArrayUse) -> float:
    """The part of `access_pj` that the array's own memories spend."""
    memory = memories.sum_memory(array)
    word = table.memory(memory.words, memory.bits)
    return gate_counts.sum_accesses(array, use) * (word.read_pj + word.write_pj)
