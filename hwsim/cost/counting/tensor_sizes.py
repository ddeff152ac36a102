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
    # If it is a table from which each token reads one row: its rows.
    table_rows: int = 0

    @property
    def packed_bytes(self) -> int:
        return ceil_div(self.length * self.bits, 8)


@dataclass(frozen=True, eq=False)
class Layout:
    """`numerics` is None for the float32 model."""

    graph: g.Graph
    numerics: Numerics | None

    def ops(self, steps: Steps) -> tuple[g.Op, ...]:
        return self.graph.entry_points[steps.entry_point].ops

    def constants(self, op: g.Op) -> list[Constant]:
        """The arrays that one of the graph's operations holds."""
        return self._constants[op.name]

    @cached_property
    def _constants(self) -> dict[str, list[Constant]]:
        return {name: self._held_by(op) for name, op in self.graph.ops.items()}

    def _held_by(self, op: g.Op) -> list[Constant]:
        held = []
        rows = len(op.table) if isinstance(op, g.Gather) else 0
        if matrix := op.matrix:
            held.append(
                Constant(id(matrix.codes), matrix.codes.size, matrix.format.bits, True, rows)
            )
        if self.numerics is None:
            parameters = op.float_vectors() * self.graph.channels[op.name]
            return [*held, Constant(op.name, parameters, FLOAT32.bits)]
        bits = op.stored_bits(self.graph.operands(op), self.numerics)
        if matrix and matrix.blocks:
            bits["block_scales"] = matrix.blocks.scale_bits
        for name, array in op.constants.items():
            if isinstance(array, np.ndarray) and not (matrix and array is matrix.codes):
                is_angles = isinstance(op, g.Rotary) and array is op.table
                table_rows = len(array) if is_angles else rows
                held.append(Constant(id(array), array.size, bits[name], False, table_rows))
        return held

    def stored(self) -> list[Constant]:
        """Every array of the model, once."""
        held = (constant for op in self.graph.ops.values() for constant in self.constants(op))
        return list({constant.key: constant for constant in held}.values())

    @cached_property
    def caches(self) -> frozenset[str]:
        """The results that outlive a step: the keys and values that later steps read."""
        ops = self.graph.ops.values()
        source_keys = {op.inputs[1] for op in ops if isinstance(op, g.HeadProduct) and op.cross}
        return frozenset(source_keys | {op.name for op in ops if isinstance(op, g.Append)})

    @cached_property
    def _output_layer(self) -> frozenset[str]:
        """The logits, and all between them and the last residual addition."""
        names, op = set(), self.graph.ops.get(g.LOGITS)
        while op and not isinstance(op, g.Add | g.First | g.HeadProduct):
            names.add(op.name)
            op = self.graph.ops.get(op.inputs[0])
        return frozenset(names)

    def rows(self, op: g.Operation, steps: Steps) -> g.Array:
        """The rows that `op` must compute in each step."""
        return steps.output_rows if op.name in self._output_layer else steps.rows

    def pairs(self, op: g.Operation, steps: Steps) -> g.Array:
        """The pairs of a query and a key in each step, for a part of an attention."""
        while not isinstance(op, g.HeadProduct):
            op = self.graph.ops[op.inputs[0]]
        return steps.cross_pairs if op.cross else steps.self_pairs

    def elements(self, op: g.Op, steps: Steps) -> g.Array:
        """How many values `op` makes in each step."""
        rows = self.pairs(op, steps) if op.by_key else self.rows(op, steps)
        return rows * self.graph.channels[op.name]

    def result_bits(self, op: g.Op, steps: Steps) -> g.Array:
        """The size of those values, with any exponents of their blocks."""
        bits, result = self.elements(op, steps) * op.out.bits, self.graph.results[op.name]
        if result.block:
            blocks = self.rows(op, steps) * ceil_div(result.channels, result.block)
            return bits + blocks * result.max_exponent.bit_length()
        return bits

    def macs(self, op: g.Product, steps: Steps) -> g.Array:
        """The useful multiply-accumulates of `op` in each step."""
        times = self.pairs(op, steps) if isinstance(op, g.HeadProduct) else self.rows(op, steps)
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
                alive[op.name] = self.result_bits(op, steps)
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
    # Multipliers, shifts, blocks' scales, biases, gains and look-up tables.
    scale_bytes: int
    kv_cache_bytes: int
    peak_activation_bytes: int
    mean_weight_bits: float
    # The entries of the matrices.
    weights: int
    # What each token of a sequence adds to its cache.
    kv_bytes_per_token: float

    @property
    def weight_bytes(self) -> int:
        """The whole stored model."""
        return self.matrix_bytes + self.scale_bytes


def footprint_of(layout: Layout, workload: Workload) -> Footprint:
    stored = layout.stored()
    matrices = [constant for constant in stored if constant.is_matrix]
    weights = sum(matrix.length for matrix in matrices)
    runs = [(layout.ops(steps), steps) for steps in workload.steps.values()]
    appends = [op for op in layout.graph.ops.values() if isinstance(op, g.Append)]
    activation_bits = max(int(alive.max()) for run in runs for _, alive in layout.occupancy(*run))
    cache_bits = max(int(layout.cache_bits(*run).max()) for run in runs)
    return Footprint(
        matrix_bytes=sum(matrix.packed_bytes for matrix in matrices),
        scale_bytes=sum(constant.packed_bytes for constant in stored if not constant.is_matrix),
        kv_cache_bytes=ceil_div(cache_bits, 8),
        peak_activation_bytes=ceil_div(activation_bits, 8),
        mean_weight_bits=sum(m.length * m.bits for m in matrices) / weights,
        weights=weights,
        kv_bytes_per_token=sum(layout.graph.channels[op.name] * op.out.bits for op in appends) / 8,
    )
