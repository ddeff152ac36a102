"""The "Decoding" section of docs/numerics.md: greedy search and beam search in integers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Generic, Literal, TypeVar

import torch
from torch import Tensor

from hwsim_golden.exact import Integers, integers, shift_left, shift_right

S = TypeVar("S")
Step = Callable[[S, int], tuple[Tensor, S]]
"""Reads one token in a state, and gives the logits [vocabulary] and the next state."""


@dataclass(frozen=True)
class Generation:
    """The manifest's `generation`."""

    start: int | None
    end: int | None
    banned: Sequence[int]
    forced_first: int | None
    max_length: int
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = True
    more_ends: Sequence[int] = ()

    def __post_init__(self) -> None:
        penalty, stopping = self.length_penalty, self.early_stopping
        is_number = isinstance(penalty, int | float) and not isinstance(penalty, bool)
        if not (is_number and -100 <= penalty <= 100):
            raise ValueError(f"length_penalty must be a number from -100 to 100, not {penalty!r}")
        if not isinstance(stopping, bool) and stopping != "never":
            raise ValueError(f'early_stopping must be true, false or "never", not {stopping!r}')

    @property
    def first_read(self) -> int:
        if self.start is None:
            raise ValueError("a search needs a start token")
        return self.start

    def steps(self, source_tokens: int) -> int:
        return min(2 * source_tokens + 16, 256, self.max_length - 1)

    def allowed(self, step: int, vocabulary: int) -> Tensor:
        """A boolean mask of the tokens that step `step`, from 0, may produce."""
        tokens = torch.arange(vocabulary)
        if step == 0 and self.forced_first is not None:
            return tokens == self.forced_first
        return ~torch.isin(tokens, integers(self.banned))

    def merit(self, score: int, tokens: int) -> float:
        """score / tokens^length_penalty in double precision."""
        return score / math.pow(tokens, self.length_penalty)


@dataclass(frozen=True)
class _Hypothesis(Generic[S]):
    tokens: tuple[int, ...]
    score: int
    state: S  # has read everything but the last token


def argmax(logits: Integers, allowed: Tensor | None = None) -> int:
    """The token with the largest logit, the lowest among equals, where `allowed` is true."""
    logits = integers(logits)
    if logits.dim() != 1:
        raise ValueError(f"expected one row of logits, but the shape is {list(logits.shape)}")
    tokens = torch.arange(len(logits))
    if allowed is not None:
        tokens = tokens[torch.as_tensor(allowed).bool()]
    if not len(tokens):
        raise ValueError("no token is allowed")
    return int(tokens[logits[tokens] == logits[tokens].max()].min())


def log2_16(x: int) -> int:
    """log2(x) with 16 fraction bits, by repeated squaring."""
    n = x.bit_length() - 1
    m = (x << 30) >> n
    for _ in range(16):
        m = (m * m) >> 30
        bit = m >> 31
        m >>= bit
        n = 2 * n + bit
    return n


def log_probabilities(logits: Integers, logit_fraction_bits: int) -> Tensor:
    """What each token adds to a score, in units of ln(2) / 2^16, given the allowed logits alone."""
    logits = integers(logits)
    d = shift_left(logits.max() - logits, 16 - logit_fraction_bits)
    mass = int(shift_right(_powers_of_two()[(d >> 8) % 256], d >> 16).sum())
    return -d - (log2_16(mass) - 30 * 2**16)


def greedy(step: Step[S], state: S, generation: Generation, steps: int) -> list[int]:
    output: list[int] = []
    token = generation.first_read
    for index in range(steps):
        logits, state = step(state, token)
        token = argmax(logits, generation.allowed(index, len(logits)))
        output.append(token)
        if token == generation.end or token in generation.more_ends:
            break
    return output


def beam_search(
    step: Step[S],
    state: S,
    generation: Generation,
    steps: int,
    width: int,
    logit_fraction_bits: int,
) -> list[int]:
    if width < 1:
        raise ValueError(f"the beam's width must be at least 1, not {width}")
    if steps < 1:
        return []
    live = [_Hypothesis((), 0, state)]
    finished: list[_Hypothesis[S]] = []
    for index in range(steps):
        ranking: list[_Hypothesis[S]] = []
        for parent in live:
            logits, after = step(parent.state, (generation.first_read, *parent.tokens)[-1])
            tokens = generation.allowed(index, len(logits)).nonzero()[:, 0]
            if not len(tokens):
                raise ValueError("no token is allowed")
            gains = log_probabilities(logits[tokens], logit_fraction_bits)
            # Only one of a parent's pairs is `end`, so none past its best width + 1 can matter.
            best = gains.argsort(descending=True, stable=True)[: width + 1]
            ranking += [
                _Hypothesis((*parent.tokens, token), parent.score + gain, after)
                for token, gain in zip(tokens[best].tolist(), gains[best].tolist(), strict=True)
            ]
        # The sort is stable, so ties stay in order of hypothesis and then of token.
        ranking.sort(key=lambda pair: -pair.score)
        finished += [pair for pair in ranking[:width] if pair.tokens[-1] == generation.end]
        live = [pair for pair in ranking if pair.tokens[-1] != generation.end][:width]
        if index == steps - 1:
            finished += live
        elif not live or _stops(generation, steps, width, live[0], finished):
            break
    # `max` keeps the first among equals, which is the earliest to finish.
    return list(
        max(finished, key=lambda done: generation.merit(done.score, len(done.tokens))).tokens
    )


def _stops(
    generation: Generation,
    steps: int,
    width: int,
    first_live: _Hypothesis[S],
    finished: Sequence[_Hypothesis[S]],
) -> bool:
    """Whether the search ends before its last step, although some hypothesis is live."""
    if len(finished) < width:
        return False
    if generation.early_stopping is True:
        return True
    longest = generation.early_stopping == "never" and generation.length_penalty > 0
    hope = generation.merit(first_live.score, steps if longest else len(first_live.tokens))
    merits = sorted(generation.merit(done.score, len(done.tokens)) for done in finished)
    return hope <= merits[-width]


@cache
def _powers_of_two() -> Tensor:
    """floor(2^(30 - n / 256)) for each n below 256: eight square roots make a 256th root."""
    powers = [1 << (30 * 256 - n) for n in range(256)]
    for _ in range(8):
        powers = [math.isqrt(power) for power in powers]
    return integers(powers)
