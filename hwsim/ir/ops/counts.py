"""Arithmetic, counted.

A comparison counts as an addition, and so does rounding with saturation. Shifts and look-ups in
small tables are not counted.
"""

from dataclasses import dataclass
from operator import add
from typing import Self


@dataclass(frozen=True)
class Additive:
    """A record of counts, which adds field by field."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Arithmetic(Additive):
    """Integer work is counted in bits, so that operations of different widths add up."""

    # An a-bit by b-bit multiplication is a * b partial products.
    partial_products: int = 0
    adder_bits: int = 0
    float_multiplies: int = 0
    float_adds: int = 0

    def __mul__(self, times: int) -> "Arithmetic":
        return Arithmetic(*[count * times for count in vars(self).values()])


def multiplication(left_bits: int, right_bits: int) -> Arithmetic:
    return Arithmetic(partial_products=left_bits * right_bits)


def addition(bits: int) -> Arithmetic:
    return Arithmetic(adder_bits=bits)
