"""What the hardware does, counted. These records are all that pricing sees."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from hwsim.ir.ops.counts import Additive, Arithmetic


@dataclass(frozen=True)
class OperationCounts(Additive):
    """What the graph asks for, however it is scheduled.

    `array` is the arithmetic of the matrix products, and `logic` is all the rest.
    """

    macs: int
    array: Arithmetic
    logic: Arithmetic
    rectified_macs: int = 0
    split_macs: int = 0


@dataclass(frozen=True)
class CyclesAndTraffic(Additive):
    """What depends on how the work is scheduled on a machine."""

    cycles: int
    # By the names of `main_memories`.
    sram_read_bits: Counter[str]
    sram_write_bits: Counter[str]
    dram_bytes: int
    # Those of `dram_bytes` that are written, and the runs of successive bytes in which all lie.
    dram_written_bytes: int = 0
    dram_runs: int = 0
    array_weights: int = 0
    array_results: int = 0
    # The cycles in which each unit works, where there is a program to count. They overlap.
    busy_cycles: Counter[str] = field(default_factory=Counter)
    # And the elements that each unit gives.
    results: Counter[str] = field(default_factory=Counter)


class ByLayerAndUnit(NamedTuple):
    """The movement of one phase, divided up in two ways."""

    layers: dict[str, CyclesAndTraffic]
    units: dict[str, CyclesAndTraffic]


class Timing(NamedTuple):
    """The movement of a whole workload. `basis` says where it comes from, and reports show it."""

    basis: str
    # Both are by phase. There are parts only where there is a program to count.
    totals: dict[str, CyclesAndTraffic]
    parts: dict[str, ByLayerAndUnit] | None = None
    # Those of the first phase that fill the weight SRAM, once.
    boot_cycles: int = 0


@dataclass(frozen=True)
class Activity(Additive):
    work: OperationCounts
    movement: CyclesAndTraffic
    roofline_cycles: int
