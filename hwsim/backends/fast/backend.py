"""The compiled kernels as a backend. Threads share the weights and take inputs in turn."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from hwsim import parallel
from hwsim.backends.decoding import Output
from hwsim.backends.fast.batching import Backlog, Batcher, classify_batches
from hwsim.backends.fast.binding import FASTEST, INSTRUCTION_SETS
from hwsim.backends.fast.forcing import Forcer
from hwsim.backends.fast.program import Program
from hwsim.backends.fast.threads import in_threads
from hwsim.backends.guards import check_prompts, check_search, check_sequences
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.generation import MAX_STEPS
from hwsim.ir.graph import LOGITS, Array


class FastBackend:
    def __init__(
        self, checkpoint: Checkpoint, threads: int | None = None, instructions: str | None = None
    ) -> None:
        """`instructions` is a key of `INSTRUCTION_SETS`, by default the fastest."""
        self.checkpoint = checkpoint
        self.threads = threads or (
            parallel.threads() if parallel.is_active() else parallel.usable_cores()
        )
        self._kernels = INSTRUCTION_SETS[instructions] if instructions else FASTEST
        self._program = Program(checkpoint.graph)
        self._forcer = Forcer(self._program, self._kernels)

    def decode(
        self,
        sources: Sequence[Sequence[int]],
        *,
        beam: int = 1,
        hash_logits: bool = False,
        advance: Callable[[int], object] | None = None,
    ) -> list[Output]:
        check_search(self.checkpoint, sources)
        return self._search(sources, beam, MAX_STEPS, hash_logits, advance)

    def continue_prompts(
        self,
        prompts: Sequence[Sequence[int]],
        *,
        max_new_tokens: int,
        hash_logits: bool = False,
        advance: Callable[[int], object] | None = None,
    ) -> list[Output]:
        check_prompts(self.checkpoint, prompts, max_new_tokens)
        return self._search(prompts, 1, max_new_tokens, hash_logits, advance)

    def classify(
        self, sequences: Sequence[Sequence[int]], *, advance: Callable[[int], object] | None = None
    ) -> Array:
        check_sequences(self.checkpoint, sequences)
        logits = np.empty((len(sequences), self.checkpoint.graph.channels[LOGITS]), np.int32)
        backlog = Backlog(sequences)

        def work(_: int) -> Iterator[int]:
            for indices, rows in classify_batches(self._program, self._kernels, backlog):
                logits[indices] = rows
                yield len(indices)

        if sequences:
            in_threads(work, min(self.threads, len(sequences)), advance)
        return logits

    def forced_logits(self, source: Sequence[int], decoder_tokens: Sequence[int]) -> Array:
        # Its threads wait for each other, as jobs must not. Those take a sequence each instead.
        threads = 1 if parallel.is_active() else self.threads
        return self._forcer.logits(source, decoder_tokens, threads)

    def forced_logits_batch(
        self, examples: Sequence[tuple[Sequence[int], Sequence[int]]]
    ) -> list[Array]:
        return self._forcer.batch_logits(examples, self.threads)

    def _search(
        self,
        sources: Sequence[Sequence[int]],
        beam: int,
        max_new_tokens: int,
        hash_logits: bool,
        advance: Callable[[int], object] | None,
    ) -> list[Output]:
        backlog, threads = Backlog(sources), min(self.threads, len(sources))
        outputs: dict[int, Output] = {}

        def work(_: int) -> Iterator[int]:
            batcher = Batcher(
                self._program,
                self._kernels,
                self.checkpoint.generation,
                backlog,
                most_sentences=math.ceil(len(sources) / threads),
                beam=beam,
                max_new_tokens=max_new_tokens,
                hash_logits=hash_logits,
            )
            for finished in batcher.steps():
                outputs.update(finished)
                yield len(finished)

        if sources:
            in_threads(work, threads, advance)
        return [outputs[index] for index in range(len(sources))]
