"""Greedy and beam search on integer logits, as docs/numerics.md defines them.

Greedy search is the search of width 1, which has no use for scores. A backend drives one `Search`
for each sentence: it runs the decoder on the live hypotheses and hands back their candidates.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hwsim.ir.checkpoint import Generation
from hwsim.ir.graph import Array

SCORE_FRACTION_BITS = 16
MASS_BITS = 30
# No entry is near enough to an integer for the last bits of a float to matter.
MASS_TABLE = np.floor(2.0 ** (MASS_BITS - np.arange(256) / 256)).astype(np.int64)

# A token and its log-probability, in units of ln(2) / 2^16.
Candidate = tuple[int, int]


@dataclass(frozen=True)
class Output:
    """What decoding one sentence gave. `tokens` has no `start`, and has `end` unless `capped`."""

    tokens: list[int]
    capped: bool
    digest: bytes | None
    # For each step, and each hypothesis run in it: which one of the step before it continues.
    parents: list[tuple[int, ...]]

    @property
    def steps(self) -> int:
        return len(self.parents)

    @property
    def live(self) -> list[int]:
        """How many hypotheses the decoder ran at each step."""
        return [len(parents) for parents in self.parents]


class Hypothesis(NamedTuple):
    """`tokens` begins with `start`. `parent` indexes the live hypotheses of the step before."""

    tokens: tuple[int, ...]
    score: int
    parent: int


def log2_16(x: int) -> int:
    """The binary logarithm with 16 fraction bits, by repeated squaring."""
    n = x.bit_length() - 1
    m = (x << 30) >> n
    for _ in range(SCORE_FRACTION_BITS):
        m = (m * m) >> 30
        b = m >> 31
        m >>= b
        n = 2 * n + b
    return n


def log_mass(mass: int) -> int:
    """What turns a distance below the largest logit into a log-probability."""
    return log2_16(mass) - (MASS_BITS << SCORE_FRACTION_BITS)


def candidate_count(beam: int) -> int:
    """How many of one hypothesis's tokens can matter. In a beam, one of them may be `end`."""
    return 1 if beam == 1 else beam + 1


def best_candidates(
    logits: Array, allowed: Array, fraction_bits: int, beam: int
) -> list[Candidate]:
    """The best of the `allowed` tokens, which are in ascending order, for one hypothesis."""
    logits = logits[allowed].astype(np.int64)
    if beam == 1:
        return [(int(allowed[logits.argmax()]), 0)]
    d = (logits.max() - logits) << (SCORE_FRACTION_BITS - fraction_bits)
    normalizer = log_mass(int((MASS_TABLE[(d >> 8) % 256] >> np.minimum(d >> 16, 63)).sum()))
    best = np.argsort(d, kind="stable")[: candidate_count(beam)]
    return [(int(allowed[n]), -int(d[n]) - normalizer) for n in best]


class Search:
    """The search for one sentence. It is over once `live` is empty."""

    def __init__(
        self, generation: Generation, source_tokens: int, beam: int, hash_logits: bool
    ) -> None:
        self.live = [Hypothesis((generation.start,), 0, 0)]
        self._generation = generation
        self._beam = beam
        self._step_limit = generation.step_limit(source_tokens)
        self._finished: list[Hypothesis] = []
        self._parents: list[tuple[int, ...]] = []
        self._hash = hashlib.sha256() if hash_logits else None

    @property
    def steps(self) -> int:
        """The steps taken so far, which is also the position of the live hypotheses' last token."""
        return len(self._parents)

    @property
    def forced(self) -> int | None:
        """The only token that the coming step allows, if there is one."""
        return None if self._parents else self._generation.forced_first

    def advance_on_logits(self, logits: Array, fraction_bits: int) -> None:
        """Take one step, given the logits `[live hypotheses, vocabulary]`."""
        if self.forced is None:
            allowed = np.delete(np.arange(logits.shape[1]), list(self._generation.banned))
        else:
            allowed = np.array([self.forced])
        self.record(logits)
        self.advance([best_candidates(row, allowed, fraction_bits, self._beam) for row in logits])

    def record(self, logits: Array) -> None:
        """Add one step's logits to the digest, if one was asked for."""
        if self._hash:
            self._hash.update(np.ascontiguousarray(logits, "<i4").data)

    def advance(self, candidates: Sequence[Sequence[Candidate]]) -> None:
        """Take one step, given the `best_candidates` of each live hypothesis."""
        self._parents.append(tuple(hypothesis.parent for hypothesis in self.live))
        ranking = sorted(
            (-(hypothesis.score + log_probability), parent, token)
            for parent, hypothesis in enumerate(self.live)
            for token, log_probability in candidates[parent]
        )
        survivors: list[Hypothesis] = []
        for rank, (cost, parent, token) in enumerate(ranking):
            extended = Hypothesis((*self.live[parent].tokens, token), -cost, parent)
            if token != self._generation.end:
                survivors.append(extended)
                if len(survivors) == self._beam:
                    break
            elif rank < self._beam:
                self._finished.append(extended)

        self.live = survivors
        if self.steps >= self._step_limit:
            self._finished += survivors
            self.live = []
        elif survivors and len(self._finished) >= self._beam:
            to_beat = sorted(map(self._merit, self._finished))[-self._beam]
            if self._generation.gives_up(survivors[0].score, self.steps, self._step_limit, to_beat):
                self.live = []

    def _merit(self, hypothesis: Hypothesis) -> float:
        return self._generation.merit(hypothesis.score, len(hypothesis.tokens) - 1)

    def output(self) -> Output:
        """The result of a search that is over."""
        best = max(self._finished, key=self._merit)
        return Output(
            tokens=list(best.tokens[1:]),
            capped=best.tokens[-1] != self._generation.end,
            digest=self._hash.digest() if self._hash else None,
            parents=self._parents,
        )
