"""Cuts an entry point into stages, each of which can run on one block of rows after another."""

from dataclasses import dataclass

from hwsim.ir import graph as g


@dataclass(frozen=True)
class Attention:
    """Scores, softmax and context run together, head by head, so only one head's are ever held."""

    scores: g.Scores
    softmax: g.Softmax
    context: g.Context
    # The operations that make the keys and values: any `append` is looked through.
    keys: str
    values: str


def attentions(graph: g.Graph) -> dict[str, Attention]:
    """Each attention, by the name of its context."""

    def maker(name: str) -> str:
        op = graph.ops[name]
        return op.inputs[0] if isinstance(op, g.Append) else name

    found = {}
    for context in graph.ops.values():
        if isinstance(context, g.Context):
            softmax = graph.ops[context.inputs[0]]
            scores = graph.ops[softmax.inputs[0]]
            assert isinstance(softmax, g.Softmax) and isinstance(scores, g.Scores)
            keys, values = maker(scores.inputs[1]), maker(context.inputs[1])
            found[context.name] = Attention(scores, softmax, context, keys, values)
    return found


def row_inputs(op: g.Op, by_context: dict[str, Attention]) -> tuple[str, ...]:
    """The results of which `op` reads only the row that it is making."""
    if isinstance(op, g.Context):
        return by_context[op.name].scores.inputs[:1]
    return () if isinstance(op, g.Gather) else op.inputs


def stages(ops: tuple[g.Op, ...], by_context: dict[str, Attention], cut: bool) -> list[list[g.Op]]:
    """With `cut`, an attention waits for a new stage: it needs the keys of every block of rows."""
    made: list[list[g.Op]] = [[]]
    for op in ops:
        if cut and isinstance(op, g.Context):
            attention = by_context[op.name]
            if any(earlier.name in (attention.keys, attention.values) for earlier in made[-1]):
                made.append([])
        if not isinstance(op, g.Scores | g.Softmax | g.Append):
            made[-1].append(op)
    return made
