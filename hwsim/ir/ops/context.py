"""An attention's product of probabilities and values."""

from dataclasses import dataclass, field

from hwsim.design.limits import MAX_TOKENS
from hwsim.ir.ops.base import HeadProduct, Operands, Result
from hwsim.ir.ops.counts import Arithmetic


@dataclass(frozen=True, eq=False)
class Context(HeadProduct):
    kind = "context"

    # The parts of a probability that the array takes in turn.
    passes: int = field(default=1, kw_only=True)
    # The longest row of probabilities for which the attention's widths were chosen.
    max_keys: int = field(default=MAX_TOKENS, kw_only=True)

    def result(self, x: Operands) -> Result:
        return Result(self.out, x[1].channels * self.group)

    def fits(self, x: Operands) -> bool:
        return super().fits(x) and x[0].channels == self.heads and self.passes in (1, 2)

    def value_peak(self, x: Operands) -> int:
        probabilities, values = x
        total = probabilities.format.peak * values.format.peak * self.max_keys
        return min(total, 1 << (self.accumulator_bits - 1)) * probabilities.row_scale_peak

    def dot_length(self, x: Operands, keys: int) -> int:
        return keys

    def macs(self, x: Operands) -> int:
        return self.result(x).channels

    def float_arithmetic(self) -> Arithmetic:
        return Arithmetic(float_multiplies=1)
