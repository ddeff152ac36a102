"""The "Wiring" section of docs/numerics.md: which operation reads which, given the features."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

V = TypeVar("V")

CHOICES = {
    "task": ("translation", "language_model", "classification"),
    "norm": ("layer", "rms"),
    "norm_place": ("before", "after"),
    "positions": ("table", "relative_bias", "rotary"),
    "feed_forward": ("relu", "table", "gated"),
}


@dataclass(frozen=True)
class Architecture:
    encoder_layers: int
    decoder_layers: int
    norm: str
    norm_place: str
    positions: str
    embedding_norm: bool
    feed_forward: str
    task: str = "translation"
    segments: bool = False
    pooler: str | None = None

    def __post_init__(self) -> None:
        for feature, known in CHOICES.items():
            choice = getattr(self, feature)
            if choice not in known:
                raise ValueError(f"{feature} must be one of {', '.join(known)}, not {choice!r}")
        for feature in ("embedding_norm", "segments"):
            if not isinstance(choice := getattr(self, feature), bool):
                raise ValueError(f"{feature} must be true or false, not {choice!r}")
        for feature, lacking in (
            ("encoder_layers", "language_model"),
            ("decoder_layers", "classification"),
        ):
            layers = getattr(self, feature)
            if type(layers) is not int or layers < 0:
                raise ValueError(f"{feature} must be a whole number, not {layers!r}")
            if layers and self.task == lacking:
                raise ValueError(f"{feature} must be 0 if the task is {lacking}, not {layers}")
        if self.pooler not in (("tanh", "relu") if self.task == "classification" else (None,)):
            raise ValueError(
                f"pooler must be tanh or relu in a classifier, and otherwise null, "
                f"but is {self.pooler!r} and the task is {self.task}"
            )


@dataclass(frozen=True)
class Inputs(Generic[V]):
    """The model's own inputs, one of each for every row."""

    tokens: V
    positions: V
    segments: V


@dataclass(frozen=True)
class Wiring(Generic[V]):
    """Walks a model, calling `apply(name, kind, *inputs, **fixed)` for each operation.

    `fixed` holds the constants that the wiring decides. The walk never looks into a value, so it
    serves both to check a checkpoint and to run it. `kinds` tells which optional stages exist.
    """

    architecture: Architecture
    kinds: Mapping[str, str]
    apply: Callable[..., V]

    def encode(self, inputs: Inputs[V]) -> list[tuple[V, V]]:
        """The keys and values that each decoder layer's cross-attention reads."""
        final = self._enter("encoder.final", self._encoder(inputs))
        layers = range(self.architecture.decoder_layers)
        return [self._keys_and_values(f"decoder.{n}.cross", final) for n in layers]

    def decoder(self, inputs: Inputs[V], memory: Sequence[tuple[V, V]]) -> V:
        """x after the last layer. `memory` is what `encode` returned, if there is an encoder."""
        x = self._embed("decoder", inputs)
        for n in range(self.architecture.decoder_layers):
            x = self._self_attention(f"decoder.{n}.self", x, inputs.positions, causal=True)
            if self.architecture.task == "translation":
                x = self._cross_attention(f"decoder.{n}.cross", x, *memory[n])
            x = self._feed_forward(f"decoder.{n}.ffn", x)
        return x

    def logits(self, x: V) -> V:
        """The logits, given what `decoder` returned."""
        return self._run("logits", "linear", self._enter("decoder.final", x))

    def classify(self, inputs: Inputs[V]) -> V:
        """A classifier's logits."""
        x = self._run("pooler.first", "first", self._encoder(inputs))
        h = self._run("pooler.dense", "linear", self._enter("encoder.final", x))
        if self.architecture.pooler == "tanh":
            h = self._run("pooler.act", "activation", h)
        return self._run("logits", "linear", h)

    def _encoder(self, inputs: Inputs[V]) -> V:
        x = self._embed("encoder", inputs)
        for n in range(self.architecture.encoder_layers):
            x = self._self_attention(f"encoder.{n}.self", x, inputs.positions, causal=False)
            x = self._feed_forward(f"encoder.{n}.ffn", x)
        return x

    def _run(self, name: str, kind: str, *inputs: V, **fixed: bool) -> V:
        result = self.apply(name, kind, *inputs, **fixed)
        if f"{name}_rotate" in self.kinds:
            result = self.apply(f"{name}_rotate", "rotate", result)
        if f"{name}_range" in self.kinds:
            by_block = self.kinds[f"{name}_range"] == "block_range"
            result = self.apply(
                f"{name}_range", "block_range" if by_block else "token_range", result
            )
        return result

    def _norm(self, name: str, x: V) -> V:
        return self._run(name, "norm", x, centred=self.architecture.norm == "layer")

    def _embed(self, side: str, inputs: Inputs[V]) -> V:
        x = self._run(f"{side}.embed", "gather", inputs.tokens)
        x = self._run(f"{side}.embed_scale", "rescale", x)
        if self.architecture.positions == "table":
            position = self._run(f"{side}.position", "gather", inputs.positions)
            x = self._run(f"{side}.embed_add", "add", x, position)
        if self.architecture.segments:
            segment = self._run(f"{side}.segment", "gather", inputs.segments)
            x = self._run(f"{side}.segment_add", "add", x, segment)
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

    def _attend(self, sublayer: str, q: V, k: V, v: V, *, causal: bool) -> V:
        s = self._run(f"{sublayer}.scores", "scores", q, k)
        p = self._run(f"{sublayer}.softmax", "softmax", s, causal=causal)
        return self._run(f"{sublayer}.context", "context", p, v)

    def _self_attention(self, sublayer: str, x: V, positions: V, *, causal: bool) -> V:
        entered = self._enter(f"{sublayer}.in", x)
        k, v = self._keys_and_values(sublayer, entered)
        q = self._run(f"{sublayer}.q", "linear", entered)
        if self.architecture.positions == "rotary":
            q = self._run(f"{sublayer}.q_rotary", "rotary", q, positions)
            k = self._run(f"{sublayer}.k_rotary", "rotary", k, positions)
        if causal:
            k = self._run(f"{sublayer}.k_cache", "append", k)
            v = self._run(f"{sublayer}.v_cache", "append", v)
        return self._join(sublayer, x, self._attend(sublayer, q, k, v, causal=causal))

    def _cross_attention(self, sublayer: str, x: V, k: V, v: V) -> V:
        q = self._run(f"{sublayer}.q", "linear", self._enter(f"{sublayer}.in", x))
        return self._join(sublayer, x, self._attend(sublayer, q, k, v, causal=False))

    def _feed_forward(self, sublayer: str, x: V) -> V:
        entered = self._enter(f"{sublayer}.in", x)
        body = self._run(f"{sublayer}.up", "linear", entered)
        if self.architecture.feed_forward != "relu":
            body = self._run(f"{sublayer}.act", "activation", body)
        if self.architecture.feed_forward == "gated":
            gate = self._run(f"{sublayer}.gate", "linear", entered)
            body = self._run(f"{sublayer}.mul", "multiply", body, gate)
        return self._join(sublayer, x, body)
