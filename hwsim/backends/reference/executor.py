"""Walks the graph for one sequence, and the backend that does so."""

from collections.abc import Sequence

from hwsim.backends.reference.operations import evaluate
from hwsim.backends.stepwise import StepwiseBackend
from hwsim.ir import graph as g
from hwsim.ir.formats import Array, Format, Tensor

# Results by name. It is never changed in place, so beams can share a parent's.
State = dict[str, Tensor]


def run(
    graph: g.Graph, entry_point: str, before: State, tokens: Sequence[int], keep_all: bool = True
) -> State:
    """Run an entry point on the next tokens, which follow those in its caches.

    Without `keep_all`, a result is dropped once nothing can read it, so that long rows fit.
    """
    ops, state = graph.entry_points[entry_point].ops, dict(before)
    caches = [op.name for op in ops if isinstance(op, g.Append)]
    past = len(before[caches[0]].codes) if caches and caches[0] in before else 0
    lasting = {*caches, *(name for entry in graph.entry_points.values() for name in entry.inputs)}
    last_reader = {name: op for op in ops for name in op.inputs if name not in lasting}
    for op in ops:
        inputs = inputs_of(graph, op, state, tokens, past)
        if isinstance(op, g.Append) and past:
            inputs.insert(0, before[op.name])
        state[op.name] = evaluate(op, inputs, graph.rounding)
        for name in op.inputs:
            if not keep_all and last_reader.get(name) is op:
                state.pop(name, None)
    return state


def trace(graph: g.Graph, *tokens: Sequence[int], keep_all: bool = True) -> State:
    """Every tensor of one sequence, given the tokens of each entry point that reads any."""
    state: State = {}
    for entry_point, read in tokens_by_entry_point(graph, tokens).items():
        state = run(graph, entry_point, state, read, keep_all)
    return state


def inputs_of(
    graph: g.Graph, op: g.Op, state: State, tokens: Sequence[int], past: int = 0
) -> list[Tensor]:
    inputs = [state[name] for name in op.inputs if name in graph.ops]
    if isinstance(op, g.Gather | g.Rotary):
        inputs.append(Tensor(g.indices(op, tokens, past), Format(32)))
    return inputs


def tokens_by_entry_point(
    graph: g.Graph, tokens: Sequence[Sequence[int]]
) -> dict[str, Sequence[int]]:
    """`tokens` are those of each entry point that reads any."""
    readers = [name for name, entry in graph.entry_points.items() if g.TOKENS in entry.inputs]
    tokens_of = dict(zip(readers, tokens, strict=True))
    return {name: tokens_of.get(name, ()) for name in graph.entry_points}


class ReferenceBackend(StepwiseBackend[State]):
    def encode(self, source: Sequence[int]) -> State:
        if g.ENCODE not in self.checkpoint.graph.entry_points:
            return {}
        return run(self.checkpoint.graph, g.ENCODE, {}, source, keep_all=False)

    def decode_step(self, state: State, tokens: Sequence[int]) -> tuple[State, Array]:
        state = run(self.checkpoint.graph, g.DECODE_STEP, state, tokens, keep_all=False)
        return state, state[g.LOGITS].codes

    def class_logits(self, tokens: Sequence[int]) -> Array:
        return trace(self.checkpoint.graph, tokens, keep_all=False)[g.LOGITS].codes
