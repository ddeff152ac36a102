"""Turns the graph into the programs that the kernels walk, and gives each result a buffer."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from hwsim.backends.fast.binding import lib, padded
from hwsim.backends.fast.guards import check_wiring
from hwsim.backends.fast.memory import new
from hwsim.backends.fast.structures import Structure, Structures, storage
from hwsim.ir import graph as g

Cells = Literal["batch", "source", "target"]


@dataclass(frozen=True)
class Rows:
    """A buffer with a row for each token of a batch."""

    channels: int


@dataclass(frozen=True)
class Cache:
    """A buffer with a cell for each token. The encoder's own cells last for one batch only."""

    cells: Cells
    heads: int
    width: int
    dtype: np.dtype[Any]


class Program:
    """Constant once it is built, so that all threads share it.

    Each entry point is cut into `stages`, one before each attention. So a stage reads only the keys
    and values of earlier stages, and the last stage leaves none.
    """

    def __init__(self, graph: g.Graph) -> None:
        check_wiring(graph)
        self.graph = graph
        self.buffers: list[Rows | Cache] = []
        self._buffer_of: dict[str, int] = {}
        self._cache_of: dict[str, int] = {}
        self._free: list[int] = []
        products = (op for op in reversed(graph.products) if isinstance(op, g.HeadProduct))
        self._reader_of = {op.inputs[1]: op for op in products}
        self._structures = Structures(graph)
        self.stages = {name: self._stages(entry) for name, entry in graph.entry_points.items()}
        self.logits = self._buffer_of[g.LOGITS]
        lengths = (op.dot_length(graph.operands(op), keys=1) for op in graph.products)
        # Those of a linear layer, or of a head's scores.
        self.most_inputs = padded(max(lengths, default=0))
        gathers = (op for op in graph.ops.values() if isinstance(op, g.Gather))
        self.separator = next((op.separator for op in gathers if op.separator is not None), None)

    def _stages(self, entry: g.EntryPoint[g.Op]) -> list[Any]:
        steps = self._steps(entry)
        ops = self._structures.keep(new("Op[]", steps))
        cuts = [0, *(n for n, step in enumerate(steps) if step["kind"] == lib.ATTEND), len(steps)]
        rounding = getattr(lib, self.graph.rounding.upper())
        return [new("Program *", [ops + a, b - a, rounding]) for a, b in pairwise(cuts)]

    def _steps(self, entry: g.EntryPoint[g.Op]) -> list[Structure]:
        """A buffer is reused once its result has been read, which keeps the working set small."""
        ops = [op for op in entry.ops if not op.by_key]
        last_reader = {name: op for op in ops for name in (op.name, *self._reads(op))}
        lasting = {op.inputs[0] for op in self.graph.ops.values() if isinstance(op, g.First)}
        lasting.add(g.LOGITS)
        steps = []
        for op in ops:
            if isinstance(op, g.Append):
                steps += self._appends(op, op.inputs[0])
            else:
                self._buffer_of[op.name] = self._take(op)
                steps += [self._step(op), *self._appends(op, op.name)]
            for name in (*self._reads(op), op.name):
                if last_reader[name] is op and name in self._buffer_of and name not in lasting:
                    self._free.append(self._buffer_of.pop(name))
        return steps

    def _reads(self, op: g.Op) -> tuple[str, ...]:
        """A context does the work of its scores and softmax too."""
        if isinstance(op, g.Context):
            scores, _ = self._structures.before(op)
            return (*scores.inputs, op.inputs[1])
        return tuple(name for name in op.inputs if name in self.graph.ops)

    def _take(self, op: g.Op) -> int:
        shape = Rows(self.graph.channels[op.name])
        for index in reversed(self._free):
            if self.buffers[index] == shape:
                self._free.remove(index)
                return index
        self.buffers.append(shape)
        return len(self.buffers) - 1

    def _step(self, op: g.Op) -> Structure:
        if isinstance(op, g.Context):
            queries, keys, values = self._reads(op)
            inputs = [self._buffer_of[queries], self._cache_of[keys], self._cache_of[values]]
        else:
            inputs = [self._buffer_of[name] for name in self._reads(op)]
            inputs = inputs[:1] + inputs[-1:]
        return self._structures.operation(op) | {
            "inputs": inputs,
            "output": self._buffer_of[op.name],
        }

    def _appends(self, op: g.Op, rows: str) -> list[Structure]:
        """Whatever attention reads as keys or values goes to a cache, in the encoder too."""
        reader = self._reader_of.get(op.name)
        if reader is None:
            return []
        cells: Cells = "source" if reader.cross else "batch"
        if isinstance(op, g.Append):
            cells = "target"
        channels, heads = self.graph.channels[op.name], reader.kv_heads
        self._cache_of[op.name] = len(self.buffers)
        self.buffers.append(Cache(cells, heads, channels // heads, storage(op.out)))
        append = {
            "kind": lib.APPEND,
            "inputs": [self._buffer_of[rows]],
            "output": self._cache_of[op.name],
            "channels": channels,
            "append": self._structures.cache(reader),
        }
        return [append]
