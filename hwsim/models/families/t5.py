"""T5: RMSNorm before each sublayer, relative position bias, ReLU or gated feed-forward."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from hwsim.errors import InputError
from hwsim.ir.checkpoint import Architecture
from hwsim.ir.graph import LOGITS, TOKENS
from hwsim.models import network as n
from hwsim.models.families.builder import Builder, activation_function


def architecture(config: Any) -> Architecture:
    has_table = activation_function(config.dense_act_fn) is not None
    if config.is_gated_act and not has_table:
        raise InputError("a gated ReLU feed-forward is not supported: use relu or gated-gelu")
    feed_forward: Any = "gated" if config.is_gated_act else "table" if has_table else "relu"
    return Architecture("t5", config.num_layers, config.num_decoder_layers, feed_forward)


def build(config: Any, weights: Mapping[str, Tensor]) -> n.Network:
    b = Builder(weights)
    *embeddings, vocabulary = b.tables(
        "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"
    )
    for stack, table in zip(("encoder", "decoder"), embeddings, strict=True):
        x = b.add(n.Gather, f"{stack}.embed", TOKENS, table=table)
        x = b.add(n.Rescale, f"{stack}.embed_scale", x)
        x = _layers(b, config, stack, x)
        scaled = stack == "decoder" and config.scale_decoder_outputs
        factor = config.d_model**-0.5 if scaled else 1.0
        epsilon = config.layer_norm_epsilon
        x = b.norm(f"{stack}.final", x, f"{stack}.final_layer_norm", False, epsilon, factor)
    b.add(n.Linear, LOGITS, x, weight=vocabulary, bias=b.take_bias("lm_head", vocabulary))
    return b.finish(aliases=("shared.weight",))


def _layers(b: Builder, config: Any, stack: str, x: str) -> str:
    is_encoder = stack == "encoder"
    buckets = b.take(f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight")
    position_bias = buckets[_bucket_of_each_offset(config, bidirectional=is_encoder)].T
    kinds = ("self", "ffn") if is_encoder else ("self", "cross", "ffn")
    for layer in range(config.num_layers if is_encoder else config.num_decoder_layers):
        for index, kind in enumerate(kinds):
            sublayer, module = f"{stack}.{layer}.{kind}", f"{stack}.block.{layer}.layer.{index}"
            h = b.norm(
                f"{sublayer}.in", x, f"{module}.layer_norm", False, config.layer_norm_epsilon
            )
            if kind == "ffn":
                h = _feed_forward(b, config, sublayer, h, f"{module}.DenseReluDense")
            else:
                module += ".SelfAttention" if kind == "self" else ".EncDecAttention"
                projections = [f"{module}.{letter}" for letter in "qkvo"]
                bias = position_bias if kind == "self" else None
                h = b.attention(sublayer, h, projections, config.num_heads, 1.0, bias)
            x = b.add(n.Add, f"{sublayer}.add", x, h)
    return x


def _feed_forward(b: Builder, config: Any, sublayer: str, x: str, module: str) -> str:
    first = f"{module}.wi_0" if config.is_gated_act else f"{module}.wi"
    h = b.hidden(sublayer, x, first, config.dense_act_fn)
    if config.is_gated_act:
        gate = b.linear(f"{sublayer}.gate", x, f"{module}.wi_1")
        h = b.add(n.Multiply, f"{sublayer}.mul", h, gate)
    return b.linear(f"{sublayer}.out", h, f"{module}.wo")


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
