"""Cuts an entry point into stages, each of which can run on one block of rows after another."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

from hwsim.ir import graph as g

# Operations that run together, on one piece of their columns after another.
Chain = tuple[g.Op, ...]
_LONGEST_CHAIN = 6


@dataclass(frozen=True)
class Attention:
    """Scores, softmax and context run together, so only a few heads' or rows' are ever held."""

    scores: g.Scores
    softmax: g.Softmax
    context: g.Context
    # The operations that make the keys and values: any `append` is looked through.
    keys: str
    values: str
    width: int

    @property
    def queries(self) -> str:
        return self.scores.inputs[0]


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
            width = graph.channels[context.name] // context.heads
            found[context.name] = Attention(scores, softmax, context, keys, values, width)
    return found


def layers_and_head(entry_point: g.EntryPoint[g.Op]) -> tuple[g.EntryPoint[g.Op], ...]:
    """A decoder cut after its last residual addition. Only the second part makes logits."""
    ops = entry_point.ops
    cut = 1 + max(n for n, op in enumerate(ops) if isinstance(op, g.Add))
    layers = replace(entry_point, ops=ops[:cut], output=ops[cut - 1].name)
    return layers, entry_point.with_ops(ops[cut:])


@dataclass(frozen=True)
class Schedule:
    """`kept` is the result, if any, that waits in memory from one entry point to another."""

    entry_point: g.EntryPoint[g.Op]
    attentions: dict[str, Attention]
    kept: str | None = None

    def row_inputs(self, op: g.Op) -> tuple[str, ...]:
        """The results of which `op` reads only the rows that it is making."""
        if op.name in self.attentions:
            return (self.attentions[op.name].queries,)
        return () if op.inputs[0] in g.MODEL_INPUTS else op.inputs

    @cached_property
    def ops(self) -> list[g.Op]:
        """Without those that are compiled with their attention.

        Queries are made last, so that their product hides the storing of the values.
        """
        ops: list[g.Op] = []
        for op in self.entry_point.ops:
            if isinstance(op, g.Context):
                wanted = self.attentions[op.name].queries
                queries: list[g.Op] = []
                for earlier in reversed(ops):
                    if earlier.name == wanted:
                        queries.insert(0, earlier)
                        if isinstance(earlier, g.Linear):
                            break
                        wanted = earlier.inputs[0]
                for each in queries:
                    ops.remove(each)
                ops += queries
            if not isinstance(op, g.Scores | g.Softmax | g.Append):
                ops.append(op)
        return ops

    @cached_property
    def readers(self) -> dict[str, list[g.Op]]:
        readers: dict[str, list[g.Op]] = defaultdict(list)
        for op in self.ops:
            for name in self.row_inputs(op):
                readers[name].append(op)
        return readers

    @cached_property
    def stage_of(self) -> dict[str, int]:
        """An attention that is not causal waits for a new stage: it needs every block's keys."""
        stages: dict[str, int] = {}
        stage = 0
        for op in self.ops:
            if isinstance(op, g.Context) and not self.attentions[op.name].softmax.causal:
                attention = self.attentions[op.name]
                if stage in (stages.get(attention.keys), stages.get(attention.values)):
                    stage += 1
            stages[op.name] = stage
        return stages

    @cached_property
    def stages(self) -> list[list[Chain]]:
        stages: list[list[Chain]] = [[] for _ in range(max(self.stage_of.values()) + 1)]
        position = 0
        while position < len(self.ops):
            chain = self._chain(self.ops[position : position + _LONGEST_CHAIN])
            stages[self.stage_of[chain[0].name]].append(chain)
            position += len(chain)
        return stages

    def _chain(self, ops: list[g.Op]) -> Chain:
        """A product with what follows it column by column, or else the first operation alone."""

        def feeds(op: g.Op, reader: g.Op) -> bool:
            return self.readers[op.name] == [reader]

        match ops:
            case [
                g.Linear() as up,
                g.Activation() as act,
                g.Linear() as gate,
                g.Multiply() as both,
                *_,
            ] if feeds(up, act) and feeds(act, both) and feeds(gate, both):
                length = 4
            case [g.Linear() as up, g.Activation() as act, *_] if feeds(up, act):
                length = 2
            case [g.Linear(), *_]:
                length = 1
            case _:
                return (ops[0],)
        for op in ops[length:]:
            if not (isinstance(op, g.Hadamard | g.BlockRange) and feeds(ops[length - 1], op)):
                break
            length += 1
        return tuple(ops[:length])

    def scratch_key(self, name: str, last_reader: str) -> tuple[object, ...]:
        """What waits in memory only for the next stage shares its room with every second stage."""
        stage = self.stage_of[name]
        if self.stage_of[last_reader] != stage + 1:
            return (name,)
        ends = [op.name for op in self.ops if self.stage_of[op.name] == stage]
        return stage % 2, ends[::-1].index(name)
