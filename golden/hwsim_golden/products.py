"""The matrix products of docs/numerics.md, and the softmax that stands between two of them."""

import torch
from torch import Tensor

from hwsim_golden.blocks import activation_values, matrix_values
from hwsim_golden.exact import Integers, Operand, dot_rows, integers, plus, row_sum, times
from hwsim_golden.scalar import (
    Format,
    RowScale,
    narrow,
    one_each,
    reciprocal,
    requantize,
    round_shift,
    wrap,
)


def accumulators(
    x: Integers,
    x_format: Format,
    weight: Integers | Operand,
    weight_format: Format,
    accumulator_bits: int,
    *,
    block_scales: Integers | None = None,
    block: int | None = None,
    block_scaling: str | None = None,
    exponents: Integers | None = None,
    exponent_block: int | None = None,
) -> Tensor:
    """The wrapped sums [rows, outputs] of x' [rows, inputs] by weight' [outputs, inputs].

    `block` is the weight's. If a `block_range` made x, `exponents` are the ones that it returned,
    and `exponent_block` is its `block`. A weight that is used often may be given as
    `Operand.of(matrix_values(...))`, which already includes its block scales.
    """
    if not isinstance(weight, Operand):
        values = matrix_values(
            weight,
            weight_format,
            block_scales=block_scales,
            block=block,
            block_scaling=block_scaling,
        )
        weight = Operand.of(values)
    elif block_scales is not None:
        raise ValueError("a weight given as an Operand already includes its block_scales")
    inputs = Operand.of(activation_values(x, x_format, exponents, exponent_block))
    return wrap(dot_rows(inputs, weight), accumulator_bits)


def linear(
    x: Integers,
    x_format: Format,
    *,
    weight: Integers | Operand,
    weight_format: Format,
    accumulator_bits: int,
    bias: Integers = 0,
    multiplier: Integers,
    shift: Integers,
    out: Format,
    rounding: str,
    row_scale: tuple[Integers, Integers] | None = None,
    block_scales: Integers | None = None,
    block: int | None = None,
    block_scaling: str | None = None,
    exponents: Integers | None = None,
    exponent_block: int | None = None,
) -> Tensor:
    """The requantized accumulators, [rows, outputs]."""
    sums = accumulators(
        x,
        x_format,
        weight,
        weight_format,
        accumulator_bits,
        block_scales=block_scales,
        block=block,
        block_scaling=block_scaling,
        exponents=exponents,
        exponent_block=exponent_block,
    )
    return requantize(
        sums,
        bias=bias,
        multiplier=multiplier,
        shift=shift,
        out=out,
        rounding=rounding,
        row_scale=row_scale,
    )


def scores(
    q: Integers,
    q_format: Format,
    k: Integers,
    k_format: Format,
    *,
    heads: int,
    accumulator_bits: int,
    multiplier: Integers,
    shift: Integers,
    out: Format,
    rounding: str,
    group: int = 1,
) -> Tensor:
    """Scores [heads, rows, keys] of q [rows, channels] against k [keys, channels / group]."""
    sums = accumulators(
        _by_head(q, heads), q_format, _by_query_head(k, heads, group), k_format, accumulator_bits
    )
    multiplier = one_each(multiplier, heads, "multiplier")[:, None, None]
    shift = one_each(shift, heads, "shift")[:, None, None]
    return narrow(times(sums, multiplier), shift, out, rounding)


def softmax(
    s: Integers,
    *,
    table: Integers,
    position_bias: Integers | None = None,
    causal: bool = False,
    fraction_bits: int,
    table_shift: int,
    sum_bits: int,
    reciprocal_bits: int,
    out: Format,
    rounding: str,
    masked: Tensor | None = None,
) -> tuple[Tensor, RowScale]:
    """Exponentials [heads, rows, keys], and the row scale [heads, rows] that divides by their sum.

    `masked` is for testing a unit alone: it is true at keys to mask beyond the causal ones.
    """
    t, table = integers(s), integers(table)
    index_bits = len(table).bit_length() - 1
    if not 0 <= fraction_bits <= index_bits or len(table) != 1 << index_bits:
        raise ValueError(
            f"the table has {len(table)} entries, but needs a power of two, "
            f"at least 2^{fraction_bits}"
        )
    if out.signed or out.zero:
        raise ValueError(f"probabilities are unsigned with zero point 0, not {out}")
    if t.dim() != 3:
        raise ValueError(f"expected [heads, rows, keys], but the shape is {list(t.shape)}")
    heads, rows, keys = t.shape

    ahead = torch.arange(keys) - torch.arange(keys - rows, keys)[:, None]  # j - pos
    if position_bias is not None:
        bias = integers(position_bias)
        reach = bias.shape[-1] // 2
        if bias.shape != (heads, 2 * reach + 1):
            raise ValueError(f"position_bias is {list(bias.shape)}, not [{heads}, 2 * reach + 1]")
        t = plus(t, bias[:, ahead.clamp(-reach, reach) + reach])
    hidden = (ahead > 0) & causal
    if masked is not None:
        hidden = hidden | masked.bool()

    largest = torch.where(hidden, t.min(), t).amax(-1, keepdim=True)
    d = plus(largest, times(torch.where(hidden, largest, t), -1))
    index = (d % (1 << fraction_bits)) << (index_bits - fraction_bits)
    p = round_shift(table[index], plus(d >> fraction_bits, table_shift), rounding)
    p = out.checked(torch.where(hidden, 0, p))
    total = row_sum(p)[..., 0].clamp(max=2 ** min(sum_bits, 63) - 1)
    return p, reciprocal(total, reciprocal_bits)


def context(
    p: Integers,
    row_scale: tuple[Integers, Integers],
    v: Integers,
    v_format: Format,
    *,
    heads: int,
    accumulator_bits: int,
    multiplier: Integers,
    shift: Integers,
    out: Format,
    rounding: str,
    group: int = 1,
) -> Tensor:
    """The mix [rows, channels] of v [keys, channels / group] by softmax's result and row scale."""
    p, r, e = integers(p), integers(row_scale[0]), integers(row_scale[1])
    if p.dim() != 3 or len(p) != heads or not r.shape == e.shape == p.shape[:2]:
        raise ValueError(
            f"expected p as [{heads}, rows, keys] and its row scale as [{heads}, rows], "
            f"not {list(p.shape)} and {list(r.shape)}"
        )
    values = _by_query_head(v_format.less_zero(v), heads, group)
    sums = wrap(dot_rows(Operand.of(p), Operand.of(values.mT)), accumulator_bits)
    channels = heads * values.shape[-1]
    multiplier = one_each(multiplier, channels, "multiplier").reshape(heads, 1, -1)
    shift = one_each(shift, channels, "shift").reshape(heads, 1, -1)
    # This is requantize with a bias of 0, for all heads at once.
    wide = times(times(sums, r[..., None]), multiplier)
    return narrow(wide, plus(shift, e[..., None]), out, rounding).transpose(0, 1).flatten(1)


def _by_query_head(x: Integers, heads: int, group: int) -> Tensor:
    """Keys or values as [heads, keys, width], each of their own heads `group` times in a row."""
    if group < 1 or heads % group:
        raise ValueError(f"group must divide the {heads} heads, but is {group}")
    return _by_head(x, heads // group).repeat_interleave(group, dim=0)


def _by_head(x: Integers, heads: int) -> Tensor:
    """[rows, channels] as [heads, rows, width]."""
    x = integers(x)
    if x.dim() != 2 or heads < 1 or x.shape[1] % heads:
        raise ValueError(f"cannot split a tensor of shape {list(x.shape)} into {heads} heads")
    return x.unflatten(1, (heads, -1)).transpose(0, 1)
