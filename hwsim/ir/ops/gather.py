"""Looks up a row of a table for each token, position or segment."""

from dataclasses import dataclass, field

from hwsim.design import Numerics
from hwsim.design.blocks import BlockScaling
from hwsim.ir.formats import Array, Format
from hwsim.ir.matrix import Matrix
from hwsim.ir.ops.base import Operands, Result, Scaling
from hwsim.ir.ops.counts import Arithmetic


@dataclass(frozen=True, eq=False)
class Gather(Scaling):
    kind = "gather"

    table: Array
    table_format: Format
    multiplier: Array
    shift: Array
    block_scales: Array | None = None
    block: int | None = None
    block_scaling: BlockScaling | None = None
    # In the table of segments: the token that ends the first text of a pair.
    separator: int | None = field(default=None, kw_only=True)

    @property
    def matrix(self) -> Matrix:
        scales = self.block_scales, self.block, self.block_scaling
        return Matrix(self.table, self.table_format, *scales)

    def result(self, x: Operands) -> Result:
        return Result(self.out, self.table.shape[1])

    def fits(self, x: Operands) -> bool:
        return self.table.ndim == 2

    def columns(self, x: Operands) -> int:
        """Here the requantizer's constants go with the table's rows."""
        return len(self.table)

    def value_peak(self, x: Operands) -> int:
        return self.matrix.peak

    def element_arithmetic(self, x: Operands, numerics: Numerics) -> Arithmetic:
        return self.requantizer_arithmetic(self.matrix.scaled_format.bits, numerics)

    def float_arithmetic(self) -> Arithmetic:
        return Arithmetic()
