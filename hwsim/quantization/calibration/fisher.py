"""How much an error in each operand matters to the output.

Equal errors do unequal harm: every later token attends to the start token, so clipping its one row
can cost more than rounding all the others. The harm of a small error is its square times the Fisher
information: the mean squared gradient of the log-probability of tokens drawn from the model.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hwsim.ir.graph import CLASSIFY, LOGITS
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


def races(network: n.Network, examples: Sequence[Example], generator: torch.Generator) -> Tensor:
    """A random time for each logit. A token is drawn if its time over its probability is least."""
    rows = len(examples) if CLASSIFY in network.entry_points else sum(len(e[-1]) for e in examples)
    return torch.empty(rows, network.channels[LOGITS]).exponential_(generator=generator)


@torch.enable_grad()
def probe(
    network: n.Network, examples: Sequence[Example], banned: Sequence[int], times: Tensor
) -> dict[str, Probe]:
    """`times` are those of `races`, and are used up."""
    forward = _Tapped(network)
    logits = forward.logits(examples)
    slope = _drawn_slope(logits.detach(), banned, times)
    gradients = torch.autograd.grad(logits, list(forward.operands.values()), slope)
    probes = {}
    for (name, x), gradient in zip(forward.operands.items(), gradients, strict=True):
        squares = gradient.square()
        probes[name] = Probe(x.detach().bfloat16(), squares.sum(1), squares.sum(0))
    return probes


def _drawn_slope(logits: Tensor, banned: Sequence[int], times: Tensor) -> Tensor:
    """The gradient, negated, of the log-probability of a token that is drawn for each row."""
    probabilities = without_banned(logits, banned).softmax(-1)
    drawn = torch.div(probabilities, times, out=times).numpy().argmax(-1)
    # The floor keeps out denormal numbers, which are slow.
    slope = probabilities.clamp_(min=1e-12)
    slope[torch.arange(len(slope)), drawn] -= 1
    slope[:, list(banned)] = 0
    return slope
