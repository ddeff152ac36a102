"""The original Transformer, with LayerNorm after each residual addition: Marian and BART.

BART differs only in its embedding: its positions are learned, and a LayerNorm follows them.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from hwsim.ir.checkpoint import Architecture
from hwsim.ir.graph import DECODE_STEP, ENCODE
from hwsim.models import network as n
from hwsim.models.families.builder import Builder, activation_function, refuse_options

_EPSILON = 1e-5
_BART_POSITION_OFFSET = 2


def architecture(config: Any) -> Architecture:
    # transformers ignores these options of old configs. If set, the weights mean another model.
    refuse_options(
        config, "use a post-norm model", normalize_before=False, add_final_layer_norm=False
    )
    return Architecture(
        family=config.model_type,
        encoder_layers=config.encoder_layers,
        decoder_layers=config.decoder_layers,
        feed_forward="table" if activation_function(config.activation_function) else "relu",
        norm="layer",
        norm_place="after",
        positions="table",
        embedding_norm=config.model_type == "bart",
    )


def build(config: Any, weights: Mapping[str, Tensor]) -> n.Network:
    b = Builder(architecture(config), weights, _EPSILON)
    stacks = ("model.encoder", "model.decoder")
    *tables, vocabulary = b.tables(*(f"{s}.embed_tokens.weight" for s in stacks), "lm_head.weight")
    positions = b.tables(*(f"{stack}.embed_positions.weight" for stack in stacks))
    source = _stack(b, config, "encoder", tables[0], positions[0], source=None)
    b.entry_point(ENCODE, source, one_sequence=True)
    x = _stack(b, config, "decoder", tables[1], positions[1], source)
    logits = b.logits(x, vocabulary, b.take("final_logits_bias")[0])
    b.entry_point(DECODE_STEP, logits, one_sequence=False)
    return b.finish(aliases=("model.shared.weight",))


def _stack(
    b: Builder, config: Any, stack: str, table: Tensor, positions: Tensor, source: str | None
) -> str:
    """The encoder, or with a `source` the decoder."""
    if config.model_type == "bart":
        positions = positions[_BART_POSITION_OFFSET:]
    factor = config.d_model**0.5 if config.scale_embedding else 1.0
    x = b.embedding(stack, table, factor, positions, f"model.{stack}.layernorm_embedding")
    heads = getattr(config, f"{stack}_attention_heads")
    scale = (config.d_model / heads) ** -0.5
    for layer in range(getattr(config, f"{stack}_layers")):
        name, module = f"{stack}.{layer}", f"model.{stack}.layers.{layer}"
        own, cross = (_attention_modules(f"{module}.{part}_attn") for part in ("self", "encoder"))
        x = b.attention(f"{name}.self", x, *own, heads, scale, causal=source is not None)
        if source:
            x = b.attention(f"{name}.cross", x, *cross, heads, scale, source=source)
        norm, projections = f"{module}.final_layer_norm", [f"{module}.fc1", f"{module}.fc2"]
        x = b.feed_forward(f"{name}.ffn", x, norm, projections, config.activation_function)
    return b.stream_input(f"{stack}.final", x, f"model.{stack}.layer_norm")


def _attention_modules(module: str) -> tuple[str, list[str]]:
    return f"{module}_layer_norm", [f"{module}.{name}_proj" for name in ("q", "k", "v", "out")]
