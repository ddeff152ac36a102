"""Turns the graph into the structures that the kernels walk, and gives each result a buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hwsim.backends.fast import weight_layout
from hwsim.backends.fast.binding import ffi, lib, padded, pointer
from hwsim.backends.fast.guards import check_wiring
from hwsim.design.limits import MAX_TOKENS
from hwsim.ir import graph as g
from hwsim.ir.formats import MAX_TOKEN_STEP, Format
from hwsim.ir.graph import Array

_INT32_MAX = np.iinfo(np.int32).max


@dataclass(frozen=True)
class Rows:
    """A buffer with a row for each token of a batch. Scores have `channels` heads, by key."""

    channels: int
    by_key: bool = False


@dataclass(frozen=True)
class Cache:
    """A buffer with a cell for each token. The encoder's own cells last for one batch only."""

    cells: str
    heads: int
    width: int
    dtype: np.dtype[Any]


class Program:
    """Constant once it is built, so that all threads share it."""

    def __init__(self, graph: g.Graph) -> None:
        check_wiring(graph)
        self.graph = graph
        self.buffers: list[Rows | Cache] = []
        self._buffer_of: dict[str, int] = {}
        self._cache_of: dict[str, int] = {}
        # C structures hold bare addresses, so what they point to is kept alive here.
        self._kept: list[Any] = []
        self._free: list[int] = []
        self.encode = self._entry_point(graph.encode)
        self.decode_step = self._entry_point(graph.decode_step)
        self.logits = self._buffer_of[g.LOGITS]

    def _entry_point(self, ops: Sequence[g.Op]) -> Any:
        """A buffer is reused once its result has been read, which keeps the working set small."""
        last_reader = {name: op for op in ops for name in (op.name, *op.inputs)}
        structures = []
        for op in ops:
            if isinstance(op, g.Append):
                structures += self._appends(op, op.inputs[0])
            else:
                self._buffer_of[op.name] = self._take(op)
                structures += [self._structure(op), *self._appends(op, op.name)]
            for name in (*op.inputs, op.name):
                if last_reader[name] is op and name in self._buffer_of and name != g.LOGITS:
                    self._free.append(self._buffer_of.pop(name))
        self._kept.append(ffi.new("Op[]", structures))
        rounding = getattr(lib, self.graph.rounding.upper())
        return ffi.new("Program *", [self._kept[-1], len(structures), rounding])

    def _take(self, op: g.Op) -> int:
        shape = Rows(self.graph.channels[op.name], isinstance(op, g.Scores | g.Softmax))
        for index in reversed(self._free):
            if self.buffers[index] == shape:
                self._free.remove(index)
                return index
        self.buffers.append(shape)
        return len(self.buffers) - 1

    def _appends(self, op: g.Op, rows: str) -> list[dict[str, Any]]:
        """Whatever attention reads as keys or values goes to a cache, in the encoder too."""
        products = (o for o in self.graph.ops.values() if isinstance(o, g.HeadProduct))
        reader = next((o for o in products if o.inputs[1] == op.name), None)
        if reader is None:
            return []
        if isinstance(op, g.Append):
            cells = "target"
        else:
            cells = "batch" if reader in self.graph.encode else "source"
        channels = self.graph.channels[op.name]
        self._cache_of[op.name] = len(self.buffers)
        self.buffers.append(Cache(cells, reader.heads, channels // reader.heads, _storage(op.out)))
        append = {
            "kind": lib.APPEND,
            "inputs": [self._buffer_of[rows]],
            "output": self._cache_of[op.name],
            "channels": channels,
            "attention": self._attention(reader),
        }
        return [append]

    def _structure(self, op: g.Op) -> dict[str, Any]:
        kind, channels = g.KIND_OF[type(op)], self.graph.channels[op.name]
        inputs = [self._buffer_of[name] for name in op.inputs if name in self._buffer_of]
        structure: dict[str, Any] = {
            "kind": getattr(lib, kind.upper()),
            "inputs": inputs[:1] + inputs[-1:],
            "output": self._buffer_of[op.name],
            "channels": channels,
            "lowest": op.out.span[0],
            "highest": op.out.span[1],
            "accumulator_bits": getattr(op, "accumulator_bits", 0),
        }
        columns = len(op.table) if isinstance(op, g.Gather) else channels
        for key in ("bias", "multiplier", "shift"):
            if isinstance(values := getattr(op, key, None), np.ndarray):
                structure[key] = self._by_column(values, columns, np.int64)
        if isinstance(op, g.HeadProduct):
            structure["inputs"][1] = self._cache_of[op.inputs[1]]
            structure["attention"] = self._attention(op)
        elif isinstance(op, g.Softmax):
            structure["attention"] = self._attention(self.graph.ops[op.inputs[0]])
        if constants := self._constants(op):
            structure[kind] = constants
        return structure

    def _constants(self, op: g.Op) -> dict[str, Any]:
        """The member of the union in `Op` that goes with this kind."""

        def same(*keys: str) -> dict[str, Any]:
            return {key: getattr(op, key) for key in keys}

        match op:
            case g.Gather():
                dtype = _storage(Format(op.table_format.bits, op.table_format.signed))
                return {
                    "table": self._constant(op.table, dtype),
                    "element_bytes": dtype.itemsize,
                    "zero": op.table_format.zero,
                    "by_position": op.inputs[0] == g.POSITIONS,
                }
            case g.Linear():
                return self._linear(op)
            case g.Softmax():
                constants = same("causal", "fraction_bits", "table_shift", "sum_bits")
                if op.position_bias is not None:
                    constants["position_bias"] = self._constant(op.position_bias, np.int32)
                    constants["reach"] = op.position_bias.shape[1] // 2
                return constants | {
                    "table": self._constant(op.table, np.int32),
                    "index_bits": len(op.table).bit_length() - 1,
                    "reciprocal_bits": op.reciprocal_bits,
                }
            case g.Add():
                return same("left_shift", "right_shift", "shift")
            case g.Norm():
                gain = self._by_column(op.gain, self.graph.channels[op.name], np.int32)
                return same("epsilon", "centred", "norm_bits") | {"gain": gain}
            case g.Activation():
                table = self._constant(op.table, np.int64)
                return same("segment_shift") | {"table": table, "segments": len(op.table) - 1}
            case g.Hadamard():
                return same("block")
            case g.TokenRange():
                constants = same("multiplier", "shift", "code_shift", "reciprocal_bits")
                return constants | {"largest_step": MAX_TOKEN_STEP}
        return {}

    def _linear(self, op: g.Linear) -> dict[str, Any]:
        source = self.graph.ops[op.inputs[0]]
        product, row_scaled = weight_layout.pack(op, source.out), isinstance(source, g.TokenRange)
        constants = {
            key: self._constant(value, value.dtype) if isinstance(value, np.ndarray) else value
            for key, value in vars(product).items()
        }
        line = weight_layout.fused_requantizer(op, source.out, product, self.graph.rounding)
        if line and not row_scaled:
            for key, values in zip(("slope", "intercept"), line, strict=True):
                constants[key] = self._by_column(values, len(op.weight), np.float64)
        return constants | {"inputs": op.weight.shape[1], "row_scaled": row_scaled}

    def _attention(self, op: g.Op) -> dict[str, Any]:
        cache = self.buffers[self._cache_of[op.inputs[1]]]
        assert isinstance(cache, Cache)
        left, right = self.graph.input_formats(op)
        terms = _INT32_MAX // (left.peak * right.peak)
        if not (
            weight_layout.fits(left.span, np.int16) and weight_layout.fits(right.span, np.int16)
        ):
            terms = 0
        if isinstance(op, g.Scores):
            terms = MAX_TOKENS if cache.width <= terms else 0
        return {
            "sequence": lib.SOURCE if cache.cells == "source" else lib.OWN,
            "element_bytes": cache.dtype.itemsize,
            "heads": cache.heads,
            "width": cache.width,
            "narrow_keys": terms,
        }

    def _by_column(self, values: Array, columns: int, dtype: DTypeLike) -> Any:
        spread = np.zeros(padded(columns), dtype)
        spread[:columns] = values
        return self._constant(spread, dtype)

    def _constant(self, values: ArrayLike, dtype: DTypeLike) -> Any:
        self._kept.append(np.ascontiguousarray(values, dtype))
        return pointer(self._kept[-1])


def _storage(code_format: Format) -> np.dtype[Any]:
    types = (np.int8, np.int16, np.int32)
    return np.dtype(next(t for t in types if weight_layout.fits(code_format.span, t)))
