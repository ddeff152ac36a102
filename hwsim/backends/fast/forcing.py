"""The logits after every token of one given sequence, with all threads at work on it.

The sequence is cut into chunks of rows, which the threads take in turn. A chunk needs nothing from
earlier ones but their keys and values, so it can run just one stage behind them.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from hwsim.backends.fast.binding import lib, padded
from hwsim.backends.fast.program import Program
from hwsim.backends.fast.threads import in_threads
from hwsim.backends.fast.workspace import Capacity, Workspace, decoder_row
from hwsim.backends.guards import check_forced
from hwsim.ir import graph as g
from hwsim.ir.graph import Array

# How long a thread waits for another before it looks whether it has been told to stop.
_PATIENCE_SECONDS = 0.1


def forced_logits(
    program: Program, kernels: Any, source: Sequence[int], tokens: Sequence[int], threads: int = 1
) -> Array:
    """The result is a view of an array whose rows are padded."""
    check_forced(program.graph, source, tokens)
    chunks = _chunks(len(tokens), threads)
    threads, longest = min(threads, len(chunks)), max(len(source), len(tokens))
    most_rows = max(len(source), *(chunk.stop - chunk.start for chunk in chunks))
    capacity = Capacity(most_rows, longest, len(source), len(tokens), longest)
    first = Workspace(program, kernels, capacity)
    workspaces = [
        first,
        *(Workspace(program, kernels, capacity, first) for _ in range(threads - 1)),
    ]
    for workspace in workspaces:
        workspace.cell_lists[:longest] = np.arange(longest)
    if len(source):
        first.encode([(source, 0)])

    rows = [decoder_row(token, n, 0, (0, len(source))) for n, token in enumerate(tokens)]
    vocabulary = program.graph.channels[g.LOGITS]
    logits = np.empty((len(rows), padded(vocabulary)), np.int32)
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


def _chunks(rows: int, threads: int) -> list[slice]:
    """Whole tiles, at most a block of them, and as many chunks for each thread."""
    tiles, count = math.ceil(rows / lib.TILE_ROWS), math.ceil(rows / lib.BLOCK_ROWS)
    sharing = min(threads, count)
    count = math.ceil(count / sharing) * sharing
    cuts = [min(n * tiles // count * lib.TILE_ROWS, rows) for n in range(count + 1)]
    return [slice(*ends) for ends in pairwise(cuts)]
