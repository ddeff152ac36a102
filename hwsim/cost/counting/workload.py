"""What a model was run on, and the steps that an accelerator takes to do that."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hwsim.design.limits import check_batch
from hwsim.errors import InputError
from hwsim.ir.checkpoint import TaskName
from hwsim.ir.graph import CLASSIFY, DECODE_STEP, ENCODE, Array
from hwsim.tasks.task import Decoded

# The phase in which `decode_step` reads whole prompts. Each other one has its entry point's name.
PREFILL = "prefill"


@dataclass(frozen=True)
class Steps:
    """The runs of one phase. Each array has an entry for each run, summed over its batch.

    `keys` are the rows that an attention reads, and `pairs` the pairs of a query and a key.
    """

    entry_point: str
    rows: Array
    # Those that need logits. Of a prompt, only the last does.
    output_rows: Array
    self_keys: Array
    self_pairs: Array
    cross_keys: Array
    cross_pairs: Array


@dataclass(frozen=True)
class Workload:
    """The inputs, taken `batch` at a time, and the steps that result."""

    task: TaskName
    sentences: list[Decoded]
    batch: int

    @cached_property
    def batches(self) -> list[list[Decoded]]:
        firsts = range(0, len(self.sentences), self.batch)
        return [self.sentences[first : first + self.batch] for first in firsts]

    @cached_property
    def steps(self) -> dict[str, Steps]:
        """By phase, in order. One that never runs is left out."""
        steps = {}
        for phase, (entry_point, count) in _PHASES[self.task].items():
            counts = np.concatenate([count(batch) for batch in self.batches], axis=1)
            if counts.size:
                steps[phase] = Steps(entry_point, *counts)
        return steps

    @cached_property
    def beam(self) -> int:
        return max(max(sentence.live) for sentence in self.sentences)

    @cached_property
    def tokens(self) -> int:
        """The tokens or labels that were output, which every figure per token is divided by."""
        return sum(sentence.output_tokens for sentence in self.sentences)

    def typical_batch(self) -> "Workload":
        """The full batch with the median number of tokens, or the only batch."""
        batches = [batch for batch in self.batches if len(batch) == self.batch] or [self.sentences]
        batches.sort(key=lambda batch: sum(s.source_tokens + s.output_tokens for s in batch))
        return Workload(self.task, batches[len(batches) // 2], self.batch)


def schedule(decoded: Sequence[Decoded], batch: int, task: TaskName = "translation") -> Workload:
    """Take `batch` inputs at a time, in order. Each leaves its batch when it finishes."""
    check_batch(batch)
    sentences = [sentence for sentence in decoded if sentence.source_tokens]
    if not sentences:
        raise InputError("there is no text to cost: give one input on each line")
    return Workload(task, sentences, batch)


def input_lengths(batch: Sequence[Decoded]) -> Array:
    return np.array([sentence.source_tokens for sentence in batch], np.int64)


def live_rows(batch: Sequence[Decoded]) -> Array:
    """The hypotheses that each input has in each step, as `[inputs, steps]`."""
    live = np.zeros((len(batch), max(len(sentence.live) for sentence in batch)), np.int64)
    for row, sentence in zip(live, batch, strict=True):
        row[: len(sentence.live)] = sentence.live
    return live


# Each of these gives the arrays of `Steps` for one batch, as the rows of a matrix.


def _encoding(batch: Sequence[Decoded]) -> Array:
    lengths = input_lengths(batch)
    return np.array([[lengths.sum(), 0, lengths.sum(), lengths @ lengths, 0, 0]]).T


def _translating(batch: Sequence[Decoded]) -> Array:
    lengths, live = input_lengths(batch), live_rows(batch)
    rows = live.sum(axis=0)
    cached = rows * np.arange(1, len(rows) + 1)
    # Each hypothesis has a cache of its own, but those of a sentence share its source.
    return np.array([rows, rows, cached, cached, lengths @ (live > 0), lengths @ live])


def _prefilling(batch: Sequence[Decoded]) -> Array:
    lengths = input_lengths(batch)
    unmasked = lengths @ (lengths + 1) // 2
    return np.array([[lengths.sum(), len(batch), lengths.sum(), unmasked, 0, 0]]).T


def _continuing(batch: Sequence[Decoded]) -> Array:
    """The steps after the first new token, which the prefill gives."""
    live = live_rows(batch)[:, 1:]
    rows = live.sum(axis=0)
    cached = input_lengths(batch) @ live + rows * np.arange(1, len(rows) + 1)
    return np.array([rows, rows, cached, cached, 0 * rows, 0 * rows])


def _classifying(batch: Sequence[Decoded]) -> Array:
    return np.array([[len(batch), len(batch), 0, 0, 0, 0]]).T


_PHASES = {
    "translation": {ENCODE: (ENCODE, _encoding), DECODE_STEP: (DECODE_STEP, _translating)},
    "language_model": {
        PREFILL: (DECODE_STEP, _prefilling),
        DECODE_STEP: (DECODE_STEP, _continuing),
    },
    "classification": {ENCODE: (ENCODE, _encoding), CLASSIFY: (CLASSIFY, _classifying)},
}
