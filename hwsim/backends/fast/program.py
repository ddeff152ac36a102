"""Turns the graph into the structures that the kernels walk, and gives each result a buffer."""

from dataclasses import dataclass
from typing import Any, Literal, assert_never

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
Cells = Literal["batch", "source", "target"]


@dataclass(frozen=True)
class Rows:
    """A buffer with a row for each token of a batch. Scores have `channels` heads, by key."""

    channels: int
    by_key: bool = False


@dataclass(frozen=True)
class Cache:
    """A buffer with a cell for each token. The encoder's own cells last for one batch only."""

    cells: Cells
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
        self.entry_points = {name: self._entry_point(e) for name, e in graph.entry_points.items()}
        self.logits = self._buffer_of[g.LOGITS]

    def _entry_point(self, entry: g.EntryPoint[g.Op]) -> Any:
        """A buffer is reused once its result has been read, which keeps the working set small."""
        last_reader = {name: op for op in entry.ops for name in (op.name, *op.inputs)}
        structures = []
        for op in entry.ops:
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
        shape = Rows(self.graph.channels[op.name], op.by_key)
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
        cells: Cells = "source" if reader.cross else "batch"
        if isinstance(op, g.Append):
            cells = "target"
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
        inputs = [self._buffer_of[name] for name in op.inputs if name in self._buffer_of]
        structure: dict[str, Any] = {
            "inputs": inputs[:1] + inputs[-1:],
            "output": self._buffer_of[op.name],
            "channels": self.graph.channels[op.name],
            "lowest": op.out.span[0],
            "highest": op.out.span[1],
        }
        columns = op.columns(self.graph.operands(op))
        for key in ("bias", "multiplier", "shift"):
            if isinstance(values := op.constants.get(key), np.ndarray):
                structure[key] = self._by_column(values, columns, np.int64)
        if isinstance(op, g.Product):
            structure["accumulator_bits"] = op.accumulator_bits
        if isinstance(op, g.HeadProduct):
            structure["inputs"][1] = self._cache_of[op.inputs[1]]
        return structure | self._kind(op)

    def _kind(self, op: g.Op) -> dict[str, Any]:
        """The `kind` in `Op`, and the members that go with it."""
        match op:
            case g.Gather():
                dtype = _storage(Format(op.table_format.bits, op.table_format.signed))
                gather = {
                    "table": self._constant(op.table, dtype),
                    "element_bytes": dtype.itemsize,
                    "zero": op.table_format.zero,
                    "by_position": op.inputs[0] == g.POSITIONS,
                }
                return {"kind": lib.GATHER, "gather": gather}
            case g.Rescale():
                return {"kind": lib.RESCALE}
            case g.Linear():
                return {"kind": lib.LINEAR, "linear": self._linear(op)}
            case g.Append():
                raise AssertionError("an append is made with the cache that it fills")
            case g.Scores():
                return {"kind": lib.SCORES, "attention": self._attention(op)}
            case g.Softmax():
                attention = self._attention(self.graph.ops[op.inputs[0]])
                return {"kind": lib.SOFTMAX, "attention": attention, "softmax": self._softmax(op)}
            case g.Context():
                return {"kind": lib.CONTEXT, "attention": self._attention(op)}
            case g.Add():
                return {"kind": lib.ADD, "add": op.constants}
            case g.Multiply():
                return {"kind": lib.MULTIPLY}
            case g.Norm():
                gain = self._by_column(op.gain, self.graph.channels[op.name], np.int32)
                norm = {"epsilon": op.epsilon, "centred": op.centred, "norm_bits": op.norm_bits}
                return {"kind": lib.NORM, "norm": norm | {"gain": gain}}
            case g.Activation():
                table = {"table": self._constant(op.table, np.int64), "segments": len(op.table) - 1}
                activation = table | {"segment_shift": op.segment_shift}
                return {"kind": lib.ACTIVATION, "activation": activation}
            case g.Hadamard():
                return {"kind": lib.ROTATE, "rotate": {"block": op.block}}
            case g.TokenRange():
                token_range = op.constants | {"largest_step": MAX_TOKEN_STEP}
                return {"kind": lib.TOKEN_RANGE, "token_range": token_range}
            case _:
                assert_never(op)

    def _softmax(self, op: g.Softmax) -> dict[str, Any]:
        constants = op.constants | {
            "table": self._constant(op.table, np.int32),
            "index_bits": len(op.table).bit_length() - 1,
            "position_bias": ffi.NULL,
        }
        if op.position_bias is not None:
            constants["position_bias"] = self._constant(op.position_bias, np.int32)
            constants["reach"] = op.position_bias.shape[1] // 2
        return constants

    def _linear(self, op: g.Linear) -> dict[str, Any]:
        [x] = self.graph.operands(op)
        product, row_scaled = weight_layout.pack(op, x.format), x.row_scale_peak > 1
        constants = {
            key: self._constant(value, value.dtype) if isinstance(value, np.ndarray) else value
            for key, value in vars(product).items()
        }
        line = weight_layout.fused_requantizer(op, x.format, product, self.graph.rounding)
        if line and not row_scaled:
            for key, values in zip(("slope", "intercept"), line, strict=True):
                constants[key] = self._by_column(values, len(op.weight), np.float64)
        return constants | {"inputs": op.weight.shape[1], "row_scaled": row_scaled}

    def _attention(self, op: g.Operation) -> dict[str, Any]:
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
