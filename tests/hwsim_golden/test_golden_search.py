"""Greedy and beam search over scripted logits, whose best path is known."""

import math
import random
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import pytest
import torch

from hwsim_golden import argmax, search

START, END = 0, 1
PLAIN = search.Generation(start=START, end=END, banned=[START], forced_first=None, max_length=512)
POWERS = [int(Decimal(2) ** (30 - Decimal(n) / 256)) for n in range(256)]


def stepper(logits_after):
    """A model whose state is the tokens that it has read, `start` first."""
    return lambda read, token: (torch.tensor(logits_after((*read, token))), (*read, token))


def gains(logits, fraction_bits):
    d = [(max(logits) - logit) << (16 - fraction_bits) for logit in logits]
    mass = sum(POWERS[(n >> 8) % 256] >> (n >> 16) for n in d)
    return [-n - (search.log2_16(mass) - 30 * 2**16) for n in d]


def test_argmax_takes_the_lowest_allowed_among_equals():
    assert argmax([3, 7, 7, 7]) == 1
    assert argmax([9, -(2**31), -(2**31)], torch.tensor([False, True, True])) == 1
    with pytest.raises(ValueError, match="no token"):
        argmax([1], torch.tensor([False]))


def test_log2_is_truncated_to_sixteen_fraction_bits():
    for x in (1, 3, 2**30, 3 * 2**30, 10**13):
        assert search.log2_16(x) == math.floor(math.log2(x) * 2**16)


def test_log_probabilities():
    assert search.log_probabilities([5] * 4, 3).tolist() == [-2 * 2**16] * 4
    logits = [2**31 - 1 - 37 * n for n in range(600)] + [-(2**31)]
    for bits in (0, 8, 16):
        assert search.log_probabilities(logits, bits).tolist() == gains(logits, bits)


def test_the_step_limit():
    assert [PLAIN.steps(3), PLAIN.steps(200), replace(PLAIN, max_length=9).steps(3)] == [22, 256, 8]


def test_greedy_obeys_forced_banned_end_and_the_limit():
    step = stepper(lambda read: [9, 8 if len(read) == 3 else 0, 5, 1])
    assert search.greedy(step, (), PLAIN, 9) == [2, 2, END]
    assert search.greedy(step, (), PLAIN, 2) == [2, 2]
    assert search.greedy(step, (), replace(PLAIN, forced_first=START), 9) == [START, 2, END]


def test_a_beam_finds_what_greedy_misses():
    script = {(START,): [-99, -99, 5, 4], (START, 3): [-99, 50, 0, 0]}
    step = stepper(lambda read: script.get(read, [0, 0, 0, 0]))
    assert search.greedy(step, (), PLAIN, 5) == [2, END]
    assert search.beam_search(step, (), PLAIN, 5, 2, 2) == [3, END]


def ranking_every_pair(logits_after, generation, steps, width):
    live, finished = [(0, ())], []
    for index in range(steps):
        forced = generation.forced_first if index == 0 else None
        pairs = sorted(
            (-score - gain, rank, token)
            for rank, (score, tokens) in enumerate(live)
            for token, gain in enumerate(gains(logits_after((START, *tokens)), 1))
            if (token != START if forced is None else token == forced)
        )
        grown = [(-cost, (*live[rank][1], token)) for cost, rank, token in pairs]
        finished += [pair for pair in grown[:width] if pair[1][-1] == END]
        live = [pair for pair in grown if pair[1][-1] != END][:width]
        if len(finished) >= width:
            break
        if index == steps - 1:
            finished += live
    means = [Fraction(score, len(tokens)) for score, tokens in finished]
    return list(finished[means.index(max(means))][1])


@pytest.mark.parametrize("width", [1, 2, 3, 8])
def test_beam_search_with_many_ties(width):
    for seed in range(30):

        def logits_after(read, seed=seed):
            return random.Random(f"{seed} {read}").choices(range(1 + seed % 3), k=6)

        generation = replace(PLAIN, forced_first=[None, None, None, 4, END][seed % 5])
        found = search.beam_search(stepper(logits_after), (), generation, 4, width, 1)
        assert found == ranking_every_pair(logits_after, generation, 4, width)
