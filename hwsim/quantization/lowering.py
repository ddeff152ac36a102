"""Turns a plan into the integer graph."""

import math
from dataclasses import replace
from typing import Any, TypeVar, assert_never

import numpy as np
import torch
from torch import Tensor

from hwsim.cache import fingerprint
from hwsim.design import Numerics
from hwsim.design.blocks import BlockScaling
from hwsim.errors import InputError
from hwsim.ir import graph as g
from hwsim.ir.formats import MAX_SHIFT, Format
from hwsim.ir.ops.base import Operands, Result
from hwsim.ir.ops.rotary import ANGLE_FRACTION_BITS
from hwsim.ir.validity import check_graph
from hwsim.models import network as n
from hwsim.quantization import lookup_tables, widths
from hwsim.quantization.calibration.ranges import LN2
from hwsim.quantization.fixed_point import at_least, multiplier_and_shift, power_of_two_at_least
from hwsim.quantization.plan import Encoding, Plan, WeightCodes
from hwsim.quantization.widths import by_query_head, longest_sequence, tied_tables

_NORM_BIAS_BITS = 46
# A table of zeros sets no step, so its rows come out at most this much finer than was planned.
_FINEST_GATHER_SHARE = 2.0**-10
_UNSET: Any = None
# The fields that every operation begins with: its name, inputs and output format.
Head = tuple[str, tuple[str, ...], Format]
Scaling = TypeVar("Scaling", bound=g.Scaling)
Product = TypeVar("Product", g.Linear, g.Scores, g.Context)


def lower(plan: Plan, numerics: Numerics) -> tuple[g.Graph, dict[str, Encoding]]:
    """The graph, and what the codes of each of its results stand for."""
    lowering = _Lowering(plan, numerics)
    entry_points = {
        name: entry.with_ops(map(lowering.lower, entry.ops))
        for name, entry in plan.network.entry_points.items()
    }
    fraction_bits = -_exponent(lowering.encodings[g.LOGITS].step / LN2)
    graph = g.Graph(entry_points, numerics.rounding, fraction_bits)
    check_graph(graph)
    return graph, lowering.encodings


def _exponent(power_of_two: Tensor) -> int:
    return round(math.log2(float(power_of_two.flatten()[0])))


def _gathered(op: g.Gather, index: int) -> Tensor:
    """The codes that `op` gives for one row, rounded half up."""
    ratios = np.broadcast_to(op.multiplier / 2.0 ** op.shift.astype(int), len(op.table))
    (row,) = op.matrix.integers(slice(index, index + 1))
    return torch.tensor(np.floor(row * ratios[index] + 0.5)).float()


class _Lowering:
    def __init__(self, plan: Plan, numerics: Numerics) -> None:
        self.plan, self.network, self.numerics = plan, plan.network, numerics
        self.encodings = dict(plan.encodings)
        self.results: dict[str, Result] = {}
        self.arrays: dict[Any, g.Array] = {}
        self.keys = longest_sequence(numerics)

    def lower(self, node: n.Node) -> g.Op:
        inputs = [self.encodings[name] for name in node.inputs if name in self.encodings]
        if isinstance(node, n.Append | n.First):
            self.encodings[node.name] = inputs[0]
        head = (node.name, node.inputs, self.encodings[node.name].format)
        op = self._build(node, head, inputs)
        self.results[op.name] = op.result(self._operands(op))
        return op

    def _build(self, node: n.Node, head: Head, inputs: list[Encoding]) -> g.Op:
        if isinstance(node, n.Gather):
            return self._gather(node, head)
        blank, x, y = (*head, _UNSET, _UNSET, _UNSET), inputs[0], inputs[-1]
        match node:
            case n.Rescale():
                return self._scaled(g.Rescale(*blank), x.step, x.offset)
            case n.Linear():
                w = self.plan.weights[node.name]
                codes, blocks = self._shared(w.codes), self._blocks(w)
                linear = g.Linear(*blank, codes, w.format, _UNSET, *blocks, has_bias=node.has_bias)
                step = w.step * 2.0 ** _exponent(x.step / w.input_step)  # if x was coarsened
                return self._scaled(self._accumulating(linear), step, self.plan.biases[node.name])
            case n.Scores():
                scores = g.Scores(
                    *head, node.heads, _UNSET, _UNSET, _UNSET, node.group, cross=node.cross
                )
                width = self.network.channels[node.inputs[0]] // node.heads
                step = (x.step * by_query_head(y.step, node))[::width] * node.factor
                return self._scaled(self._accumulating(scores), step)
            case n.Softmax():
                return self._softmax(node, head, x)
            case n.Context():
                return self._context(node, head, y)
            case n.Append():
                return g.Append(*head)
            case n.First():
                return g.First(*head)
            case n.Rotary():
                step = x.step * node.after / 2**ANGLE_FRACTION_BITS
                return self._scaled(g.Rotary(*blank, self._angles(node)), step, node.offset)
            case n.Add():
                exponents = [_exponent(e.step) for e in (x, y, self.encodings[node.name])]
                return g.Add(*head, *(exponent - min(exponents) for exponent in exponents))
            case n.Multiply():
                return self._scaled(g.Multiply(*blank), x.step * y.step)
            case n.Norm():
                return self._norm(node, head, x)
            case n.Activation():
                return self._activation(node, head, x)
            case n.Hadamard():
                step = x.step * node.before * node.after / node.block**0.5
                return self._scaled(g.Hadamard(*blank, node.block), step)
            case n.TokenRange():
                return self._token_range(node, head, x)
            case n.BlockRange():
                self.encodings[node.name] = replace(self.encodings[node.name], step=x.step)
                return g.BlockRange(*head, node.block)
            case _:
                assert_never(node)

    def _operands(self, op: g.Operation) -> Operands:
        return [self.results[name] for name in op.inputs if name in self.results]

    def _accumulating(self, op: Product) -> Product:
        """Fill in the accumulator's width."""
        bits = widths.accumulator_bits(op, self._operands(op), self.numerics)
        return replace(op, accumulator_bits=bits)

    def _scaled(self, op: Scaling, step: Tensor, bias: Tensor | float = 0.0) -> Scaling:
        """Fill in the requantizer, for a value whose real worth is `value * step + bias`."""
        out = self.encodings[op.name]
        biases = ((bias - out.offset.double()) / step).round()
        peak = op.value_peak(self._operands(op)) + int(biases.abs().max())
        bits = widths.usable_multiplier_bits(op.name, peak, self.numerics)
        ratio = step.double() / out.step
        ratio = ratio / self._coarsen(op.name, ratio, bits)
        multiplier, shift = map(self._by_column, multiplier_and_shift(ratio, bits))
        constants: Any = {"multiplier": multiplier, "shift": shift}
        if isinstance(op, g.Requantizing):
            constants["bias"] = self._by_column(biases)
        return replace(op, **constants)

    def _coarsen(self, name: str, ratio: Tensor, bits: int) -> float:
        """A requantizer never shifts left, so a result may have to take a coarser step."""
        factor = max(float(power_of_two_at_least(ratio.max() / ((1 << bits) - 1))), 1.0)
        encoding = self.encodings[name]
        in_exponent = name == g.LOGITS or isinstance(self.network.nodes[name], n.Scores)
        if in_exponent and factor > 2.0 ** -_exponent(encoding.step / LN2):
            raise InputError(f"{name} is too coarse for its multiplier: raise multiplier_bits")
        self.encodings[name] = replace(encoding, step=encoding.step * factor)
        return factor

    def _gather(self, node: n.Gather, head: Head) -> g.Gather:
        table, out = self.plan.weights[node.name], self.encodings[node.name]
        # The rows' steps were chosen as exact multiples of this unit.
        unit = LN2 if node in tied_tables(self.network) else 1 / node.factor
        rows = widths.table_rows(node, self.numerics)
        codes, blocks = self._shared(table.codes, rows), self._blocks(table, rows)
        op = g.Gather(*head, codes, table.format, _UNSET, _UNSET, *blocks, separator=node.separator)
        finest = table.step.max() * op.matrix.peak / out.format.highest
        planned = out.step.max() * table.input_step.min() / node.factor
        finest = finest.clamp(min=_FINEST_GATHER_SHARE * planned)
        step = unit * power_of_two_at_least(finest.reshape(1) / unit)
        self.encodings[node.name] = replace(out, step=step)
        op = self._scaled(op, table.step[:rows])
        out = self.encodings[node.name]
        step = out.step * node.factor / table.input_step
        token = self.plan.zero_token
        if token is not None and node in tied_tables(self.network):
            # The offset takes up this row's rounding error.
            row = (node.table[token] + node.offset) * node.factor
            offset = (row / step).round() - _gathered(op, token)
        else:
            offset = (node.offset * node.factor / step).round()
        self.encodings[node.name] = replace(out, step=step, offset=offset * step)
        return op

    def _softmax(self, node: n.Softmax, head: Head, scores: Encoding) -> g.Softmax:
        numerics, bits = self.numerics, self.encodings[node.name].format.bits
        table, table_shift = lookup_tables.exponentials(
            numerics.table_index_bits, numerics.exponential_bits, bits
        )
        position_bias = None
        if node.position_bias is not None:
            codes = (node.position_bias / scores.step).round()
            position_bias = self._array(codes.clamp(scores.format.lowest, scores.format.highest))
        return g.Softmax(
            *head,
            table=self._array(table),
            position_bias=position_bias,
            causal=node.causal,
            fraction_bits=-_exponent(scores.step / LN2),
            table_shift=table_shift,
            sum_bits=numerics.softmax_sum_bits(bits, self.keys),
            reciprocal_bits=numerics.reciprocal_bits,
        )

    def _context(self, node: n.Context, head: Head, values: Encoding) -> g.Context:
        sizing: Any = {"passes": self.numerics.passes, "max_keys": self.keys}
        context = g.Context(
            *head, node.heads, _UNSET, _UNSET, _UNSET, node.group, cross=node.cross, **sizing
        )
        return self._scaled(self._accumulating(context), by_query_head(values.step, node))

    def _activation(self, node: n.Activation, head: Head, x: Encoding) -> g.Activation:
        exponent, index_bits = _exponent(x.step), self.numerics.activation_table_bits
        if node.function == "tanh":
            height = widths.tanh_height(x.format)
            table, shift = lookup_tables.tanh_residual_table(height, exponent, index_bits)
            unit = torch.tensor([1 / height])
        else:
            table, shift = lookup_tables.relu_residual_table(node.function, exponent, index_bits)
            height, unit = None, x.step
        op = g.Activation(*head, _UNSET, _UNSET, _UNSET, self._array(table), shift, height)
        return self._scaled(op, unit)

    def _norm(self, node: n.Norm, head: Head, x: Encoding) -> g.Norm:
        out, bits, channels = self.encodings[node.name], self.numerics.norm_bits, len(node.gain)
        ratio = node.gain.double() * channels**0.5 / 2 ** (bits + 4) / out.step
        bias = (node.bias.double() - out.offset) / out.step
        max_shift = (_NORM_BIAS_BITS - torch.frexp(bias).exponent.long()).clamp(max=MAX_SHIFT)
        gain, shift = multiplier_and_shift(ratio, bits, max_shift)
        return g.Norm(
            *head,
            gain=self._by_column(gain),
            bias=self._by_column((bias * 2.0 ** shift.double()).round()),
            shift=self._by_column(shift),
            centred=node.centred,
            epsilon=max(1, round(node.epsilon * channels / float(x.step) ** 2)),
            norm_bits=bits,
            has_bias=node.has_bias,
        )

    def _token_range(self, node: n.TokenRange, head: Head, x: Encoding) -> g.TokenRange:
        out = self.encodings[node.name]
        code_shift = max(_exponent(out.step / x.step), 0)
        self.encodings[node.name] = replace(out, step=x.step * 2**code_shift)
        ratio = torch.tensor(out.coverage / out.format.highest / 2**code_shift)
        bits = self.numerics.multiplier_bits
        multiplier, shift = map(int, multiplier_and_shift(at_least(ratio, bits), bits))
        sizes = self.numerics.reciprocal_bits, out.most_steps.bit_length()
        return g.TokenRange(*head, multiplier, shift, code_shift, *sizes)

    def _angles(self, node: n.Rotary) -> g.Array:
        if id(node.table) not in self.arrays:
            table = (node.table[: self.keys] * 2**ANGLE_FRACTION_BITS).round()
            self.arrays[id(node.table)] = self._array(table)
        return self.arrays[id(node.table)]

    def _shared(self, stored: Tensor, rows: int | None = None) -> g.Array:
        """The first rows of a matrix, as one array for all the operations that hold it."""
        return self.arrays.setdefault((id(stored), rows), stored.numpy()[:rows])

    def _blocks(
        self, matrix: WeightCodes, rows: int | None = None
    ) -> tuple[g.Array | None, int | None, BlockScaling | None]:
        """An operation's `block_scales`, `block` and `block_scaling`."""
        if matrix.blocks is None or matrix.block_scales is None:
            return None, None, None
        return self._shared(matrix.block_scales, rows), *matrix.blocks

    def _by_column(self, values: Tensor) -> g.Array:
        if (values == values[0]).all():
            values = values[:1]
        return self._array(values)

    def _array(self, values: Tensor) -> g.Array:
        """The values in the narrowest type that holds them. Equal arrays are stored once."""
        peak = int(values.abs().max())
        storage = next(
            t for t in (np.int8, np.int16, np.int32, np.int64) if peak <= np.iinfo(t).max
        )
        array = np.ascontiguousarray(values.numpy().astype(storage))
        return self.arrays.setdefault(fingerprint(array), array)
