"""A product with a stored matrix of weights, `[outputs, inputs]`."""

from dataclasses import dataclass, field

import numpy as np

from hwsim.design.blocks import BlockScaling
from hwsim.ir.formats import Array, Format, signed_bits
from hwsim.ir.matrix import Matrix
from hwsim.ir.ops.base import Operands, Product, Requantizing, Result
from hwsim.ir.ops.counts import Arithmetic


@dataclass(frozen=True, eq=False)
class Linear(Requantizing, Product):
    kind = "linear"

    weight: Array
    weight_format: Format
    accumulator_bits: int
    block_scales: Array | None = None
    block: int | None = None
    block_scaling: BlockScaling | None = None
    # Whether the float layer has a bias. The requantizer always has one.
    has_bias: bool = field(default=False, kw_only=True)

    @property
    def matrix(self) -> Matrix:
        scales = self.block_scales, self.block, self.block_scaling
        return Matrix(self.weight, self.weight_format, *scales)

    def result(self, x: Operands) -> Result:
        return Result(self.out, len(self.weight))

    def fits(self, x: Operands) -> bool:
        return self.weight.shape[1:] == (x[0].channels,)

    def value_peak(self, x: Operands) -> int:
        return x[0].row_scale_peak << (self.accumulator_bits - 1)

    def operand_formats(self, x: Operands) -> tuple[Format, Format]:
        return x[0].format, self.weight_format

    def scaled_formats(self, x: Operands) -> tuple[Format, Format]:
        return x[0].scaled_format, self.matrix.scaled_format

    def dot_length(self, x: Operands, keys: int) -> int:
        return self.weight.shape[1]

    def macs(self, x: Operands) -> int:
        return self.weight.size

    def provable_bits(self, x: Operands, keys: int) -> int:
        weights = self.matrix.integers()
        positive = weights.clip(min=0).sum(axis=1, dtype=np.int64)
        negative = weights.sum(axis=1, dtype=np.int64) - positive
        least, greatest = x[0].scaled_format.span
        return signed_bits(
            int((positive * least + negative * greatest).min()),
            int((positive * greatest + negative * least).max()),
        )

    def float_arithmetic(self) -> Arithmetic:
        return Arithmetic()

    def float_vectors(self) -> int:
        return 1 if self.has_bias else 0
