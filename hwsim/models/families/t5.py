"""T5: RMSNorm before each sublayer, relative position bias, ReLU or gated feed-forward."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from hwsim.errors import InputError
from hwsim.ir.checkpoint import Architecture
from hwsim.ir.graph import DECODE_STEP, ENCODE
from hwsim.models import network as n
from hwsim.models.families.builder import Builder, activation_function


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


def _stack(b: Builder, config: Any, stack: str, table: Tensor, source: str | None) -> str:
    """The encoder, or with a `source` the decoder."""
    is_decoder, heads = source is not None, config.num_heads
    buckets = b.take(f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight")
    bias = buckets[_bucket_of_each_offset(config, bidirectional=not is_decoder)].T
    feed_forward = ("wi_0", "wi_1", "wo") if config.is_gated_act else ("wi", "wo")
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


def _bucket_of_each_offset(config: Any, bidirectional: bool) -> Tensor:
    """T5's bucket for each key-less-query offset from `-reach` to `reach`.

    Near offsets have a bucket each, and far ones share buckets that widen logarithmically. The
    logarithm is in float32, as in training, since some offsets fall on a bucket's edge.
    """
    reach = config.relative_attention_max_distance
    buckets = config.relative_attention_num_buckets // (2 if bidirectional else 1)
    offset = torch.arange(-reach, reach + 1)
    distance = offset.abs() if bidirectional else (-offset).clamp(min=0)
    near = buckets // 2
    fraction = torch.log(distance.clamp(min=near).float() / near) / math.log(reach / near)
    far = (near + (fraction * (buckets - near)).long()).clamp(max=buckets - 1)
    return torch.where(distance < near, distance, far) + buckets * (bidirectional & (offset > 0))
