"""The original Transformer, with LayerNorm after each residual addition: Marian and BART.

BART differs only in its embedding: its positions are learned, and a LayerNorm follows them.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from hwsim.errors import InputError
from hwsim.ir.checkpoint import Architecture
from hwsim.ir.graph import LOGITS, POSITIONS, TOKENS
from hwsim.models import network as n
from hwsim.models.families.builder import Builder, activation_function

_EPSILON = 1e-5
_BART_POSITION_OFFSET = 2
# Old configs carry these, and transformers ignores them. If set, the weights mean another network.
_UNSUPPORTED_OPTIONS = ("normalize_before", "add_final_layer_norm")


def architecture(config: Any) -> Architecture:
    for option in _UNSUPPORTED_OPTIONS:
        if getattr(config, option, False):
            raise InputError(f"the config option {option} is not supported: use a post-norm model")
    feed_forward: Any = "table" if activation_function(config.activation_function) else "relu"
    return Architecture(
        config.model_type, config.encoder_layers, config.decoder_layers, feed_forward
    )


def build(config: Any, weights: Mapping[str, Tensor]) -> n.Network:
    b = Builder(weights)
    stacks = ("encoder", "decoder")
    *embeddings, vocabulary = b.tables(
        *(f"model.{stack}.embed_tokens.weight" for stack in stacks), "lm_head.weight"
    )
    positions = b.tables(*(f"model.{stack}.embed_positions.weight" for stack in stacks))
    for stack, table, position_table in zip(stacks, embeddings, positions, strict=True):
        x = _embedding(b, config, stack, table, position_table)
        x = b.add(n.Rescale, f"{stack}.final", _layers(b, config, stack, x))
    b.add(n.Linear, LOGITS, x, weight=vocabulary, bias=b.take("final_logits_bias")[0])
    return b.finish(aliases=("model.shared.weight",))


def _embedding(b: Builder, config: Any, stack: str, table: Tensor, positions: Tensor) -> str:
    is_bart = config.model_type == "bart"
    factor = config.d_model**0.5 if config.scale_embedding else 1.0
    x = b.add(n.Gather, f"{stack}.embed", TOKENS, table=table, factor=factor)
    x = b.add(n.Rescale, f"{stack}.embed_scale", x)
    positions = positions[_BART_POSITION_OFFSET:] if is_bart else positions
    position = b.add(n.Gather, f"{stack}.position", POSITIONS, table=positions)
    x = b.add(n.Add, f"{stack}.embed_add", x, position)
    if is_bart:
        x = b.norm(f"{stack}.embed_norm", x, f"model.{stack}.layernorm_embedding", True, _EPSILON)
    return x


def _layers(b: Builder, config: Any, stack: str, x: str) -> str:
    heads = getattr(config, f"{stack}_attention_heads")
    attentions = {"self": "self_attn"} | ({"cross": "encoder_attn"} if stack == "decoder" else {})
    for layer in range(getattr(config, f"{stack}_layers")):
        module = f"model.{stack}.layers.{layer}"
        for kind, part in (attentions | {"ffn": "final"}).items():
            sublayer = f"{stack}.{layer}.{kind}"
            h = b.add(n.Rescale, f"{sublayer}.in", x)
            if kind == "ffn":
                h = b.hidden(sublayer, h, f"{module}.fc1", config.activation_function)
                h = b.linear(f"{sublayer}.out", h, f"{module}.fc2")
            else:
                projections = [f"{module}.{part}.{name}_proj" for name in ("q", "k", "v", "out")]
                h = b.attention(sublayer, h, projections, heads, (config.d_model / heads) ** -0.5)
            x = b.add(n.Add, f"{sublayer}.add", x, h)
            x = b.norm(f"{sublayer}.norm", x, f"{module}.{part}_layer_norm", True, _EPSILON)
    return x
