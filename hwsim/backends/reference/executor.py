"""Walks the graph for one sequence, and the backend that does so."""

from collections.abc import Sequence

import numpy as np

from hwsim.backends.reference.operations import evaluate
from hwsim.backends.stepwise import StepwiseBackend
from hwsim.ir import graph as g
from hwsim.ir.formats import Array, Format, Tensor

# Every result so far, by name. It is never changed in place, so beams can share a parent's.
State = dict[str, Tensor]


def run(graph: g.Graph, entry_point: str, before: State, tokens: Sequence[int]) -> State:
    """Run an entry point on the next tokens, which follow those in its caches."""
    ops, state = graph.entry_points[entry_point].ops, dict(before)
    caches = [op.name for op in ops if isinstance(op, g.Append) and op.name in before]
    past = len(before[caches[0]].codes) if caches else 0
    indices = {g.TOKENS: np.array(tokens), g.POSITIONS: past + np.arange(len(tokens))}
    for op in ops:
        inputs = [state.get(name) or Tensor(indices[name], Format(32)) for name in op.inputs]
        if op.name in caches:
            inputs.insert(0, before[op.name])
        state[op.name] = evaluate(op, inputs, graph.rounding)
    return state


def trace(graph: g.Graph, *tokens: Sequence[int]) -> State:
    """Every tensor of one sequence under teacher forcing, given the tokens of each entry point."""
    state: State = {}
    for entry_point, own in zip(graph.entry_points, tokens, strict=True):
        state = run(graph, entry_point, state, own)
    return state


class ReferenceBackend(StepwiseBackend[State]):
    def encode(self, source: Sequence[int]) -> State:
        return run(self.checkpoint.graph, g.ENCODE, {}, source)

    def decode_step(self, state: State, tokens: Sequence[int]) -> tuple[State, Array]:
        state = run(self.checkpoint.graph, g.DECODE_STEP, state, tokens)
        return state, state[g.LOGITS].codes
