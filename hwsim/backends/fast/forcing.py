"""The logits after every token of one given sequence, with all threads at work on it.

The sequence is cut into chunks of rows, which the threads take in turn. A chunk needs nothing from
earlier ones but their keys and values, so it can run just one stage behind them.
"""

import math
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from hwsim.backends.fast.binding import ffi, lib, padded, pointer
from hwsim.backends.fast.program import Program
from hwsim.backends.fast.threads import in_threads
from hwsim.backends.fast.workspace import Capacity, Workspace, decoder_row
from hwsim.backends.guards import check_forced
from hwsim.ir import graph as g
from hwsim.ir.graph import Array

# How long a thread waits for another before it looks whether it has been told to stop.
_PATIENCE_SECONDS = 0.1


class Forcer:
    def __init__(self, program: Program, kernels: Any) -> None:
        self._program, self._kernels = program, kernels
        self._spare: deque[Array] = deque(maxlen=1)

    def logits(self, source: Sequence[int], tokens: Sequence[int], threads: int = 1) -> Array:
        """The result is a view of an array whose rows are padded."""
        check_forced(self._program.graph, source, tokens)
        chunks = _chunks(len(tokens), threads)
        threads = min(threads, len(chunks))
        workspaces = self._workspaces(len(source), chunks, threads)
        if len(source):
            workspaces[0].encode([(source, 0)])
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

    def _workspaces(self, source: int, chunks: Sequence[slice], threads: int) -> list[Workspace]:
        """They share their caches, in which each token has the cell of its position."""
        rows, longest = max(c.stop - c.start for c in chunks), max(source, chunks[-1].stop)
        capacity = Capacity(max(source, rows), longest, source, chunks[-1].stop, longest)
        first = Workspace(self._program, self._kernels, capacity)
        rest = [
            Workspace(self._program, self._kernels, capacity, first) for _ in range(threads - 1)
        ]
        for workspace in (first, *rest):
            workspace.cell_lists[:longest] = np.arange(longest)
        return [first, *rest]

    def _recycled(self, rows: int, columns: int) -> Array:
        """Fresh pages cost a twentieth of the work, so a result that is let go of is used again."""
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = np.empty(0, np.int32)
        if memory.size < rows * columns:
            memory = np.empty(rows * columns, np.int32)
        spare = self._spare
        lease = ffi.gc(pointer(memory), lambda _: spare.append(memory))
        words = np.frombuffer(ffi.buffer(lease, memory.nbytes), np.int32)
        return words[: rows * columns].reshape(rows, columns)


def _chunks(rows: int, threads: int) -> list[slice]:
    """Whole tiles, at most a block of them, and as many chunks for each thread."""
    tiles, count = math.ceil(rows / lib.TILE_ROWS), math.ceil(rows / lib.BLOCK_ROWS)
    sharing = min(threads, count)
    count = math.ceil(count / sharing) * sharing
    cuts = [min(n * tiles // count * lib.TILE_ROWS, rows) for n in range(count + 1)]
    return [slice(*ends) for ends in pairwise(cuts)]
