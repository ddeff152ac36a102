"""A graph as it lies in memory: the packed size of each constant and result, and their totals."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hwsim.cost.counting.workload import Steps, Workload
from hwsim.design import Numerics
from hwsim.ir import graph as g
from hwsim.ir.formats import Format
from hwsim_rtl.arithmetic import ceil_div

FLOAT32 = Format(32)


class Constant(NamedTuple):
    """An array of `length` fields of `bits` each. Operations that share it have the same `key`."""

    key: object
    length: int
    bits: int
    is_matrix: bool = False

    @property
    def packed_bytes(self) -> int:
        return ceil_div(self.length * self.bits, 8)


@dataclass(frozen=True, eq=False)
class Layout:
    """`numerics` is None for the float32 model."""

    graph: g.Graph
    numerics: Numerics | None

    def constants(self, op: g.Op) -> list[Constant]:
        """The arrays that `op` holds."""
        held = []
        if op.matrix:
            codes, code_format = op.matrix.codes, op.matrix.format
            held.append(Constant(id(codes), codes.size, code_format.bits, is_matrix=True))
        if self.numerics is None:
            parameters = op.float_vectors() * self.graph.channels[op.name]
            return [*held, Constant(op.name, parameters, FLOAT32.bits)]
        bits = op.stored_bits(self.graph.operands(op), self.numerics)
        for name, array in op.constants.items():
            if isinstance(array, np.ndarray) and not (op.matrix and array is op.matrix.codes):
                held.append(Constant(id(array), array.size, bits[name]))
        return held

    def stored(self) -> list[Constant]:
        """Every array of the model, once."""
        held = (constant for op in self.graph.ops.values() for constant in self.constants(op))
        return list({constant.key: constant for constant in held}.values())

    @cached_property
    def caches(self) -> frozenset[str]:
        """The results that outlive a step: caches, and what a later entry point reads."""
        ops = self.graph.ops
        handed_over = {name for entry in self.graph.entry_points.values() for name in entry.inputs}
        return frozenset(n for n, op in ops.items() if n in handed_over or isinstance(op, g.Append))

    def pairs(self, op: g.Operation, steps: Steps) -> g.Array:
        """The pairs of a query and a key in each step, for a part of an attention."""
        while not isinstance(op, g.HeadProduct):
            op = self.graph.ops[op.inputs[0]]
        return steps.cross_pairs if op.cross else steps.self_pairs

    def elements(self, op: g.Op, steps: Steps) -> g.Array:
        """How many values `op` makes in each step."""
        rows = self.pairs(op, steps) if op.by_key else steps.rows
        return rows * self.graph.channels[op.name]

    def macs(self, op: g.Product, steps: Steps) -> g.Array:
        """The useful multiply-accumulates of `op` in each step."""
        times = self.pairs(op, steps) if isinstance(op, g.HeadProduct) else steps.rows
        return times * op.macs(self.graph.operands(op))

    def keys(self, op: g.HeadProduct, steps: Steps) -> g.Array:
        """How many elements of keys or values `op` reads in each step."""
        rows = steps.cross_keys if op.cross else steps.self_keys
        return rows * self.graph.channels[op.inputs[1]]

    def key_bits(self, op: g.HeadProduct, steps: Steps) -> g.Array:
        return self.keys(op, steps) * self.graph.ops[op.inputs[1]].out.bits

    def cache_bits(self, ops: tuple[g.Op, ...], steps: Steps) -> g.Array:
        """The size of the cache entries that each step reads."""
        readers = (op for op in ops if isinstance(op, g.HeadProduct))
        sizes = (self.key_bits(op, steps) for op in readers if op.inputs[1] in self.caches)
        return sum(sizes, np.zeros_like(steps.rows))

    def occupancy(self, ops: tuple[g.Op, ...], steps: Steps) -> Iterator[tuple[g.Array, g.Array]]:
        """For each operation, the bits of its result, and of all activations alive as it runs.

        Caches are counted apart, and the logits stream to the search without being stored.
        """
        last_reader = {name: op.name for op in ops for name in op.inputs}
        alive: dict[str, g.Array] = {}
        for op in ops:
            if op.name not in self.caches and op.name != g.LOGITS:
                alive[op.name] = self.elements(op, steps) * op.out.bits
                yield alive[op.name], sum(alive.values(), np.zeros_like(steps.rows))
            alive = {n: bits for n, bits in alive.items() if last_reader.get(n, op.name) != op.name}


def float32_layout(graph: g.Graph) -> Layout:
    """The float model that `graph` came from: 32 bits everywhere, and no quantizer's stages."""
    source_of: dict[str, str] = {}

    def convert(ops: tuple[g.Op, ...]) -> Iterator[g.Op]:
        for op in ops:
            inputs = tuple(source_of.get(name, name) for name in op.inputs)
            if op.float_arithmetic() is None:
                source_of[op.name] = inputs[0]
            else:
                formats = {key: FLOAT32 for key, v in vars(op).items() if isinstance(v, Format)}
                yield replace(op, inputs=inputs, **formats)  # type: ignore[arg-type]

    entry_points = {name: e.with_ops(convert(e.ops)) for name, e in graph.entry_points.items()}
    return Layout(replace(graph, entry_points=entry_points), None)


@dataclass(frozen=True)
class Footprint:
    """The cache and the activations are given at their largest in the workload."""

    # Weight matrices and embedding tables.
    matrix_bytes: int
    # Multipliers, shifts, biases, gains and look-up tables.
    scale_bytes: int
    kv_cache_bytes: int
    peak_activation_bytes: int
    mean_weight_bits: float

    @property
    def weight_bytes(self) -> int:
        """The whole stored model."""
        return self.matrix_bytes + self.scale_bytes


def footprint_of(layout: Layout, workload: Workload) -> Footprint:
    stored = layout.stored()
    matrices = [constant for constant in stored if constant.is_matrix]
    runs = [(entry.ops, workload.steps[name]) for name, entry in layout.graph.entry_points.items()]
    activation_bits = max(int(alive.max()) for run in runs for _, alive in layout.occupancy(*run))
    cache_bits = max(int(layout.cache_bits(*run).max()) for run in runs)
    return Footprint(
        matrix_bytes=sum(matrix.packed_bytes for matrix in matrices),
        scale_bytes=sum(constant.packed_bytes for constant in stored if not constant.is_matrix),
        kv_cache_bytes=ceil_div(cache_bits, 8),
        peak_activation_bytes=ceil_div(activation_bits, 8),
        mean_weight_bits=sum(m.length * m.bits for m in matrices) / sum(m.length for m in matrices),
    )
