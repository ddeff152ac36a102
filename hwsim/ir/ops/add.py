"""The sum of two results, each shifted to a common scale."""

from dataclasses import dataclass

from hwsim.design import Numerics
from hwsim.ir.ops.base import Operands, Operation
from hwsim.ir.ops.counts import Arithmetic, addition


@dataclass(frozen=True, eq=False)
class Add(Operation):
    kind = "add"

    left_shift: int
    right_shift: int
    shift: int

    def largest_intermediate(self, x: Operands) -> int:
        return (x[0].format.peak << self.left_shift) + (x[1].format.peak << self.right_shift)

    def stored_bits(self, x: Operands, numerics: Numerics) -> dict[str, int]:
        return {}

    def element_arithmetic(self, x: Operands, numerics: Numerics) -> Arithmetic:
        return addition(self.out.bits) * 2

    def float_arithmetic(self) -> Arithmetic:
        return Arithmetic(float_adds=1)
