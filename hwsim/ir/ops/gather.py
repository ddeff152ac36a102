"""Looks up a row of a table for each token or position."""

from dataclasses import dataclass

from hwsim.design import Numerics
from hwsim.ir.formats import Array, Format
from hwsim.ir.ops.base import Operands, Result, Scaling
from hwsim.ir.ops.counts import Arithmetic


@dataclass(frozen=True, eq=False)
class Gather(Scaling):
    kind = "gather"

    table: Array
    table_format: Format
    multiplier: Array
    shift: Array

    @property
    def matrix(self) -> tuple[Array, Format]:
        return self.table, self.table_format

    def result(self, x: Operands) -> Result:
        return Result(self.out, self.table.shape[1])

    def fits(self, x: Operands) -> bool:
        return self.table.ndim == 2

    def columns(self, x: Operands) -> int:
        """Here the requantizer's constants go with the table's rows."""
        return len(self.table)

    def value_peak(self, x: Operands) -> int:
        return self.table_format.peak

    def element_arithmetic(self, x: Operands, numerics: Numerics) -> Arithmetic:
        return self.requantizer_arithmetic(self.table_format.bits, numerics)

    def float_arithmetic(self) -> Arithmetic:
        return Arithmetic()
