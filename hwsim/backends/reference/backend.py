"""The reference executor as a backend."""

from collections.abc import Sequence

from hwsim.backends.reference import executor
from hwsim.backends.reference.executor import State
from hwsim.backends.stepwise import StepwiseBackend
from hwsim.ir.graph import LOGITS, Array


class ReferenceBackend(StepwiseBackend[State]):
    def encode(self, source: Sequence[int]) -> State:
        return executor.encode(self.checkpoint.graph, source)

    def decode_step(self, state: State, tokens: Sequence[int]) -> tuple[State, Array]:
        state = executor.decode_step(self.checkpoint.graph, state, tokens)
        return state, state[LOGITS].codes
