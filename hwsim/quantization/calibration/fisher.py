"""How much an error in each operand matters to the output.

Equal errors do unequal harm: every later token attends to the start token, so clipping its one row
can cost more than rounding all the others. The harm of a small error is its square times the Fisher
information: the mean squared gradient of the log-probability of tokens drawn from the model.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from hwsim.models import network as n
from hwsim.models.forward import Example, Forward
from hwsim.quantization.transforms.vocabulary import without_banned
from hwsim.quantization.widths import is_operand


@dataclass(frozen=True)
class Probe:
    """Rows of an operand, and the squared gradients there, summed by row and by channel."""

    sample: Tensor
    by_row: Tensor
    by_channel: Tensor


class _Tapped(Forward):
    def __init__(self, network: n.Network) -> None:
        super().__init__(network)
        self.operands: dict[str, Tensor] = {}

    def quantize_output(self, node: n.Node, value: Tensor) -> Tensor:
        if is_operand(self.network, node.name) and not isinstance(node, n.Softmax):
            self.operands[node.name] = value.requires_grad_()
        return value


@torch.no_grad()
def sample(network: n.Network, examples: Sequence[Example]) -> dict[str, Probe]:
    """As `probe`, but in a third of the time, with every error taken to matter alike."""
    forward = _Tapped(network)
    forward.logits(examples)
    return {
        name: Probe(x.detach().bfloat16(), torch.ones(len(x)), torch.ones(x.shape[1]))
        for name, x in forward.operands.items()
    }


@torch.enable_grad()
def probe(
    network: n.Network,
    examples: Sequence[Example],
    banned: Sequence[int],
    generator: torch.Generator,
) -> dict[str, Probe]:
    forward = _Tapped(network)
    logits = without_banned(forward.logits(examples), banned)
    probabilities = logits.detach().softmax(-1)
    drawn = torch.multinomial(probabilities, 1, generator=generator)[:, 0]
    # This is the log-probability's gradient. Its floor keeps out denormal numbers, which are slow.
    slope = functional.one_hot(drawn, logits.shape[1]) - probabilities.clamp(min=1e-12)
    gradients = torch.autograd.grad(logits, list(forward.operands.values()), slope)
    return {
        name: Probe(x.detach().bfloat16(), gradient.square().sum(1), gradient.square().sum(0))
        for (name, x), gradient in zip(forward.operands.items(), gradients, strict=True)
    }
