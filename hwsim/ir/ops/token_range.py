"""Dynamic quantization: each row gets a step of its own, as a row scale."""

from dataclasses import dataclass

from hwsim.design import Numerics
from hwsim.ir.ops.base import Operands, Operation, Result
from hwsim.ir.ops.counts import Arithmetic, addition, multiplication


@dataclass(frozen=True, eq=False)
class TokenRange(Operation):
    kind = "token_range"

    multiplier: int
    shift: int
    code_shift: int
    reciprocal_bits: int
    step_bits: int = 8

    @property
    def largest_step(self) -> int:
        return (1 << self.step_bits) - 1

    def result(self, x: Operands) -> Result:
        return Result(self.out, x[0].channels, self.largest_step)

    def largest_intermediate(self, x: Operands) -> int:
        return x[0].format.peak * self.multiplier

    def stored_bits(self, x: Operands, numerics: Numerics) -> dict[str, int]:
        return {}

    def element_arithmetic(self, x: Operands, numerics: Numerics) -> Arithmetic:
        bits, r = x[0].format.bits, self.reciprocal_bits
        return addition(bits) + multiplication(bits, r) + addition(bits + r)

    def row_arithmetic(self, x: Operands) -> Arithmetic:
        return addition(self.step_bits) * self.reciprocal_bits

    def float_arithmetic(self) -> None:
        return None
