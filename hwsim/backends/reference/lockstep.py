"""Traces several sequences an operation at a time, so that each weight is converted only once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hwsim.backends.reference import operations
from hwsim.backends.reference.arithmetic import exact_product
from hwsim.backends.reference.executor import inputs_of, tokens_by_entry_point
from hwsim.ir import graph as g
from hwsim.ir.formats import Array, Tensor, peak_of

# So many stay in the processor's cache while they are converted and multiplied.
_WEIGHTS_AT_A_TIME = 1 << 17


class Traced(NamedTuple):
    """One sequence's result. A product also has its true sums, before the accumulator wraps."""

    result: Tensor
    sums: Array | None


def trace_together(
    graph: g.Graph, examples: Sequence[Sequence[Sequence[int]]]
) -> Iterator[tuple[g.Op, list[Traced]]]:
    """Each operation with what `executor.trace` gives for each example. Little is kept."""
    last_reader = {name: op for op in graph.ops.values() for name in op.inputs}
    tokens = [tokens_by_entry_point(graph, example) for example in examples]
    states: list[dict[str, Tensor]] = [{} for _ in examples]
    for name, entry_point in graph.entry_points.items():
        for op in entry_point.ops:
            pairs = zip(states, tokens, strict=True)
            inputs = [inputs_of(graph, op, state, read[name]) for state, read in pairs]
            traced = [
                Traced(operations.evaluate(op, operands, graph.rounding, sums), sums)
                for operands, sums in zip(inputs, _sums(op, inputs), strict=True)
            ]
            for state, each in zip(states, traced, strict=True):
                state[op.name] = each.result
                for read in op.inputs:
                    if last_reader[read] is op:
                        state.pop(read, None)
            yield op, traced


def _sums(op: g.Op, inputs: list[list[Tensor]]) -> Sequence[Array | None]:
    if isinstance(op, g.Scores | g.Context):
        return [operations.product_sums(op, operands) for operands in inputs]
    if not isinstance(op, g.Linear):
        return [None] * len(inputs)
    values = np.concatenate([x.centred for (x,) in inputs])
    largest_term = max(peak_of(values), 1) * op.matrix.peak
    outputs, channels = op.matrix.codes.shape
    sums, step = np.empty((len(values), outputs), np.int64), max(_WEIGHTS_AT_A_TIME // channels, 64)
    # Exact, as no activation has 53 bits.
    reals = values.astype(np.float64)
    for start in range(0, outputs, step):
        some = slice(start, start + step)
        sums[:, some] = exact_product(reals, op.matrix.integers(some).T, largest_term)
    return np.split(sums, np.cumsum([len(x.codes) for (x,) in inputs])[:-1])
