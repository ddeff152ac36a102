"""The compiled kernels as a backend. Threads share the weights and take sentences in turn."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from hwsim.backends.decoding import Output
from hwsim.backends.fast.batching import Backlog, Batcher
from hwsim.backends.fast.binding import INSTRUCTION_SETS
from hwsim.backends.fast.program import Program
from hwsim.backends.fast.workspace import Capacity, Row, Workspace
from hwsim.backends.guards import check_forced, check_search
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.graph import Array

_PROGRESS_SECONDS = 0.1


class FastBackend:
    def __init__(
        self, checkpoint: Checkpoint, threads: int | None = None, instructions: str | None = None
    ) -> None:
        """`instructions` is a key of `INSTRUCTION_SETS`, by default the fastest."""
        self.checkpoint = checkpoint
        self.threads = threads or _usable_cores()
        self._kernels = INSTRUCTION_SETS[instructions or next(iter(INSTRUCTION_SETS))]
        self._program = Program(checkpoint.graph)

    def decode(
        self,
        sources: Sequence[Sequence[int]],
        *,
        beam: int = 1,
        hash_logits: bool = False,
        advance: Callable[[int], object] | None = None,
    ) -> list[Output]:
        if not sources:
            return []
        check_search(self.checkpoint, sources)
        backlog, stop = Backlog(sources), threading.Event()
        threads = min(self.threads, len(sources))
        outputs: dict[int, Output] = {}

        def work() -> None:
            batcher = Batcher(
                self._program,
                self._kernels,
                self.checkpoint.generation,
                backlog,
                most_sentences=math.ceil(len(sources) / threads),
                beam=beam,
                hash_logits=hash_logits,
            )
            for finished in batcher.steps():
                outputs.update(finished)
                if stop.is_set():
                    return

        # This thread only waits, so that it sees Ctrl-C at once.
        with ThreadPoolExecutor(threads, "hwsim") as pool:
            try:
                running, reported = {pool.submit(work) for _ in range(threads)}, 0
                while running:
                    ended, running = wait(running, _PROGRESS_SECONDS)
                    for future in ended:
                        future.result()
                    if advance and (more := len(outputs) - reported):
                        advance(more)
                        reported += more
            finally:
                stop.set()
        return [outputs[index] for index in range(len(sources))]

    def forced_logits(self, source: Sequence[int], decoder_tokens: Sequence[int]) -> Array:
        return forced_logits(self._program, self._kernels, source, decoder_tokens)


def forced_logits(
    program: Program, kernels: Any, source: Sequence[int], decoder_tokens: Sequence[int]
) -> Array:
    """All the decoder's tokens go through as one batch, each seeing the cells up to its own."""
    check_forced(program.graph, source, decoder_tokens)
    longest = max(len(source), len(decoder_tokens))
    capacity = Capacity(longest, longest, len(source), len(decoder_tokens), longest)
    workspace = Workspace(program, kernels, capacity)
    workspace.cell_lists[:longest] = np.arange(longest)
    workspace.encode([(source, 0)])
    rows = [Row(token, n, 0, n + 1, 0, len(source)) for n, token in enumerate(decoder_tokens)]
    return np.ascontiguousarray(workspace.decode_step(rows))


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
