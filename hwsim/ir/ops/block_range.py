"""Microscaling: each block of a row gets an exponent of its own."""

from dataclasses import dataclass

from hwsim.design import Numerics
from hwsim.ir.formats import Format
from hwsim.ir.ops.base import Operands, Operation, Result
from hwsim.ir.ops.counts import Arithmetic, addition


@dataclass(frozen=True, eq=False)
class BlockRange(Operation):
    kind = "block_range"

    block: int

    def max_exponent(self, wide: Format) -> int:
        """The largest that a block of codes of this format can get."""
        return max(wide.highest.bit_length() - (self.out.bits - 1), 0)

    def result(self, x: Operands) -> Result:
        largest = self.max_exponent(x[0].format)
        return Result(self.out, x[0].channels, block=self.block, max_exponent=largest)

    def fits(self, x: Operands) -> bool:
        return self.block > 0 and self.out == Format(self.out.bits) and x[0].format.zero == 0

    def largest_intermediate(self, x: Operands) -> int:
        return x[0].format.peak

    def stored_bits(self, x: Operands, numerics: Numerics) -> dict[str, int]:
        return {}

    def element_arithmetic(self, x: Operands, numerics: Numerics) -> Arithmetic:
        # The magnitude, and the rounding.
        return addition(x[0].format.bits) * 2

    def float_arithmetic(self) -> None:
        return None
