"""What the builders of all model families share."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from hwsim.errors import InputError
from hwsim.models import network as n

_ACTIVATION_FUNCTIONS: dict[str, n.ActivationFunction] = {
    "gelu": "gelu",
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


class Builder:
    """Collects nodes, and keeps track of the weights that they have used."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self._weights = weights
        self._unused = set(weights)
        self._nodes: dict[str, list[n.Node]] = {"encoder": [], "decoder": []}

    def take(self, key: str) -> Tensor:
        self._unused.discard(key)
        return self._weights[key]

    def take_bias(self, module: str, weight: Tensor) -> Tensor:
        key = f"{module}.bias"
        return self.take(key) if key in self._weights else weight.new_zeros(len(weight))

    def add(self, kind: type[n.Node], name: str, *inputs: str, **constants: Any) -> str:
        """Append a node. Cross-attention's keys and values go to `encode`: they are made once."""
        once = name.startswith("encoder.") or inputs == ("encoder.final",)
        self._nodes["encoder" if once else "decoder"].append(kind(name, inputs, **constants))
        return name

    def linear(self, name: str, x: str, module: str, relu: bool = False) -> str:
        weight = self.take(f"{module}.weight")
        bias = self.take_bias(module, weight)
        return self.add(n.Linear, name, x, weight=weight, bias=bias, relu=relu)

    def norm(
        self, name: str, x: str, module: str, centred: bool, epsilon: float, factor: float = 1.0
    ) -> str:
        gain = self.take(f"{module}.weight") * factor
        bias = self.take_bias(module, gain) * factor
        return self.add(n.Norm, name, x, gain=gain, bias=bias, centred=centred, epsilon=epsilon)

    def attention(
        self,
        sublayer: str,
        x: str,
        modules: list[str],
        heads: int,
        factor: float,
        position_bias: Tensor | None = None,
    ) -> str:
        """`modules` are those of the query, key, value and output projections."""
        is_cross = sublayer.endswith(".cross")
        causal = sublayer.startswith("decoder.") and not is_cross
        source = "encoder.final" if is_cross else x
        q = self.linear(f"{sublayer}.q", x, modules[0])
        k = self.linear(f"{sublayer}.k", source, modules[1])
        v = self.linear(f"{sublayer}.v", source, modules[2])
        if causal:
            k, v = (self.add(n.Append, f"{name}_cache", name) for name in (k, v))
        scores = self.add(n.Scores, f"{sublayer}.scores", q, k, heads=heads, factor=factor)
        p = self.add(
            n.Softmax, f"{sublayer}.softmax", scores, causal=causal, position_bias=position_bias
        )
        context = self.add(n.Context, f"{sublayer}.context", p, v, heads=heads)
        return self.linear(f"{sublayer}.out", context, modules[3])

    def hidden(self, sublayer: str, x: str, module: str, activation: str) -> str:
        """The first feed-forward projection and its activation."""
        function = activation_function(activation)
        up = self.linear(f"{sublayer}.up", x, module, relu=function is None)
        return self.add(n.Activation, f"{sublayer}.act", up, function=function) if function else up

    def tables(self, *keys: str) -> list[Tensor]:
        """The named tables. Equal ones come back as one object, so that they stay tied."""
        tables: list[Tensor] = []
        for table in map(self.take, keys):
            tables.append(next((seen for seen in tables if _same(seen, table)), table))
        return tables

    def finish(self, aliases: tuple[str, ...]) -> n.Network:
        """`aliases` are second names for tables that were taken under their first."""
        if unused := sorted(self._unused - set(aliases)):
            raise InputError(f"the model has weights that hwsim does not know, such as {unused[0]}")
        return n.Network(tuple(self._nodes["encoder"]), tuple(self._nodes["decoder"]))


def _same(first: Tensor, second: Tensor) -> bool:
    return first is second or (not first.is_meta and torch.equal(first, second))
