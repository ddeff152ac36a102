"""The network in real numbers. Each node becomes the integer operation of the same name."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar, assert_never

from hwsim.ir.graph import EntryPoint

if TYPE_CHECKING:
    from torch import Tensor

ActivationFunction = Literal["gelu", "gelu_tanh", "swish", "tanh"]


@dataclass(frozen=True, eq=False)
class _Node:
    name: str
    inputs: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Gather(_Node):
    """`(table[index] + offset) * factor`."""

    table: Tensor
    factor: float = 1.0
    offset: Tensor | float = 0.0
    # In the table of segments: the token that ends the first text of a pair.
    separator: int | None = None


@dataclass(frozen=True, eq=False)
class Rescale(_Node):
    """A change of format, which leaves real values as they are."""


@dataclass(frozen=True, eq=False)
class Linear(_Node):
    weight: Tensor
    # Zeros unless the model's layer `has_bias`, or a transform has given it one.
    bias: Tensor
    has_bias: bool
    relu: bool = False


@dataclass(frozen=True, eq=False)
class Append(_Node):
    pass


@dataclass(frozen=True, eq=False)
class First(_Node):
    """The first row of each sequence."""


@dataclass(frozen=True, eq=False)
class Rotary(_Node):
    """`turned * after + offset`, where each pair of neighbouring channels has been turned."""

    # `[positions, width of a head]`: the cosine and then the sine of each pair's angle.
    table: Tensor
    after: Tensor | float = 1.0
    offset: Tensor | float = 0.0


@dataclass(frozen=True, eq=False)
class AttentionPart(_Node):
    # Whether the keys are the source's, from the first entry point, or the rows' own.
    cross: bool


@dataclass(frozen=True, eq=False)
class Scores(AttentionPart):
    heads: int
    factor: float
    # How many query heads share a head of keys and values.
    group: int = 1


@dataclass(frozen=True, eq=False)
class Softmax(AttentionPart):
    """Exponentials relative to the row's largest. `Context` divides by their sum."""

    causal: bool
    position_bias: Tensor | None


@dataclass(frozen=True, eq=False)
class Context(AttentionPart):
    heads: int
    group: int = 1


@dataclass(frozen=True, eq=False)
class Add(_Node):
    pass


@dataclass(frozen=True, eq=False)
class Multiply(_Node):
    pass


@dataclass(frozen=True, eq=False)
class Norm(_Node):
    gain: Tensor
    bias: Tensor
    has_bias: bool
    centred: bool
    epsilon: float


@dataclass(frozen=True, eq=False)
class Activation(_Node):
    function: ActivationFunction


@dataclass(frozen=True, eq=False)
class Hadamard(_Node):
    """`after * H(before * x)`, where H is the orthonormal Hadamard transform of each block."""

    block: int
    before: Tensor
    after: Tensor


@dataclass(frozen=True, eq=False)
class TokenRange(_Node):
    """A change to a format with a step for each token."""


@dataclass(frozen=True, eq=False)
class BlockRange(_Node):
    """A change to a format with an exponent for each `block` channels of each token."""

    block: int


Node = (
    Gather
    | Rescale
    | Linear
    | Append
    | First
    | Rotary
    | Scores
    | Softmax
    | Context
    | Add
    | Multiply
    | Norm
    | Activation
    | Hadamard
    | TokenRange
    | BlockRange
)
N = TypeVar("N", bound=Node)


@dataclass(frozen=True, eq=False)
class Network:
    entry_points: dict[str, EntryPoint[Node]]

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return {node.name: node for entry in self.entry_points.values() for node in entry.ops}

    @cached_property
    def channels(self) -> dict[str, int]:
        """The channels of each result. For scores and probabilities, the number of heads."""
        channels: dict[str, int] = {}
        for name, node in self.nodes.items():
            match node:
                case Gather():
                    channels[name] = node.table.shape[1]
                case Linear():
                    channels[name] = len(node.bias)
                case Scores():
                    channels[name] = node.heads
                case Context():
                    channels[name] = channels[node.inputs[1]] * node.group
                case Append() | First() | Rescale() | TokenRange() | BlockRange():
                    channels[name] = channels[node.inputs[0]]
                case Softmax() | Add() | Multiply() | Norm() | Activation() | Rotary() | Hadamard():
                    channels[name] = channels[node.inputs[0]]
                case _:
                    assert_never(node)
        return channels

    def of_kind(self, kind: type[N]) -> list[N]:
        return [node for node in self.nodes.values() if isinstance(node, kind)]

    def node(self, name: str, kind: type[N]) -> N:
        node = self.nodes[name]
        if not isinstance(node, kind):
            raise TypeError(f"{name} is not a {kind.__name__}")
        return node

    def producers(self, node: Node) -> list[str]:
        """The results that `node` reads, looking through a cache to what fills it."""
        sources = (self.nodes[name] for name in node.inputs if name in self.nodes)
        return [s.inputs[0] if isinstance(s, Append) else s.name for s in sources]

    def readers(self, name: str) -> list[Node]:
        return self._readers.get(name, [])

    @cached_property
    def _readers(self) -> dict[str, list[Node]]:
        readers: dict[str, list[Node]] = {}
        for node in self.nodes.values():
            for name in self.producers(node):
                if not isinstance(node, Append):
                    readers.setdefault(name, []).append(node)
        return readers

    def changed(self, changes: dict[str, dict[str, Any]]) -> Network:
        """A copy in which the named nodes have these new fields."""
        return self._rewritten(lambda nodes: (replace(n, **changes.get(n.name, {})) for n in nodes))

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Network:
        """A copy with `function(tensor)` in place of each tensor. Tied ones stay tied."""
        from torch import Tensor

        made: dict[int, Tensor] = {}
        changes: dict[str, dict[str, Any]] = {name: {} for name in self.nodes}
        for name, node in self.nodes.items():
            for key, value in vars(node).items():
                if isinstance(value, Tensor):
                    if id(value) not in made:
                        made[id(value)] = function(value)
                    changes[name][key] = made[id(value)]
        return self.changed(changes)

    def to(self, device: str) -> Network:
        return self.mapped(lambda tensor: tensor.to(device))

    def with_stages(self, stages: Iterable[Node]) -> Network:
        """A copy in which all that read the input of a stage read that stage instead."""
        after = {stage.inputs[0]: stage for stage in stages}

        def splice(nodes: Iterable[Node]) -> Iterable[Node]:
            for node in nodes:
                inputs = tuple(after[name].name if name in after else name for name in node.inputs)
                yield replace(node, inputs=inputs)
                if node.name in after:
                    yield after[node.name]

        return self._rewritten(splice)

    def _rewritten(self, rewrite: Callable[[Iterable[Node]], Iterable[Node]]) -> Network:
        return Network({name: e.with_ops(rewrite(e.ops)) for name, e in self.entry_points.items()})
