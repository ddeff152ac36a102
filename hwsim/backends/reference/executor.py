"""Walks the graph for one sentence."""

from collections.abc import Iterable, Sequence

import numpy as np

from hwsim.backends.reference import operations
from hwsim.backends.reference.operations import Tensor
from hwsim.design.numerics import Rounding
from hwsim.ir import graph as g

# Every result so far, by name. It is never changed in place, so beams can share a parent's.
State = dict[str, Tensor]


def encode(graph: g.Graph, source: Sequence[int]) -> State:
    return _run(graph.encode, graph.rounding, {}, source, first_position=0)


def decode_step(graph: g.Graph, state: State, tokens: Sequence[int]) -> State:
    """Run the decoder on the next tokens. The new state has their logits under `LOGITS`."""
    caches = (state.get(op.name) for op in graph.decode_step if isinstance(op, g.Append))
    past = next(caches)
    return _run(graph.decode_step, graph.rounding, state, tokens, len(past.codes) if past else 0)


def trace(graph: g.Graph, source: Sequence[int], decoder_tokens: Sequence[int]) -> State:
    """Every tensor of one sentence under teacher forcing."""
    return decode_step(graph, encode(graph, source), decoder_tokens)


def _run(
    ops: Iterable[g.Op],
    rounding: Rounding,
    before: State,
    tokens: Sequence[int],
    first_position: int,
) -> State:
    indices = {g.TOKENS: np.array(tokens), g.POSITIONS: first_position + np.arange(len(tokens))}
    state = dict(before)
    for op in ops:
        if isinstance(op, g.Gather):
            state[op.name] = operations.gather(op, indices[op.inputs[0]], rounding)
        elif isinstance(op, g.Append):
            parts = [state[name].codes for name in (op.name, *op.inputs) if name in state]
            state[op.name] = Tensor(np.concatenate(parts), op.out)
        else:
            operation = getattr(operations, g.KIND_OF[type(op)])
            state[op.name] = operation(op, *(state[name] for name in op.inputs), rounding)
    return state
