"""A graph as it lies in memory: the packed size of each constant and each result."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hwsim.cost.counting.workload import Steps
from hwsim.design import Numerics
from hwsim.ir import graph as g
from hwsim.ir.formats import MAX_SHIFT, Format, signed_bits
from hwsim.ir.validity import value_peak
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
        if self.numerics is None:
            return [*_matrices(op), *self._float_vectors(op)]
        return [*_matrices(op), *self._integer_vectors(op, self.numerics)]

    def stored(self) -> list[Constant]:
        """Every array of the model, once."""
        held = (constant for op in self.graph.ops.values() for constant in self.constants(op))
        return list({constant.key: constant for constant in held}.values())

    @cached_property
    def caches(self) -> frozenset[str]:
        """The results that outlive a step: the decoder's keys and values, and the source's."""
        decoder = self.graph.decode_step
        encoded = {op.name for op in self.graph.encode}
        handed_over = {name for op in decoder for name in op.inputs if name in encoded}
        return frozenset(handed_over | {op.name for op in decoder if isinstance(op, g.Append)})

    def is_cross(self, op: g.Op) -> bool:
        """Whether a part of an attention has the decoder looking at the source."""
        while not isinstance(op, g.Scores):
            op = self.graph.ops[op.inputs[0]]
        keys = self.graph.ops[op.inputs[1]]
        return keys.name in self.caches and not isinstance(keys, g.Append)

    def pairs(self, op: g.Op, steps: Steps) -> g.Array:
        return steps.cross_pairs if self.is_cross(op) else steps.self_pairs

    def elements(self, op: g.Op, steps: Steps) -> g.Array:
        """How many values `op` makes in each step."""
        rows = self.pairs(op, steps) if isinstance(op, g.Scores | g.Softmax) else steps.rows
        return rows * self.graph.channels[op.name]

    def keys(self, op: g.HeadProduct, steps: Steps) -> g.Array:
        """How many elements of keys or values `op` reads in each step."""
        rows = steps.cross_keys if self.is_cross(op) else steps.self_keys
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

    def _integer_vectors(self, op: g.Op, numerics: Numerics) -> Iterator[Constant]:
        for name, array in vars(op).items():
            if isinstance(array, np.ndarray) and array is not _matrix(op):
                bits = self._field_bits(op, name, numerics)
                if name == "bias":  # it may outgrow the value that it is added to
                    bits = max(bits, signed_bits(int(array.min()), int(array.max())))
                yield Constant(id(array), array.size, bits)

    def _field_bits(self, op: g.Op, name: str, numerics: Numerics) -> int:
        match op, name:
            case _, "multiplier":  # with one bit, every multiplier is 1 and none is stored
                return numerics.multiplier_bits if numerics.multiplier_bits > 1 else 0
            case _, "shift":
                return MAX_SHIFT.bit_length()
            case g.Softmax(), "table":
                return numerics.exponential_bits
            case g.Softmax(), "position_bias":
                return numerics.score_bits
            case g.Activation(), "table":
                return self.graph.input_formats(op)[0].bits
            case g.Norm(), "gain":
                return op.norm_bits + 1
            case g.Norm(), "bias":
                return 2 * op.norm_bits + 5
        return (value_peak(op, self.graph.ops) - 1).bit_length() + 1

    def _float_vectors(self, op: g.Op) -> Iterator[Constant]:
        # The families with LayerNorm are those with biases.
        vectors = isinstance(op, g.Norm) + (isinstance(op, g.Norm | g.Linear) and self._centred)
        yield Constant(op.name, vectors * self.graph.channels[op.name], FLOAT32.bits)

    @cached_property
    def _centred(self) -> bool:
        return any(isinstance(op, g.Norm) and op.centred for op in self.graph.ops.values())


def float32_layout(graph: g.Graph) -> Layout:
    """The float model that `graph` came from: 32 bits everywhere, and no quantizer's stages."""
    source_of: dict[str, str] = {}

    def convert(ops: tuple[g.Op, ...]) -> Iterator[g.Op]:
        for op in ops:
            inputs = tuple(source_of.get(name, name) for name in op.inputs)
            if isinstance(op, g.Rescale | g.Hadamard | g.TokenRange):
                source_of[op.name] = inputs[0]
            else:
                formats = {key: FLOAT32 for key, v in vars(op).items() if isinstance(v, Format)}
                yield replace(op, inputs=inputs, **formats)  # type: ignore[arg-type]

    encode = tuple(convert(graph.encode))
    return Layout(
        replace(graph, encode=encode, decode_step=tuple(convert(graph.decode_step))), None
    )


def _matrix(op: g.Op) -> g.Array | None:
    return op.weight if isinstance(op, g.Linear) else op.table if isinstance(op, g.Gather) else None


def _matrices(op: g.Op) -> list[Constant]:
    match op:
        case g.Linear():
            return [Constant(id(op.weight), op.weight.size, op.weight_format.bits, True)]
        case g.Gather():
            return [Constant(id(op.table), op.table.size, op.table_format.bits, True)]
    return []
