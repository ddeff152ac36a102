"""The product of two results, element by element."""

from dataclasses import dataclass

from hwsim.design import Numerics
from hwsim.ir.ops.base import Operands, Requantizing
from hwsim.ir.ops.counts import Arithmetic, multiplication


@dataclass(frozen=True, eq=False)
class Multiply(Requantizing):
    kind = "multiply"

    def value_peak(self, x: Operands) -> int:
        return x[0].format.peak * x[1].format.peak

    def element_arithmetic(self, x: Operands, numerics: Numerics) -> Arithmetic:
        left, right = x[0].format.bits, x[1].format.bits
        return multiplication(left, right) + self.requantizer_arithmetic(left + right, numerics)

    def float_arithmetic(self) -> Arithmetic:
        return Arithmetic(float_multiplies=1)
