"""One thread's decoding loop. New sentences join the batch as others finish.

Keys and values are never moved. Each token's lie in one *cell* of every cache, and a hypothesis is
a list of cells, so a beam continues its parent by copying the parent's list.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hwsim.backends.decoding import Output, Search
from hwsim.backends.fast.program import Program
from hwsim.backends.fast.ranking import Ranker
from hwsim.backends.fast.workspace import Capacity, Row, Workspace
from hwsim.ir.generation import Generation
from hwsim.ir.graph import LOGITS, Array

# Enough rows that the arithmetic hides the reading of the weights.
BATCH_ROWS = 96
ENCODER_ROWS = 192
# The cells for each row of a batch. Long sentences make the batch shorter, not the memory larger.
SOURCE_CELLS_PER_ROW = 40
TARGET_CELLS_PER_ROW = 96


class Backlog:
    """The sentences that no thread has begun. The longest go first, so that all end together."""

    def __init__(self, sources: Sequence[Sequence[int]]) -> None:
        self.sources = sources
        self._waiting = sorted(range(len(sources)), key=lambda index: len(sources[index]))
        self.longest = len(sources[self._waiting[-1]])
        self._lock = threading.Lock()

    def take(self, fits: Callable[[int], bool]) -> int | None:
        """The index of the next sentence, if there is one and its length `fits`."""
        with self._lock:
            if self._waiting and fits(len(self.sources[self._waiting[-1]])):
                return self._waiting.pop()
            return None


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
        hash_logits: bool,
    ) -> None:
        self._generation, self._backlog = generation, backlog
        self._beam, self._hash_logits = beam, hash_logits
        self._fraction_bits = program.graph.logit_fraction_bits
        places = min(max(BATCH_ROWS // beam, 1), most_sentences)
        longest, steps = backlog.longest, generation.step_limit(backlog.longest)
        self._list_length = max(longest, steps)
        place_length = (1 + beam) * self._list_length
        capacity = Capacity(
            rows=max(places * beam, ENCODER_ROWS, longest),
            keys=self._list_length,
            source_cells=max(BATCH_ROWS * SOURCE_CELLS_PER_ROW, longest),
            target_cells=max(BATCH_ROWS * TARGET_CELLS_PER_ROW, steps * beam),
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

    def steps(self) -> Iterator[list[tuple[int, Output]]]:
        """Work until the backlog is empty. After each call of the kernels, yield what finished."""
        while True:
            while self._encode_more():
                yield []
            if not self._running:
                return
            yield self._decode_step()

    def _encode_more(self) -> bool:
        """Begin some sentences, once the encoder has enough of them to be efficient."""
        room = len(self._free_starts)
        if room * 16 < len(self._running):
            return False
        sources: list[tuple[Sequence[int], int]] = []
        rows = 0

        def fits(length: int) -> bool:
            return (
                (rows == 0 or rows + length <= ENCODER_ROWS)
                and length <= self._source_cells.free
                and self._generation.step_limit(length) * self._beam <= self._target_cells.free
            )

        while self._free_starts and (index := self._backlog.take(fits)) is not None:
            source = self._backlog.sources[index]
            sources.append((source, self._begin(index, len(source))))
            rows += len(source)
        if sources:
            self._workspace.encode(sources)
        return bool(sources)

    def _begin(self, index: int, length: int) -> int:
        """Reserve all the cells that the sentence may need, so that it never has to wait."""
        steps = self._generation.step_limit(length)
        sentence = _Sentence(
            index,
            Search(self._generation, self._backlog.sources[index], self._beam, self._hash_logits),
            self._free_starts.pop(),
            self._source_cells.take(length),
            self._target_cells.take(steps * self._beam),
        )
        lists = self._lists(sentence)
        lists[0, :length] = sentence.source_cells
        lists[1:, :steps] = sentence.target_cells.reshape(self._beam, steps)
        self._running.append(sentence)
        return sentence.start

    def _lists(self, sentence: _Sentence) -> Array:
        end = sentence.start + (1 + self._beam) * self._list_length
        return self._workspace.cell_lists[sentence.start : end].reshape(1 + self._beam, -1)

    def _rows(self, sentence: _Sentence) -> Iterator[Row]:
        step, source = sentence.search.steps, (sentence.start, len(sentence.source_cells))
        for n, hypothesis in enumerate(sentence.search.live, start=1):
            own_start = sentence.start + n * self._list_length
            yield Row(hypothesis.tokens[-1], step, own_start, step + 1, *source)

    def _decode_step(self) -> list[tuple[int, Output]]:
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
