"""One operation with its operands and the golden model's answer."""

from dataclasses import dataclass, replace
from typing import assert_never

import numpy as np

from hwsim.design.numerics import Rounding
from hwsim.ir import graph as g
from hwsim.ir.formats import Format, Tensor

RAW_SUFFIX = ".accumulators"
INDICES = Format(32, signed=False)


@dataclass(frozen=True, eq=False)
class Case:
    """A matrix product also has its `accumulators`. A `raw` case stops at them.

    If its input or its result has exponents, `exponent_block` channels share each.
    """

    op: g.Op
    inputs: tuple[Tensor, ...]
    rounding: Rounding
    expected: Tensor
    accumulators: g.Array | None = None
    exponent_block: int | None = None
    raw: bool = False

    @property
    def name(self) -> str:
        return self.op.name + RAW_SUFFIX if self.raw else self.op.name

    def as_raw(self) -> "Case":
        assert isinstance(self.op, g.Linear | g.HeadProduct) and self.accumulators is not None
        sums = Tensor(self.accumulators, Format(self.op.accumulator_bits))
        return replace(self, expected=sums, raw=True)

    @property
    def axes(self) -> tuple[str, ...]:
        return ("head", "row", "key") if self.expected.codes.ndim == 3 else ("row", "column")

    def element(self, index: tuple[int, ...]) -> str:
        """Such as `row 2, column 5`."""
        return ", ".join(f"{axis} {n}" for axis, n in zip(self.axes, index, strict=True))


def spread(by_block: g.Array, block: int, columns: int) -> g.Array:
    """Each block's scale or exponent, repeated for each of its columns."""
    return by_block[:, np.arange(columns) // block]


def operand_names(op: g.Op) -> tuple[str, ...]:
    """What docs/numerics.md calls the inputs of `op`."""
    match op:
        case g.Gather():
            return ("indices",)
        case g.Rotary():
            return ("x", "positions")
        case g.Scores():
            return ("q", "k")
        case g.Softmax():
            return ("s",)
        case g.Context():
            return ("p", "v")
        case g.Add() | g.Multiply():
            return ("a", "b")
        case g.Rescale() | g.Linear() | g.Append() | g.Norm() | g.Activation():
            return ("x",)
        case g.First() | g.Hadamard() | g.TokenRange() | g.BlockRange():
            return ("x",)
        case _:
            assert_never(op)
