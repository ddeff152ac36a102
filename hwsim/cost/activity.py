"""What the hardware does, counted. These records are all that pricing sees."""

from dataclasses import dataclass, field, fields
from typing import Self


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
class Activity(_Counts):
    """`array` is the arithmetic of the matrix products, and `logic` is all the rest."""

    cycles: int = 0
    roofline_cycles: int = 0
    macs: int = 0
    array: Arithmetic = field(default_factory=Arithmetic)
    logic: Arithmetic = field(default_factory=Arithmetic)
    sram_read_bytes: int = 0
    sram_write_bytes: int = 0
    dram_bytes: int = 0
