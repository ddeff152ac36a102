"""Blocks, groups, rotary and tanh, on values that were worked out from docs/numerics.md."""

import pytest

import hwsim_golden as golden
from hwsim_golden import Format
from hwsim_golden.exact import Operand

S4, S8, S16, S32 = (Format(bits, True) for bits in (4, 8, 16, 32))
UNIT = {"multiplier": 1, "shift": 0, "out": S32, "rounding": "half_up"}
MATRIX = [[1, -8, 7, 2, -3], [0, 1, 1, -1, 5]]
BLOCKS = {"block_scales": [[1, 16, 3], [2, 5, 7]], "block": 2, "block_scaling": "multiplier"}
POWERS = {"block_scales": [[0, 7], [1, 2]], "block": 3, "block_scaling": "exponent"}


def test_block_scales_are_part_of_the_value():
    assert golden.matrix_values(MATRIX, S4, **BLOCKS).tolist() == [
        [1, -8, 112, 32, -9],
        [0, 2, 5, -5, 35],
    ]
    assert golden.matrix_values(MATRIX, S4, **POWERS).tolist() == [
        [1, -8, 7, 256, -384],
        [0, 2, 2, -4, 20],
    ]
    none = {"block_scales": None, "block": 0, "block_scaling": None}
    assert golden.matrix_values(MATRIX, S4, **none).tolist() == MATRIX


def test_gather_rounds_after_the_block_scales():
    scale = UNIT | {"multiplier": [1, 3], "shift": [0, 1]}
    y = golden.gather([1, 0], table=MATRIX, table_format=S4, **BLOCKS, **scale)
    assert y.tolist() == [[0, 3, 8, -7, 53], [1, -8, 112, 32, -9]]


def test_the_two_operands_have_blocks_of_their_own():
    x, ranges = [[1, 2, -1, 3, -2]], {"exponents": [[1, 4]], "exponent_block": 3}
    # x' is [2, 4, -2, 48, -32].
    assert golden.accumulators(x, S4, MATRIX, S4, 32, **BLOCKS, **ranges).tolist() == [
        [1570, -1362]
    ]
    product = {"weight": MATRIX, "weight_format": S4, "accumulator_bits": 11}
    assert golden.linear(x, S4, **product, **BLOCKS, **ranges, **UNIT).tolist() == [[-478, 686]]


@pytest.mark.parametrize(
    ("rounding", "codes"),
    [
        ("half_up", [7, -7, -4, 3, 7, -2, -8, 1, 0, 0, 5]),
        ("half_even", [7, -7, -4, 2, 7, -2, -8, 0, 0, 0, 4]),
        ("floor", [7, -7, -4, 2, 7, -3, -8, 0, 0, 0, 4]),
    ],
)
def test_block_range_at_ties_extremes_and_a_short_block(rounding, codes):
    x = [[7, -7, -8, 5, 127, -40, -128, 8, 0, 0, 18]]
    y, exponents = golden.block_range(x, S8, block=2, out=S4, rounding=rounding)
    assert (y.tolist(), exponents.tolist()) == ([codes], [[0, 1, 4, 4, 0, 2]])


def test_block_range_of_unsigned_codes_and_a_block_longer_than_the_row():
    y, exponents = golden.block_range(
        [[255, 16], [1, 0]], Format(8, False), block=32, out=S4, rounding="half_up"
    )
    assert (y.tolist(), exponents.tolist()) == ([[7, 1], [1, 0]], [[5], [0]])


def test_rotary_turns_neighbours_alike_in_every_head():
    table = [[1, 0, 1, 0], [0, 1, 3, -2], [-32768, 32767, 0, 0]]
    x = [[2, 3, 4, 5, 6, 7, 8, 9], [2, 2, 9, 9, 1, 1, 1, 1]]
    assert golden.rotary(x, Format(8, True, 1), [1, 2], table=table, **UNIT).tolist() == [
        [-2, 1, 17, 6, -6, 5, 37, 10],
        [-65535, -1, 0, 0, 0, 0, 0, 0],
    ]


def test_first():
    assert golden.first(MATRIX).tolist() == MATRIX[:1]


def test_consecutive_heads_share_keys_and_values():
    shared = UNIT | {"heads": 4, "group": 2, "accumulator_bits": 32}
    q, k = [[1, 0, 0, 1, 1, 1, 2, -1]], [[1, 2, 10, 20], [3, 4, 30, 50]]
    s = golden.scores(q, S8, k, S8, **shared | {"multiplier": [1, 2, 3, 4]})
    assert s.tolist() == [[[1, 3]], [[4, 8]], [[90, 240]], [[0, 40]]]
    p, scale = [[[1, 0]], [[0, 1]], [[1, 1]], [[2, 0]]], ([[1], [3], [1], [1]], [[0]] * 3 + [[1]])
    y = golden.context(p, scale, k, S8, **shared | {"multiplier": [1] * 7 + [5]})
    assert y.tolist() == [[1, 2, 9, 12, 40, 70, 10, 100]]


@pytest.mark.parametrize(
    ("height", "expected"),
    [(11, [1, 3, -3, 8, -8, 11, -11]), (0, [-10, -8, 8, -3, 3, 0, 0])],
)
def test_tanh_rounds_the_bump_before_it_takes_the_sign(height, expected):
    x, bump = [[0, 1, -1, 3, -3, 4, -128]], {"table": [10, 5, 0], "segment_shift": 1}
    assert golden.activation(x, S8, height=height, **bump, **UNIT).tolist() == [expected]


@pytest.mark.parametrize(("bits", "steps"), [(1, [1, 1]), (4, [15, 7]), (12, [2049, 7])])
def test_step_bits_caps_the_step(bits, steps):
    constants = UNIT | {"shift": 4, "code_shift": 0, "reciprocal_bits": 8, "step_bits": bits}
    assert golden.token_range([[-32768], [100]], S16, **constants)[1].r.tolist() == steps


def blocks(matrix_format=S4, matrix=MATRIX, **change):
    return golden.matrix_values(matrix, matrix_format, **BLOCKS | change)


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda: blocks(Format(8, True, 1)), "zero point 0"),
        (lambda: blocks(block=3), "shape"),
        (lambda: blocks(block=None), "at least one column"),
        (lambda: blocks(block_scaling="float"), "multiplier or exponent"),
        (lambda: blocks(block_scaling="exponent"), "from 0 to 7"),
        (lambda: blocks(block_scales=[[0] * 3] * 2), "from 1 to 16"),
        (lambda: blocks(S16, [[2048] * 5] * 2), "one is 32768"),
        (lambda: golden.accumulators(MATRIX, S4, Operand.of(blocks()), S4, 9, **BLOCKS), "already"),
        (lambda: golden.accumulators(MATRIX, S4, MATRIX, S4, 9, exponents=[[1]]), "one column"),
        (lambda: golden.gather([0], table=MATRIX[:1], table_format=S4, **BLOCKS, **UNIT), "a row"),
        (
            lambda: golden.block_range([[1]], S8, block=1, out=Format(4, False), rounding="floor"),
            "signed output",
        ),
        (lambda: golden.rotary([[1, 2]], S8, [1], table=[[1, 0]], **UNIT), "no position 1"),
        (lambda: golden.rotary([[1, 2]], S8, [0], table=[[1]], **UNIT), "even width"),
        (lambda: golden.rotary([[1, 2]], S8, [0], table=[[32768, 0]], **UNIT), "not a code"),
        (
            lambda: golden.scores(
                [[1]], S8, [[1]], S8, heads=1, group=2, accumulator_bits=9, **UNIT
            ),
            "group must divide",
        ),
        (lambda: golden.first([]), "one or more rows"),
    ],
)
def test_bad_arguments_are_named(compute, message):
    with pytest.raises(ValueError, match=message):
        compute()
