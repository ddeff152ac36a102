"""Runs a float network on a batch of sentence pairs, under teacher forcing."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import assert_never

import torch
from torch import Tensor
from torch.nn import functional

from hwsim.ir.graph import LOGITS, TOKENS
from hwsim.models import network as n

# The tokens that each entry point reads: a source's, and the decoder's input.
Example = tuple[list[int], list[int]]


class Rows:
    """The tokens of several sentences, end to end. Only attention sees them padded."""

    def __init__(self, sentences: Sequence[Sequence[int]], device: str) -> None:
        lengths = torch.tensor([len(sentence) for sentence in sentences], device=device)
        self.tokens = torch.tensor([t for sentence in sentences for t in sentence], device=device)
        self.present = torch.arange(int(lengths.max()), device=device) < lengths[:, None]
        self.positions = self.present.nonzero()[:, 1]

    def by_head(self, x: Tensor, heads: int) -> Tensor:
        """`[rows, channels]` as `[sentences, heads, longest, width]`, padded with zeros."""
        padded = x.new_zeros(*self.present.shape, x.shape[1])
        padded[self.present] = x
        return padded.unflatten(2, (heads, -1)).transpose(1, 2)

    def by_row(self, x: Tensor) -> Tensor:
        return x.transpose(1, 2)[self.present].flatten(1)


def activate(function: n.ActivationFunction, x: Tensor) -> Tensor:
    if function == "swish":
        return functional.silu(x)
    return functional.gelu(x, approximate="tanh" if function == "gelu_tanh" else "none")


@cache
def hadamard(size: int) -> Tensor:
    """The orthonormal Walsh-Hadamard matrix of a power-of-two size. It is its own inverse."""
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) * 0.5**0.5, hadamard(size // 2))


def hadamard_blocks(x: Tensor, block: int) -> Tensor:
    return (x.unflatten(-1, (-1, block)) @ hadamard(block).to(x)).flatten(-2)


class Forward:
    """The float arithmetic. The emulator of a quantized network overrides the last four methods."""

    def __init__(self, network: n.Network, device: str = "cpu") -> None:
        self.network, self.device = network, device

    def results(self, examples: Sequence[Example]) -> Iterator[tuple[n.Node, Tensor]]:
        """Each node with its result, in order. Stop early to skip the logits."""
        batches = [Rows(side, self.device) for side in zip(*examples, strict=True)]
        last_reader = {name: node for node in self.network.nodes.values() for name in node.inputs}
        values: dict[str, Tensor] = {}
        for entry, rows in zip(self.network.entry_points.values(), batches, strict=True):
            for node in entry.ops:
                keys = batches[0] if isinstance(node, n.AttentionPart) and node.cross else rows
                inputs = [values[name] for name in node.inputs if name in values]
                result = self._evaluate(node, inputs, rows, keys)
                values[node.name] = self.quantize_output(node, result)
                yield node, values[node.name]
                for name in node.inputs:
                    if last_reader[name] is node:
                        values.pop(name, None)

    def logits(self, examples: Sequence[Example]) -> Tensor:
        return next(value for node, value in self.results(examples) if node.name == LOGITS)

    def _evaluate(self, node: n.Node, inputs: list[Tensor], rows: Rows, keys: Rows) -> Tensor:
        if isinstance(node, n.Gather):
            indices = rows.tokens if node.inputs == (TOKENS,) else rows.positions
            return (self.look_up(node, indices) + node.offset) * node.factor
        x, y = inputs[0], inputs[-1]
        match node:
            case n.Linear():
                return self.project(node, x).relu() if node.relu else self.project(node, x)
            case n.Scores():
                return rows.by_head(x * node.factor, node.heads) @ keys.by_head(y, node.heads).mT
            case n.Softmax():
                return _exponentials(node, x, keys)
            case n.Context():
                return rows.by_row(x @ keys.by_head(y, node.heads) / x.sum(-1, keepdim=True))
            case n.Add():
                return x + y
            case n.Multiply():
                return x * y
            case n.Norm():
                x = x - x.mean(-1, keepdim=True) if node.centred else x
                return self.apply_gain(node, x * (x.square().mean(-1, True) + node.epsilon).rsqrt())
            case n.Activation():
                return activate(node.function, x)
            case n.Hadamard():
                return hadamard_blocks(x * node.before, node.block) * node.after
            case n.Rescale() | n.TokenRange() | n.Append():
                return x
            case _:
                assert_never(node)

    def look_up(self, node: n.Gather, indices: Tensor) -> Tensor:
        return node.table[indices]

    def project(self, node: n.Linear, x: Tensor) -> Tensor:
        return functional.linear(x, node.weight, node.bias)

    def apply_gain(self, node: n.Norm, x: Tensor) -> Tensor:
        return torch.addcmul(node.bias, x, node.gain)

    def quantize_output(self, node: n.Node, value: Tensor) -> Tensor:
        return value


def _exponentials(node: n.Softmax, scores: Tensor, keys: Rows) -> Tensor:
    queries, longest = (torch.arange(size, device=scores.device) for size in scores.shape[-2:])
    offset = longest - queries[:, None]
    if node.position_bias is not None:
        reach = node.position_bias.shape[1] // 2
        scores = scores + node.position_bias[:, offset.clamp(-reach, reach) + reach]
    masked = ~keys.present[:, None, None] | ((offset > 0) & node.causal)
    scores = scores.masked_fill(masked, -torch.inf)
    # The floor keeps denormal numbers, which are slow, out of the products that follow.
    exponents = (scores - scores.amax(-1, keepdim=True)).clamp(min=-40)
    return exponents.exp() * ~masked
