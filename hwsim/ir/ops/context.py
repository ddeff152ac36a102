"""An attention's product of probabilities and values."""

from dataclasses import dataclass

from hwsim.design.limits import MAX_TOKENS
from hwsim.ir.ops.base import HeadProduct, Operands
from hwsim.ir.ops.counts import Arithmetic


@dataclass(frozen=True, eq=False)
class Context(HeadProduct):
    kind = "context"

    def fits(self, x: Operands) -> bool:
        probabilities, values = x
        return probabilities.channels == self.heads and values.channels % self.heads == 0

    def value_peak(self, x: Operands) -> int:
        probabilities, values = x
        total = probabilities.format.peak * values.format.peak * MAX_TOKENS
        return min(total, 1 << (self.accumulator_bits - 1)) * probabilities.row_scale_peak

    def dot_length(self, x: Operands, keys: int) -> int:
        return keys

    def macs(self, x: Operands) -> int:
        return self.result(x).channels

    def float_arithmetic(self) -> Arithmetic:
        return Arithmetic(float_multiplies=1)
