"""Llama, Qwen2 and Mistral: a decoder with RMSNorm, rotary positions and a gated feed-forward."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from hwsim.design.limits import MAX_CONTEXT
from hwsim.errors import InputError
from hwsim.ir.checkpoint import Architecture
from hwsim.ir.graph import DECODE_STEP
from hwsim.models import network as n
from hwsim.models.families.builder import Builder, activation_function, refuse_options

# Each gives fixed frequencies up to `length_limit`.
_ROPE_TYPES = ("default", "linear", "dynamic", "llama3", "yarn", "longrope")


def architecture(config: Any) -> Architecture:
    _check_attention(config)
    _check_rotary(config)
    if activation_function(config.hidden_act) is None:
        raise InputError("hidden_act=relu, a gated ReLU, is not supported: use silu or gelu")
    return Architecture(
        family=config.model_type,
        task="language_model",
        encoder_layers=0,
        decoder_layers=config.num_hidden_layers,
        feed_forward="gated",
        norm="rms",
        norm_place="before",
        positions="rotary",
        embedding_norm=False,
    )


def length_limit(config: Any) -> tuple[int, str]:
    """Up to this length no window hides a key, and no rotary frequency depends on the length."""
    limits = [(config.max_position_embeddings, "max_position_embeddings")]
    if config.rope_parameters["rope_type"] == "longrope":
        option = "original_max_position_embeddings"
        limits.append((config.rope_parameters[option], f"longrope {option}"))
    layer_types = getattr(config, "layer_types", None) or ["sliding_attention"]
    window = getattr(config, "sliding_window", None)
    if window is not None and "sliding_attention" in layer_types:
        limits.append((window, "sliding_window"))
    return min(limits)


def build(config: Any, weights: Mapping[str, Tensor]) -> n.Network:
    heads, width = config.num_attention_heads, _head_width(config)
    b = Builder(architecture(config), _with_pairs_adjacent(weights, width), config.rms_norm_eps)
    rotary, gain = _rotary_table(config)
    # Some scalings multiply both queries and keys by a gain. The scores take it instead.
    scale, group = gain**2 * width**-0.5, heads // config.num_key_value_heads
    table, vocabulary = b.tables("model.embed_tokens.weight", "lm_head.weight")
    x = b.embedding("decoder", table)
    for layer in range(config.num_hidden_layers):
        name, block = f"decoder.{layer}", f"model.layers.{layer}"
        norm = f"{block}.input_layernorm"
        modules = [f"{block}.self_attn.{part}_proj" for part in "qkvo"]
        x = b.attention(
            f"{name}.self", x, norm, modules, heads, scale, causal=True, rotary=rotary, group=group
        )
        norm = f"{block}.post_attention_layernorm"
        # The activation reads gate_proj, so that is our `up`, and up_proj is our `gate`.
        modules = [f"{block}.mlp.{part}_proj" for part in ("gate", "up", "down")]
        x = b.feed_forward(f"{name}.ffn", x, norm, modules, config.hidden_act)
    x = b.stream_input("decoder.final", x, "model.norm")
    b.entry_point(DECODE_STEP, b.logits(x, vocabulary), one_sequence=False)
    return b.finish()


def _check_attention(config: Any) -> None:
    refuse_options(
        config,
        "use a model with plain causal attention",
        is_causal=True,
        add_cross_attention=False,
        attention_chunk_size=None,
    )
    if config.is_heterogeneous:
        raise InputError("per_layer_config is not supported: use a model whose layers are alike")
    for kind in getattr(config, "layer_types", None) or ():
        if kind not in ("full_attention", "sliding_attention"):
            raise InputError(f"{kind} in layer_types is not supported: use full_attention")
    heads, shared = config.num_attention_heads, config.num_key_value_heads
    if shared < 1 or heads % shared:
        raise InputError(
            f"num_key_value_heads={shared} does not divide the {heads} heads: give one that does"
        )


def _check_rotary(config: Any) -> None:
    # transformers ignores these in this family. If set, the weights mean another model.
    cure = "use a model with Llama's rotary positions"
    refuse_options(config, cure, rope_interleaved=False, rope_traditional=False, use_mrope=False)
    rope = config.rope_parameters
    if (fraction := rope.get("partial_rotary_factor")) not in (None, 1):
        raise InputError(f"partial_rotary_factor={fraction} is not supported: {cure}")
    if "rope_type" not in rope:
        raise InputError(f"rope_parameters for each type of layer are not supported: {cure}")
    if rope["rope_type"] not in _ROPE_TYPES:
        raise InputError(
            f"the rope_type {rope['rope_type']!r} is not supported: "
            f"use a model with {', '.join(_ROPE_TYPES)}"
        )
    if _head_width(config) % 2:
        raise InputError(f"head_dim={_head_width(config)} is odd: rotary positions need it even")


def _head_width(config: Any) -> int:
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(width)


def _rotary_table(config: Any) -> tuple[Tensor, float]:
    """The table of a `Rotary`, and the gain by which the model multiplies it."""
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

    embedding = LlamaRotaryEmbedding(config)
    # The angles are rounded to float32, as they were in training.
    positions = torch.arange(min(length_limit(config)[0], MAX_CONTEXT), dtype=torch.float32)
    angles = positions[:, None] * embedding.inv_freq
    table = torch.stack((angles.cos(), angles.sin()), dim=2).flatten(1)
    if not table.isfinite().all():
        raise InputError(f"the rotary settings {config.rope_parameters} give NaN: correct them")
    return table, float(embedding.attention_scaling)


def _with_pairs_adjacent(weights: Mapping[str, Tensor], width: int) -> dict[str, Tensor]:
    """Hugging Face turns channel m of a head with m + width / 2, and we turn neighbours."""
    return {
        key: weight.unflatten(0, (-1, 2, width // 2)).transpose(1, 2).flatten(0, 2)
        if ".q_proj." in key or ".k_proj." in key
        else weight
        for key, weight in weights.items()
    }
