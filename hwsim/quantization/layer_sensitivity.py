"""The KL divergence that each layer would cause if it alone were quantized.

To second order, a change d in the logits costs d'Fd / 2, where F is the covariance of the softmax.
That is half the mean square of z'd, for random z whose covariance is F. One backward pass carries
z to every layer, where it meets the error that the layer's real codes make on real inputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor

from hwsim import progress
from hwsim.design.numerics import Rounding
from hwsim.models import network as n
from hwsim.models.forward import Example, Forward, Rows
from hwsim.quantization.layers import Layer
from hwsim.quantization.plan import Plan
from hwsim.quantization.qat.quantizers import ActivationQuantizer
from hwsim.quantization.transforms.vocabulary import without_banned

_SENTENCES_PER_BATCH = 8
_DRAWS = 3


@dataclass(frozen=True)
class _Step:
    """How the float network made one result."""

    node: n.Node
    inputs: list[Tensor]
    rows: Rows
    keys: Rows
    result: Tensor

    def by_sentence(self, x: Tensor) -> Tensor:
        """The sums of `x`, which has the result's shape."""
        sums = x.flatten(1).sum(1)
        if isinstance(self.node, n.Scores):
            return sums
        owners = self.rows.present.nonzero()[:, 0]
        return torch.zeros(len(self.rows.present)).index_add_(0, owners, sums)


class _Recorded(Forward):
    def __init__(self, network: n.Network) -> None:
        super().__init__(network)
        self.steps: dict[str, _Step] = {}

    def _evaluate(self, node: n.Node, inputs: list[Tensor], rows: Rows, keys: Rows) -> Tensor:
        result = super()._evaluate(node, inputs, rows, keys).requires_grad_()
        self.steps[node.name] = _Step(node, inputs, rows, keys, result)
        return result


class _Rounded(Forward):
    def __init__(self, plan: Plan, rounding: Rounding) -> None:
        super().__init__(plan.network)
        self.plan, self.rounding = plan, rounding

    def error(self, step: _Step) -> Tensor:
        """The change in a result when its own operands are quantized."""
        operands = map(self._operand, self.network.producers(step.node), step.inputs)
        return self._evaluate(step.node, list(operands), step.rows, step.keys) - step.result

    def look_up(self, node: n.Gather, indices: Tensor) -> Tensor:
        return self.plan.weights[node.name].real(indices)

    def project(self, node: n.Linear, x: Tensor) -> Tensor:
        weights, offset = self.plan.weights[node.name], self.plan.encodings[node.inputs[0]].offset
        sums = ((x - offset) / weights.input_step) @ weights.integers().T
        return sums.mul_(weights.step).add_(self.plan.biases[node.name])

    def _operand(self, name: str, x: Tensor) -> Tensor:
        by_token = isinstance(self.network.nodes[name], n.TokenRange)
        encoding = self.plan.encodings[name]
        return ActivationQuantizer(encoding, self.rounding, by_token, False, False).forward(x)


@torch.no_grad()
def layer_sensitivities(
    plans: Sequence[Plan],
    rounding: Rounding,
    layers: Sequence[Layer],
    examples: Sequence[Example],
    banned: Sequence[int],
) -> list[list[float]]:
    """For each plan and layer, nats a token. The plans must be of one network.

    The draws are seeded, so the figures of plans that are measured apart have the same noise.
    """
    generator = torch.Generator().manual_seed(0)
    members = [(*layer.nodes, *layer.tied) for layer in layers]
    ordered = sorted(examples, key=lambda example: len(example[0]))
    squares = torch.zeros(len(plans), len(layers), dtype=torch.float64)
    for start in progress.track(
        range(0, len(ordered), _SENTENCES_PER_BATCH), "sensitivity", "batch"
    ):
        batch = ordered[start : start + _SENTENCES_PER_BATCH]
        steps, slopes = _slopes(plans[0].network, batch, banned, list(chain(*members)), generator)
        for plan, sums in zip(plans, squares, strict=True):
            rounded = _Rounded(plan, rounding)
            for index, names in enumerate(members):
                effects = torch.zeros(_DRAWS, len(batch))
                for name in names:
                    error = rounded.error(steps[name])
                    for effect, slope in zip(effects, slopes, strict=True):
                        effect += steps[name].by_sentence(error * slope[name])
                sums[index] += effects.square().mean(0).sum()
    tokens = sum(len(target) for _, target in examples)
    return (squares / 2 / tokens).tolist()


@torch.enable_grad()
def _slopes(
    network: n.Network,
    batch: Sequence[Example],
    banned: Sequence[int],
    names: Sequence[str],
    generator: torch.Generator,
) -> tuple[dict[str, _Step], list[dict[str, Tensor]]]:
    """The float run, and for each draw of z, the gradient of z'logits at each named result."""
    forward = _Recorded(network)
    logits = without_banned(forward.logits(batch), banned)
    # The floor keeps out denormal numbers, which are slow.
    probabilities = logits.detach().softmax(-1).clamp_(min=1e-12)
    results, slopes = [forward.steps[name].result for name in names], []
    for _ in range(_DRAWS):
        z = torch.randn(logits.shape, generator=generator).mul_(probabilities.sqrt())
        z -= probabilities * z.sum(-1, keepdim=True)
        gradients = torch.autograd.grad(logits, results, z, retain_graph=True)
        slopes.append(dict(zip(names, gradients, strict=True)))
    return forward.steps, slopes
