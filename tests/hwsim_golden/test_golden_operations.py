"""Each operation against the page's formula, worked out with Python integers and Fractions."""

import math
import random
from fractions import Fraction

import pytest
import torch

import hwsim_golden as golden
from hwsim_golden import Format

S8, S16, S32, S63 = (Format(bits, True) for bits in (8, 16, 32, 63))
U8 = Format(8, False)
X, W, OUT = Format(8, False, 100), Format(8, True, -7), Format(12, True, 5)
HALF = Fraction(1, 2)
RULES = {
    "half_up": lambda x: math.floor(x + HALF),
    "half_even": round,
    "half_away": lambda x: math.trunc(x + HALF if x > 0 else x - HALF),
    "floor": math.floor,
    "toward_zero": math.trunc,
}
every_rounding = pytest.mark.parametrize("rounding", RULES)


def rounded(x, shift, rounding):
    return RULES[rounding](Fraction(x, 2**shift))


def code(x, shift, rounding):
    """x / 2^shift in the format OUT."""
    return max(-2048, min(2047, rounded(x, shift, rounding) + 5))


def matrix(rows, columns, low, high):
    draw = random.Random(f"{rows} {columns} {low} {high}")
    return [[draw.randint(low, high) for _ in range(columns)] for _ in range(rows)]


def dot(x_row, w_row):
    return sum((x - X.zero) * (w - W.zero) for x, w in zip(x_row, w_row, strict=True))


def wrapped(x, bits):
    return (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        ("half_up", [-2, -1, -1, 1, 2, 3]),
        ("half_even", [-2, -2, -1, 1, 2, 2]),
        ("half_away", [-3, -2, -1, 1, 2, 3]),
        ("floor", [-3, -2, -1, 0, 1, 2]),
        ("toward_zero", [-2, -1, 0, 0, 1, 2]),
    ],
)
def test_the_rounding_table(rounding, expected):
    assert golden.round_shift([-10, -6, -3, 3, 6, 10], 2, rounding).tolist() == expected


@every_rounding
def test_round_shift_around_ties_at_every_size(rounding):
    shifts = [0, 1, 2, 3, 24, 31, 32, 53, 54, 61, 62, 63, 64, 65, 66, 128, 1000]
    near = {(n << s) // 2 + off for s in shifts for n in range(-5, 6) for off in (-1, 0, 1)}
    values = sorted(x for x in near if -(2**63) <= x < 2**63)
    result = golden.round_shift([[x] for x in values], shifts, rounding)
    assert result.tolist() == [[rounded(x, s, rounding) for s in shifts] for x in values]


def test_saturate_and_wrap():
    assert golden.saturate([-129, -128, 127, 128], W).tolist() == [-128, -128, 127, 127]
    assert golden.saturate([-1, 0, 255, 256], X).tolist() == [0, 0, 255, 255]
    values = [0, 1, -1, 127, 128, -129, 2**31, 2**62, 2**63 - 1, -(2**63)]
    for bits in (1, 2, 8, 32, 63, 64, 70):
        assert golden.wrap(values, bits).tolist() == [wrapped(x, bits) for x in values]


@pytest.mark.parametrize("bits", [1, 2, 8, 16, 31])
def test_reciprocal_is_the_largest_mantissa_under_the_truth(bits):
    values = [*range(1, 70), *(2**n + off for n in (24, 31, 53, 62) for off in (-1, 0, 1))]
    r, e = (part.tolist() for part in golden.reciprocal([0, *values], bits))
    assert (r[0], e[0]) == (0, 0)
    for x, mantissa, power in zip(values, r[1:], e[1:], strict=True):
        assert 2 ** (bits - 1) <= mantissa < 2**bits
        assert Fraction(mantissa, 2**power) < Fraction(1, x) <= Fraction(mantissa + 1, 2**power)


def test_rounding_up_saturates_instead_of_wrapping():
    y = golden.requantize(
        [[253, 255, -255, -257]], multiplier=1, shift=1, out=S8, rounding="half_away"
    )
    assert y.tolist() == [[127, 127, -128, -128]]


@pytest.mark.parametrize("power", [24, 31, 53, 61])
def test_accumulators_keep_the_last_bit_of_a_large_sum(power):
    x, weight = [[2 ** (power // 2), 1]], [[2 ** (power - power // 2), 1]]
    wide = Format(33, True)
    assert golden.accumulators(x, wide, weight, wide, 63).item() == 2**power + 1
    assert golden.accumulators(x, wide, weight, wide, power + 1).item() == 1 - 2**power


@every_rounding
@pytest.mark.parametrize("bits", [14, 32])
def test_linear_with_zero_points_and_a_row_scale(rounding, bits):
    x, weight = matrix(4, 9, 0, 255), matrix(3, 9, -128, 127)
    bias, multiplier, shift = [-9000, 0, 77], [3, 1, 201], [4, 0, 12]
    r, e = [1, 200, 0, 7], [0, 9, 0, 63]
    acc = [[wrapped(dot(row, column), bits) for column in weight] for row in x]
    assert golden.accumulators(x, X, weight, W, bits).tolist() == acc
    product = {"weight": weight, "weight_format": W, "accumulator_bits": bits}
    scale = {"bias": bias, "multiplier": multiplier, "shift": shift, "row_scale": (r, e)}
    assert golden.linear(x, X, **product, **scale, out=OUT, rounding=rounding).tolist() == [
        [
            code((row[j] * r[i] + bias[j]) * multiplier[j], shift[j] + e[i], rounding)
            for j in range(3)
        ]
        for i, row in enumerate(acc)
    ]


@every_rounding
def test_scores_scale_by_head(rounding):
    q, k = matrix(2, 6, 0, 255), matrix(4, 6, -128, 127)
    scale = {"multiplier": [3, 5], "shift": [4, 6], "out": OUT, "rounding": rounding}
    assert golden.scores(q, X, k, W, heads=2, accumulator_bits=14, **scale).tolist() == [
        [[code(wrapped(dot(a[own], b[own]), 14) * m, s, rounding) for b in k] for a in q]
        for own, m, s in ((slice(0, 3), 3, 4), (slice(3, 6), 5, 6))
    ]


TABLE = [round(255 * 2 ** (2 - n / 8)) for n in range(8)]
SOFTMAX = {"table": TABLE, "fraction_bits": 2, "table_shift": 2, "reciprocal_bits": 8, "out": U8}


@every_rounding
@pytest.mark.parametrize(("causal", "sum_bits"), [(False, 16), (True, 16), (True, 8)])
def test_softmax(rounding, causal, sum_bits):
    s, bias = [matrix(4, 6, -12, 12), matrix(4, 6, -400, 400)], matrix(2, 5, -9, 9)
    p, (r, e) = golden.softmax(
        s, position_bias=bias, causal=causal, sum_bits=sum_bits, rounding=rounding, **SOFTMAX
    )
    for h in range(2):
        for i, pos in enumerate(range(2, 6)):
            seen = pos + 1 if causal else 6
            t = [s[h][i][j] + bias[h][max(-2, min(2, j - pos)) + 2] for j in range(seen)]
            d = [max(t) - score for score in t]
            expected = [rounded(TABLE[n % 4 * 2], n // 4 + 2, rounding) for n in d]
            assert p[h, i].tolist() == expected + [0] * (6 - seen)
            total = min(sum(expected), 2**sum_bits - 1)
            power = total.bit_length() + 7
            assert (r[h, i], e[h, i]) == ((2**power - 1) // total, power)


@pytest.mark.parametrize("mask", [{"causal": True}, {"masked": torch.tensor([[True], [False]])}])
def test_a_fully_masked_row_is_zero(mask):
    p, (r, e) = golden.softmax([[[9], [-9]]], sum_bits=16, rounding="half_up", **SOFTMAX, **mask)
    assert (p.tolist(), r.tolist(), e.tolist()) == ([[[0], [255]]], [[0, 128]], [[0, 15]])


@every_rounding
def test_context_scales_by_head_row_and_channel(rounding):
    p, v = [matrix(3, 5, 0, 255), matrix(3, 5, 0, 99)], matrix(5, 4, -128, 127)
    r, e = matrix(2, 3, 128, 255), matrix(2, 3, 14, 17)
    multiplier, shift = [3, 5, 7, 9], [0, 1, 2, 3]

    def expected(i, c):
        h = c // 2
        acc = wrapped(sum(p[h][i][j] * (v[j][c] + 7) for j in range(5)), 15)
        return code(acc * r[h][i] * multiplier[c], shift[c] + e[h][i], rounding)

    scale = {"multiplier": multiplier, "shift": shift, "out": OUT, "rounding": rounding}
    y = golden.context(p, (r, e), v, W, heads=2, accumulator_bits=15, **scale)
    assert y.tolist() == [[expected(i, c) for c in range(4)] for i in range(3)]


@every_rounding
def test_gather_scales_by_table_row(rounding):
    table, multiplier, shift = matrix(3, 3, -128, 127), [3, 5, 77], [1, 2, 0]
    scale = {"multiplier": multiplier, "shift": shift, "out": OUT, "rounding": rounding}
    assert golden.gather([2, 0, 1, 0], table=table, table_format=W, **scale).tolist() == [
        [code((x + 7) * multiplier[t], shift[t], rounding) for x in table[t]] for t in (2, 0, 1, 0)
    ]


@every_rounding
def test_rescale_add_and_multiply(rounding):
    a, b = matrix(1, 40, 0, 255), matrix(1, 40, -128, 127)
    pairs = [(x - 100, y + 7) for x, y in zip(a[0], b[0], strict=True)]
    common = {"shift": 3, "out": OUT, "rounding": rounding}
    assert golden.rescale(a, X, bias=[9], multiplier=[3], **common).tolist() == [
        [code((x + 9) * 3, 3, rounding) for x, _ in pairs]
    ]
    assert golden.add(a, X, b, W, left_shift=4, right_shift=1, **common).tolist() == [
        [code(16 * x + 2 * y, 3, rounding) for x, y in pairs]
    ]
    assert golden.multiply(a, X, b, W, bias=[9], multiplier=[3], **common).tolist() == [
        [code((x * y + 9) * 3, 3, rounding) for x, y in pairs]
    ]


@every_rounding
@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("bits", [6, 16])
def test_norm(rounding, centred, bits):
    x = [*matrix(3, 6, -(2**23), 2**23 - 1), *matrix(3, 6, -9, 9), [3] * 6]
    gain, bias = matrix(1, 6, 1 - 2**bits, 2**bits - 1)[0], matrix(1, 6, -9999, 9999)[0]

    def expected(row):
        total = (sum(row) - 6 * 3) * math.floor(Fraction(2**30, 6) + HALF)
        c = [value - 3 - centred * rounded(total, 30, rounding) for value in row]
        v = sum(value**2 for value in c) + 2
        k = (v.bit_length() + 1) // 2
        r = (2 ** (2 * bits - 1) - 1) // math.isqrt(math.floor(v * Fraction(4) ** (bits - k)))
        n = [rounded(value * r * 32, k, rounding) for value in c]
        assert n == pytest.approx(
            [2 ** (bits + 4) * value / v**0.5 for value in c], rel=0.07, abs=1
        )
        return [code(n[j] * gain[j] + bias[j], 2 * bits - 7, rounding) for j in range(6)]

    affine = {"gain": gain, "bias": bias, "shift": 2 * bits - 7, "out": OUT, "rounding": rounding}
    y = golden.norm(x, Format(24, True, 3), centred=centred, epsilon=2, norm_bits=bits, **affine)
    assert y.tolist() == [expected(row) for row in x]


@every_rounding
@pytest.mark.parametrize("segment_shift", [0, 3])
def test_activation_at_every_code(rounding, segment_shift):
    table = [0, 13, 17, 6, 0]

    def expected(x):
        i, f = divmod(abs(x), 2**segment_shift)
        bump = 0
        if i < 4:
            bump = table[i] + rounded((table[i + 1] - table[i]) * f, segment_shift, rounding)
        return code((max(x, 0) - bump + 1) * 5, 1, rounding)

    scale = {"bias": 1, "multiplier": 5, "shift": 1, "out": OUT, "rounding": rounding}
    y = golden.activation([list(range(256))], X, table=table, segment_shift=segment_shift, **scale)
    assert y.tolist() == [[expected(x - 100) for x in range(256)]]


def test_rotate_is_in_natural_order_and_by_block():
    x = [[101, 102, 104, 108, 100, 101, 100, 100]]
    y = golden.rotate(x, X, block=4, multiplier=1, shift=0, out=S8, rounding="floor")
    assert y.tolist() == [[15, -5, -9, 3, 1, -1, 1, -1]]


@every_rounding
def test_token_range(rounding):
    x = [[0, 0, 0], [100, -7, 3], [-1500, 900, 6], [32767, -32768, 255]]
    constants = {"multiplier": 3, "shift": 8, "code_shift": 1, "reciprocal_bits": 10}
    y, (step, e) = golden.token_range(x, S16, **constants, out=Format(7, True), rounding=rounding)
    assert (step.tolist(), e.tolist()) == ([1, 2, 18, 255], [0] * 4)
    reciprocals = [(1023, 10), (1023, 11), (910, 14), (514, 17)]
    assert y.tolist() == [
        [max(-64, min(63, rounded(value * r, power + 1, rounding))) for value in row]
        for row, (r, power) in zip(x, reciprocals, strict=True)
    ]


UNIT = {"shift": 0, "out": S32, "rounding": "floor"}


@pytest.mark.parametrize(
    "compute",
    [
        lambda: golden.requantize([[2**32]], multiplier=2**31, **UNIT),
        lambda: golden.requantize([[2**32]], multiplier=1, row_scale=(2**32, 0), **UNIT),
        lambda: golden.requantize([[2**62]], bias=2**62, multiplier=1, **UNIT),
        lambda: golden.accumulators([[2**31] * 2], S63, [[2**31] * 2], S63, 32),
        lambda: golden.add([[4]], S8, [[0]], S8, left_shift=62, right_shift=0, **UNIT),
        lambda: golden.norm(
            [[-(2**31)] * 4], S32, gain=1, centred=False, epsilon=1, norm_bits=8, **UNIT
        ),
    ],
)
def test_int64_never_wraps_silently(compute):
    with pytest.raises(OverflowError, match="int64"):
        compute()


def test_large_factors_that_never_meet_are_no_overflow():
    y = golden.requantize([[2**62, -1]], multiplier=[1, 2**62], shift=62, out=S8, rounding="floor")
    assert y.tolist() == [[1, -1]]


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda: golden.round_shift(1, -1, "floor"), "negative"),
        (lambda: golden.round_shift(1, 1, "nearest"), "unknown rounding"),
        (lambda: golden.wrap([1.5], 8), "integers"),
        (lambda: golden.rescale([[128]], S8, multiplier=1, **UNIT), "128 is not a code"),
        (lambda: golden.requantize([[1, 2, 3]], multiplier=[1, 2], **UNIT), "length 1 or 3"),
        (lambda: golden.gather([-1], table=[[1]], table_format=S8, multiplier=1, **UNIT), "entry"),
        (lambda: Format(4, True, 8), "zero point"),
    ],
)
def test_bad_arguments_are_named(compute, message):
    with pytest.raises((TypeError, ValueError), match=message):
        compute()
