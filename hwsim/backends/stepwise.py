"""A whole backend from a model's two entry points, one hypothesis at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np

from hwsim.backends.decoding import Output, Search
from hwsim.backends.guards import check_forced, check_search
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.graph import Array

State = TypeVar("State")


class StepwiseBackend(ABC, Generic[State]):
    """A subclass gives `encode` and `decode_step`."""

    def __init__(self, checkpoint: Checkpoint, threads: int | None = None) -> None:
        self.checkpoint = checkpoint

    @abstractmethod
    def encode(self, source: Sequence[int]) -> State:
        """The state from which the decoder starts."""

    @abstractmethod
    def decode_step(self, state: State, tokens: Sequence[int]) -> tuple[State, Array]:
        """The next state, and the logits of `tokens`. Beams share `state`: leave it as it is."""

    def decode(
        self,
        sources: Sequence[Sequence[int]],
        *,
        beam: int = 1,
        hash_logits: bool = False,
        advance: Callable[[int], object] | None = None,
    ) -> list[Output]:
        check_search(self.checkpoint, sources)
        outputs = []
        for source in sources:
            search = Search(self.checkpoint.generation, len(source), beam, hash_logits)
            states = [self.encode(source)]
            while search.live:
                steps = [self.decode_step(states[h.parent], h.tokens[-1:]) for h in search.live]
                states = [state for state, _ in steps]
                logits = np.concatenate([row for _, row in steps])
                search.advance_on_logits(logits, self.checkpoint.graph.logit_fraction_bits)
            outputs.append(search.output())
            if advance:
                advance(1)
        return outputs

    def forced_logits(self, source: Sequence[int], decoder_tokens: Sequence[int]) -> Array:
        check_forced(self.checkpoint.graph, source, decoder_tokens)
        return self.decode_step(self.encode(source), decoder_tokens)[1].astype(np.int32)
