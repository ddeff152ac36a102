"""A change of format and scale."""

from dataclasses import dataclass

from hwsim.design import Numerics
from hwsim.ir.ops.base import Operands, Requantizing
from hwsim.ir.ops.counts import Arithmetic


@dataclass(frozen=True, eq=False)
class Rescale(Requantizing):
    kind = "rescale"

    def value_peak(self, x: Operands) -> int:
        return x[0].format.peak

    def element_arithmetic(self, x: Operands, numerics: Numerics) -> Arithmetic:
        return self.requantizer_arithmetic(x[0].format.bits, numerics)

    def float_arithmetic(self) -> None:
        return None
