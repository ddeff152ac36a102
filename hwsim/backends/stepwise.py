"""A whole backend from a model's entry points, one hypothesis at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np

from hwsim.backends.decoding import Output, Search
from hwsim.backends.guards import check_forced, check_prompts, check_search, check_sequences
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.generation import MAX_STEPS
from hwsim.ir.graph import LOGITS, Array

State = TypeVar("State")
T = TypeVar("T")


class StepwiseBackend(ABC, Generic[State]):
    """A subclass gives `encode`, `decode_step` and `class_logits`."""

    def __init__(self, checkpoint: Checkpoint, threads: int | None = None) -> None:
        self.checkpoint = checkpoint

    @abstractmethod
    def encode(self, source: Sequence[int]) -> State:
        """The state from which the decoder starts. A language model's `source` is empty."""

    @abstractmethod
    def decode_step(self, state: State, tokens: Sequence[int]) -> tuple[State, Array]:
        """The next state, and the logits of `tokens`. Beams share `state`: leave it as it is."""

    @abstractmethod
    def class_logits(self, tokens: Sequence[int]) -> Array:
        """A classifier's one row of logits."""

    def decode(
        self,
        sources: Sequence[Sequence[int]],
        *,
        beam: int = 1,
        hash_logits: bool = False,
        advance: Callable[[int], object] | None = None,
    ) -> list[Output]:
        check_search(self.checkpoint, sources)

        def translate(source: Sequence[int]) -> Output:
            return self._search(self.encode(source), source, beam, hash_logits, MAX_STEPS)

        return _each(translate, sources, advance)

    def continue_prompts(
        self,
        prompts: Sequence[Sequence[int]],
        *,
        max_new_tokens: int,
        hash_logits: bool = False,
        advance: Callable[[int], object] | None = None,
    ) -> list[Output]:
        check_prompts(self.checkpoint, prompts, max_new_tokens)

        def continue_prompt(prompt: Sequence[int]) -> Output:
            return self._search(self.encode(()), prompt, 1, hash_logits, max_new_tokens)

        return _each(continue_prompt, prompts, advance)

    def classify(
        self, sequences: Sequence[Sequence[int]], *, advance: Callable[[int], object] | None = None
    ) -> Array:
        check_sequences(self.checkpoint, sequences)
        rows = _each(self.class_logits, sequences, advance)
        return np.array(rows, np.int32).reshape(-1, self.checkpoint.graph.channels[LOGITS])

    def forced_logits(self, source: Sequence[int], decoder_tokens: Sequence[int]) -> Array:
        check_forced(self.checkpoint.graph, source, decoder_tokens)
        return self.decode_step(self.encode(source), decoder_tokens)[1].astype(np.int32)

    def forced_logits_batch(
        self, examples: Sequence[tuple[Sequence[int], Sequence[int]]]
    ) -> list[Array]:
        return [self.forced_logits(*example) for example in examples]

    def _search(
        self, state: State, source: Sequence[int], beam: int, hash_logits: bool, max_new_tokens: int
    ) -> Output:
        generation = self.checkpoint.generation
        search = Search(generation, source, beam, hash_logits, max_new_tokens)
        steps = [self.decode_step(state, generation.opening(source))]
        while steps:
            logits = np.stack([rows[-1] for _, rows in steps])
            search.advance_on_logits(logits, self.checkpoint.graph.logit_fraction_bits)
            steps = [self.decode_step(steps[h.parent][0], h.tokens[-1:]) for h in search.live]
        return search.output()


def _each(
    run: Callable[[Sequence[int]], T],
    sequences: Sequence[Sequence[int]],
    advance: Callable[[int], object] | None,
) -> list[T]:
    results = []
    for sequence in sequences:
        results.append(run(sequence))
        if advance:
            advance(1)
    return results
