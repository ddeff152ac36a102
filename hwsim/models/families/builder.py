"""Wires a float network from an architecture's features. A family names the weights."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hwsim.errors import InputError
from hwsim.ir.checkpoint import Architecture
from hwsim.ir.graph import LOGITS, POSITIONS, SEGMENTS, TOKENS, EntryPoint
from hwsim.models import network as n
from hwsim.models.blank import Blank

if TYPE_CHECKING:
    from torch import Tensor

_ACTIVATION_FUNCTIONS: dict[str, n.ActivationFunction] = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_fast": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "silu": "swish",
    "swish": "swish",
}


def activation_function(name: str) -> n.ActivationFunction | None:
    """Our name for a Hugging Face activation, or None for ReLU, which needs no table."""
    if name != "relu" and name not in _ACTIVATION_FUNCTIONS:
        known = ", ".join(["relu", *_ACTIVATION_FUNCTIONS])
        raise InputError(f"the activation {name!r} is not supported: use a model with {known}")
    return _ACTIVATION_FUNCTIONS.get(name)


def refuse_options(config: Any, cure: str, **implemented: Any) -> None:
    """Refuse a config that sets one of these options to another value than the one implemented."""
    for option, value in implemented.items():
        if (given := getattr(config, option, None)) not in (None, value):
            raise InputError(f"the config option {option}={given} is not supported: {cure}")


class Builder:
    """Collects nodes, and keeps track of the weights that they have used.

    A `module` is the name of a Hugging Face layer, which has a `.weight` and may have a `.bias`.
    """

    def __init__(
        self, architecture: Architecture, weights: Mapping[str, Tensor], epsilon: float
    ) -> None:
        if not epsilon >= 0:
            raise InputError(f"the norms' epsilon is {epsilon}: give a small positive number")
        if empty := [key for key, weight in weights.items() if not weight.numel()]:
            raise InputError(f"the config makes {empty[0]} empty: give each size as at least 1")
        self._architecture, self._weights, self._epsilon = architecture, weights, epsilon
        self._unused = set(weights)
        self._entry_points: dict[str, EntryPoint[n.Node]] = {}
        self._nodes: list[n.Node] = []

    def take(self, key: str) -> Tensor:
        self._unused.discard(key)
        return self._weights[key]

    def tables(self, *keys: str) -> list[Tensor]:
        """The named tables. Equal ones come back as one object, so that they stay tied."""
        tables: list[Tensor] = []
        for table in map(self.take, keys):
            tables.append(next((seen for seen in tables if _same(seen, table)), table))
        return tables

    def add(self, kind: type[n.Node], name: str, *inputs: str, **constants: Any) -> str:
        self._nodes.append(kind(name, inputs, **constants))
        return name

    def linear(self, name: str, x: str, module: str, relu: bool = False) -> str:
        weight = self.take(f"{module}.weight")
        bias, has_bias = self._bias(module, weight)
        return self.add(n.Linear, name, x, weight=weight, bias=bias, has_bias=has_bias, relu=relu)

    def norm(self, name: str, x: str, module: str, factor: float = 1.0) -> str:
        gain = self.take(f"{module}.weight")
        bias, has_bias = self._bias(module, gain)
        constants = {"gain": gain * factor, "bias": bias * factor, "has_bias": has_bias}
        centred = self._architecture.norm == "layer"
        return self.add(n.Norm, name, x, **constants, centred=centred, epsilon=self._epsilon)

    def embedding(
        self,
        stack: str,
        table: Tensor,
        factor: float = 1.0,
        positions: Tensor | None = None,
        norm_module: str = "",
        *,
        segments: Tensor | None = None,
        separator: int | None = None,
    ) -> str:
        x = self.add(n.Gather, f"{stack}.embed", TOKENS, table=table, factor=factor)
        x = self.add(n.Rescale, f"{stack}.embed_scale", x)
        if self._architecture.positions == "table":
            position = self.add(n.Gather, f"{stack}.position", POSITIONS, table=positions)
            x = self.add(n.Add, f"{stack}.embed_add", x, position)
        if self._architecture.segments:
            name = f"{stack}.segment"
            segment = self.add(n.Gather, name, SEGMENTS, table=segments, separator=separator)
            x = self.add(n.Add, f"{stack}.segment_add", x, segment)
        if self._architecture.embedding_norm:
            x = self.norm(f"{stack}.embed_norm", x, norm_module)
        return x

    def attention(
        self,
        name: str,
        x: str,
        norm_module: str,
        modules: list[str],
        heads: int,
        factor: float,
        *,
        causal: bool = False,
        source: str | None = None,
        position_bias: Tensor | None = None,
        rotary: Tensor | None = None,
        group: int = 1,
    ) -> str:
        """A sublayer. `modules` are the query, key, value and output projections.

        With a `source`, which an earlier entry point makes, it is a cross-attention.
        """
        h, cross = self.stream_input(f"{name}.in", x, norm_module), source is not None
        q = self.linear(f"{name}.q", h, modules[0])
        k = self.linear(f"{name}.k", source or h, modules[1])
        v = self.linear(f"{name}.v", source or h, modules[2])
        if source:
            self._move_beside(source, count=2)  # so that they are made once
        if self._architecture.positions == "rotary":
            q, k = (self.add(n.Rotary, f"{each}_rotary", each, table=rotary) for each in (q, k))
        if causal:
            k = self.add(n.Append, f"{name}.k_cache", k)
            v = self.add(n.Append, f"{name}.v_cache", v)
        layout = {"cross": cross, "heads": heads, "group": group}
        h = self.add(n.Scores, f"{name}.scores", q, k, **layout, factor=factor)
        h = self.add(
            n.Softmax, f"{name}.softmax", h, cross=cross, causal=causal, position_bias=position_bias
        )
        h = self.add(n.Context, f"{name}.context", h, v, **layout)
        return self._residual(name, x, self.linear(f"{name}.out", h, modules[3]), norm_module)

    def feed_forward(
        self, name: str, x: str, norm_module: str, modules: list[str], activation: str
    ) -> str:
        """A sublayer. `modules` are the first projection, any gate, and the output projection."""
        read = self.stream_input(f"{name}.in", x, norm_module)
        function = activation_function(activation)
        h = self.linear(f"{name}.up", read, modules[0], relu=function is None)
        if function:
            h = self.add(n.Activation, f"{name}.act", h, function=function)
        if self._architecture.feed_forward == "gated":
            gate = self.linear(f"{name}.gate", read, modules[1])
            h = self.add(n.Multiply, f"{name}.mul", h, gate)
        return self._residual(name, x, self.linear(f"{name}.out", h, modules[-1]), norm_module)

    def stream_input(self, name: str, x: str, norm_module: str, factor: float = 1.0) -> str:
        """The residual stream, as a sublayer reads it or as it leaves its stack."""
        if self._architecture.norm_place == "before":
            return self.norm(name, x, norm_module, factor)
        return self.add(n.Rescale, name, x)

    def logits(self, x: str, vocabulary: Tensor, bias: Tensor | None = None) -> str:
        has_bias = bias is not None
        bias = bias if has_bias else vocabulary.new_zeros(len(vocabulary))
        return self.add(n.Linear, LOGITS, x, weight=vocabulary, bias=bias, has_bias=has_bias)

    def classifier(self, x: str, norm_module: str, modules: list[str]) -> str:
        """The logits of the labels. `modules` are the pooler's projection and the labels'."""
        h = self.stream_input("encoder.final", self.add(n.First, "pooler.first", x), norm_module)
        h = self.linear("pooler.dense", h, modules[0], relu=self._architecture.pooler == "relu")
        if self._architecture.pooler == "tanh":
            h = self.add(n.Activation, "pooler.act", h, function="tanh")
        return self.linear(LOGITS, h, modules[1])

    def entry_point(self, name: str, output: str, *, one_sequence: bool) -> None:
        """Make one of the nodes that have been added since the last."""
        self._entry_points[name] = EntryPoint(tuple(self._nodes), output, one_sequence)
        self._nodes = []

    def finish(self, aliases: tuple[str, ...] = ()) -> n.Network:
        """`aliases` are second names for tables that were taken under their first."""
        if unused := sorted(self._unused - set(aliases)):
            raise InputError(f"the model has weights that hwsim does not know, such as {unused[0]}")
        return n.Network(self._entry_points)

    def _bias(self, module: str, weight: Tensor) -> tuple[Tensor, bool]:
        if f"{module}.bias" in self._weights:
            return self.take(f"{module}.bias"), True
        return weight.new_zeros(len(weight)), False

    def _residual(self, name: str, x: str, branch: str, norm_module: str) -> str:
        x = self.add(n.Add, f"{name}.add", x, branch)
        if self._architecture.norm_place == "after":
            return self.norm(f"{name}.norm", x, norm_module)
        return x

    def _move_beside(self, output: str, count: int) -> None:
        """Move the last `count` nodes to the entry point that has this output."""
        [(name, entry)] = (item for item in self._entry_points.items() if item[1].output == output)
        self._entry_points[name] = entry.with_ops([*entry.ops, *self._nodes[-count:]])
        del self._nodes[-count:]


def _same(first: Tensor, second: Tensor) -> bool:
    return first is second or (not isinstance(first, Blank) and first.equal(second))
