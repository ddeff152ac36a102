"""Rows that move every bit of a unit's fields. Each list of them shares one table."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import isqrt
from typing import Any

import numpy as np

from hwsim.ir import graph as g
from hwsim.ir.formats import LOGIT_BITS, MAX_SHIFT, Format
from hwsim.ir.ops.rotary import ANGLE_FORMAT
from hwsim.verification.stimulus.magnitudes import (
    LONGEST,
    Rng,
    any_length,
    near_ties,
    shifts_for,
    wide_constants,
    wide_format,
)
from hwsim.verification.stimulus.row_jobs import Row
from hwsim.verification.stimulus.vectors import random_codes

_LOGITS = Format(LOGIT_BITS)
# The first row takes the counters past eight bits.
_COLUMNS = (259, *[6] * 11)
_TIES = 64


def _operand(rng: Rng, bits: int, columns: int, zero_point: bool = True) -> tuple[g.Array, Format]:
    """Codes at any distance from their zero point."""
    plain = Format(bits)
    zero = int(any_length(rng, min(bits, 25) - 1, signed=True))
    if not zero_point:
        zero = 0
    codes = zero + any_length(rng, bits, columns, signed=True)
    return np.clip(codes, plain.lowest, plain.highest), replace(plain, zero=zero)


def _width(rng: Rng, n: int, widest: int) -> int:
    return widest if n % 3 == 0 else int(rng.integers(2, widest + 1))


def _unscaled(columns: int) -> tuple[g.Array, g.Array, g.Array]:
    zeros = np.zeros(columns, np.int64)
    return zeros, zeros + 1, zeros


def _ties(rng: Rng, config: Any) -> tuple[g.Array, g.Array, g.Array]:
    """Constants for values of zero, so that each bias reaches the rounding as it is."""
    bias, shift = near_ties(rng, config.bias_bits, _TIES)
    return bias, np.ones(_TIES, np.int64), shift


def elementwise_rows(config: Any, rng: Rng) -> Iterator[list[Row]]:
    zeros = [(np.zeros(_TIES, np.int64), Format(2))]
    rows = [Row(g.Rescale("near ties", (), _LOGITS, *_ties(rng, config.requantizer)), zeros)]
    for n, columns in enumerate(_COLUMNS):
        out, (kind, count) = wide_format(rng, n), (g.Rescale, 1) if n % 3 == 2 else (g.Multiply, 2)
        bits = min(config.code_bits, LONGEST // count)
        inputs = [_operand(rng, bits, columns) for _ in range(count)]
        peaks = np.prod([np.abs(codes - of.zero) for codes, of in inputs], axis=0)
        constants = wide_constants(rng, peaks, config.requantizer, out)
        rows.append(Row(kind(f"wide {kind.kind} {n}", (), out, *constants), inputs))
    for n in range(24):
        out, bits = wide_format(rng, n), _width(rng, n, config.code_bits)
        left = int(rng.integers(LONGEST - bits + 1))
        if n % 5 == 0:
            left = 0
        right = int(np.clip(left + rng.integers(-12, 13), 0, LONGEST - bits))
        [shift] = shifts_for(rng, np.array([1 << max(left, right) + bits]), out).tolist()
        inputs = [_operand(rng, bits, 4) for _ in range(2)]
        op = g.Add(f"wide add {n}", (), out, left, right, shift)
        rows.append(Row(op, inputs, subtract=n % 4 > 1))
    yield rows


def activation_rows(config: Any, rng: Rng) -> Iterator[list[Row]]:
    knots = any_length(rng, config.knot_bits - 1, (1 << min(config.index_bits, 8)) + 1, True)
    knots[-1], rows = 0, []
    for n, columns in enumerate((*_COLUMNS, *_COLUMNS[1:])):
        out, bits = wide_format(rng, n), _width(rng, n, config.code_bits)
        codes, of = _operand(rng, bits, columns)
        shift = int(np.clip(bits - config.index_bits + rng.integers(-2, 5), 0, bits))
        peaks = np.abs(codes - of.zero) + np.abs(knots).max()
        height = None
        if config.height_bits and n % 4 > 1:
            height = int(any_length(rng, config.height_bits - 1, signed=True))
            peaks += abs(height)
        constants = wide_constants(rng, peaks, config.requantizer, out)
        op = g.Activation(f"wide activation {n}", (), out, *constants, knots, shift, height)
        rows.append(Row(op, [(codes, of)]))
    # Every quarter of a segment, unscaled, which shows how the slope's part is rounded.
    small = Format(min(config.code_bits, 6))
    codes = np.arange(small.lowest, small.highest)
    plain = _unscaled(len(codes))
    rows.append(Row(g.Activation("slopes", (), _LOGITS, *plain, knots, 2), [(codes, small)]))
    yield rows
    op = g.Activation("near ties", (), _LOGITS, *_ties(rng, config.requantizer), 0 * knots[:2], 0)
    yield [Row(op, [(np.zeros(_TIES, np.int64), small)])]


def norm_rows(config: Any, rng: Rng) -> Iterator[list[Row]]:
    bits, rows = config.norm_bits, []
    for n, columns in enumerate((259, 6, 6, 6, 6, 6, 2, 2, 2, 4)):
        # In short rows of short codes, the mean and the normalized values make ties.
        width = config.code_bits if columns > 4 else min(config.code_bits, 6)
        out = wide_format(rng, n) if columns > 4 else _LOGITS
        codes, of = _operand(rng, width, columns)
        gain = np.maximum(any_length(rng, bits, columns, signed=True), 1 - (1 << bits))
        bias = any_length(rng, min(config.bias_bits - 1, LONGEST), columns, signed=True) >> 4 * n
        shift = shifts_for(rng, (np.abs(gain) << bits + 4) + np.abs(bias), out)
        epsilon = int(any_length(rng, 2 * width)) + 1
        op = g.Norm(f"wide norm {n}", (), out, gain, bias, shift, n > 0, epsilon, bits)
        rows.append(Row(op, [(codes, of)]))
    bias, ones, shift = _ties(rng, config)
    op = g.Norm("near ties", (), _LOGITS, 0 * ones, bias, shift, False, 1, bits)
    rows.append(Row(op, [(ones, Format(2))]))
    yield rows + [_sum_of_squares(config, rng, digits) for digits in range(2, LONGEST + 2)]


def _sum_of_squares(config: Any, rng: Rng, digits: int) -> Row:
    """An unscaled row whose sum has so many digits. Every fifth sum is a perfect square."""
    # Zeros follow the leading one, so that no other bit can stand in for it.
    total = (1 << digits - 1) + int(rng.integers(1 << max(digits - 3, 0)))
    total = (isqrt(total) + 1) ** 2 if digits % 5 == 0 else total
    of = Format(config.code_bits)
    largest = min(isqrt(total - 1), of.highest)
    code = int(rng.integers(largest // 2, largest) + 1) * int(rng.choice([-1, 1]))
    bias, gain, shift = _unscaled(1)
    constants = gain, bias, shift, False, total - code**2, config.norm_bits
    op = g.Norm(f"a sum of {digits} digits", (), _LOGITS, *constants)
    return Row(op, [(np.array([code]), of)])


def softmax_rows(config: Any, rng: Rng) -> Iterator[list[Row]]:
    """A table of short entries, whose lowest bits count, and then one of long entries."""
    yield _softmax_rows(config, rng, 0)
    rows = _softmax_rows(config, rng, max(config.exponential_bits - config.probability_bits, 0))
    # Equal scores, with sums of every length.
    first: Any = rows[0].op
    for digits in range(config.probability_bits + 10):
        columns = 1 << max(digits - config.probability_bits, 0)
        shift = first.table_shift + max(config.probability_bits - digits, 0)
        op = replace(first, name=f"a sum of {digits} digits", table_shift=shift)
        rows.append(Row(op, [(np.zeros(columns + columns // 8, np.int64), Format(2))]))
    yield rows


def _softmax_rows(config: Any, rng: Rng, least_shift: int) -> list[Row]:
    out, scores = Format(config.probability_bits, False), Format(config.score_bits)
    largest = (1 << min(config.exponential_bits, out.bits)) - 1 << least_shift
    table, rows = rng.integers(largest + 1, size=1 << config.index_bits), []
    table[0] = largest
    for n, columns in enumerate((40, *_COLUMNS[1:8])):
        fraction_bits = (config.index_bits - n) % (config.index_bits + 1)
        # Scores of any size, which their biases nearly cancel.
        codes = random_codes(rng, scores, columns)
        spread = any_length(rng, scores.bits if n % 3 == 2 else fraction_bits + 2, columns)
        bias = np.clip(spread - codes, scores.lowest, scores.highest)
        if n % 4 == 3:
            codes = np.minimum(scores.lowest + spread, scores.highest)
            bias = np.full(columns, scores.lowest)
        table_shift = least_shift + int(any_length(rng, 3)) * (n % 2)
        sum_bits = int(rng.integers(2, out.bits + 3)) if n % 4 == 1 else 32 - n
        constants = fraction_bits, table_shift, sum_bits, config.reciprocal_bits
        op = g.Softmax(f"wide softmax {n}", (), out, table, None, False, *constants)
        rows.append(Row(op, [(codes, scores)], bias, rng.random(columns) < 0.15))
    return rows


def token_range_rows(config: Any, rng: Rng) -> Iterator[list[Row]]:
    rows = []
    for n, columns in enumerate((*_COLUMNS, *_COLUMNS[1:])):
        out = replace(wide_format(rng, n), zero=0)
        codes, of = _operand(rng, _width(rng, n, config.code_bits), columns, zero_point=False)
        peak, multiplier = int(np.abs(codes).max()), int(any_length(rng, config.multiplier_bits))
        shift = max((peak * multiplier).bit_length() - int(rng.integers(config.step_bits + 3)), 0)
        code_shift = min(int(any_length(rng, 6 if n % 4 == 3 else 2)) * (n % 2), MAX_SHIFT)
        step_bits = config.step_bits - n % (config.step_bits - 7)
        constants = multiplier, shift, code_shift, config.reciprocal_bits, step_bits
        op = g.TokenRange(f"wide token range {n}", (), out, *constants)
        rows.append(Row(op, [(codes, of)], known_peaks=bool(config.takes_peaks and n % 3)))
    yield rows


def block_range_rows(config: Any, rng: Rng) -> Iterator[list[Row]]:
    """Small codes, among which each block has one of any length, at any place."""
    rows = []
    for n, columns in enumerate((259, *[2 * config.block + 3] * 11)):
        of = Format(_width(rng, n, config.code_bits))
        narrowest = max(of.bits + 1 - (1 << config.exponent_bits), 2)
        out = Format(narrowest + int(any_length(rng, 3)) * (n % 2))
        codes = any_length(rng, min(out.bits, of.bits) - 1, columns, signed=True)
        places = rng.integers(columns, size=columns // config.block + 2)
        codes[places] = any_length(rng, of.bits - 1, len(places), signed=True)
        codes[places[0]] = of.lowest >> n % 4
        rows.append(
            Row(g.BlockRange(f"wide block range {n}", (), out, config.block), [(codes, of)])
        )
    # Every code of a small format, which makes each kind of tie.
    of = Format(min(config.code_bits, 6))
    op = g.BlockRange("ties", (), Format(max(of.bits - 1, 2)), config.block)
    yield [*rows, Row(op, [(np.arange(of.lowest, of.highest + 1), of)])]


def hadamard_rows(config: Any, rng: Rng) -> Iterator[list[Row]]:
    zeros = [(np.zeros(_TIES, np.int64), Format(2))]
    rows = [Row(g.Hadamard("near ties", (), _LOGITS, *_ties(rng, config.requantizer), 2), zeros)]
    for rounds in range(config.max_rounds + 1):
        block, out = 1 << rounds, wide_format(rng, rounds)
        codes, of = _operand(rng, config.code_bits, block * (3 if block < 64 else 1))
        peaks = np.full(len(codes), np.abs(codes - of.zero).max() * block)
        constants = wide_constants(rng, peaks, config.requantizer, out)
        op = g.Hadamard(f"wide blocks of {block}", (), out, *constants, block)
        rows.append(Row(op, [(codes, of)]))
    # The longest sum, and the longest difference.
    plain = Format(config.code_bits)
    of, ends = replace(plain, zero=plain.highest), np.array([plain.lowest, plain.highest])
    codes = np.concatenate([np.full(block, plain.lowest), np.resize(ends, block)])
    bias, multiplier, shift = _unscaled(len(codes))
    shift += max(plain.bits + config.max_rounds + 1 - LOGIT_BITS, 0)
    op = g.Hadamard("the longest sums", (), _LOGITS, bias, multiplier, shift, block)
    yield [*rows, Row(op, [(codes, of)])]


def rotary_rows(config: Any, rng: Rng) -> Iterator[list[Row]]:
    zeros, ones = [(np.zeros(_TIES, np.int64), Format(2))], np.ones((1, 2), np.int64)
    rows = [Row(g.Rotary("near ties", (), _LOGITS, *_ties(rng, config.requantizer), ones), zeros)]
    for n, columns in enumerate((260, *_COLUMNS[1:])):
        out, (codes, of) = wide_format(rng, n), _operand(rng, config.code_bits, columns)
        table = any_length(rng, ANGLE_FORMAT.bits - 1, (2, columns // (1 + n % 2 * 2)), signed=True)
        if n == 2:
            # The largest products.
            plain = Format(of.bits)
            codes[:], table[:], of = of.lowest, ANGLE_FORMAT.lowest, replace(plain, zero=of.highest)
        peaks = np.full(columns, 2 * np.abs(codes - of.zero).max() * ANGLE_FORMAT.peak)
        constants = wide_constants(rng, peaks, config.requantizer, out)
        rows.append(Row(g.Rotary(f"wide rotary {n}", (), out, *constants, table), [(codes, of)]))
    yield rows


WIDE_ROWS: dict[str, Callable[[Any, Rng], Iterator[list[Row]]]] = {
    "elementwise": elementwise_rows,
    "activation": activation_rows,
    "norm": norm_rows,
    "softmax": softmax_rows,
    "token_range": token_range_rows,
    "block_range": block_range_rows,
    "hadamard": hadamard_rows,
    "rotary": rotary_rows,
}
