"""Arithmetic on int64 tensors that gives the true integer or raises OverflowError."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

Integers = Tensor | int | Sequence[int] | Sequence[Sequence[int]]


def integers(values: Integers) -> Tensor:
    """The values as an int64 tensor. Fractions are refused, never truncated."""
    if isinstance(values, Tensor) and values.dtype == torch.int64:
        return values
    tensor = torch.as_tensor(values)
    if tensor.is_floating_point() and tensor.numel():
        raise TypeError(f"the golden model computes on integers, but was given {tensor.dtype}")
    return tensor.long()


def extremes(x: Tensor) -> tuple[int, int]:
    """The least and the largest element, or zeros if there is none."""
    return (int(x.min()), int(x.max())) if x.numel() else (0, 0)


def plus(a: Tensor, b: Integers) -> Tensor:
    b = integers(b)
    return _unless_wrapped(a + b, a.double() + b, "a sum")


def times(a: Tensor, b: Integers) -> Tensor:
    b = integers(b)
    return _unless_wrapped(a * b, a.double() * b, "a product")


def row_sum(x: Tensor) -> Tensor:
    """The sum along the last axis, which is kept with length 1."""
    return _unless_wrapped(x.sum(-1, keepdim=True), x.double().sum(-1, keepdim=True), "a sum")


def shift_left(x: Tensor, shift: int) -> Tensor:
    if not 0 <= shift <= 62:
        raise ValueError(f"a left shift must be from 0 to 62, not {shift}")
    return times(x, 1 << shift)


def shift_right(x: Tensor, shift: Integers) -> Tensor:
    """floor(x / 2^shift). Past 63 places only the sign is left."""
    shift = integers(shift)
    if shift.numel() and int(shift.min()) < 0:
        raise ValueError(f"a shift cannot be negative, but one is {int(shift.min())}")
    return x >> shift.clamp(max=63)


def _unless_wrapped(result: Tensor, estimate: Tensor, what: str) -> Tensor:
    # A wrapped result is off by a multiple of 2^64, which dwarfs the float estimate's own error.
    if torch.dist(estimate, result.double(), p=1).item() > 2.0**62:
        raise OverflowError(f"{what} of about {float(estimate.abs().max()):.3g} overflows int64")
    return result


@dataclass(frozen=True, eq=False)
class Operand:
    """One side of a matrix product: integers held exactly in float64, and the largest magnitude."""

    values: Tensor
    peak: int

    @classmethod
    def of(cls, x: Tensor) -> "Operand":
        least, largest = extremes(x)
        peak = max(-least, largest)
        if peak > 2**53:
            raise OverflowError(f"an operand of {peak} is too wide for a matrix product")
        return cls(x.double(), peak)


def dot_rows(a: Operand, b: Operand) -> Tensor:
    """result[..., i, j] = sum over k of a[..., i, k] * b[..., j, k]."""
    terms = a.values.shape[-1]
    if terms != b.values.shape[-1]:
        raise ValueError(f"cannot multiply rows of {terms} by rows of {b.values.shape[-1]}")
    bound = terms * a.peak * b.peak
    if bound <= 2**53:
        # Every partial sum, in any order, is an integer that float64 holds, so BLAS is exact.
        return (a.values @ b.values.mT).long()
    if bound < 2**63:
        return a.values.long() @ b.values.long().mT
    raise OverflowError(f"a sum of {terms} products of {a.peak} by {b.peak} may overflow int64")
