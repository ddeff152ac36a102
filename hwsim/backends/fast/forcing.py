"""The logits after every token of given sequences: teacher forcing.

One sequence is cut into chunks of rows, which the threads take in turn. A chunk needs nothing from
earlier ones but their keys and values, so it can run just one stage behind them. Several short
sequences are joined into batches instead, so that they share the reading of the weights.
"""

import math
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from hwsim.backends.fast.batching import ENCODER_ROWS
from hwsim.backends.fast.binding import ffi, lib, padded, pointer
from hwsim.backends.fast.memory import aligned
from hwsim.backends.fast.program import Program
from hwsim.backends.fast.threads import in_threads
from hwsim.backends.fast.workspace import Capacity, Row, Workspace, decoder_row
from hwsim.backends.guards import check_forced
from hwsim.ir import graph as g
from hwsim.ir.graph import Array

# How long a thread waits for another before it looks whether it has been told to stop.
_PATIENCE_SECONDS = 0.1

# A source, and the tokens that the decoder reads.
Example = tuple[Sequence[int], Sequence[int]]


class Forcer:
    def __init__(self, program: Program, kernels: Any) -> None:
        self._program, self._kernels = program, kernels
        self._spare: deque[Array] = deque(maxlen=1)

    def logits(self, source: Sequence[int], tokens: Sequence[int], threads: int = 1) -> Array:
        """The result is a view of an array whose rows are padded."""
        check_forced(self._program.graph, source, tokens)
        chunks = _chunks(len(tokens), threads)
        threads = min(threads, len(chunks))
        most_rows = max(chunk.stop - chunk.start for chunk in chunks)
        first = self._workspace(len(source), len(tokens), most_rows)
        others = (
            self._workspace(len(source), len(tokens), most_rows, first) for _ in chunks[1:threads]
        )
        workspaces = [first, *others]
        if len(source):
            first.encode([(source, 0)])
        rows = [decoder_row(token, n, 0, (0, len(source))) for n, token in enumerate(tokens)]
        vocabulary = self._program.graph.channels[g.LOGITS]
        logits = self._recycled(len(rows), padded(vocabulary))
        stages_done, changed = [0] * len(chunks), threading.Condition()

        def may_go_on(n: int) -> bool:
            with changed:
                changed.notify_all()
                return changed.wait_for(
                    lambda: min(stages_done[: n + 1]) == stages_done[n], _PATIENCE_SECONDS
                )

        def work(thread: int) -> Iterator[int]:
            for n in range(thread, len(chunks), threads):
                for _ in workspaces[thread].decode_in_stages(rows[chunks[n]], logits[chunks[n]]):
                    stages_done[n] += 1
                    yield 0
                    while not may_go_on(n):
                        yield 0

        in_threads(work, threads)
        return logits[:, :vocabulary]

    def batch_logits(self, examples: Sequence[Example], threads: int = 1) -> list[Array]:
        """The results are views of one array."""
        for source, tokens in examples:
            check_forced(self._program.graph, source, tokens)
        if not examples:
            return []
        batches = _batches(examples)
        threads = min(threads, len(batches))
        source_ends = [0, *accumulate(len(source) for source, _ in examples)]
        ends = [0, *accumulate(len(tokens) for _, tokens in examples)]
        most_source = max(source_ends[b.stop] - source_ends[b.start] for b in batches)
        most_rows = max(ends[b.stop] - ends[b.start] for b in batches)
        vocabulary = self._program.graph.channels[g.LOGITS]
        logits = self._recycled(ends[-1], padded(vocabulary))

        def work(thread: int) -> Iterator[int]:
            workspace = self._workspace(most_source, most_rows, most_rows)
            for batch in batches[thread::threads]:
                own = logits[ends[batch.start] : ends[batch.stop]]
                for _ in _force(workspace, examples[batch], own):
                    yield 0

        in_threads(work, threads)
        return [logits[first:end, :vocabulary] for first, end in pairwise(ends)]

    def _workspace(
        self, source: int, tokens: int, rows: int, caches_of: Workspace | None = None
    ) -> Workspace:
        """The tokens of the sources lie in consecutive cells, as do those of the decoder."""
        longest = max(source, tokens)
        capacity = Capacity(max(source, rows), longest, source, tokens, longest)
        workspace = Workspace(self._program, self._kernels, capacity, caches_of)
        workspace.cell_lists[:longest] = np.arange(longest)
        return workspace

    def _recycled(self, rows: int, columns: int) -> Array:
        """Fresh pages cost a twentieth of the work, so a result that is let go of is used again."""
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = np.empty(0, np.int32)
        if memory.size < rows * columns:
            memory = aligned((rows * columns,), np.int32, huge_pages=True)
        spare = self._spare
        lease = ffi.gc(pointer(memory), lambda _: spare.append(memory))
        words = np.frombuffer(ffi.buffer(lease, memory.nbytes), np.int32)
        return words[: rows * columns].reshape(rows, columns)


def _force(workspace: Workspace, examples: Sequence[Example], logits: Array) -> Iterator[None]:
    rows: list[Row] = []
    sources, source_start = [], 0
    for source, tokens in examples:
        sources.append((source, source_start))
        start, span = len(rows), (source_start, len(source))
        rows += [decoder_row(token, n, start, span) for n, token in enumerate(tokens)]
        source_start += len(source)
    if source_start:
        workspace.encode(sources)
    return workspace.decode_in_stages(rows, logits)


def _batches(examples: Sequence[Example]) -> list[slice]:
    """Neighbours share a batch while they have no more rows than the encoder takes at a time."""
    cuts, rows = [0], 0
    for n, example in enumerate(examples):
        length = max(map(len, example))
        if rows and rows + length > ENCODER_ROWS:
            cuts.append(n)
            rows = 0
        rows += length
    return [slice(*ends) for ends in pairwise([*cuts, len(examples)])]


def _chunks(rows: int, threads: int) -> list[slice]:
    """Whole tiles, at most a block of them, and as many chunks for each thread."""
    tiles, count = math.ceil(rows / lib.TILE_ROWS), math.ceil(rows / lib.BLOCK_ROWS)
    sharing = min(threads, count)
    count = math.ceil(count / sharing) * sharing
    cuts = [min(n * tiles // count * lib.TILE_ROWS, rows) for n in range(count + 1)]
    return [slice(*ends) for ends in pairwise(cuts)]
