"""GELU or swish, as ReLU less a residual that is interpolated in a table. tanh has a `height`."""

from dataclasses import dataclass

from hwsim.design import Numerics
from hwsim.ir.formats import Array, peak_of
from hwsim.ir.ops.base import Operands, Requantizing
from hwsim.ir.ops.counts import Arithmetic, addition, multiplication


@dataclass(frozen=True, eq=False)
class Activation(Requantizing):
    kind = "activation"

    table: Array
    segment_shift: int
    height: int | None = None

    def value_peak(self, x: Operands) -> int:
        return (x[0].format.peak if self.height is None else abs(self.height)) + peak_of(self.table)

    def stored_bits(self, x: Operands, numerics: Numerics) -> dict[str, int]:
        return super().stored_bits(x, numerics) | {"table": x[0].format.bits}

    def element_arithmetic(self, x: Operands, numerics: Numerics) -> Arithmetic:
        bits = x[0].format.bits
        interpolating = addition(bits) * 3 + multiplication(bits, self.segment_shift)
        return interpolating + self.requantizer_arithmetic(bits, numerics)

    def float_arithmetic(self) -> Arithmetic:
        return Arithmetic(float_multiplies=1, float_adds=3)
