"""An integer graph from a config alone, for costing a model before it is trained.

Its operations, shapes and formats are those that `quantize` would give. A constant costs only its
length and its width, so each is a stand-in, as long and as wide as the quantizer usually makes it.
This needs no PyTorch, so it is quick.
"""

from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, assert_never

import numpy as np

from hwsim.design import Numerics
from hwsim.ir import graph as g
from hwsim.ir.formats import Format
from hwsim.ir.ops.base import Operands, Result
from hwsim.ir.ops.rotary import ANGLE_FRACTION_BITS
from hwsim.models import network as n
from hwsim.models.outline import Outline, model_without_weights
from hwsim.quantization import widths
from hwsim.quantization.recipes import for_model
from hwsim.quantization.transforms import placement

# A wide tensor's values have about this many bits before the binary point.
_INTEGER_BITS = 6
# A range for each token makes the accumulator's step finer by about this many bits.
_TOKEN_RANGE_BITS = 8
_POSITION_BIAS_INTEGER_BITS = 3
# An offset is this many bits narrower than the values that it is taken from.
_HEADROOM_BITS = 1
_WIDEST_BIAS_BITS = 44
_UNSET: Any = None
Scaling = TypeVar("Scaling", bound=g.Scaling)
Requantizing = TypeVar("Requantizing", bound=g.Requantizing)
HeadProduct = TypeVar("HeadProduct", g.Scores, g.Context)


def shape_only_graph(model: str | Path, numerics: Numerics) -> g.Graph:
    """`stand_in_graph` of the model that a config describes."""
    return stand_in_graph(model_without_weights(model), numerics)


def stand_in_graph(model: Outline, numerics: Numerics) -> g.Graph:
    """It reads only the shapes of the model's weights, and its own take no memory."""
    numerics = for_model(numerics, model)
    network = placement.add_ranges(_with_rotations(model.network, numerics), numerics)
    stand_ins = _StandIns(network, numerics)
    entry_points = {
        name: entry.with_ops(map(stand_ins.operation, entry.ops))
        for name, entry in network.entry_points.items()
    }
    return g.Graph(entry_points, numerics.rounding, widths.LOGIT_FRACTION_BITS)


def _with_rotations(network: n.Network, numerics: Numerics) -> n.Network:
    return network.with_stages(
        n.Hadamard(f"{name}_rotate", (name,), block, _UNSET, _UNSET)
        for rotated, block in placement.rotated_tensors(network, numerics).items()
        for name in (rotated, *placement.turned_back(network, rotated))
    )


def _constant(*shape: int, bits: int = 2) -> g.Array:
    """Signed values of this width: ones, unless it says otherwise."""
    value = np.array((1 << min(bits, _WIDEST_BIAS_BITS) - 1) - 1, np.int64)
    return np.ndarray(shape, value.dtype, value, strides=[0] * len(shape))


_NO_BIAS = _constant(1, bits=1)


class _StandIns:
    def __init__(self, network: n.Network, numerics: Numerics) -> None:
        self.network, self.numerics = network, numerics
        self.formats = widths.result_formats(network, numerics)
        self.keys, self.is_tuned = widths.longest_sequence(numerics), numerics.scheme == "tuned"
        self.tied = [table.name for table in widths.tied_tables(network)]
        self.cached = {node.inputs[0] for node in network.of_kind(n.Append)}
        self.results: dict[str, Result] = {}
        self.arrays: dict[Hashable, g.Array] = {}
        self.weight_bits: dict[int, int] = {}

    def operation(self, node: n.Node) -> g.Op:
        x = [self.results[name] for name in node.inputs if name in self.results]
        op = self._build(node, x)
        self.results[op.name] = op.result(x)
        return op

    def _build(self, node: n.Node, x: Operands) -> g.Op:
        numerics, head = self.numerics, (node.name, node.inputs, self._format(node, x))
        unset = _UNSET, _UNSET, _UNSET
        blank = *head, *unset
        match node:
            case n.Gather():
                return self._gather(node)
            case n.Rescale():
                return self._row_by_row(g.Rescale(*blank), x)
            case n.Linear():
                return self._linear(node, head[2], x)
            case n.Scores():
                scores = g.Scores(*head, node.heads, *unset, node.group, cross=node.cross)
                return self._by_head(scores, x)
            case n.Softmax():
                return self._softmax(node)
            case n.Context():
                context = g.Context(*head, node.heads, *unset, node.group, cross=node.cross)
                context = replace(context, passes=numerics.passes, max_keys=self.keys)
                return self._by_head(context, x)
            case n.Append():
                return g.Append(*head)
            case n.First():
                return g.First(*head)
            case n.Rotary():
                shape = min(len(node.table), self.keys), node.table.shape[1]
                return self._row_by_row(g.Rotary(*blank, self._shared(id(node.table), *shape)), x)
            case n.Add():
                return g.Add(*head, 0, 0, 0)
            case n.Multiply():
                return self._row_by_row(g.Multiply(*blank), x)
            case n.Norm():
                return self._norm(node, head[2])
            case n.Activation():
                bits = x[0].format.bits
                knots, shift = widths.table_knots(
                    node.function, _INTEGER_BITS - bits, numerics.activation_table_bits
                )
                table = self._shared((node.function, knots), knots)
                height = widths.tanh_height(x[0].format) if node.function == "tanh" else None
                return self._row_by_row(g.Activation(*blank, table, shift, height), x)
            case n.Hadamard():
                return self._row_by_row(g.Hadamard(*blank, node.block), x)
            case n.TokenRange():
                step_bits = widths.token_step_bits(x[0].format, head[2], numerics)
                return g.TokenRange(*head, 1, 0, 0, numerics.reciprocal_bits, step_bits)
            case n.BlockRange():
                return g.BlockRange(*head, node.block)
            case _:
                assert_never(node)

    def _format(self, node: n.Node, x: Operands) -> Format:
        """The uniform scheme gives a zero point to each signed operand of a static range."""
        if isinstance(node, n.Append | n.First):
            return x[0].format
        code_format = self.formats[node.name]
        is_static = not isinstance(node, widths.RunTimeRange)
        if self.is_tuned or not (is_static and code_format.signed):
            return code_format
        return replace(code_format, zero=int(widths.is_operand(self.network, node.name)))

    def _shared(self, key: Hashable, *shape: int, bits: int = 2) -> g.Array:
        """One array for all the operations that hold it."""
        return self.arrays.setdefault((key, shape), _constant(*shape, bits=bits))

    def _columns(self, count: int, vary: bool = True) -> int:
        """Only the tuned scheme gives a requantizer's constants a value for each column."""
        return count if vary and self.is_tuned else 1

    def _scaled(self, op: Scaling, x: Operands, multipliers: int, shifts: int) -> Scaling:
        widths.usable_multiplier_bits(op.name, op.value_peak(x), self.numerics)
        constants: Any = {"multiplier": _constant(multipliers), "shift": _constant(shifts)}
        return replace(op, **constants)

    def _matrix(self, node: n.Gather | n.Linear, matrix: Any, rows: int) -> tuple[Any, ...]:
        """Its codes and their format, and then its `block_scales`, `block` and `block_scaling`."""
        wanted = widths.weight_bits(self.network, self.numerics, node)
        bits, columns = self.weight_bits.setdefault(id(matrix), wanted), matrix.shape[1]
        codes = self._shared(id(matrix), rows, columns)
        if not (blocks := self.numerics.weight_blocks(bits)):
            return codes, Format(bits), None, None, None
        scales = self._shared((id(matrix), blocks), rows, blocks.per_row(columns))
        return codes, Format(bits), scales, *blocks

    def _gather(self, node: n.Gather) -> g.Gather:
        rows = len(node.table[: widths.table_rows(node, self.numerics)])
        codes, code_format, *blocks = self._matrix(node, node.table, rows)
        steps = self._columns(rows)
        keys = "multiplier", "shift"
        constants: Any = [self._shared((id(node.table), key), steps) for key in keys]
        head = node.name, node.inputs, self.formats[node.name]
        return g.Gather(*head, codes, code_format, *constants, *blocks, separator=node.separator)

    def _linear(self, node: n.Linear, out: Format, x: Operands) -> g.Linear:
        rows = len(node.weight)
        codes, code_format, *blocks = self._matrix(node, node.weight, rows)
        head = node.name, node.inputs, out, _UNSET, _UNSET, _UNSET
        op = g.Linear(*head, codes, code_format, _UNSET, *blocks, has_bias=node.has_bias)
        # A bias is about as large as one product.
        bits = sum(each.bits for each in op.scaled_formats(x)) + 1
        bits += _TOKEN_RANGE_BITS if x[0].row_scale_peak > 1 else 0
        bias = _constant(rows, bits=bits) if node.has_bias or self.is_tuned else _NO_BIAS
        op = replace(op, bias=bias, accumulator_bits=widths.accumulator_bits(op, x, self.numerics))
        op = self._scaled(op, x, self._columns(rows), self._columns(rows))
        if node.name == g.LOGITS and self.tied:
            # The steps of a tied table's rows serve both.
            multiplier = self._shared((id(node.weight), "multiplier"), self._columns(rows))
            return replace(op, multiplier=multiplier)
        return op

    def _by_head(self, op: HeadProduct, x: Operands) -> HeadProduct:
        op = replace(op, accumulator_bits=widths.accumulator_bits(op, x, self.numerics))
        columns = self._columns(op.columns(x))
        return self._scaled(op, x, columns, columns)

    def _softmax(self, node: n.Softmax) -> g.Softmax:
        numerics, out, position_bias = self.numerics, self.formats[node.name], None
        if node.position_bias is not None:
            bits = min(numerics.table_index_bits + _POSITION_BIAS_INTEGER_BITS, numerics.score_bits)
            shape = node.position_bias.shape
            position_bias = self._shared(id(node.position_bias), *shape, bits=bits)
        return g.Softmax(
            node.name,
            node.inputs,
            out,
            table=self._shared(("exponentials", out.bits), 1 << numerics.table_index_bits),
            position_bias=position_bias,
            causal=node.causal,
            fraction_bits=numerics.table_index_bits,
            table_shift=widths.exponential_shift(numerics.exponential_bits, out.bits),
            sum_bits=numerics.softmax_sum_bits(out.bits, self.keys),
            reciprocal_bits=numerics.reciprocal_bits,
        )

    def _norm(self, node: n.Norm, out: Format) -> g.Norm:
        channels, bits = len(node.gain), self.numerics.norm_bits
        bias = _NO_BIAS
        if node.has_bias or self._is_centred(node.name):
            bias = _constant(channels, bits=2 * bits + 3)
        constants = _constant(channels), bias, _constant(channels), node.centred, 1, bits
        return g.Norm(node.name, node.inputs, out, *constants, has_bias=node.has_bias)

    def _row_by_row(self, op: Requantizing, x: Operands) -> Requantizing:
        """Its constants differ by column if it equalizes or centres, or undoes a tied table's."""
        source, channels = self.network.nodes[op.inputs[0]], x[0].channels
        is_embedding = source.name in self.tied
        varies = is_embedding or self._is_equalized(op.name)
        # A rotation, and what it reads, equalize by powers of two.
        near = (self.network.nodes[op.name], *self.network.readers(op.name))
        shifts = varies or any(isinstance(each, n.Hadamard | n.Rotary) for each in near)
        # Keys are centred as they are turned.
        is_keys = op.name in self.cached
        bias = _NO_BIAS
        if self.is_tuned and (is_embedding or is_keys or self._is_centred(op.name)):
            bits = x[0].format.bits + (ANGLE_FRACTION_BITS if is_keys else 0) - _HEADROOM_BITS
            bias = _constant(channels, bits=bits)
        op = replace(op, bias=bias)
        return self._scaled(op, x, self._columns(channels, varies), self._columns(channels, shifts))

    def _is_equalized(self, name: str) -> bool:
        readers = self.network.readers(name)
        return any(isinstance(each, n.Linear | widths.RunTimeRange) for each in readers)

    def _is_centred(self, name: str) -> bool:
        return self.is_tuned and self.formats[name].signed and self._is_equalized(name)
