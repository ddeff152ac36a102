"""The operations of docs/numerics.md that work on one token's row at a time, without weights."""

from functools import cache
from math import isqrt

import torch
from torch import Tensor

from hwsim_golden.blocks import matrix_values
from hwsim_golden.exact import (
    Integers,
    Operand,
    dot_rows,
    extremes,
    integers,
    plus,
    row_sum,
    shift_left,
    shift_right,
    times,
)
from hwsim_golden.scalar import (
    Format,
    RowScale,
    narrow,
    one_each,
    reciprocal,
    requantize,
    round_shift,
)


def gather(
    ids: Integers,
    *,
    table: Integers,
    table_format: Format,
    multiplier: Integers,
    shift: Integers,
    out: Format,
    rounding: str,
    block_scales: Integers | None = None,
    block: int | None = None,
    block_scaling: str | None = None,
) -> Tensor:
    """Rows `ids` of the table, each rescaled by the constants of its own entry."""
    ids, table = integers(ids), torch.as_tensor(table)
    for entry in extremes(ids):
        if not 0 <= entry < len(table):
            raise ValueError(f"there is no entry {entry} in a table of {len(table)}")
    multiplier = one_each(multiplier, len(table), "multiplier")[ids, None]
    shift = one_each(shift, len(table), "shift")[ids, None]
    if block_scales is not None:
        block_scales = torch.as_tensor(block_scales)
        if block_scales.shape[:1] != table.shape[:1]:
            raise ValueError(f"block_scales needs a row for each of the {len(table)} entries")
        block_scales = block_scales[ids]
    rows = matrix_values(
        table[ids],
        table_format,
        block_scales=block_scales,
        block=block,
        block_scaling=block_scaling,
    )
    return narrow(times(rows, multiplier), shift, out, rounding)


def first(x: Integers) -> Tensor:
    """Row 0 alone, [1, channels]."""
    x = integers(x)
    if x.dim() != 2 or not len(x):
        raise ValueError(f"expected one or more rows, but the shape is {list(x.shape)}")
    return x[:1]


def rotary(
    x: Integers,
    x_format: Format,
    positions: Integers,
    *,
    table: Integers,
    bias: Integers = 0,
    multiplier: Integers,
    shift: Integers,
    out: Format,
    rounding: str,
) -> Tensor:
    """Each pair of neighbouring channels turned by an angle of its row's position, requantized."""
    x, positions, table = x_format.less_zero(x), integers(positions), torch.as_tensor(table)
    if x.dim() != 2 or positions.shape != x.shape[:1]:
        raise ValueError(
            f"expected x as [rows, channels] and positions as [rows], "
            f"not {list(x.shape)} and {list(positions.shape)}"
        )
    channels, width = x.shape[1], table.shape[1] if table.dim() == 2 else 0
    if not width or width % 2 or channels % width:
        raise ValueError(
            f"the table is {list(table.shape)}, but needs an even width that divides {channels}"
        )
    for position in extremes(positions):
        if not 0 <= position < len(table):
            raise ValueError(f"there is no position {position} in a table of {len(table)}")
    angles = Format(16, signed=True).checked(table[positions]).repeat(1, channels // width)
    cos, sin, even, odd = angles[:, 0::2], angles[:, 1::2], x[:, 0::2], x[:, 1::2]
    v = torch.empty_like(x)
    v[:, 0::2] = plus(times(even, cos), times(odd, -sin))
    v[:, 1::2] = plus(times(even, sin), times(odd, cos))
    return requantize(v, bias=bias, multiplier=multiplier, shift=shift, out=out, rounding=rounding)


def rescale(
    x: Integers,
    x_format: Format,
    *,
    bias: Integers = 0,
    multiplier: Integers,
    shift: Integers,
    out: Format,
    rounding: str,
) -> Tensor:
    """x' requantized."""
    v = x_format.less_zero(x)
    return requantize(v, bias=bias, multiplier=multiplier, shift=shift, out=out, rounding=rounding)


def add(
    a: Integers,
    a_format: Format,
    b: Integers,
    b_format: Format,
    *,
    left_shift: int,
    right_shift: int,
    shift: int,
    out: Format,
    rounding: str,
) -> Tensor:
    """The sum of a' and b'. Both `left_shift`, for a, and `right_shift`, for b, shift leftwards."""
    a, b = _same_shape(a_format.less_zero(a), b_format.less_zero(b))
    return narrow(plus(shift_left(a, left_shift), shift_left(b, right_shift)), shift, out, rounding)


def multiply(
    a: Integers,
    a_format: Format,
    b: Integers,
    b_format: Format,
    *,
    bias: Integers = 0,
    multiplier: Integers,
    shift: Integers,
    out: Format,
    rounding: str,
) -> Tensor:
    """a' * b', element by element, requantized."""
    v = times(*_same_shape(a_format.less_zero(a), b_format.less_zero(b)))
    return requantize(v, bias=bias, multiplier=multiplier, shift=shift, out=out, rounding=rounding)


def norm(
    x: Integers,
    x_format: Format,
    *,
    gain: Integers,
    bias: Integers = 0,
    shift: Integers,
    centred: bool,
    epsilon: int,
    norm_bits: int,
    out: Format,
    rounding: str,
) -> Tensor:
    """RMSNorm, or LayerNorm if `centred`."""
    if epsilon < 1:
        raise ValueError(f"epsilon must be at least 1, not {epsilon}")
    c = x_format.less_zero(x)
    channels = c.shape[-1]
    if centred:
        one_over_channels = (2**31 + channels) // (2 * channels)
        c = plus(c, -round_shift(times(row_sum(c), one_over_channels), 30, rounding))

    energy = plus(row_sum(times(c, c)), epsilon).flatten().tolist()
    k = [(v.bit_length() + 1) >> 1 for v in energy]
    roots = [isqrt(v * 4**norm_bits // 4**half) for v, half in zip(energy, k, strict=True)]
    r = reciprocal(roots, norm_bits).r
    n = round_shift(shift_left(times(c, r[:, None]), 5), integers(k)[:, None], rounding)

    wide = plus(times(n, one_each(gain, channels, "gain")), one_each(bias, channels, "bias"))
    return narrow(wide, one_each(shift, channels, "shift"), out, rounding)


def activation(
    x: Integers,
    x_format: Format,
    *,
    table: Integers,
    segment_shift: int,
    bias: Integers = 0,
    multiplier: Integers,
    shift: Integers,
    out: Format,
    rounding: str,
    height: int | None = None,
) -> Tensor:
    """GELU or swish, or tanh if there is a `height`, by a bump interpolated from the table."""
    x, table = x_format.less_zero(x), integers(table)
    segments = len(table) - 1
    if segments < 1 or table[-1] != 0:
        raise ValueError("an activation table has at least two knots, and the last is 0")
    i = shift_right(x.abs(), segment_shift)
    f = x.abs() - shift_left(i, segment_shift)
    # Past the last knot both ends of the segment are that knot, so the bump is 0.
    start, end = table[i.clamp(max=segments)], table[(i + 1).clamp(max=segments)]
    rise = round_shift(times(plus(end, times(start, -1)), f), segment_shift, rounding)
    less_bump = times(plus(start, rise), -1)
    if height is None:
        v = plus(x.clamp(min=0), less_bump)
    else:
        v = times(plus(less_bump, height), torch.where(x >= 0, 1, -1))
    return requantize(v, bias=bias, multiplier=multiplier, shift=shift, out=out, rounding=rounding)


def rotate(
    x: Integers,
    x_format: Format,
    *,
    block: int,
    bias: Integers = 0,
    multiplier: Integers,
    shift: Integers,
    out: Format,
    rounding: str,
) -> Tensor:
    """The Walsh-Hadamard transform of each run of `block` channels, requantized."""
    x = x_format.less_zero(x)
    if block < 1 or block.bit_count() != 1 or x.shape[-1] % block:
        raise ValueError(f"block must be a power of two that divides {x.shape[-1]}, not {block}")
    v = dot_rows(Operand.of(x.reshape(-1, block)), _hadamard(block)).reshape(x.shape)
    return requantize(v, bias=bias, multiplier=multiplier, shift=shift, out=out, rounding=rounding)


def token_range(
    x: Integers,
    x_format: Format,
    *,
    multiplier: int,
    shift: int,
    code_shift: int,
    reciprocal_bits: int,
    out: Format,
    rounding: str,
    step_bits: int = 8,
) -> tuple[Tensor, RowScale]:
    """Each row divided by a step of its own, and the row scale [rows] that restores it."""
    if x_format.zero or out.zero:
        raise ValueError(f"token_range needs zero points of 0, not {x_format.zero} and {out.zero}")
    if not 1 <= step_bits <= 62:
        raise ValueError(f"step_bits must be from 1 to 62, not {step_bits}")
    x = x_format.checked(x)
    step = shift_right(times(x.abs().amax(-1), multiplier), shift).clamp(max=2**step_bits - 2) + 1
    r, e = reciprocal(step[:, None], reciprocal_bits)
    y = narrow(times(x, r), e + code_shift, out, rounding)
    return y, RowScale(step, torch.zeros_like(step))


def _same_shape(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    if a.shape != b.shape:
        raise ValueError(f"the operands' shapes differ: {list(a.shape)} and {list(b.shape)}")
    return a, b


@cache
def _hadamard(block: int) -> Operand:
    signs = integers([(-1) ** n.bit_count() for n in range(block)])
    places = torch.arange(block)
    return Operand.of(signs[places[:, None] & places])
