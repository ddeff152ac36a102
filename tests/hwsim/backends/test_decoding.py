"""The searches, on logits written by hand."""

import hashlib
import math
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hwsim.backends.decoding import MASS_TABLE, Search, best_candidates, log2_16
from hwsim.ir.generation import Generation

END, A, B, START = range(4)
GENERATION = Generation(start=START, end=END, banned=(), forced_first=None, max_length=100)
NEVER = 1e-30


def search(table, beam, **generation):
    """`table` gives the probabilities of END, A and B after each prefix, or else under None."""
    searching = Search(replace(GENERATION, **generation), [1], beam, hash_logits=True)
    while searching.live:
        rows = [[*table.get(h.tokens[1:], table.get(None)), NEVER] for h in searching.live]
        searching.advance_on_logits((np.log2(rows) * 2**16).round().astype(np.int32), 16)
    return searching.output()


def test_the_mass_table_is_exact():
    exact = [int(Decimal(2) ** (30 - Decimal(n) / 256)) for n in range(256)]
    assert MASS_TABLE.tolist() == exact


@given(st.integers(1, 1 << 50))
def test_log2_is_at_most_a_unit_low(x):
    assert -1e-6 <= math.log2(x) * 2**16 - log2_16(x) < 1.001


@pytest.mark.parametrize("fraction_bits", [0, 7, 16])
def test_scores_are_log_probabilities_over_the_allowed_tokens(fraction_bits):
    logits = np.random.default_rng(0).normal(0, 4 << fraction_bits, 500).astype(np.int32)
    real = logits / 2**fraction_bits
    allowed = np.delete(np.arange(500), logits.argmax())
    real -= np.log2(np.exp2(real[allowed]).sum())
    tokens, scores = zip(*best_candidates(logits, allowed, fraction_bits, beam=4), strict=True)
    assert list(tokens) == sorted(allowed, key=lambda token: (-real[token], token))[:5]
    # The table has 256 entries an octave.
    np.testing.assert_allclose(np.array(scores) / 2**16, real[list(tokens)], atol=1 / 256)


def test_logits_at_both_ends_of_32_bits():
    logits = np.array([-(2**31), 2**31 - 1], np.int32)
    assert best_candidates(logits, np.arange(2), 0, beam=2) == [(1, 0), (0, -(2**32 - 1 << 16))]


def test_greedy_takes_the_lowest_of_equal_tokens_and_stops_after_end():
    output = search({(): [0.2, 0.4, 0.4], (A,): [0.1, 0.2, 0.7], None: [0.4, 0.4, 0.2]}, beam=1)
    assert (output.tokens, output.capped, output.live) == ([A, B, END], False, [1, 1, 1])


@pytest.mark.parametrize("beam", [1, 2])
def test_the_forced_token_comes_first_even_if_it_is_banned(beam):
    output = search({None: [0.05, 0.9, 0.05]}, beam, forced_first=A, banned=(A,))
    assert output.tokens[0] == A
    assert A not in output.tokens[1:]


@pytest.mark.parametrize("beam", [1, 2])
@pytest.mark.parametrize(("max_length", "steps"), [(100, 18), (6, 5)])
def test_a_search_that_never_ends_is_capped(beam, max_length, steps):
    output = search({None: [NEVER, 0.6, 0.4]}, beam, max_length=max_length)
    assert (output.tokens, output.capped, output.steps) == ([A] * steps, True, steps)


def test_a_beam_finds_what_greedy_search_misses():
    table = {(): [NEVER, 0.6, 0.4], (A,): [0.4, 0.3, 0.3], (B,): [0.9, 0.05, 0.05]}
    assert search(table, beam=1).tokens == [A, END]
    assert search(table, beam=2).tokens == [B, END]


def test_the_best_score_for_each_token_wins():
    # END alone has 0.4 in one token. A, END has less, 0.3, but in two: 0.55 for each.
    output = search({(): [0.4, 0.5, 0.1], None: [0.6, 0.3, 0.1]}, beam=2)
    assert (output.tokens, output.parents) == ([A, END], [(0,), (0, 0)])


def test_an_end_outside_the_beam_is_dropped():
    # END is third at first. Had it finished, the search would have stopped at A, END.
    table = {
        (): [0.2, 0.5, 0.3],
        (A,): [0.4, NEVER, 0.6],
        (B,): [NEVER, 0.5, 0.5],
        None: [1, NEVER, NEVER],
    }
    output = search(table, beam=2)
    assert (output.tokens, output.parents) == ([A, B, END], [(0,), (0, 0), (0, 1)])


def test_ties_go_to_the_earlier_hypothesis_then_the_lower_token():
    halves = [NEVER, 0.5, 0.5]
    output = search({(): halves, (A,): halves, (B,): halves, None: [1, NEVER, NEVER]}, beam=2)
    assert (output.tokens, output.parents[2]) == ([A, A, END], (0, 0))


@pytest.mark.parametrize("hash_logits", [True, False])
def test_the_digest_is_of_little_endian_int32(hash_logits):
    searching = Search(GENERATION, [1], 1, hash_logits)
    searching.advance_on_logits(np.array([[258, -1, 0, 1]], np.int64), 16)
    digest = hashlib.sha256(bytes.fromhex("02010000 ffffffff 00000000 01000000")).digest()
    assert searching.output().digest == (digest if hash_logits else None)


@pytest.mark.parametrize(
    ("early_stopping", "tokens", "steps"),
    [(True, [END], 2), (False, [A, A, END], 3), ("never", [A, A, END], 18)],
)
def test_the_stopping_rule_and_the_length_penalty(early_stopping, tokens, steps):
    # Two have finished after two steps, while the best is still to come.
    table = {(): [0.4, 0.5, 0.1], (A,): [0.1, 0.9, NEVER], (B,): [0.1, 0.45, 0.45]}
    table |= {(A, A): [0.9, 0.1, NEVER], None: [NEVER, 0.5, 0.5]}
    assert search(table, 2, early_stopping=early_stopping).tokens == tokens
    assert search(table, 2, early_stopping=early_stopping).steps == steps
    assert search(table, 2, early_stopping=False, length_penalty=-1.0).tokens == [END]
