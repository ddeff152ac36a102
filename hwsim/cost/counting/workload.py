"""What was decoded, and the steps that an accelerator takes to decode it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hwsim.design.limits import check_batch
from hwsim.errors import InputError
from hwsim.ir.graph import DECODE_STEP, ENCODE, Array
from hwsim.tasks.task import Decoded


@dataclass(frozen=True)
class Steps:
    """The runs of one entry point. Each array has one entry a run, summed over its batch.

    `keys` are the rows that an attention reads, and `pairs` the pairs of a query and a key.
    """

    rows: Array
    self_keys: Array
    self_pairs: Array
    cross_keys: Array
    cross_pairs: Array


@dataclass(frozen=True)
class Workload:
    """The sentences, taken `batch` at a time, and the steps that result."""

    sentences: list[Decoded]
    batch: int
    # By entry point.
    steps: dict[str, Steps]

    @cached_property
    def beam(self) -> int:
        return max(max(sentence.live) for sentence in self.sentences)

    @cached_property
    def tokens(self) -> int:
        """The tokens of the translations, which every figure for a token is divided by."""
        return sum(sentence.output_tokens for sentence in self.sentences)

    def typical_batch(self) -> "Workload":
        """The full batch with the median number of tokens, or the only batch."""
        firsts = range(0, max(len(self.sentences) - self.batch, 0) + 1, self.batch)
        batches = [self.sentences[first : first + self.batch] for first in firsts]
        batches.sort(key=lambda batch: sum(s.source_tokens + s.output_tokens for s in batch))
        return schedule(batches[len(batches) // 2], self.batch)


def schedule(decoded: Sequence[Decoded], batch: int) -> Workload:
    """Take `batch` sentences at a time, in order. Each leaves its batch when it finishes."""
    check_batch(batch)
    sentences = [sentence for sentence in decoded if sentence.source_tokens]
    if not sentences:
        raise InputError("there is no text to cost: give one sentence a line")
    encoder, decoder = [], []
    for first in range(0, len(sentences), batch):
        group = sentences[first : first + batch]
        lengths = np.array([sentence.source_tokens for sentence in group])
        encoder.append([lengths.sum(), lengths.sum(), lengths @ lengths, 0, 0])

        live = np.zeros((len(group), max(len(sentence.live) for sentence in group)), np.int64)
        for row, sentence in zip(live, group, strict=True):
            row[: len(sentence.live)] = sentence.live
        rows = live.sum(axis=0)
        cached = rows * np.arange(1, len(rows) + 1)
        # Each hypothesis has a cache of its own, but those of a sentence share its source.
        decoder.append([rows, cached, cached, lengths @ (live > 0), lengths @ live])
    steps = {
        ENCODE: Steps(*np.array(encoder, np.int64).T),
        DECODE_STEP: Steps(*np.concatenate(decoder, axis=1)),
    }
    return Workload(sentences, batch, steps)
