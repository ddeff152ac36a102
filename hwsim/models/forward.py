"""Runs a float network on a batch of examples, under teacher forcing."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, assert_never

import torch
from torch import Tensor
from torch.nn import functional

from hwsim.ir.graph import CLASSIFY, LOGITS, TOKENS
from hwsim.models import network as n
from hwsim.models.matmul import matmul

# The tokens of each entry point that reads tokens: a source and the decoder's input, a language
# model's window, or a classifier's sequence.
Example = tuple[list[int], ...]

# It keeps denormal numbers, which are slow, out of the products that follow a softmax.
_LOWEST_EXPONENT = -40


class Rows:
    """The tokens of several sentences, end to end. Only attention sees them padded."""

    def __init__(self, sentences: Sequence[Sequence[int]], device: str) -> None:
        lengths = torch.tensor([len(sentence) for sentence in sentences], device=device)
        self.tokens = torch.tensor([t for sentence in sentences for t in sentence], device=device)
        self.present = torch.arange(int(lengths.max()), device=device) < lengths[:, None]
        self.positions = self.present.nonzero()[:, 1]
        self._places = self.present.flatten().nonzero()[:, 0]

    def indices(self, node: n.Gather) -> Tensor:
        """The row of the table that each token reads."""
        if node.separator is None:
            return self.tokens if node.inputs == (TOKENS,) else self.positions
        separators = self.padded(self.tokens == node.separator).long()
        return (separators.cumsum(1) > separators)[self.present].long()

    def padded(self, x: Tensor) -> Tensor:
        """`[rows, ...]` as `[sentences, longest, ...]`, padded with zeros."""
        if len(x) == self.present.numel():
            return x.unflatten(0, self.present.shape)
        padded = x.new_zeros(self.present.numel(), *x.shape[1:])
        return padded.index_copy_(0, self._places, x).unflatten(0, self.present.shape)

    def by_head(self, x: Tensor, heads: int) -> Tensor:
        """`[rows, channels]` as `[sentences, heads, longest, width]`, padded with zeros."""
        return self.padded(x).unflatten(2, (heads, -1)).transpose(1, 2)

    def by_query_head(self, x: Tensor, node: n.Scores | n.Context) -> Tensor:
        """Keys or values `by_head`, with a copy for each query head that shares them."""
        shared = self.by_head(x, node.heads // node.group)
        return shared.repeat_interleave(node.group, dim=1) if node.group > 1 else shared

    def by_row(self, x: Tensor) -> Tensor:
        return x.transpose(1, 2).reshape(self.present.numel(), -1).index_select(0, self._places)


def activate(function: n.ActivationFunction, x: Tensor) -> Tensor:
    if function == "swish":
        return functional.silu(x)
    if function == "tanh":
        return x.tanh()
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
        if CLASSIFY in self.network.entry_points:
            batches.append(Rows([sequence[:1] for (sequence,) in examples], self.device))
        last_reader = {name: node for node in self.network.nodes.values() for name in node.inputs}
        values: dict[str, Tensor] = {}
        for entry, rows in zip(self.network.entry_points.values(), batches, strict=True):
            for node in entry.ops:
                is_cross = isinstance(node, n.AttentionPart) and node.cross
                keys = batches[0] if is_cross or isinstance(node, n.First) else rows
                inputs = [values[name] for name in node.inputs if name in values]
                result = self.quantize_output(node, self._evaluate(node, inputs, rows, keys))
                # Many runs may be paused here, so each keeps only what will be read again.
                del inputs
                for name in node.inputs:
                    if last_reader[name] is node:
                        values.pop(name, None)
                values[node.name] = result
                yield node, result

    def logits(self, examples: Sequence[Example]) -> Tensor:
        return next(value for node, value in self.results(examples) if node.name == LOGITS)

    def _evaluate(self, node: n.Node, inputs: list[Tensor], rows: Rows, keys: Rows) -> Tensor:
        """`rows` are those of the result, and `keys` those that it is drawn from."""
        if isinstance(node, n.Gather):
            return (self.look_up(node, rows.indices(node)) + node.offset) * node.factor
        x, y = inputs[0], inputs[-1]
        match node:
            case n.Linear():
                return self.project(node, x).relu_() if node.relu else self.project(node, x)
            case n.First():
                return x[keys.positions == 0]
            case n.Rotary():
                return _turn(x, node.table[rows.positions]) * node.after + node.offset
            case n.Scores():
                return rows.by_head(x * node.factor, node.heads) @ keys.by_query_head(y, node).mT
            case n.Softmax():
                return _exponentials(node, x, keys)
            case n.Context():
                return rows.by_row(x @ keys.by_query_head(y, node) / x.sum(-1, keepdim=True))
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
            case n.Rescale() | n.TokenRange() | n.BlockRange() | n.Append():
                return x
            case _:
                assert_never(node)

    def look_up(self, node: n.Gather, indices: Tensor) -> Tensor:
        return node.table[indices]

    def project(self, node: n.Linear, x: Tensor) -> Tensor:
        return matmul(x, node.weight.T).add_(node.bias)

    def apply_gain(self, node: n.Norm, x: Tensor) -> Tensor:
        return torch.addcmul(node.bias, x, node.gain)

    def quantize_output(self, node: n.Node, value: Tensor) -> Tensor:
        return value


def _turn(x: Tensor, table_rows: Tensor) -> Tensor:
    cos, sin = table_rows[:, None, 0::2], table_rows[:, None, 1::2]
    even, odd = x.unflatten(1, (-1, cos.shape[2], 2)).unbind(3)
    return torch.stack((even * cos - odd * sin, even * sin + odd * cos), dim=3).flatten(1)


def _exponentials(node: n.Softmax, scores: Tensor, keys: Rows) -> Tensor:
    queries, longest = (torch.arange(size, device=scores.device) for size in scores.shape[-2:])
    if node.position_bias is not None:
        offset, reach = longest - queries[:, None], node.position_bias.shape[1] // 2
        scores = scores + node.position_bias[:, offset.clamp(-reach, reach) + reach]
    visible = keys.present[:, None, None]
    if node.causal:
        visible = visible & (longest <= queries[:, None])
    result: Tensor = _RelativeExponential.apply(scores, visible)  # type: ignore[no-untyped-call]
    return result


class _RelativeExponential(torch.autograd.Function):
    """`exp(score - the largest visible score of its row)`, and 0 where a key is not visible.

    It keeps one tensor of the scores' size for the gradient, where autograd would keep four.
    """

    @staticmethod
    def forward(context: Any, scores: Tensor, visible: Tensor) -> Tensor:
        result = scores + torch.where(visible, 0.0, -torch.inf)
        result.sub_(result.amax(-1, keepdim=True)).clamp_(min=_LOWEST_EXPONENT).exp_()
        context.save_for_backward(result.mul_(visible.to(result.dtype)))
        return result

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (result,) = context.saved_tensors
        floor = result.new_tensor(_LOWEST_EXPONENT).exp().item()
        slope = functional.threshold(result, floor, 0).mul_(gradients[0])
        largest = result.floor()  # 1 at the row's largest, and 0 elsewhere
        share = slope.sum(-1, keepdim=True) / largest.sum(-1, keepdim=True)
        return slope.addcmul_(largest, share, value=-1), None
