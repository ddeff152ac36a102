"""Each operation's constants, as the structures of native/kernels.h."""

from dataclasses import asdict
from typing import Any, TypeVar, assert_never

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hwsim.backends.fast import weight_layout
from hwsim.backends.fast.binding import ffi, lib, padded, pointer
from hwsim.backends.fast.memory import Slabs, aligned, aligned_copy
from hwsim.ir import graph as g
from hwsim.ir.formats import Array, Format, peak_of

Structure = dict[str, Any]
T = TypeVar("T")

_WORD_LIMIT = 1 << 31
# What `load_totals` of native/requantizer.h can turn into a double.
_REAL_LIMIT = 1 << 51
# A table of this many entries is read where the checkpoint has it.
_LARGE_TABLE = 1 << 20


def storage(code_format: Format) -> np.dtype[Any]:
    """The narrowest type that holds the codes less their zero point."""
    types = (np.int8, np.int16, np.int32)
    return np.dtype(next(t for t in types if weight_layout.fits(code_format.span, t)))


class Structures:
    """C structures hold bare addresses, so what they point to lives as long as this does."""

    def __init__(self, graph: g.Graph) -> None:
        self._graph = graph
        self._kept: list[Any] = []
        self._slabs = Slabs()

    def keep(self, value: T) -> T:
        self._kept.append(value)
        return value

    def before(self, op: g.Context) -> tuple[g.Scores, g.Softmax]:
        softmax = self._graph.ops[op.inputs[0]]
        scores = self._graph.ops[softmax.inputs[0]]
        assert isinstance(scores, g.Scores)
        assert isinstance(softmax, g.Softmax)
        return scores, softmax

    def operation(self, op: g.Op) -> Structure:
        """An `Op`, but for its buffers."""
        common = {"channels": self._graph.channels[op.name], "requantizer": self._requantizer(op)}
        kind, members = self._kind(op)
        return common | {"kind": getattr(lib, kind.upper())} | ({kind: members} if members else {})

    def cache(self, reader: g.HeadProduct) -> Structure:
        _, cached = self._graph.operands(reader)
        return {
            "sequence": lib.SOURCE if reader.cross else lib.OWN,
            "element_bytes": storage(cached.format).itemsize,
            "heads": reader.kv_heads,
            "width": cached.channels // reader.kv_heads,
        }

    def _kind(self, op: g.Op) -> tuple[str, Structure | None]:
        """The name of a `Kind`, and the member of that name if there is one."""
        formats = self._graph.input_formats(op)
        match op:
            case g.Gather():
                return op.kind, self._gather(op)
            case g.Rescale() | g.Multiply() | g.First():
                return op.kind, None
            case g.Linear():
                return op.kind, self._linear(op)
            case g.Append() | g.Scores() | g.Softmax():
                raise AssertionError("it is made with its cache or its context")
            case g.Rotary():
                return op.kind, {"table": self._array(op.table), "width": op.table.shape[1]}
            case g.Context():
                return "attend", self._attention(op)
            case g.Add():
                return op.kind, {"left_shift": op.left_shift, "right_shift": op.right_shift}
            case g.Norm():
                gain = self._by_column(op.gain, self._graph.channels[op.name], np.int32)
                norm = {"epsilon": op.epsilon, "centred": op.centred, "norm_bits": op.norm_bits}
                return op.kind, norm | {"gain": gain}
            case g.Activation():
                return op.kind, self._activation(op)
            case g.Hadamard():
                narrow = formats[0].peak * op.block < _WORD_LIMIT
                return op.kind, {"block": op.block, "narrow": narrow}
            case g.TokenRange():
                return op.kind, op.constants | {"step_bits": op.step_bits}
            case g.BlockRange():
                limits = {"code_bits": op.out.bits - 1, "max_exponent": op.max_exponent(formats[0])}
                return op.kind, limits | {"block": op.block}
            case _:
                assert_never(op)

    def _requantizer(self, op: g.Op) -> Structure:
        lowest, highest = op.out.span
        structure = {"lowest": lowest, "highest": highest}
        if not isinstance(op, g.Scaling | g.Add | g.Norm):
            return structure
        operands, constants = self._graph.operands(op), {"bias": 0, "multiplier": 1} | op.constants
        by_column = {key: np.asarray(constants[key]) for key in ("bias", "multiplier", "shift")}
        columns = op.columns(operands)
        for key, values in by_column.items():
            structure[key] = self._by_column(values, columns, np.int64)
        if isinstance(op, g.Scaling):
            peak = op.value_peak(operands) + peak_of(by_column["bias"])
        elif isinstance(op, g.Norm):
            peak = (peak_of(op.gain) << op.norm_bits + 5) + peak_of(op.bias)
        else:
            peak = op.largest_intermediate(operands)
        if peak < _REAL_LIMIT:
            slope = by_column["multiplier"] / 2.0 ** by_column["shift"].astype(int)
            structure["real_bias"] = self._by_column(by_column["bias"], columns, np.float64)
            structure["slope"] = self._by_column(slope, columns, np.float64)
        return structure

    def _gather(self, op: g.Gather) -> Structure:
        table_format = op.matrix.scaled_format
        dtype = storage(Format(table_format.bits, table_format.signed))
        return {
            "table": self._array(weight_layout.scaled_codes(op.matrix), dtype),
            "element_bytes": dtype.itemsize,
            "zero": table_format.zero,
            "index": getattr(lib, op.inputs[0].upper()),
        }

    def _linear(self, op: g.Linear) -> Structure:
        [x] = self._graph.operands(op)
        product = weight_layout.pack(op.matrix, x, self._slabs)
        limits = product.square_limits
        return vars(product) | {
            "weights": pointer(self.keep(product.weights)),
            "square_limits": ffi.NULL if limits is None else self._array(limits),
            "sums": self._summation(op, product.sums),
            "inputs": x.channels,
            "row_scaled": x.row_scale_peak > 1,
        }

    def _attention(self, op: g.Context) -> Structure:
        scores, softmax = self.before(op)
        queries, _ = self._graph.input_formats(scores)
        product = self._head_product(scores)
        keys, wraps = product["cache"], product["sums"]["wrap_bits"]
        suits_bytes = weight_layout.suits_bytes(queries, Format(8), keys["width"])
        return {
            "heads": op.heads,
            "scores": product,
            "byte_scores": suits_bytes and keys["element_bytes"] == 1 and not wraps,
            "score_requantizer": self._requantizer(scores),
            "softmax": self._softmax(softmax),
            "context": self._head_product(op),
        }

    def _head_product(self, op: g.HeadProduct) -> Structure:
        left, right = self._graph.input_formats(op)
        sums = self._summation(op, weight_layout.run_time_summation(left, right))
        return {"cache": self.cache(op), "peak": right.peak, "sums": sums}

    def _summation(self, op: g.Product, sums: weight_layout.Summation) -> Structure:
        enough = op.worst_case_bits(self._graph.operands(op), self._graph.max_tokens)
        wrap_bits = op.accumulator_bits if op.accumulator_bits < enough else 0
        return asdict(sums) | {"wrap_bits": wrap_bits}

    def _softmax(self, op: g.Softmax) -> Structure:
        # A probability this many octaves below the largest is under a half, and so rounds to 0.
        octaves = peak_of(op.table).bit_length() + 1 - op.table_shift
        constants = op.constants | {
            "table": self._array(op.table),
            "index_bits": len(op.table).bit_length() - 1,
            "position_bias": ffi.NULL,
            "horizon": min(max(octaves, 1) << op.fraction_bits, _WORD_LIMIT // 2),
        }
        if op.position_bias is not None:
            constants["position_bias"] = self._array(op.position_bias)
            constants["reach"] = op.position_bias.shape[1] // 2
        return constants

    def _activation(self, op: g.Activation) -> Structure:
        steepest = peak_of(np.diff(op.table.astype(np.int64)))
        return {
            "table": self._array(op.table),
            "segments": len(op.table) - 1,
            "segment_shift": op.segment_shift,
            "reach": min(len(op.table) - 1 << op.segment_shift, _WORD_LIMIT - 1),
            "odd": op.height is not None,
            "height": op.height or 0,
            # Rounding takes two more bits.
            "narrow": steepest << op.segment_shift + 2 < _WORD_LIMIT,
        }

    def _by_column(self, values: ArrayLike, columns: int, dtype: DTypeLike) -> Any:
        spread = aligned((padded(columns),), dtype)
        spread[:columns], spread[columns:] = values, 0
        return pointer(self.keep(spread))

    def _array(self, values: Array, dtype: DTypeLike = np.int32) -> Any:
        place = aligned_copy if values.size < _LARGE_TABLE else np.ascontiguousarray
        return pointer(self.keep(place(values, dtype)))
