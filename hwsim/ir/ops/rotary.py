"""Rotary positions: turns each pair of neighbouring channels by an angle of the row's position."""

from dataclasses import dataclass

from hwsim.design import Numerics
from hwsim.ir.formats import Array, Format, width_of
from hwsim.ir.ops.base import Operands, Requantizing
from hwsim.ir.ops.counts import Arithmetic, addition, multiplication

ANGLE_FORMAT = Format(16)
ANGLE_FRACTION_BITS = 14


@dataclass(frozen=True, eq=False)
class Rotary(Requantizing):
    """`table` has a row for each position, with each pair's cosine and then its sine."""

    kind = "rotary"

    table: Array

    def fits(self, x: Operands) -> bool:
        _positions, width = self.table.shape
        in_format = width_of(self.table) <= ANGLE_FORMAT.bits
        return in_format and width % 2 == 0 and x[0].channels % width == 0

    def value_peak(self, x: Operands) -> int:
        return 2 * x[0].format.peak * ANGLE_FORMAT.peak

    def stored_bits(self, x: Operands, numerics: Numerics) -> dict[str, int]:
        return super().stored_bits(x, numerics) | {"table": ANGLE_FORMAT.bits}

    def element_arithmetic(self, x: Operands, numerics: Numerics) -> Arithmetic:
        bits = x[0].format.bits + ANGLE_FORMAT.bits
        turning = multiplication(x[0].format.bits, ANGLE_FORMAT.bits) * 2 + addition(bits)
        return turning + self.requantizer_arithmetic(bits + 1, numerics)

    def float_arithmetic(self) -> Arithmetic:
        return Arithmetic(float_multiplies=2, float_adds=1)
