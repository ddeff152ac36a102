"""The "Wiring" section of docs/numerics.md: which operation reads which, given the features."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

V = TypeVar("V")

CHOICES = {
    "norm": ("layer", "rms"),
    "norm_place": ("before", "after"),
    "positions": ("table", "relative_bias"),
    "feed_forward": ("relu", "table", "gated"),
}
STAGES = (("_rotate", "rotate"), ("_range", "token_range"))


@dataclass(frozen=True)
class Architecture:
    encoder_layers: int
    decoder_layers: int
    norm: str
    norm_place: str
    positions: str
    embedding_norm: bool
    feed_forward: str

    def __post_init__(self) -> None:
        for feature, known in CHOICES.items():
            choice = getattr(self, feature)
            if choice not in known:
                raise ValueError(f"{feature} must be one of {', '.join(known)}, not {choice!r}")
        if not isinstance(self.embedding_norm, bool):
            raise ValueError(f"embedding_norm must be true or false, not {self.embedding_norm!r}")


@dataclass(frozen=True)
class Wiring(Generic[V]):
    """Walks a model, calling `apply(name, kind, *inputs, **fixed)` for each operation.

    `fixed` holds the constants that the wiring decides. The walk never looks into a value, so it
    serves both to check a checkpoint and to run it. `names` tells which optional stages exist.
    """

    architecture: Architecture
    names: Container[str]
    apply: Callable[..., V]

    def encode(self, tokens: V, positions: V) -> list[tuple[V, V]]:
        """The keys and values that each decoder layer's cross-attention reads."""
        x = self._embed("encoder", tokens, positions)
        for n in range(self.architecture.encoder_layers):
            x = self._self_attention(f"encoder.{n}.self", x, causal=False)
            x = self._feed_forward(f"encoder.{n}.ffn", x)
        final = self._enter("encoder.final", x)
        layers = range(self.architecture.decoder_layers)
        return [self._keys_and_values(f"decoder.{n}.cross", final) for n in layers]

    def decode(self, tokens: V, positions: V, memory: Sequence[tuple[V, V]]) -> V:
        """The logits, given what `encode` returned."""
        x = self._embed("decoder", tokens, positions)
        for n, (k, v) in enumerate(memory):
            x = self._self_attention(f"decoder.{n}.self", x, causal=True)
            x = self._cross_attention(f"decoder.{n}.cross", x, k, v)
            x = self._feed_forward(f"decoder.{n}.ffn", x)
        return self._run("logits", "linear", self._enter("decoder.final", x))

    def _run(self, name: str, kind: str, *inputs: V, **fixed: bool) -> V:
        result = self.apply(name, kind, *inputs, **fixed)
        for suffix, stage in STAGES:
            if name + suffix in self.names:
                result = self.apply(name + suffix, stage, result)
        return result

    def _norm(self, name: str, x: V) -> V:
        return self._run(name, "norm", x, centred=self.architecture.norm == "layer")

    def _embed(self, side: str, tokens: V, positions: V) -> V:
        x = self._run(f"{side}.embed", "gather", tokens)
        x = self._run(f"{side}.embed_scale", "rescale", x)
        if self.architecture.positions == "table":
            position = self._run(f"{side}.position", "gather", positions)
            x = self._run(f"{side}.embed_add", "add", x, position)
        if self.architecture.embedding_norm:
            x = self._norm(f"{side}.embed_norm", x)
        return x

    def _enter(self, name: str, x: V) -> V:
        """From the residual stream to the input of a product."""
        if self.architecture.norm_place == "before":
            return self._norm(name, x)
        return self._run(name, "rescale", x)

    def _join(self, sublayer: str, x: V, body: V) -> V:
        """From a sublayer's body back to the residual stream."""
        x = self._run(f"{sublayer}.add", "add", x, self._run(f"{sublayer}.out", "linear", body))
        if self.architecture.norm_place == "after":
            x = self._norm(f"{sublayer}.norm", x)
        return x

    def _keys_and_values(self, sublayer: str, source: V) -> tuple[V, V]:
        k = self._run(f"{sublayer}.k", "linear", source)
        return k, self._run(f"{sublayer}.v", "linear", source)

    def _attend(self, sublayer: str, entered: V, k: V, v: V, *, causal: bool) -> V:
        q = self._run(f"{sublayer}.q", "linear", entered)
        s = self._run(f"{sublayer}.scores", "scores", q, k)
        p = self._run(f"{sublayer}.softmax", "softmax", s, causal=causal)
        return self._run(f"{sublayer}.context", "context", p, v)

    def _self_attention(self, sublayer: str, x: V, *, causal: bool) -> V:
        entered = self._enter(f"{sublayer}.in", x)
        k, v = self._keys_and_values(sublayer, entered)
        if causal:
            k = self._run(f"{sublayer}.k_cache", "append", k)
            v = self._run(f"{sublayer}.v_cache", "append", v)
        return self._join(sublayer, x, self._attend(sublayer, entered, k, v, causal=causal))

    def _cross_attention(self, sublayer: str, x: V, k: V, v: V) -> V:
        entered = self._enter(f"{sublayer}.in", x)
        return self._join(sublayer, x, self._attend(sublayer, entered, k, v, causal=False))

    def _feed_forward(self, sublayer: str, x: V) -> V:
        entered = self._enter(f"{sublayer}.in", x)
        body = self._run(f"{sublayer}.up", "linear", entered)
        if self.architecture.feed_forward != "relu":
            body = self._run(f"{sublayer}.act", "activation", body)
        if self.architecture.feed_forward == "gated":
            gate = self._run(f"{sublayer}.gate", "linear", entered)
            body = self._run(f"{sublayer}.mul", "multiply", body, gate)
        return self._join(sublayer, x, body)
