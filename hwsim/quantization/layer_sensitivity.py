"""The KL divergence that each layer would cause if it alone were quantized.

To second order, a change d in the logits costs d'Fd / 2, where F is the covariance of the softmax.
That is half the mean square of z'd, for random z whose covariance is F. One backward pass carries
z to every layer, where it meets the error that the layer's real codes make on real inputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain, groupby
from sys import maxsize

import torch
from torch import Tensor

from hwsim import parallel, progress
from hwsim.design.numerics import Rounding
from hwsim.ir.graph import LOGITS
from hwsim.models import network as n
from hwsim.models.forward import Example, Forward, Rows
from hwsim.models.matmul import matmul
from hwsim.quantization.calibration.batches import in_batches
from hwsim.quantization.layers import Layer
from hwsim.quantization.plan import Plan
from hwsim.quantization.qat.quantizers import operand_quantizer
from hwsim.quantization.transforms.vocabulary import without_banned
from hwsim.quantization.weight_scales import by_block

_SEQUENCES_PER_BATCH = 8
# Gradients keep every layer's attention in memory, so a language model's windows are cut to this.
_TOKENS_PER_BATCH = 512
# Each piece of a window counts as a sample of its own, since a few whole windows are too noisy.
_TOKENS_PER_PIECE = 32
_DRAWS = 3


@dataclass(frozen=True)
class _Step:
    """How the float network made one result."""

    node: n.Node
    inputs: list[Tensor]
    rows: Rows
    keys: Rows
    result: Tensor

    def by_piece(self, x: Tensor, piece: int) -> Tensor:
        """`[sequences, pieces]`: the sums over each `piece` tokens of `x`, shaped as the result."""
        by_token = x.sum((1, 3)) if isinstance(self.node, n.Scores) else self.rows.padded(x.sum(1))
        return by_block(by_token, piece).sum(-1)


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
        return self._evaluate(step.node, list(operands), step.rows, step.keys).sub_(step.result)

    def look_up(self, node: n.Gather, indices: Tensor) -> Tensor:
        return self.plan.weights[node.name].real(indices)

    def project(self, node: n.Linear, x: Tensor) -> Tensor:
        weights, offset = self.plan.weights[node.name], self.plan.encodings[node.inputs[0]].offset
        sums = matmul((x - offset) / weights.input_step, weights.integers().T)
        return sums.mul_(weights.step).add_(self.plan.biases[node.name])

    def _operand(self, name: str, x: Tensor) -> Tensor:
        return operand_quantizer(self.plan, name, self.rounding).forward(x)


@parallel.cores()
def layer_sensitivities(
    plans: Sequence[Plan],
    rounding: Rounding,
    layers: Sequence[Layer],
    examples: Sequence[Example],
    banned: Sequence[int],
) -> list[list[float]]:
    """For each plan and layer, nats per row of logits: per token, or per classified text.

    The draws are seeded, so the figures of plans that are measured apart have the same noise.
    """
    found: list[list[float]] = []
    for _, alike in groupby(plans, key=lambda plan: plan.network):
        found += _of_one_network(list(alike), rounding, layers, examples, banned).tolist()
    return found


def _of_one_network(
    plans: Sequence[Plan],
    rounding: Rounding,
    layers: Sequence[Layer],
    examples: Sequence[Example],
    banned: Sequence[int],
) -> Tensor:
    network, generator = plans[0].network, torch.Generator().manual_seed(0)
    piece = maxsize
    if len(network.entry_points) == 1:  # a language model
        piece, size = _TOKENS_PER_PIECE, _TOKENS_PER_BATCH
        examples = [(w[i : i + size],) for (w,) in examples for i in range(0, len(w), size)]
    members = [(*layer.nodes, *layer.tied) for layer in layers]
    ordered = sorted(examples, key=lambda example: len(example[0]))
    squares, rows = torch.zeros(len(plans), len(layers), dtype=torch.float64), 0
    quantized = [_Rounded(plan, rounding) for plan in plans]
    batches = in_batches(ordered, _SEQUENCES_PER_BATCH, _TOKENS_PER_BATCH)
    for batch in progress.track(batches, "sensitivity", "batch"):
        steps, slopes = _slopes(network, batch, banned, list(chain(*members)), generator)
        rows += len(steps[LOGITS].result)
        measure = partial(_squared_effects, steps, slopes, members, piece)
        squares += torch.stack(list(parallel.map(measure, quantized)))
        del steps, slopes, measure  # They would double the memory that the next batch takes.
    return squares / 2 / rows


@torch.no_grad()
def _squared_effects(
    steps: dict[str, _Step],
    slopes: list[dict[str, Tensor]],
    members: Sequence[Sequence[str]],
    piece: int,
    rounded: _Rounded,
) -> Tensor:
    """For each layer, the square of z'd, averaged over the draws and summed over the pieces."""

    def effect(name: str) -> Tensor:
        step, error = steps[name], rounded.error(steps[name])
        return torch.stack([step.by_piece(error * slope[name], piece) for slope in slopes])

    effects = (reduce(torch.add, map(effect, names)) for names in members)
    return torch.stack([each.square().mean(0).sum() for each in effects])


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
    roots, results = probabilities.sqrt(), [forward.steps[name].result for name in names]

    def slopes(noise: Tensor) -> dict[str, Tensor]:
        z = noise.mul_(roots)
        z.addcmul_(probabilities, z.sum(-1, keepdim=True), value=-1)
        gradients = torch.autograd.grad(logits, results, z, retain_graph=True)
        return dict(zip(names, gradients, strict=True))

    draws = (torch.randn(logits.shape, generator=generator) for _ in range(_DRAWS))
    return forward.steps, list(parallel.map(slopes, draws))
