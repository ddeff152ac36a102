"""The "Block scales" of docs/numerics.md, for stored matrices and for activations."""

import torch
from torch import Tensor

from hwsim_golden.exact import Integers, extremes, integers, times
from hwsim_golden.scalar import Format, narrow

_SCALES = {"multiplier": (1, 16), "exponent": (0, 7)}
_POWERS = 1 << torch.arange(63)


def matrix_values(
    matrix: Integers,
    matrix_format: Format,
    *,
    block_scales: Integers | None = None,
    block: int | None = None,
    block_scaling: str | None = None,
) -> Tensor:
    """The page's matrix'. Without `block_scales`, the other two keywords are ignored."""
    values = matrix_format.less_zero(matrix)
    if block_scales is None:
        return values
    if not matrix_format.signed or matrix_format.zero:
        raise ValueError(f"a matrix with blocks is signed with zero point 0, not {matrix_format}")
    if block_scaling not in _SCALES:
        raise ValueError(f"block_scaling must be multiplier or exponent, not {block_scaling!r}")
    scales = _within(block_scales, *_SCALES[block_scaling], "block_scales")
    factors = scales if block_scaling == "multiplier" else 1 << scales
    values = times(values, _by_column(factors, block, values, "block_scales"))
    return _within(values, -(2**15), 2**15 - 1, "a matrix times its block scales")


def activation_values(
    x: Integers, x_format: Format, exponents: Integers | None, exponent_block: int | None
) -> Tensor:
    """x', which includes the exponents if a `block_range` made x."""
    values = x_format.less_zero(x)
    if exponents is None:
        return values
    if not x_format.signed or x_format.zero:
        raise ValueError(f"codes with exponents are signed with zero point 0, not {x_format}")
    factors = 1 << _within(exponents, 0, 62, "exponents")
    return times(values, _by_column(factors, exponent_block, values, "exponents"))


def block_range(
    x: Integers, x_format: Format, *, block: int, out: Format, rounding: str
) -> tuple[Tensor, Tensor]:
    """The codes [rows, channels] and their exponents [rows, ceil(channels / block)]."""
    if x_format.zero or out.zero or not out.signed:
        raise ValueError(
            f"block_range needs zero points of 0 and a signed output, not {x_format} and {out}"
        )
    x = x_format.checked(x)
    owners = _owners(x, block)
    peak = torch.stack([part.amax(1) for part in x.abs().split(block, dim=1)], dim=1)
    digits = torch.bucketize(peak, _POWERS, right=True).clamp(max=x_format.highest.bit_length())
    exponents = (digits - (out.bits - 1)).clamp(min=0)
    return narrow(x, exponents[:, owners], out, rounding), exponents


def _owners(matrix: Tensor, block: int | None) -> Tensor:
    """The block that each column is in."""
    if block is None or block < 1:
        raise ValueError(f"a block has at least one column, not {block}")
    if matrix.dim() != 2 or not matrix.shape[1]:
        raise ValueError(f"expected [rows, columns], but the shape is {list(matrix.shape)}")
    return torch.arange(matrix.shape[1]) // block


def _by_column(by_block: Tensor, block: int | None, matrix: Tensor, what: str) -> Tensor:
    """Each block's number, repeated for each of its columns."""
    owners = _owners(matrix, block)
    blocks = int(owners[-1]) + 1
    if by_block.shape != (len(matrix), blocks):
        raise ValueError(f"{what} has shape {list(by_block.shape)}, not {[len(matrix), blocks]}")
    return by_block[:, owners]


def _within(values: Integers, least: int, largest: int, what: str) -> Tensor:
    values = integers(values)
    for value in extremes(values):
        if not least <= value <= largest:
            raise ValueError(f"{what} must be from {least} to {largest}, but one is {value}")
    return values
