"""T5: RMSNorm before each sublayer, relative position bias, ReLU or gated feed-forward."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from itertools import product
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field

from hwsim.errors import InputError
from hwsim.ir.checkpoint import Architecture
from hwsim.ir.graph import DECODE_STEP, ENCODE
from hwsim.models import network as n
from hwsim.models.blank import Blank, blank_layers
from hwsim.models.families.builder import Builder, activation_function
from hwsim.models.families.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

_BUCKETS = "block.0.layer.0.SelfAttention.relative_attention_bias"


class T5Settings(Settings):
    aliases: ClassVar[dict[str, str]] = {
        "hidden_size": "d_model",
        "num_attention_heads": "num_heads",
        "num_hidden_layers": "num_layers",
        "head_dim": "d_kv",
    }

    vocab_size: int = 32128
    d_model: int = 512
    d_kv: int = 64
    d_ff: int = 2048
    num_layers: int = 6
    num_decoder_layers: int | None = None
    num_heads: int = 8
    relative_attention_num_buckets: int = 32
    relative_attention_max_distance: int = 128
    layer_norm_epsilon: float = 1e-6
    feed_forward_proj: Annotated[str, Field(pattern=r"^(gated-)?[^-]+$")] = "relu"
    dense_act_fn: str | None = None
    is_gated_act: bool | None = None
    # This is how transformers records whether the logits share the table of embeddings.
    scale_decoder_outputs: bool | None = None

    def derive(self) -> None:
        gate, _, function = self.feed_forward_proj.rpartition("-")
        self.default_to(
            num_decoder_layers=self.num_layers,
            dense_act_fn="gelu_new" if gate and function == "gelu" else function,
            is_gated_act=bool(gate),
            scale_decoder_outputs=getattr(self, "tie_word_embeddings", None) is not False,
        )


SETTINGS = {"t5": T5Settings}


def architecture(config: Any) -> Architecture:
    has_table = activation_function(config.dense_act_fn) is not None
    if config.is_gated_act and not has_table:
        raise InputError("a gated ReLU feed-forward is not supported: use relu or gated-gelu")
    return Architecture(
        family="t5",
        encoder_layers=config.num_layers,
        decoder_layers=config.num_decoder_layers,
        feed_forward="gated" if config.is_gated_act else "table" if has_table else "relu",
        norm="rms",
        norm_place="before",
        positions="relative_bias",
        embedding_norm=False,
    )


def build(config: Any, weights: Mapping[str, Tensor]) -> n.Network:
    b = Builder(architecture(config), weights, config.layer_norm_epsilon)
    *tables, vocabulary = b.tables(
        "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"
    )
    source = _stack(b, config, "encoder", tables[0], source=None)
    b.entry_point(ENCODE, source, one_sequence=True)
    x = _stack(b, config, "decoder", tables[1], source)
    b.entry_point(DECODE_STEP, b.logits(x, vocabulary), one_sequence=False)
    return b.finish(aliases=("shared.weight",))


def blank_weights(config: Any) -> dict[str, Blank]:
    width, inner, hidden = config.d_model, config.num_heads * config.d_kv, config.d_ff
    attention = dict.fromkeys("qkv", (inner, width)) | {"o": (width, inner)}
    feed_forward = dict.fromkeys(_feed_forward(config), (hidden, width)) | {"wo": (width, hidden)}
    shapes: dict[str, tuple[int, ...]] = {}
    for stack, layers in (("encoder", config.num_layers), ("decoder", config.num_decoder_layers)):
        bodies = {"SelfAttention": attention}
        if stack == "decoder":
            bodies["EncDecAttention"] = attention
        bodies["DenseReluDense"] = feed_forward
        for layer, (place, body) in product(range(layers), enumerate(bodies)):
            norm, modules = _modules(f"{stack}.block.{layer}.layer.{place}", body, bodies[body])
            shapes |= {norm: (width,), **dict(zip(modules, bodies[body].values(), strict=True))}
        shapes[f"{stack}.{_BUCKETS}"] = config.relative_attention_num_buckets, config.num_heads
        shapes[f"{stack}.final_layer_norm"] = (width,)
    table = Blank(config.vocab_size, width)
    tables = dict.fromkeys(("shared", "encoder.embed_tokens", "decoder.embed_tokens"), table)
    tables["lm_head"] = table if config.scale_decoder_outputs else Blank(*table.shape)
    return blank_layers(shapes, bias=False) | {f"{key}.weight": t for key, t in tables.items()}


def _stack(b: Builder, config: Any, stack: str, table: Tensor, source: str | None) -> str:
    """The encoder, or with a `source` the decoder."""
    is_decoder, heads = source is not None, config.num_heads
    bias = _position_bias(config, b.take(f"{stack}.{_BUCKETS}.weight"), not is_decoder)
    feed_forward = _feed_forward(config)
    x = b.embedding(stack, table)
    for layer in range(config.num_decoder_layers if is_decoder else config.num_layers):
        name, block = f"{stack}.{layer}", f"{stack}.block.{layer}.layer"
        modules = _modules(f"{block}.0", "SelfAttention", "qkvo")
        x = b.attention(
            f"{name}.self", x, *modules, heads, 1.0, causal=is_decoder, position_bias=bias
        )
        if is_decoder:
            modules = _modules(f"{block}.1", "EncDecAttention", "qkvo")
            x = b.attention(f"{name}.cross", x, *modules, heads, 1.0, source=source)
        modules = _modules(f"{block}.{2 if is_decoder else 1}", "DenseReluDense", feed_forward)
        x = b.feed_forward(f"{name}.ffn", x, *modules, config.dense_act_fn)
    factor = config.d_model**-0.5 if is_decoder and config.scale_decoder_outputs else 1.0
    return b.stream_input(f"{stack}.final", x, f"{stack}.final_layer_norm", factor)


def _modules(sublayer: str, body: str, projections: Iterable[str]) -> tuple[str, list[str]]:
    return f"{sublayer}.layer_norm", [f"{sublayer}.{body}.{name}" for name in projections]


def _feed_forward(config: Any) -> tuple[str, ...]:
    return ("wi_0", "wi_1", "wo") if config.is_gated_act else ("wi", "wo")


def _position_bias(config: Any, buckets: Tensor | Blank, bidirectional: bool) -> Any:
    if isinstance(buckets, Blank):
        return Blank(config.num_heads, 2 * config.relative_attention_max_distance + 1)
    return buckets[_bucket_of_each_offset(config, bidirectional)].T


def _bucket_of_each_offset(config: Any, bidirectional: bool) -> Tensor:
    """T5's bucket for each key-less-query offset from `-reach` to `reach`.

    Near offsets have a bucket each, and far ones share buckets that widen logarithmically. The
    logarithm is in float32, as in training, since some offsets fall on a bucket's edge.
    """
    import torch

    reach = config.relative_attention_max_distance
    buckets = config.relative_attention_num_buckets // (2 if bidirectional else 1)
    offset = torch.arange(-reach, reach + 1)
    distance = offset.abs() if bidirectional else (-offset).clamp(min=0)
    near = buckets // 2
    fraction = torch.log(distance.clamp(min=near).float() / near) / math.log(reach / near)
    far = (near + (fraction * (buckets - near)).long()).clamp(max=buckets - 1)
    return torch.where(distance < near, distance, far) + buckets * (bidirectional & (offset > 0))
