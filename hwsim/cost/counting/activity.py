"""What the hardware does, counted. These records are all that pricing sees."""

from collections import Counter
from dataclasses import dataclass, field, fields
from typing import NamedTuple, Self


class _Counts:
    def __add__(self, other: Self) -> Self:
        names = (count.name for count in fields(self))  # type: ignore[arg-type]
        return type(self)(*(getattr(self, name) + getattr(other, name) for name in names))


@dataclass(frozen=True)
class Arithmetic(_Counts):
    """Integer work is counted in bits, so that operations of different widths add up."""

    # An a-bit by b-bit multiplication is a * b partial products.
    partial_products: int = 0
    adder_bits: int = 0
    float_multiplies: int = 0
    float_adds: int = 0

    def __mul__(self, times: int) -> "Arithmetic":
        return Arithmetic(*(count * times for count in vars(self).values()))


@dataclass(frozen=True)
class Work(_Counts):
    """What the graph asks for, however it is scheduled.

    `array` is the arithmetic of the matrix products, and `logic` is all the rest.
    """

    macs: int
    array: Arithmetic
    logic: Arithmetic
    rectified_macs: int = 0


@dataclass(frozen=True)
class Movement(_Counts):
    """What depends on how the work is scheduled on a machine."""

    cycles: int
    sram_read_bytes: int
    sram_write_bytes: int
    dram_bytes: int
    array_weights: int = 0
    array_results: int = 0


class Parts(NamedTuple):
    """The movement of the encoder or the decoder, divided up in two ways."""

    layers: dict[str, Movement]
    units: dict[str, Movement]


class Timing(NamedTuple):
    """The movement of a whole workload. `basis` says where it comes from, and reports show it."""

    basis: str
    encoder: Movement
    decoder: Movement
    # For `encoder` and `decoder`, where there is a program to count.
    parts: dict[str, Parts] | None = None


@dataclass(frozen=True)
class Activity(_Counts):
    work: Work
    movement: Movement
    roofline_cycles: int
    # The cycles in which each unit works, where there is a program to count.
    busy_cycles: Counter[str] = field(default_factory=Counter)
