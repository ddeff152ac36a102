"""Turns a plan into the integer graph."""

import math
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from hwsim.cache import fingerprint
from hwsim.design import Numerics
from hwsim.design.limits import MAX_TOKENS
from hwsim.errors import InputError
from hwsim.ir import graph as g
from hwsim.ir.formats import MAX_SHIFT, Format, dot_product_bits
from hwsim.ir.validity import check_graph, value_peak
from hwsim.models import network as n
from hwsim.quantization import lookup_tables
from hwsim.quantization.calibration.ranges import LN2
from hwsim.quantization.fixed_point import (
    at_least,
    multiplier_and_shift,
    multiplier_room,
    power_of_two_at_least,
)
from hwsim.quantization.plan import Encoding, Plan
from hwsim.quantization.widths import tied_tables

_NORM_BIAS_BITS = 46
# A table of zeros sets no step, so its rows come out at most this much finer than was planned.
_FINEST_GATHER_SHARE = 2.0**-10
_UNSET: Any = None
# The fields that every operation begins with: its name, inputs and output format.
Head = tuple[str, tuple[str, ...], Format]
Scaling = TypeVar("Scaling", bound=g.Requantizing | g.Gather | g.HeadProduct)


def lower(plan: Plan, numerics: Numerics) -> tuple[g.Graph, dict[str, Encoding]]:
    """The graph, and what the codes of each of its results stand for."""
    lowering = _Lowering(plan, numerics)
    encode = tuple(map(lowering.lower, plan.network.encode))
    decode_step = tuple(map(lowering.lower, plan.network.decode_step))
    fraction_bits = -_exponent(lowering.encodings[g.LOGITS].step / LN2)
    graph = g.Graph(encode, decode_step, numerics.rounding, fraction_bits)
    check_graph(graph)
    return graph, lowering.encodings


def _exponent(power_of_two: Tensor) -> int:
    return round(math.log2(float(power_of_two.flatten()[0])))


def _gathered(op: g.Gather, index: int) -> Tensor:
    """The codes that `op` gives for one row, rounded half up."""
    ratios = np.broadcast_to(op.multiplier / 2.0 ** op.shift.astype(int), len(op.table))
    centred = op.table[index].astype(int) - op.table_format.zero
    return torch.tensor(np.floor(centred * ratios[index] + 0.5)).float()


class _Lowering:
    def __init__(self, plan: Plan, numerics: Numerics) -> None:
        self.plan, self.network, self.numerics = plan, plan.network, numerics
        self.encodings = dict(plan.encodings)
        self.ops: dict[str, g.Op] = {}
        self.arrays: dict[Any, g.Array] = {}

    def lower(self, node: n.Node) -> g.Op:
        inputs = [self.encodings[name] for name in node.inputs if name in self.encodings]
        if isinstance(node, n.Append):
            self.encodings[node.name] = inputs[0]
        head = (node.name, node.inputs, self.encodings[node.name].format)
        self.ops[node.name] = self._build(node, head, inputs)
        return self.ops[node.name]

    def _build(self, node: n.Node, head: Head, inputs: list[Encoding]) -> g.Op:
        blank = (*head, _UNSET, _UNSET, _UNSET)
        match node, inputs:
            case n.Gather(), _:
                return self._gather(node, head)
            case n.Rescale(), [x]:
                return self._scaled(g.Rescale(*blank), x.step, x.offset)
            case n.Linear(), [x]:
                w = self.plan.weights[node.name]
                bits = self._accumulator_bits(x, w, w.codes.shape[1])
                op = g.Linear(*blank, self._codes(node.name), w.format, bits)
                step = w.step * 2.0 ** _exponent(x.step / w.input_step)  # if x was coarsened
                return self._scaled(op, step, self.plan.biases[node.name])
            case n.Scores(), [q, k]:
                width = self.network.channels[node.inputs[0]] // node.heads
                bits = self._accumulator_bits(q, k, width)
                step = (q.step * k.step)[::width] * node.factor
                return self._scaled(g.Scores(*head, node.heads, bits, _UNSET, _UNSET), step)
            case n.Softmax(), [scores]:
                return self._softmax(node, head, scores)
            case n.Context(), [p, v]:
                bits = self._accumulator_bits(p, v, MAX_TOKENS)
                return self._scaled(g.Context(*head, node.heads, bits, _UNSET, _UNSET), v.step)
            case n.Add(), [a, b]:
                exponents = [_exponent(e.step) for e in (a, b, self.encodings[node.name])]
                return g.Add(*head, *(exponent - min(exponents) for exponent in exponents))
            case n.Multiply(), [a, b]:
                return self._scaled(g.Multiply(*blank), a.step * b.step)
            case n.Norm(), [x]:
                return self._norm(node, head, x)
            case n.Activation(), [x]:
                index_bits = self.numerics.activation_table_bits
                table, shift = lookup_tables.relu_residual_table(
                    node.function, _exponent(x.step), index_bits
                )
                return self._scaled(g.Activation(*blank, self._array(table), shift), x.step)
            case n.Hadamard(), [x]:
                step = x.step * node.before * node.after / node.block**0.5
                return self._scaled(g.Hadamard(*blank, node.block), step)
            case n.TokenRange(), [x]:
                return self._token_range(node, head, x)
        return g.Append(*head)

    def _accumulator_bits(self, left: Any, right: Any, length: int) -> int:
        return self.numerics.accumulator_bits or dot_product_bits(left.format, right.format, length)

    def _scaled(self, op: Scaling, step: Tensor, bias: Tensor | float = 0.0) -> Scaling:
        """Fill in the requantizer, for a value whose real worth is `value * step + bias`."""
        out = self.encodings[op.name]
        biases = ((bias - out.offset.double()) / step).round()
        peak = value_peak(op, self.ops) + int(biases.abs().max())
        bits = multiplier_room(peak, self.numerics.multiplier_bits)
        if bits < 1:
            raise InputError(f"{op.name} needs over 63 bits: lower accumulator_bits")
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
        finest = table.step.max() * table.format.peak / out.format.highest
        planned = out.step.max() * table.input_step.min() / node.factor
        finest = finest.clamp(min=_FINEST_GATHER_SHARE * planned)
        step = unit * power_of_two_at_least(finest.reshape(1) / unit)
        self.encodings[node.name] = replace(out, step=step)
        op = g.Gather(*head, self._codes(node.name), table.format, _UNSET, _UNSET)
        op = self._scaled(op, table.step)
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
            sum_bits=numerics.softmax_sum_bits(bits),
            reciprocal_bits=numerics.reciprocal_bits,
        )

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
        )

    def _token_range(self, node: n.TokenRange, head: Head, x: Encoding) -> g.TokenRange:
        out = self.encodings[node.name]
        code_shift = max(_exponent(out.step / x.step), 0)
        self.encodings[node.name] = replace(out, step=x.step * 2**code_shift)
        ratio = torch.tensor(out.coverage / out.format.highest / 2**code_shift)
        bits = self.numerics.multiplier_bits
        multiplier, shift = map(int, multiplier_and_shift(at_least(ratio, bits), bits))
        return g.TokenRange(*head, multiplier, shift, code_shift, self.numerics.reciprocal_bits)

    def _codes(self, name: str) -> g.Array:
        codes = self.plan.weights[name].codes
        return self.arrays.setdefault(id(codes), codes.numpy())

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
