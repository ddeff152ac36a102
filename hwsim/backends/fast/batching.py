"""One thread's loop over many inputs. New sentences or prompts join the batch as others finish.

Keys and values are never moved. Each token's lie in one *cell* of every cache, and a hypothesis is
a list of cells, so a beam continues its parent by copying the parent's list.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hwsim.backends.decoding import Output, Search
from hwsim.backends.fast.program import Program
from hwsim.backends.fast.ranking import Ranker
from hwsim.backends.fast.workspace import Capacity, Row, Workspace, decoder_row
from hwsim.ir.generation import Generation
from hwsim.ir.graph import ENCODE, LOGITS, Array

# Enough rows that the arithmetic hides the reading of the weights.
BATCH_ROWS = 96
ENCODER_ROWS = 192
# The cells for each row of a batch. Long sentences make the batch shorter, not the memory larger.
SOURCE_CELLS_PER_ROW = 40
TARGET_CELLS_PER_ROW = 96

# The sentences that have just ended, each with its index.
Finished = list[tuple[int, Output]]


class Backlog:
    """The sentences that no thread has begun. The longest go first, so that all end together."""

    def __init__(self, sources: Sequence[Sequence[int]]) -> None:
        self.sources = sources
        self._waiting = sorted(range(len(sources)), key=lambda index: len(sources[index]))
        self.longest = max(map(len, sources), default=0)
        self._lock = threading.Lock()

    def take(self, fits: Callable[[int], bool]) -> int | None:
        """The index of the next sentence, if there is one and its length `fits`."""
        with self._lock:
            if self._waiting and fits(len(self.sources[self._waiting[-1]])):
                return self._waiting.pop()
            return None

    def batch(self, fits: Callable[[int], bool] = lambda _: True) -> Iterator[int]:
        """Take sentences for as long as they fit, and the encoder has rows for them."""
        rows = 0

        def has_room(length: int) -> bool:
            return (rows == 0 or rows + length <= ENCODER_ROWS) and fits(length)

        while (index := self.take(has_room)) is not None:
            rows += len(self.sources[index])
            yield index


def classify_batches(
    program: Program, kernels: Any, backlog: Backlog
) -> Iterator[tuple[list[int], Array]]:
    """The indices of some sequences and their logits, until the backlog is empty."""
    rows = max(ENCODER_ROWS, backlog.longest)
    workspace = Workspace(program, kernels, Capacity(rows, backlog.longest, 0, 0, 0))
    while indices := list(backlog.batch()):
        yield indices, workspace.classify([backlog.sources[index] for index in indices])


class _Cells:
    """Hands out the lowest free cells, which tend to be neighbours."""

    def __init__(self, count: int) -> None:
        self.free = count
        self._is_free = np.ones(count, bool)

    def take(self, count: int) -> Array:
        cells = np.flatnonzero(self._is_free)[:count].copy()
        self._is_free[cells] = False
        self.free -= count
        return cells

    def give_back(self, cells: Array) -> None:
        self._is_free[cells] = True
        self.free += len(cells)


@dataclass(frozen=True)
class _Sentence:
    index: int
    search: Search
    # Its place in `cell_lists`: the source's list, then one for each hypothesis.
    start: int
    source_cells: Array
    target_cells: Array
    # The tokens of a prompt that come before the one that the first step reads.
    past: int


class _Needs(NamedTuple):
    """The most tokens that a sentence can have in the encoder, and in the decoder."""

    source: int
    target: int


class Batcher:
    def __init__(
        self,
        program: Program,
        kernels: Any,
        generation: Generation,
        backlog: Backlog,
        *,
        most_sentences: int,
        beam: int,
        max_new_tokens: int,
        hash_logits: bool,
    ) -> None:
        self._generation, self._backlog = generation, backlog
        self._beam, self._max_new_tokens, self._hash_logits = beam, max_new_tokens, hash_logits
        self._fraction_bits = program.graph.logit_fraction_bits
        self._has_encoder = ENCODE in program.stages
        places = min(max(BATCH_ROWS // beam, 1), most_sentences)
        most = self._needs(backlog.longest)
        self._list_length = max(most)
        place_length = (1 + beam) * self._list_length
        capacity = Capacity(
            rows=max(places * beam, ENCODER_ROWS, most.source),
            keys=self._list_length,
            source_cells=max(BATCH_ROWS * SOURCE_CELLS_PER_ROW, most.source),
            target_cells=max(BATCH_ROWS * TARGET_CELLS_PER_ROW, most.target * beam),
            listed_cells=places * place_length,
        )
        self._workspace = Workspace(program, kernels, capacity)
        vocabulary = program.graph.channels[LOGITS]
        self._ranker = Ranker(
            kernels, places * beam, vocabulary, generation.banned, self._fraction_bits, beam
        )
        self._source_cells = _Cells(capacity.source_cells)
        self._target_cells = _Cells(capacity.target_cells)
        self._free_starts = list(range(0, capacity.listed_cells, place_length))
        self._running: list[_Sentence] = []

    def steps(self) -> Iterator[Finished]:
        """Work until the backlog is empty. After each call of the kernels, yield what finished."""
        while True:
            while begun := self._begin_more():
                yield from self._encode(begun) if self._has_encoder else self._prefill(begun)
            if not self._running:
                return
            yield self._decode_step()

    def _needs(self, length: int) -> _Needs:
        steps = self._generation.step_limit(length, self._max_new_tokens)
        return _Needs(length, steps) if self._has_encoder else _Needs(0, length - 1 + steps)

    def _fits(self, length: int) -> bool:
        needs = self._needs(length)
        return (
            bool(self._free_starts)
            and needs.source <= self._source_cells.free
            and needs.target * self._beam <= self._target_cells.free
        )

    def _begin_more(self) -> list[_Sentence]:
        """Begin some sentences, once there is room for enough of them to be efficient."""
        if len(self._free_starts) * 16 < len(self._running):
            return []
        return [self._begin(index) for index in self._backlog.batch(self._fits)]

    def _begin(self, index: int) -> _Sentence:
        """Reserve all the cells that the sentence may need, so that it never has to wait."""
        source = self._backlog.sources[index]
        needs = self._needs(len(source))
        sentence = _Sentence(
            index,
            Search(self._generation, source, self._beam, self._hash_logits, self._max_new_tokens),
            self._free_starts.pop(),
            self._source_cells.take(needs.source),
            self._target_cells.take(needs.target * self._beam),
            past=len(self._generation.opening(source)) - 1,
        )
        lists = self._lists(sentence)
        lists[0, : needs.source] = sentence.source_cells
        lists[1:, : needs.target] = sentence.target_cells.reshape(self._beam, -1)
        self._running.append(sentence)
        return sentence

    def _encode(self, begun: Sequence[_Sentence]) -> Iterator[Finished]:
        self._workspace.encode([(self._backlog.sources[s.index], s.start) for s in begun])
        yield []

    def _prefill(self, begun: Sequence[_Sentence]) -> Iterator[Finished]:
        """A prompt's last token is left for the first step, which alone needs logits."""
        rows = [
            decoder_row(token, position, sentence.start + self._list_length, (0, 0))
            for sentence in begun
            for position, token in enumerate(self._backlog.sources[sentence.index][:-1])
        ]
        for first in range(0, len(rows), ENCODER_ROWS):
            self._workspace.prefill(rows[first : first + ENCODER_ROWS])
            yield []

    def _lists(self, sentence: _Sentence) -> Array:
        end = sentence.start + (1 + self._beam) * self._list_length
        return self._workspace.cell_lists[sentence.start : end].reshape(1 + self._beam, -1)

    def _rows(self, sentence: _Sentence) -> Iterator[Row]:
        position = sentence.past + sentence.search.steps
        source = (sentence.start, len(sentence.source_cells))
        for n, hypothesis in enumerate(sentence.search.live, start=1):
            own_start = sentence.start + n * self._list_length
            yield decoder_row(hypothesis.tokens[-1], position, own_start, source)

    def _decode_step(self) -> Finished:
        logits = self._workspace.decode_step([r for s in self._running for r in self._rows(s)])
        candidates = self._ranker.best_candidates(logits)
        finished, first = [], 0
        for sentence in self._running:
            search = sentence.search
            own = slice(first, first + len(search.live))
            first = own.stop
            if search.forced is None:
                search.record(logits[own])
                search.advance(candidates[own])
            else:
                search.advance_on_logits(logits[own], self._fraction_bits)

            if not search.live:
                finished.append((sentence.index, search.output()))
                self._free_starts.append(sentence.start)
                self._source_cells.give_back(sentence.source_cells)
                self._target_cells.give_back(sentence.target_cells)
            elif self._beam > 1:
                history = self._lists(sentence)[1:, : search.steps]
                history[: len(search.live)] = history[[h.parent for h in search.live]]
        self._running = [sentence for sentence in self._running if sentence.search.live]
        return finished
