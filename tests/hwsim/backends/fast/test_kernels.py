"""Each kernel of each instruction set that this processor runs, against the reference."""

import numpy as np
import pytest

from hwsim.backends.decoding import best_candidates
from hwsim.backends.fast import weight_layout
from hwsim.backends.fast.binding import INSTRUCTION_SETS, padded
from hwsim.backends.fast.memory import Slabs, aligned
from hwsim.backends.fast.ranking import Ranker
from hwsim.design.limits import MAX_CONTEXT
from hwsim.design.numerics import ROUNDING_MODES
from hwsim.ir import graph as g
from hwsim.ir.formats import Format, dot_product_bits
from hwsim.ir.matrix import Matrix
from hwsim.ir.ops.base import Result
from hwsim.quantization.lookup_tables import exponentials
from tests.hwsim.backends.fast.random_graphs import ONE, SIZES, ZERO, Builder, any_output, attention

WIDTHS = range(2, 17)
SEEDS = range(40)


def linear(build, x, weight_format, inputs, weight=None, in_blocks=False):
    if weight is None:
        weight = build.codes(weight_format, (build.pick(SIZES), inputs))
    blocks = build.blocks(weight_format.bits, weight.shape) if in_blocks else {}
    scaled_formats = (
        build.graph().results[x.name].scaled_format,
        Matrix(weight, weight_format, **blocks).scaled_format,
    )
    return build.scaled(
        g.Linear,
        [x],
        any_output(build),
        len(weight),
        weight=weight,
        weight_format=weight_format,
        accumulator_bits=build.accumulator_bits(*scaled_formats, inputs),
        **blocks,
    )


@pytest.mark.parametrize("weight_bits", WIDTHS)
def test_linear_at_every_pair_of_widths(weight_bits):
    for activation_bits in WIDTHS:
        for seed in range(3):
            build = Builder(weight_bits, activation_bits, seed)
            inputs = build.pick((*SIZES, 130, 511, 513))
            x = build.input(build.format(activation_bits), inputs)
            linear(build, x, build.format(weight_bits), inputs)
            build.check()


@pytest.mark.parametrize("bits", WIDTHS)
def test_linear_on_the_inputs_that_fill_its_lanes_most(bits):
    """The bounds come from the weights, so each row here follows the signs of one output's."""
    for seed in range(6):
        build = Builder(bits, seed, rows=12)
        x_format, w_format, inputs = build.format(bits), Format(bits), build.pick([200, 2048])
        weight = build.random.normal(0, w_format.peak / build.pick([2, 5]), (6, inputs)).round()
        weight = weight.clip(w_format.lowest, w_format.highest).astype(int)
        codes = np.where(np.r_[weight, -weight] > 0, x_format.highest, x_format.lowest)
        linear(build, build.input(x_format, inputs, codes), w_format, inputs, weight)
        build.check()


@pytest.mark.parametrize("bits", WIDTHS)
def test_linear_on_inputs_that_are_mostly_zero(bits):
    for seed in range(8):
        build = Builder(bits, seed, 1)
        x_format = build.format(build.pick([bits, build.pick(WIDTHS)]))
        inputs, share = build.pick([9, 33, 513, 2048]), build.pick([0, 0.03, 0.1, 0.13])
        codes = build.codes(x_format, (build.rows["decode"], inputs))
        codes[build.random.random(codes.shape) >= share] = x_format.zero
        linear(build, build.input(x_format, inputs, codes), build.format(bits), inputs)
        build.check()


@pytest.mark.parametrize("weight_bits", range(4, 9))
def test_byte_lanes_on_each_side_of_their_limit(weight_bits):
    """The largest weights meet inputs of one sign, whose sum goes up in small steps."""
    w_format, inputs = Format(weight_bits), 1024
    weight = np.full((1, inputs), w_format.highest)
    for activation_bits in range(4, 9):
        x_format = Format(activation_bits)
        totals = np.arange(2 * x_format.lowest, 2 * x_format.highest + 1)[:, None]
        pairs = np.c_[totals // 2, totals - totals // 2]
        # Words are filled either wholly, or only in the half that goes to one lane.
        codes = np.tile(np.r_[np.c_[pairs, pairs], np.c_[pairs, 0 * pairs]], inputs // 4)
        build = Builder(0, rows=len(codes), rounding="half_up")
        x = build.input(x_format, inputs, codes)
        build.add(g.Linear, [x], Format(32), ZERO, ONE, ZERO, weight, w_format, 32)
        np.testing.assert_array_equal(build.check(), codes @ weight.T)


@pytest.mark.parametrize("weight_bits", range(5, 9))
def test_byte_lanes_on_each_side_of_the_bound_on_their_norms(weight_bits):
    """The bound is tight for inputs along the weights. Signs alternate, so no pair is large."""
    w_format, signs = Format(weight_bits), np.tile([1, -1], 144)
    sizes = np.arange(-128, 128)[:, None]
    codes = np.r_[sizes * signs, sizes * signs * np.tile([1, 1, 0, 0], 72)].clip(-128, 127)
    for share in (0.3, 0.5, 1):
        weight = np.outer([round(share * w_format.highest), 1], signs)
        build = Builder(0, rows=len(codes), rounding="half_up")
        x = build.input(Format(8), len(signs), codes)
        build.add(g.Linear, [x], Format(32), ZERO, ONE, ZERO, weight, w_format, 32)
        np.testing.assert_array_equal(build.check(), codes @ weight.T)


@pytest.mark.parametrize("length", [511, 512, 513])
@pytest.mark.parametrize("bits", [4, 6, 8, 12, 16])
def test_products_of_the_most_negative_values(bits, length):
    build, codes = Builder(0, rows=1, rounding="floor"), Format(bits)
    row, shift = np.full((1, length), codes.lowest), max(2 * bits - 22, 0)
    constants = (ZERO, ONE, np.array([shift]), row, codes, dot_product_bits(codes, codes, length))
    build.add(g.Linear, [build.input(codes, length, row)], Format(32), *constants)
    assert build.check().item() == length * 4 ** (bits - 1) >> shift


@pytest.mark.parametrize(
    ("weight_bits", "activation_bits", "byte_run", "limbs", "one_run"),
    [
        (4, 4, 128, 1, True),
        (4, 8, 32, 1, True),
        (6, 6, 32, 1, True),
        (8, 8, 4, 1, True),
        (12, 12, 0, 1, True),
        (14, 14, 0, 1, False),
        (16, 16, 0, 2, True),
    ],
)
def test_narrow_widths_get_the_quicker_forms(
    weight_bits, activation_bits, byte_run, limbs, one_run
):
    w_format = Format(weight_bits)
    weight = np.random.default_rng(0).normal(0, w_format.peak / 4, (32, 512)).round()
    weight = weight.clip(w_format.lowest, w_format.highest).astype(int)
    product = weight_layout.pack(
        Matrix(weight, w_format), Result(Format(activation_bits), 512), Slabs()
    )
    form = (product.byte_run, product.sums.limbs, product.sums.run == product.words)
    assert form == (byte_run, limbs, one_run)


TIES = [
    ("half_up", [-2, -1, -1, 1, 2, 3, 7, -8]),
    ("half_even", [-2, -2, -1, 1, 2, 2, 7, -8]),
    ("half_away", [-3, -2, -1, 1, 2, 3, 7, -8]),
    ("floor", [-3, -2, -1, 0, 1, 2, 7, -8]),
    ("toward_zero", [-2, -1, 0, 0, 1, 2, 7, -8]),
]
TIED_KINDS = [g.Linear, g.Rescale]


@pytest.mark.parametrize(("rounding", "expected"), TIES)
@pytest.mark.parametrize("kind", TIED_KINDS)
def test_ties_and_rounding_into_saturation(kind, rounding, expected):
    build = Builder(0, rows=8, rounding=rounding)
    x = build.input(Format(8), 1, np.array([[-10, -6, -3, 3, 6, 10, 30, -34]]).T)
    weights = (np.array([[1]]), Format(8), 16) if kind is g.Linear else ()
    build.add(kind, [x], Format(4), ZERO, ONE, np.array([2]), *weights)
    assert build.check().ravel().tolist() == expected


def test_more_rows_than_one_block():
    for rows in (95, 96, 97, 191, 193, 290):
        build = Builder(rows, rows=rows)
        bits = build.pick([4, 8, 16])
        linear(build, build.input(Format(bits), 37), Format(bits), 37)
        build.check()


def test_token_range_and_the_linear_that_reads_it():
    for seed in SEEDS:
        build = Builder(1, seed)
        channels, bits, wide_bits = build.pick(SIZES), build.pick(WIDTHS), build.between(6, 24)
        x = build.input(Format(wide_bits), channels)
        multiplier, shift = build.between(1, 1 << 16), 16 + wide_bits - build.between(2, 14)
        constants = (multiplier, shift, build.between(0, wide_bits), build.between(2, 16))
        out, step_bits = Format(bits, build.pick([True, False])), build.between(8, 12)
        ranged = build.add(g.TokenRange, [x], out, *constants, step_bits)
        if seed % 3:
            linear(build, ranged, build.format(build.pick(WIDTHS)), channels)
        build.check()


@pytest.mark.parametrize("weight_bits", range(2, 13))
def test_linear_with_block_scales(weight_bits):
    for seed in range(12):
        build = Builder(2, weight_bits, seed)
        inputs = build.pick((*SIZES, 130, 513))
        x = build.input(build.format(build.pick([8, build.pick(WIDTHS)])), inputs)
        linear(build, x, Format(weight_bits), inputs, in_blocks=True)
        build.check()


@pytest.mark.parametrize("bits", [2, 4, 6, 8, 16])
def test_block_range_and_the_linear_that_reads_it(bits):
    for seed in SEEDS:
        build = Builder(3, bits, seed)
        wide = Format(build.pick([24, build.between(2, 24)]), build.pick([True, True, False]))
        inputs, block = build.pick((*SIZES, 130, 576)), build.pick([32, 32, 32, 1, 5, 8, 256])
        shape = (build.rows["decode"], inputs)
        drops = build.random.integers(0, build.pick([1, 4, wide.bits]), shape).repeat(block, 1)
        x = build.input(wide, inputs, build.codes(wide, shape) >> drops[:, :inputs])
        ranged = build.add(g.BlockRange, [x], Format(bits), block)
        linear(build, ranged, Format(min(bits, 8)), inputs, in_blocks=seed % 4 > 0)
        build.check()


def test_the_largest_sum_of_microscaled_operands():
    """Every code is the most negative, and every exponent is the largest."""
    inputs, build = 16384, Builder(0, rows=1, rounding="half_even")
    x = build.input(Format(24), inputs, np.full((1, inputs), -(2**23)))
    ranged = build.add(g.BlockRange, [x], Format(8), 32)
    weights = (np.full((1, inputs), -128), Format(8), 53, np.full((1, inputs // 32), 7), 32)
    build.add(g.Linear, [ranged], Format(32), ZERO, ONE * 3, ONE * 24, *weights, "exponent")
    assert build.check().item() == 3 * inputs * 2**23 * 2**14 >> 24


def gather(build, x, channels):
    table_format = build.format(build.pick(WIDTHS))
    table = build.codes(table_format, (max(build.rows.values()), channels))
    constants = {"table": table, "table_format": table_format}
    build.scaled(g.Gather, [g.POSITIONS], any_output(build), len(table), **constants)


def gather_in_blocks(build, x, channels):
    table_format = Format(build.between(2, 12))
    table = build.codes(table_format, (max(build.rows.values()), channels))
    constants = {"table": table, "table_format": table_format}
    constants |= build.blocks(table_format.bits, table.shape)
    build.scaled(g.Gather, [g.TOKENS], any_output(build), len(table), **constants)


def rotary(build, x, channels):
    width = 2 * build.pick(SIZES)
    x = build.input(x.out, width * build.between(1, 3))
    table = build.codes(Format(16), (max(build.rows.values()), width))
    build.scaled(g.Rotary, [x, g.POSITIONS], any_output(build), x.table.shape[1], table=table)


def rescale(build, x, channels):
    build.scaled(g.Rescale, [x], any_output(build), channels)


def add(build, x, channels):
    other = build.input(build.format(build.between(2, 24)), channels)
    shifts = [build.pick([0, 1, build.between(0, 8), build.between(0, 30)]) for _ in range(3)]
    build.add(g.Add, [x, other], any_output(build), *shifts)


def multiply(build, x, channels):
    other = build.input(build.format(build.between(2, 24)), channels)
    build.scaled(g.Multiply, [x, other], any_output(build), channels)


def norm(build, x, channels):
    bits = build.between(4, 20)
    gain = build.random.integers(1 - (1 << bits), 1 << bits, channels)
    bias = build.random.integers(-(4**bits), 4**bits, build.pick([1, channels]))
    epsilon = build.pick([1, build.between(1, 1 << 30)])
    op = build.add(
        g.Norm, [x], Format(62), gain, bias, ZERO, build.pick([True, False]), epsilon, bits
    )
    build.fit_shift(op, any_output(build), channels)


def activation(build, x, channels, height=None):
    index_bits = build.between(1, 8)
    table = np.r_[build.random.integers(0, x.out.peak, 1 << index_bits), 0]
    shift = max(x.out.bits - index_bits - build.between(0, 3), 0)
    constants = {"table": table, "segment_shift": shift, "height": height}
    build.scaled(g.Activation, [x], any_output(build), channels, **constants)


def tanh(build, x, channels):
    activation(build, x, channels, build.between(0, x.out.peak))


def rotate(build, x, channels):
    block = 1 << build.between(0, 8)
    x = build.input(x.out, block * build.between(1, 3))
    build.scaled(g.Hadamard, [x], any_output(build), x.table.shape[1], block=block)


ROW_OPERATIONS = [
    gather,
    gather_in_blocks,
    rotary,
    rescale,
    add,
    multiply,
    norm,
    activation,
    tanh,
    rotate,
]


@pytest.mark.parametrize("rounding", ROUNDING_MODES)
@pytest.mark.parametrize("operation", ROW_OPERATIONS)
def test_row_operations(operation, rounding):
    for bits in range(2, 25):
        build = Builder(bits, ROUNDING_MODES.index(rounding), rounding=rounding)
        channels = build.pick(SIZES)
        operation(build, build.input(build.format(bits), channels), channels)
        build.check()


@pytest.mark.parametrize("causal", [True, False], ids=["self", "cross"])
@pytest.mark.parametrize("kv_bits", WIDTHS)
def test_attention(kv_bits, causal):
    for seed in range(8):
        build = Builder(kv_bits, causal, seed)
        heads, group, width = build.between(1, 3), build.between(1, 3), build.pick(SIZES)
        q_bits, p_bits = (build.pick([kv_bits, build.pick(WIDTHS)]) for _ in range(2))
        q = build.input(build.format(q_bits), heads * group * width)
        build.stack = "decode" if causal else "encode"
        k, v = (build.input(build.format(kv_bits), heads * width) for _ in range(2))
        build.stack = "decode"
        if causal:
            k, v = (build.add(g.Append, [x], x.out) for x in (k, v))
        attention(build, q, k, v, heads * group, p_bits, causal)
        build.check()


@pytest.mark.parametrize("probability_bits", [8, 15, 16])
def test_causal_attention_over_several_chunks(probability_bits):
    for rows in (96, 97, 200, 389):
        build = Builder(probability_bits, rows, rows=rows)
        q, k, v = (build.input(Format(8), channels) for channels in (96, 48, 48))
        k, v = (build.add(g.Append, [x], x.out) for x in (k, v))
        attention(build, q, k, v, 4, probability_bits, True)
        build.check()


@pytest.mark.parametrize("probability_bits", [3, 8, 15])
def test_attention_on_a_few_of_many_keys(probability_bits):
    """Most scores are too low to count, and some are on each side of where that begins."""
    keys, fraction_bits = 203, 2
    for rounding in ROUNDING_MODES:
        build = Builder(probability_bits, rows=13, source_rows=keys, rounding=rounding)
        q = build.input(Format(8), 2, build.random.integers(1, 3, (13, 2)))
        build.stack = "encode"
        edge = (probability_bits + 1 << fraction_bits) + np.arange(-9, 4)
        distances = build.random.permutation(np.r_[0, edge, np.full(keys - 14, 255)])
        k, v = build.input(Format(8), 1, 127 - distances[:, None]), build.input(Format(8), 17)
        build.stack = "decode"
        scores = build.add(g.Scores, [q, k], Format(18), 2, 20, ONE, ZERO, 2)
        table, shift = exponentials(fraction_bits, 16, probability_bits)
        constants = (table.long().numpy(), None, False, fraction_bits, shift, 30, 16)
        p = build.add(g.Softmax, [scores], Format(probability_bits, False), *constants)
        build.add(g.Context, [p, v], Format(32), 2, 40, ONE << 12, ZERO, 2)
        build.check()


@pytest.mark.parametrize("rows", [1, 9], ids=["alone", "together"])
@pytest.mark.parametrize("keys", [1, 256, 257, 513, MAX_CONTEXT])
@pytest.mark.parametrize(("probability_bits", "bits"), [(12, 12), (16, 16), (15, 8), (16, 8)])
def test_equal_scores_average_the_most_negative_value(probability_bits, bits, keys, rows):
    """Every probability is the largest, so at 12 bits the sum passes 2^31 at 257 keys."""
    build, codes = Builder(0, rows=rows, source_rows=keys, rounding="half_up"), Format(bits)
    q = build.input(codes, 1, np.full((rows, 1), codes.lowest))
    build.stack = "encode"
    v = build.input(codes, 1, np.full((keys, 1), codes.lowest))
    build.stack = "decode"
    scores = build.add(g.Scores, [q, v], Format(18), 1, 48, ONE, ZERO)
    out = Format(probability_bits, signed=False)
    p = build.add(g.Softmax, [scores], out, np.array([out.highest]), None, False, 0, 0, 30, 16)
    build.add(g.Context, [p, v], Format(32), 1, 47, ONE, ZERO, max_keys=MAX_CONTEXT)
    assert abs(build.check() - codes.lowest).max() <= 1


@pytest.mark.parametrize("instructions", INSTRUCTION_SETS)
@pytest.mark.parametrize("beam", [1, 2, 4, 64])
def test_ranking(beam, instructions):
    for seed in SEEDS:
        build = Builder(beam, seed, rows=4)
        vocabulary, fraction_bits = build.pick([3, 17, 127, 128, 129, 1000]), build.between(0, 16)
        banned = build.random.integers(vocabulary, size=build.between(0, 2)).tolist()
        logits = aligned((4, padded(vocabulary)), np.int32)
        logits[:] = 2**31 - 1  # The padding must not win.
        logits = logits[:, :vocabulary]
        logits[:] = build.codes(Format(build.pick([2, fraction_bits + 6, 32])), logits.shape)
        logits[0, banned] = 2**31 - 1
        allowed = np.setdiff1d(np.arange(vocabulary), banned)
        ranker = Ranker(INSTRUCTION_SETS[instructions], 4, vocabulary, banned, fraction_bits, beam)
        expected = [best_candidates(row, allowed, fraction_bits, beam) for row in logits]
        assert ranker.best_candidates(logits) == expected
