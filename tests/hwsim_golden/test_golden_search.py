"""Greedy and beam search over scripted logits, whose best path is known."""

import math
import random
from dataclasses import replace
from decimal import Decimal

import pytest
import torch

from hwsim_golden import argmax, search

START, END = 0, 1
PLAIN = search.Generation(start=START, end=END, banned=[START], forced_first=None, max_length=512)
EIGHT = range(2, 10)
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


def beam(script, steps, width, **settings):
    """The result and the number of steps run. After each prefix, `script` lists the tokens that
    are equally likely, so each of 2^k costs k bits. The others, of ten, cost 1000 bits more."""
    lengths = []

    def logits_after(read):
        lengths.append(len(read))
        return [0 if token in script.get(read[1:], EIGHT) else -1000 for token in range(10)]

    generation = replace(PLAIN, **settings)
    return search.beam_search(stepper(logits_after), (), generation, steps, width, 0), max(lengths)


def test_a_banned_logit_counts_towards_no_maximum_and_no_sum():
    # `end` is certain after 2, and one of two after 3. Counted, START would cost 2 fifty bits.
    script = {(START,): [0, -99, 0, 0], (START, 2): [50, 0, -99, -99], (START, 3): [-99, 0, 0, -99]}
    assert search.beam_search(stepper(script.get), (), PLAIN, 2, 2, 0) == [2, END]


def test_a_forced_token_costs_nothing():
    # -1/2 beats -2/3. Had the forced token cost 1000 bits, -1002/3 would beat -1001/2.
    script = {(): [2], (START,): [END, 2], (START, 2): [END, 2]}
    assert beam(script, 3, 2, forced_first=START) == ([START, END], 3)


def test_the_search_stops_when_none_is_live():
    assert beam({}, 5, 2, forced_first=END, early_stopping="never") == ([END], 1)


def test_a_beam_needs_an_allowed_token():
    with pytest.raises(ValueError, match="no token"):
        beam({}, 5, 2, banned=list(range(10)))


@pytest.mark.parametrize(
    ("penalty", "merit"),
    [
        (1, -3),
        (0, -12),
        (0.5, -6),
        (2, -0.75),
        (-1, -48),
        (100, -12 / 2**200),
        (-100, -12 * 2**200),
    ],
)
def test_merit(penalty, merit):
    generation = replace(PLAIN, length_penalty=penalty)
    assert (generation.merit(-12, 4), generation.merit(0, 4)) == (merit, 0)


@pytest.mark.parametrize("penalty", [-100, 100])
def test_the_extreme_penalties_neither_overflow_nor_underflow(penalty):
    generation = replace(PLAIN, length_penalty=penalty)
    assert -math.inf < generation.merit(-(2**62), 256) < generation.merit(-1, 256) < 0


@pytest.mark.parametrize(("penalty", "result"), [(0, [END]), (1, [END]), (2, [2, END])])
def test_the_length_penalty_picks_the_result_and_the_earliest_wins_a_tie(penalty, result):
    # [END] has the merit -1, and [2, END] has -2 / 2^penalty.
    assert beam({(): [END, 2], (2,): [END, 2]}, 5, 2, length_penalty=penalty) == (result, 2)


def test_the_live_finish_after_the_last_step_however_many_have_finished():
    # Step 2 ranks [2, 3] at -1, then [2, END] at -1001, the second to finish. -1/2 beats -1/1.
    script = {(): [END, 2], (2,): [3]}
    assert beam(script, 2, 2) == ([2, 3], 2)
    assert beam(script, 3, 2) == ([END], 2)


@pytest.mark.parametrize(
    ("stopping", "penalty", "expected"),
    [
        (True, 1, ([END], 1)),
        (False, 1, ([END], 1)),  # the live -1/1 is no greater than the finished -1/1
        ("never", 1, ([END], 3)),  # -1/5 and -4/5 are greater, and -7/5 is not
        ("never", 2, ([2] * 5, 5)),  # even -13/25 is greater
        ("never", 0, ([END], 1)),
    ],
)
def test_never_hopes_for_the_most_steps(stopping, penalty, expected):
    # [END] finishes at -1, and the live hypothesis scores -1, -4, -7, -10 and -13.
    assert beam({(): [END, 2]}, 5, 1, early_stopping=stopping, length_penalty=penalty) == expected


def test_never_keeps_the_present_length_under_a_negative_penalty():
    script = {(): [END, 2], (2,): [3], (2, 3): [END]}
    # After step 2, [2, END] has -1001 * 2 and the live [2, 3] has -1 * 2, not -1 * 5000.
    assert beam(script, 5000, 2, early_stopping="never", length_penalty=-1) == ([END], 3)


def test_without_early_stopping_the_live_must_beat_the_last_of_the_best():
    # After step 2 the finished merits are -1 and -1001/2, and [2, 3] has -1/2. After step 3
    # they are -1/3, -1 and -1001/2, and the first live has -1001/3: under the second.
    script = {(): [END, 2], (2,): [3], (2, 3): [END]}
    assert beam(script, 9, 2) == ([END], 2)
    assert beam(script, 9, 2, early_stopping=False) == ([2, 3, END], 3)
    # With no penalty the live -1 only equals the best finished, but it beats the second.
    assert beam(script, 9, 2, early_stopping=False, length_penalty=0) == ([END], 3)


def ranking_every_pair(logits_after, generation, steps, width):
    def merit(score, tokens):
        return score / len(tokens) ** float(generation.length_penalty)

    live, finished = [(0, ())], []
    for index in range(steps):
        forced = generation.forced_first if index == 0 else None
        allowed = slice(1, 6) if forced is None else slice(forced, forced + 1)
        pairs = sorted(
            (-score - gain, rank, token)
            for rank, (score, tokens) in enumerate(live)
            for token, gain in enumerate(
                gains(logits_after((START, *tokens))[allowed], 1), allowed.start
            )
        )
        grown = [(-cost, (*live[rank][1], token)) for cost, rank, token in pairs]
        finished += [pair for pair in grown[:width] if pair[1][-1] == END]
        live = [pair for pair in grown if pair[1][-1] != END][:width]
        if index == steps - 1 or not live:
            break
        score, tokens = live[0]
        if generation.early_stopping == "never" and generation.length_penalty > 0:
            tokens = range(steps)
        unbeaten = [done for done in finished if merit(*done) >= merit(score, tokens)]
        if len(finished if generation.early_stopping is True else unbeaten) >= width:
            live = []
            break
    finished += live
    merits = [merit(*done) for done in finished]
    return list(finished[merits.index(max(merits))][1])


@pytest.mark.parametrize("width", [1, 2, 3, 8])
@pytest.mark.parametrize("stopping", [True, False, "never"])
def test_beam_search_with_many_ties(width, stopping):
    for seed in range(30):

        def logits_after(read, seed=seed):
            return random.Random(f"{seed} {read}").choices(range(1 + seed % 3), k=6)

        generation = replace(PLAIN, forced_first=[None, None, None, 4, END][seed % 5])
        penalty = [1, 0.6, 2, -1][seed % 4]
        generation = replace(generation, early_stopping=stopping, length_penalty=penalty)
        found = search.beam_search(stepper(logits_after), (), generation, 4, width, 1)
        assert found == ranking_every_pair(logits_after, generation, 4, width)
