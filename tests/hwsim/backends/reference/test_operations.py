"""Each integer function against real arithmetic, within the bounds of docs/numerics.md."""

import math

import numpy as np
import pytest
import torch

from hwsim.backends.reference import executor, operations
from hwsim.ir import graph as g
from hwsim.ir.formats import Format, Tensor
from hwsim.models.forward import activate, hadamard
from hwsim.quantization import lookup_tables
from tests.tiny_models import FAMILIES, SENTENCES, tiny_checkpoint

UNSCALED = (np.array([0]), np.array([1]), np.array([0]))
WIDE = Format(24)


def softmax(scores, bits, causal=False):
    """With the default tables. Scores are in units of ln(2) / 256."""
    table, table_shift = lookup_tables.exponentials(8, 16, bits)
    out = Format(bits, signed=False)
    op = g.Softmax("p", (), out, table.long().numpy(), None, causal, 8, table_shift, bits + 10, 12)
    return operations.softmax(op, Tensor(np.array([scores]), Format(18)), "half_up")


def weights(p):
    r, e = p.row_scale
    return (p.codes * r / 2.0**e)[0]


@pytest.mark.parametrize("bits", [2, 4, 6, 8, 12, 16])
def test_softmax_is_within_one_code_and_sums_to_just_under_one(bits):
    scores = np.random.default_rng(bits).integers(-3000, 3000, (50, 37))
    p = softmax(scores, bits)
    true = 2.0 ** ((scores - scores.max(1, keepdims=True)) / 256)
    assert np.abs(p.codes[0] - true * (2**bits - 1)).max() <= 1
    assert (weights(p).sum(1) < 1).all()
    assert (weights(p).sum(1) > 1 - 2.0**-11).all()


@pytest.mark.parametrize(
    ("scores", "codes"), [([-77], [63]), ([5, 9000, -9000], [0, 63, 0]), ([3] * 512, [63] * 512)]
)
def test_softmax_corners_at_6_bits(scores, codes):
    p = softmax([scores], 6)
    assert p.codes[0, 0].tolist() == codes
    assert weights(p)[0] == pytest.approx(np.array(codes) / sum(codes), rel=2**-11)


def test_masked_keys_change_no_bit():
    scores = np.random.default_rng(0).integers(-900, 900, (5, 5))
    loud = np.where(np.triu(np.ones((5, 5)), 1), 100_000, scores)
    quiet, noisy = softmax(scores, 6, causal=True), softmax(loud, 6, causal=True)
    np.testing.assert_array_equal(weights(quiet), weights(noisy))
    assert not np.triu(noisy.codes[0], 1).any()


def test_a_fully_masked_row_gives_zeros():
    p = softmax([[1, 2]] * 3, 6, causal=True)  # The first of three queries comes before both keys.
    assert p.codes[0, 0].tolist() == [0, 0]
    assert [part[0, 0].item() for part in p.row_scale] == [0, 0]


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("size", [2**6, 2**12, 2**22])
def test_norm_is_within_its_bound(centred, size):
    x = np.random.default_rng(size).integers(-size // 2, size, (40, 96))
    op = g.Norm("n", (), WIDE, np.array([1]), np.array([0]), np.array([0]), centred, 1, 16)
    y = operations.norm(op, Tensor(x, WIDE), "half_up").codes
    c = x - np.floor(x.mean(1, keepdims=True) + 0.5) * centred
    true = 2.0**20 * c / np.sqrt((c * c).sum(1, keepdims=True) + 1)
    assert (np.abs(y - true) <= 1 + np.abs(true) * 2.0**-14).all()


def test_norm_of_a_row_of_zeros_is_its_bias():
    op = g.Norm("n", (), WIDE, np.array([9]), np.array([4, -8]), np.array([2]), True, 1, 16)
    y = operations.norm(op, Tensor(np.zeros((1, 2), int), WIDE), "half_up")
    assert y.codes.tolist() == [[1, -2]]


@pytest.mark.parametrize("function", ["gelu", "gelu_tanh", "swish"])
def test_activations_are_within_their_bound(function):
    table, segment_shift = lookup_tables.relu_residual_table(function, -14, 8)
    op = g.Activation("a", (), WIDE, *UNSCALED, table.long().numpy(), segment_shift)
    x = np.arange(-20 << 14, 20 << 14, 37)[None]
    y = operations.activation(op, Tensor(x, WIDE), "half_up").codes / 2**14
    assert np.abs(y - activate(function, torch.tensor(x / 2**14)).numpy()).max() < 2.0**-11


def test_rotate_is_the_hadamard_transform():
    x = np.random.default_rng(0).integers(-99, 99, (3, 32))
    y = operations.hadamard(g.Hadamard("r", (), WIDE, *UNSCALED, 16), Tensor(x, WIDE), "half_up")
    signs = (hadamard(16) * math.sqrt(16)).round().long().numpy()
    np.testing.assert_array_equal(y.codes, (x.reshape(6, 16) @ signs).reshape(3, 32))


def test_a_narrow_accumulator_wraps():
    op = g.Linear("l", (), WIDE, *UNSCALED, np.full((1, 3), 100), Format(8), accumulator_bits=15)
    y = operations.linear(op, Tensor(np.full((1, 3), 100), Format(8)), "half_up")
    assert y.codes.item() == 30_000 - 2**15


@pytest.mark.parametrize("family", FAMILIES)
def test_cached_decoding_equals_recomputation(family):
    checkpoint = tiny_checkpoint(family)
    graph, (source,) = checkpoint.graph, checkpoint.tokenizer.encode(SENTENCES[:1])
    tokens = [checkpoint.generation.start, 9, 40, 7, 22]
    at_once = executor.trace(graph, source, tokens)[g.LOGITS].codes
    state = executor.run(graph, g.ENCODE, {}, source)
    for token, expected in zip(tokens, at_once, strict=True):
        state = executor.run(graph, g.DECODE_STEP, state, [token])
        np.testing.assert_array_equal(state[g.LOGITS].codes[0], expected)


def test_a_rotary_score_depends_only_on_the_distance_between_positions():
    angles = np.arange(50)[:, None] * np.array([1.0, 0.1])
    table = np.stack([np.cos(angles), np.sin(angles)], axis=-1).reshape(50, 4)
    scale = np.array([0]), np.array([1]), np.array([14])
    op = g.Rotary("r", (), WIDE, *scale, (table * 2**14).round().astype(np.int16))
    q, k = np.random.default_rng(0).integers(-(2**20), 2**20, (2, 1, 8))

    def score(query_position, key_position):
        turned_q = operations.rotary(op, Tensor(q, WIDE), np.array([query_position]), "half_up")
        turned_k = operations.rotary(op, Tensor(k, WIDE), np.array([key_position]), "half_up")
        return float((turned_q.codes * turned_k.codes).sum())

    assert score(0, 0) == (q * k).sum()
    assert score(49, 42) == pytest.approx(score(7, 0), abs=2.0**-12 * np.abs(q * k).sum())
    assert score(7, 0) != pytest.approx(score(0, 7), rel=0.01)


def test_a_block_takes_the_least_exponent_that_holds_its_peak():
    op = g.BlockRange("b", (), Format(4), 2)
    x = Tensor(np.array([[7, -3, 8, 3, 31, -5, -128, 127, 0]]), Format(8))
    y = operations.block_range(op, x, "half_up")
    assert y.exponents.tolist() == [[0, 0, 1, 1, 2, 2, 4, 4, 0]]
    # 31 and 127 round up to 8, which saturates.
    assert y.codes.tolist() == [[7, -3, 4, 2, 7, -1, -8, 7, 0]]
    assert y.centred.tolist() == [[7, -3, 8, 4, 28, -4, -128, 112, 0]]


def test_consecutive_query_heads_share_a_head_of_keys():
    op = g.Scores("s", (), WIDE, 4, 24, np.array([1]), np.array([0]), group=2)
    q, k = Tensor(np.array([[1, 2, 3, 4]]), Format(8)), Tensor(np.array([[10, 100]]), Format(8))
    assert operations.scores(op, q, k, "half_up").codes.ravel().tolist() == [10, 20, 300, 400]


def test_a_segment_begins_after_the_first_separator():
    assert g.segments([1, 5, 2, 6, 2], separator=2).tolist() == [0, 0, 0, 1, 1]
    assert g.segments([2], separator=2).tolist() == [0]
