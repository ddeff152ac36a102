"""GPT-2: a decoder with learned positions, and LayerNorm before each sublayer."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from hwsim.design.limits import MAX_CONTEXT
from hwsim.ir.checkpoint import Architecture
from hwsim.ir.graph import DECODE_STEP
from hwsim.models import network as n
from hwsim.models.families.builder import Builder, activation_function, refuse_options


def architecture(config: Any) -> Architecture:
    refuse_options(config, "use a plain causal model", add_cross_attention=False, is_causal=True)
    return Architecture(
        family="gpt2",
        task="language_model",
        encoder_layers=0,
        decoder_layers=config.n_layer,
        feed_forward="table" if activation_function(config.activation_function) else "relu",
        norm="layer",
        norm_place="before",
        positions="table",
        embedding_norm=False,
    )


def length_limit(config: Any) -> tuple[int, str]:
    return config.n_positions, "n_positions"


def build(config: Any, weights: Mapping[str, Tensor]) -> n.Network:
    b = Builder(architecture(config), _as_linear_layers(weights), config.layer_norm_epsilon)
    table, vocabulary = b.tables("transformer.wte.weight", "lm_head.weight")
    x = b.embedding("decoder", table, positions=b.take("transformer.wpe.weight")[:MAX_CONTEXT])
    for layer in range(config.n_layer):
        name, block = f"decoder.{layer}", f"transformer.h.{layer}"
        modules = [f"{block}.attn.{part}" for part in ("q", "k", "v", "c_proj")]
        scale = _score_scale(config, layer)
        x = b.attention(
            f"{name}.self", x, f"{block}.ln_1", modules, config.n_head, scale, causal=True
        )
        modules = [f"{block}.mlp.c_fc", f"{block}.mlp.c_proj"]
        x = b.feed_forward(f"{name}.ffn", x, f"{block}.ln_2", modules, config.activation_function)
    x = b.stream_input("decoder.final", x, "transformer.ln_f")
    b.entry_point(DECODE_STEP, b.logits(x, vocabulary), one_sequence=False)
    return b.finish()


def _score_scale(config: Any, layer: int) -> float:
    scale = float((config.n_embd / config.n_head) ** -0.5) if config.scale_attn_weights else 1.0
    return scale / (layer + 1) if config.scale_attn_by_inverse_layer_idx else scale


def _as_linear_layers(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A Conv1D holds its matrix transposed, and c_attn is the layers q, k and v side by side."""
    layers = {}
    for key, stored in weights.items():
        weight = stored.t().contiguous() if ".c_" in key else stored
        if ".c_attn." in key:
            for part, third in zip("qkv", weight.chunk(3), strict=True):
                layers[key.replace("c_attn", part)] = third
        else:
            layers[key] = weight
    return layers
