"""Adds rows to a sequence's cache of keys or values, and yields the whole cache."""

from dataclasses import dataclass

from hwsim.design import Numerics
from hwsim.ir.ops.base import Operands, Operation
from hwsim.ir.ops.counts import Arithmetic


@dataclass(frozen=True, eq=False)
class Append(Operation):
    kind = "append"

    def largest_intermediate(self, x: Operands) -> int:
        return x[0].format.peak

    def stored_bits(self, x: Operands, numerics: Numerics) -> dict[str, int]:
        return {}

    def element_arithmetic(self, x: Operands, numerics: Numerics) -> Arithmetic:
        return Arithmetic()

    def float_arithmetic(self) -> Arithmetic:
        return Arithmetic()
