"""A plan as a differentiable float computation, whose parameters are the quantizers' bounds.

Every result is rounded as the integer model rounds it, and gradients pass straight through the
rounding. The inner precision of softmax, norms, reciprocals and activation tables is left in float,
and no accumulator wraps.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from hwsim.design import Numerics
from hwsim.models import network as n
from hwsim.models.forward import Forward
from hwsim.quantization.calibration.alignment import with_token_sources
from hwsim.quantization.lowering import lower
from hwsim.quantization.plan import Plan
from hwsim.quantization.qat.quantizers import (
    ActivationQuantizer,
    WeightQuantizer,
    operand_quantizer,
)
from hwsim.quantization.weights import FREE_SCALE_MULTIPLIER_BITS
from hwsim.quantization.widths import is_operand

# Rounding a tensor this wide that enters no product changes nothing that learning could see.
_EFFECTIVELY_FLOAT_BITS = 16


class Emulation(Forward):
    def __init__(self, plan: Plan, numerics: Numerics, fine_tune: bool, device: str) -> None:
        network, tuned = plan.network, numerics.scheme == "tuned"
        free_scales = numerics.multiplier_bits >= FREE_SCALE_MULTIPLIER_BITS
        # Lowering has the last word on the tensors that enter no product.
        _, lowered = lower(plan, numerics)
        tables = network.of_kind(n.Gather)
        offsets = {
            node.name: {"offset": lowered[node.name].offset / node.factor} for node in tables
        }
        super().__init__(network.changed(offsets).to(device), device)
        self.start = plan
        # Softmax's reciprocal is a little small, which decides the ties of power-of-two scales.
        self.context_share = 1 if free_scales else 1 - 2.0 ** (1 - numerics.reciprocal_bits)

        self.activations: dict[str, ActivationQuantizer] = {}
        for name, encoding in plan.encodings.items():
            if is_operand(network, name):
                self.activations[name] = operand_quantizer(
                    plan, name, numerics.rounding, free_scales, not tuned
                )
            elif not free_scales or encoding.format.bits < _EFFECTIVELY_FLOAT_BITS:
                self.activations[name] = ActivationQuantizer(lowered[name], numerics.rounding)

        by_identity: dict[int, WeightQuantizer] = {}
        self.weights: dict[str, WeightQuantizer] = {}
        for name, codes in plan.weights.items():
            node = network.nodes[name]
            matrix = (
                node.weight if isinstance(node, n.Linear) else network.node(name, n.Gather).table
            )
            if id(codes) not in by_identity:
                by_identity[id(codes)] = WeightQuantizer(
                    codes, matrix, tuned, fine_tune, free_scales
                )
            self.weights[name] = by_identity[id(codes)]

        # `tuned` has bounds for each channel, which the datapath holds as gains and biases.
        norms = network.of_kind(n.Norm)
        self.log_gains = {norm.name: _zeros(len(norm.gain), tuned or fine_tune) for norm in norms}
        self.bias_moves = {
            name: _zeros(network.channels[name], tuned or (fine_tune and bool(bias.any())))
            for name, bias in (plan.biases | {norm.name: norm.bias for norm in norms}).items()
        }
        self.state = nn.ModuleList(
            [
                *self.activations.values(),
                *by_identity.values(),
                nn.ParameterList([*self.log_gains.values(), *self.bias_moves.values()]),
            ]
        ).to(device)
        self.biases = {name: bias.to(device) for name, bias in plan.biases.items()}
        self.bias_units = {name: unit.to(device) for name, unit in plan.spreads.items()}

    def look_up(self, node: n.Gather, indices: Tensor) -> Tensor:
        return self.weights[node.name].rows(indices)

    def project(self, node: n.Linear, x: Tensor) -> Tensor:
        source, weights = self.activations[node.inputs[0]], self.weights[node.name]
        bias = weights.round_bias(self._bias(node), source.growth())
        return weights.project(x - source.offset).add_(bias)

    def apply_gain(self, node: n.Norm, x: Tensor) -> Tensor:
        return torch.addcmul(self._bias(node), x, self._gain(node))

    def quantize_output(self, node: n.Node, value: Tensor) -> Tensor:
        if isinstance(node, n.Context):
            value = value * self.context_share
        return self.activations[node.name](value) if node.name in self.activations else value

    @torch.no_grad()
    def plan(self) -> Plan:
        """The plan with the bounds as they now stand."""
        network = self.network
        operands = (name for name in self.activations if is_operand(network, name))
        encodings = self.start.encodings | {
            name: self.activations[name].encoding() for name in operands
        }
        codes = {id(quantizer): quantizer.codes() for quantizer in self.weights.values()}
        for node in network.of_kind(n.Linear):
            # A weight's step is counted in its input's steps, which have moved.
            key, growth = id(self.weights[node.name]), self.activations[node.inputs[0]].growth()
            old = codes[key]
            codes[key] = replace(old, step=old.step * growth, input_step=old.input_step * growth)
        norms = {
            norm.name: {"gain": self._gain(norm).cpu(), "bias": self._bias(norm).cpu()}
            for norm in network.of_kind(n.Norm)
        }
        return replace(
            self.start,
            network=self.start.network.changed(norms),
            encodings=with_token_sources(network, encodings),
            weights={name: codes[id(quantizer)] for name, quantizer in self.weights.items()},
            biases={node.name: self._bias(node).cpu() for node in network.of_kind(n.Linear)},
        )

    def _gain(self, node: n.Norm) -> Tensor:
        return node.gain * self.log_gains[node.name].exp()

    def _bias(self, node: n.Linear | n.Norm) -> Tensor:
        start = self.biases.get(node.name, node.bias)
        return start + self.bias_moves[node.name] * self.bias_units[node.name]


def _zeros(length: int, learned: bool) -> nn.Parameter:
    return nn.Parameter(torch.zeros(length), requires_grad=learned)
