"""The operations of docs/numerics.md that work on one token's row at a time, without weights."""

from functools import cache
from math import isqrt

import torch
from torch import Tensor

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
) -> Tensor:
    """Rows `ids` of the table, each rescaled by the constants of its own entry."""
    ids, table = integers(ids), torch.as_tensor(table)
    for entry in extremes(ids):
        if not 0 <= entry < len(table):
            raise ValueError(f"there is no entry {entry} in a table of {len(table)}")
    multiplier = one_each(multiplier, len(table), "multiplier")[ids, None]
    shift = one_each(shift, len(table), "shift")[ids, None]
    return narrow(times(table_format.less_zero(table[ids]), multiplier), shift, out, rounding)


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
) -> Tensor:
    """GELU or swish: max(x', 0) less a bump that is interpolated from the table."""
    x, table = x_format.less_zero(x), integers(table)
    segments = len(table) - 1
    if segments < 1 or table[-1] != 0:
        raise ValueError("an activation table has at least two knots, and the last is 0")
    i = shift_right(x.abs(), segment_shift)
    f = x.abs() - shift_left(i, segment_shift)
    # Past the last knot both ends of the segment are that knot, so the bump is 0.
    start, end = table[i.clamp(max=segments)], table[(i + 1).clamp(max=segments)]
    rise = round_shift(times(plus(end, times(start, -1)), f), segment_shift, rounding)
    v = plus(x.clamp(min=0), times(plus(start, rise), -1))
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
) -> tuple[Tensor, RowScale]:
    """Each row divided by a step of its own, and the row scale [rows] that restores it."""
    if x_format.zero or out.zero:
        raise ValueError(f"token_range needs zero points of 0, not {x_format.zero} and {out.zero}")
    x = x_format.checked(x)
    step = shift_right(times(x.abs().amax(-1), multiplier), shift).clamp(max=254) + 1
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
