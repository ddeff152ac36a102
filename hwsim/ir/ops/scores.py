"""An attention's product of queries and keys."""

from dataclasses import dataclass

from hwsim.ir.ops.base import HeadProduct, Operands, Result
from hwsim.ir.ops.counts import Arithmetic


@dataclass(frozen=True, eq=False)
class Scores(HeadProduct):
    kind = "scores"
    by_key = True

    def result(self, x: Operands) -> Result:
        return Result(self.out, self.heads)

    def fits(self, x: Operands) -> bool:
        queries, keys = x
        return super().fits(x) and queries.channels == keys.channels * self.group

    def value_peak(self, x: Operands) -> int:
        return 1 << (self.accumulator_bits - 1)

    def dot_length(self, x: Operands, keys: int) -> int:
        return x[0].channels // self.heads

    def macs(self, x: Operands) -> int:
        return x[0].channels

    def float_arithmetic(self) -> Arithmetic:
        return Arithmetic()
