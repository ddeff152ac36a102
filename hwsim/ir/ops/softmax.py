"""Exponentials of scores, and the reciprocal of their sum as a row scale."""

from dataclasses import dataclass

from hwsim.design import Numerics
from hwsim.ir.formats import Array
from hwsim.ir.ops.base import Operands, Operation, Result
from hwsim.ir.ops.counts import Arithmetic, addition


@dataclass(frozen=True, eq=False)
class Softmax(Operation):
    kind = "softmax"
    by_key = True

    table: Array
    position_bias: Array | None
    causal: bool
    fraction_bits: int
    table_shift: int
    sum_bits: int
    reciprocal_bits: int

    def result(self, x: Operands) -> Result:
        return Result(self.out, x[0].channels, 1 << self.reciprocal_bits)

    def fits(self, x: Operands) -> bool:
        if self.position_bias is not None:
            heads, offsets = self.position_bias.shape
            if heads != x[0].channels or offsets % 2 == 0:
                return False
        return len(self.table).bit_count() == 1 and len(self.table) >> self.fraction_bits > 0

    def largest_intermediate(self, x: Operands) -> int:
        """The reciprocal's dividend, for the largest sum."""
        return (1 << (self.sum_bits + self.reciprocal_bits - 1)) - 1

    def stored_bits(self, x: Operands, numerics: Numerics) -> dict[str, int]:
        return {"table": numerics.exponential_bits, "position_bias": numerics.score_bits}

    def element_arithmetic(self, x: Operands, numerics: Numerics) -> Arithmetic:
        # The largest score, the distance from it, and any position bias.
        on_scores = addition(x[0].format.bits) * (2 if self.position_bias is None else 3)
        return on_scores + addition(self.out.bits + self.table_shift) + addition(self.sum_bits)

    def row_arithmetic(self, x: Operands) -> Arithmetic:
        return addition(self.sum_bits) * self.reciprocal_bits * x[0].channels

    def float_arithmetic(self) -> Arithmetic:
        return Arithmetic(float_multiplies=1, float_adds=3 if self.position_bias is None else 4)
