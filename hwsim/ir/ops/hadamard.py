"""A Walsh-Hadamard transform of each block of channels."""

from dataclasses import dataclass

from hwsim.design import Numerics
from hwsim.ir.ops.base import Operands, Requantizing
from hwsim.ir.ops.counts import Arithmetic, addition


@dataclass(frozen=True, eq=False)
class Hadamard(Requantizing):
    kind = "rotate"

    block: int

    def fits(self, x: Operands) -> bool:
        return self.block.bit_count() == 1 and x[0].channels % self.block == 0

    def value_peak(self, x: Operands) -> int:
        return x[0].format.peak * self.block

    def element_arithmetic(self, x: Operands, numerics: Numerics) -> Arithmetic:
        stages = self.block.bit_length() - 1
        bits = x[0].format.bits + stages
        return addition(bits) * stages + self.requantizer_arithmetic(bits, numerics)

    def float_arithmetic(self) -> None:
        return None
