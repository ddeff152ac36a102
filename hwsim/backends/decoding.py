"""Greedy and beam search on integer logits, as docs/numerics.md defines them.

Scores are in units of ln(2) / 2^16. A backend drives one `Search` for each input: it runs the
decoder on the live hypotheses and hands back their candidates.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hwsim.ir.generation import MAX_STEPS, BeamSearch, Candidate, Generation, candidate_count
from hwsim.ir.graph import Array

SCORE_FRACTION_BITS = 16
MASS_BITS = 30
# No entry is near enough to an integer for the last bits of a float to matter.
MASS_TABLE = np.floor(2.0 ** (MASS_BITS - np.arange(256) / 256)).astype(np.int64)


@dataclass(frozen=True)
class Output:
    """What decoding one input gave: the new `tokens`. The last is an end, unless `capped`."""

    tokens: list[int]
    capped: bool
    digest: bytes | None
    # Those of `BeamSearch`.
    parents: list[tuple[int, ...]]

    @property
    def steps(self) -> int:
        return len(self.parents)

    @property
    def live(self) -> list[int]:
        """How many hypotheses the decoder ran at each step."""
        return [len(parents) for parents in self.parents]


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


def logits_digest(logits: Array) -> bytes:
    """That of an input with a single step, as a classifier's is."""
    return hashlib.sha256(_hashed_bytes(logits)).digest()


def _hashed_bytes(logits: Array) -> memoryview:
    return np.ascontiguousarray(logits, "<i4").data


class Search(BeamSearch):
    def __init__(
        self,
        generation: Generation,
        source: Sequence[int],
        beam: int,
        hash_logits: bool,
        max_new_tokens: int = MAX_STEPS,
    ) -> None:
        super().__init__(generation, source, beam, max_new_tokens)
        self._hash = hashlib.sha256() if hash_logits else None

    def advance_on_logits(self, logits: Array, fraction_bits: int) -> None:
        """Take one step, given the logits `[live hypotheses, vocabulary]`."""
        if self.forced is None:
            allowed = np.delete(np.arange(logits.shape[1]), list(self.generation.banned))
        else:
            allowed = np.array([self.forced])
        self.record(logits)
        self.advance([best_candidates(row, allowed, fraction_bits, self.beam) for row in logits])

    def record(self, logits: Array) -> None:
        """Add one step's logits to the digest, if one was asked for."""
        if self._hash:
            self._hash.update(_hashed_bytes(logits))

    def output(self) -> Output:
        """The result of a search that is over."""
        tokens, digest = self.best(), self._hash.digest() if self._hash else None
        return Output(tokens, tokens[-1] not in self.generation.ends, digest, self.parents)
