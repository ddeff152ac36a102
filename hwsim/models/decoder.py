"""A translation model in float32, a token at a time, with a KV cache."""

import threading
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from hwsim import parallel
from hwsim.ir.graph import DECODE_STEP, ENCODE, LOGITS, TOKENS, Array
from hwsim.models import network as n
from hwsim.models.forward import Forward, Rows
from hwsim.models.packed import PackedLinear, SparseLinear

# The encoder takes about so many tokens at a time, so that its results stay in the cache.
_TOKENS_AT_A_TIME = 384
# As in `Forward`, it keeps denormal numbers out of the product that follows a softmax.
_LOWEST_EXPONENT = -40


class PackedForward(Forward):
    """The same arithmetic with packed weights, and no gradients. Threads may share it."""

    def __init__(self, network: n.Network) -> None:
        super().__init__(network)
        linears = network.of_kind(n.Linear)
        after_relu = {node.name for node in linears if node.relu}
        self._products = {
            node.name: (SparseLinear if node.inputs[0] in after_relu else PackedLinear)(
                node.weight, node.bias if node.bias.any() else None
            )
            for node in linears
        }

    def project(self, node: n.Linear, x: Tensor) -> Tensor:
        return self._products[node.name](x)

    def by_row(self, node: n.Node, inputs: list[Tensor]) -> Tensor:
        """The result of a node that does not ask which sentence a row belongs to."""
        no_rows: Any = None
        return self._evaluate(node, inputs, no_rows, no_rows)


_in_use: WeakValueDictionary[n.Network, PackedForward] = WeakValueDictionary()
_packing = threading.Lock()


def packed_forward(network: n.Network) -> PackedForward:
    """Those who work at the same time share one copy of the weights."""
    with parallel.holding(_packing):
        return _in_use.get(network) or _in_use.setdefault(network, PackedForward(network))


class Decoder:
    """Steps the hypotheses of some sources together. At first, each source has one.

    A hypothesis has a slot in every cache. The live ones fill the first slots, in any order.
    """

    def __init__(self, forward: PackedForward, sources: Sequence[list[int]], beam: int) -> None:
        self._forward, self._network = forward, forward.network
        self._most_slots = len(sources) * beam
        self._source_lengths = np.array([len(source) for source in sources])
        self._position = 0
        self._slot_of = np.arange(len(sources))
        self._source_of = np.arange(len(sources))
        # Keys and values by name, each `[slots, heads, tokens, width]`.
        self._own: dict[str, Array] = {}
        self._cross: dict[str, Array] = {}
        self._encode(sources)

    def step(self, tokens: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Feed each hypothesis its token. Returns the last layer's input, and the logits."""
        by_slot = torch.tensor(tokens)[np.argsort(self._slot_of)]
        *nodes, last = self._network.entry_points[DECODE_STEP].ops
        values: dict[str, Any] = {}
        for node in nodes:
            inputs = [values[name] for name in node.inputs if name in values]
            values[node.name] = self._evaluate(node, inputs, by_slot)
        self._position += 1
        states = values[last.inputs[0]][self._slot_of]
        return states, self._forward.project(self._network.node(LOGITS, n.Linear), states)

    def keep(self, parents: Sequence[int]) -> None:
        """The next hypotheses continue these of the last step. Few have to move to another slot."""
        came_from = self._slot_of[list(parents)]
        _, first = np.unique(came_from, return_index=True)
        staying = first[came_from[first] < len(parents)]
        moving = np.setdiff1d(np.arange(len(parents)), staying)
        self._slot_of = came_from.copy()
        self._slot_of[moving] = np.setdiff1d(np.arange(len(parents)), came_from[staying])

        sources = self._source_of[came_from]
        held = np.append(self._source_of, np.full(len(parents), -1))
        for index in moving:
            old, new = came_from[index], self._slot_of[index]
            for cache in self._own.values():
                cache[new, :, : self._position] = cache[old, :, : self._position]
            if held[new] != sources[index]:
                for cache in self._cross.values():
                    cache[new] = cache[old]
        self._source_of = sources[np.argsort(self._slot_of)]

    def _encode(self, sources: Sequence[list[int]]) -> None:
        encoder, longest = self._network.entry_points[ENCODE], self._source_lengths.max()
        wanted = self._network.entry_points[DECODE_STEP].inputs
        size = max(_TOKENS_AT_A_TIME // longest, 1)
        for start in range(0, len(sources), size):
            some = sources[start : start + size]
            rows = Rows(some, "cpu")
            for node, result in self._forward.results([(source, source[:1]) for source in some]):
                if node.name in wanted:
                    split = rows.by_head(result, self._heads(node)).numpy()
                    if not start:
                        self._cross[node.name] = self._cache(split, self._most_slots, longest)
                    self._cross[node.name][start : start + len(some), :, : split.shape[2]] = split
                if node is encoder.ops[-1]:
                    break

    def _evaluate(self, node: n.Node, inputs: list[Any], tokens: Tensor) -> Tensor | Array:
        """Inside attention the results are NumPy's, whose small products are twice as fast."""
        match node:
            case n.Gather():
                indices = tokens if node.inputs == (TOKENS,) else [self._position] * len(tokens)
                return (node.table[indices] + node.offset) * node.factor
            case n.Append():
                return self._append(node, inputs[0].numpy())
            case n.Scores():
                queries = inputs[0].numpy().reshape(len(tokens), node.heads, -1, 1)
                keys = self._of_sources(node.inputs[1]) if node.cross else inputs[1]
                return (keys @ (queries * np.float32(node.factor)))[..., 0]
            case n.Softmax():
                return self._softmax(node, inputs[0])
            case n.Context():
                values = self._of_sources(node.inputs[1]) if node.cross else inputs[1]
                return torch.from_numpy(inputs[0][:, :, None] @ values).flatten(1)
            case _:
                return self._forward.by_row(node, inputs)

    def _append(self, node: n.Append, rows: Array) -> Array:
        live, position = len(rows), self._position
        split = rows.reshape(live, self._heads(node), 1, -1)
        cache = self._own.get(node.name)
        if cache is None or cache.shape[2] == position:
            # Most translations end near their source's length, so the cache grows as they ask.
            is_greedy = self._most_slots == len(self._source_lengths)
            room = position + max(position // 2, 16)
            longer = self._cache(split, live if is_greedy else self._most_slots, room)
            if cache is not None:
                longer[:live, :, :position] = cache[:live]
            cache = self._own[node.name] = longer
        cache[:live, :, position : position + 1] = split
        return cache[:live, :, : position + 1]

    def _softmax(self, node: n.Softmax, scores: Array) -> Array:
        keys = np.arange(scores.shape[2])
        if node.position_bias is not None:
            reach = node.position_bias.shape[1] // 2
            offsets = np.clip(keys - self._position, -reach, reach)
            scores += node.position_bias.numpy()[:, offsets + reach]
        if node.cross:
            is_padding = keys >= self._source_lengths[self._source_of, None, None]
            scores += np.where(is_padding, np.float32(-np.inf), np.float32(0))
        scores -= scores.max(axis=2, keepdims=True)
        np.exp(np.maximum(scores, _LOWEST_EXPONENT, out=scores), out=scores)
        return scores / scores.sum(axis=2, keepdims=True)

    def _of_sources(self, name: str) -> Array:
        longest = self._source_lengths[self._source_of].max()
        return self._cross[name][: len(self._source_of), :, :longest]

    def _heads(self, node: n.Node) -> int:
        """Those of the attention that reads these keys or values."""
        name = node.inputs[0] if isinstance(node, n.Append) else node.name
        return next(
            r.heads for r in self._network.readers(name) if isinstance(r, n.Scores | n.Context)
        )

    @staticmethod
    def _cache(like: Array, slots: int, tokens: int) -> Array:
        return np.zeros((slots, like.shape[1], tokens, like.shape[3]), np.float32)
