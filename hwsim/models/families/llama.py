"""Llama, Qwen2 and Mistral: a decoder with RMSNorm, rotary positions and a gated feed-forward."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hwsim.design.limits import MAX_CONTEXT
from hwsim.errors import InputError
from hwsim.ir.checkpoint import Architecture
from hwsim.ir.graph import DECODE_STEP
from hwsim.models import network as n
from hwsim.models.blank import Blank, blank_layers
from hwsim.models.families.builder import Builder, activation_function, refuse_options
from hwsim.models.families.settings import Settings, check_heads

if TYPE_CHECKING:
    from torch import Tensor

# Each gives fixed frequencies up to `length_limit`.
_ROPE_TYPES = ("default", "linear", "dynamic", "llama3", "yarn", "longrope")


class LlamaSettings(Settings):
    vocab_size: int = 32000
    hidden_size: int = 4096
    intermediate_size: int = 11008
    num_hidden_layers: int = 32
    num_attention_heads: int = 32
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    hidden_act: str = "silu"
    max_position_embeddings: int = 2048
    rms_norm_eps: float = 1e-6
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    rope_parameters: dict[str, Any] | None = None
    # The older name of rope_parameters.
    rope_scaling: dict[str, Any] | None = None

    @property
    def is_heterogeneous(self) -> bool:
        return bool(getattr(self, "per_layer_config", None))

    def derive(self) -> None:
        self.default_to(num_key_value_heads=self.num_attention_heads)
        self.rope_parameters = rope = dict(self.rope_scaling or self.rope_parameters or {})
        if not any(isinstance(each, dict) for each in rope.values()):
            rope.setdefault("rope_type", rope.get("type", "default"))
        rope.setdefault("partial_rotary_factor", getattr(self, "partial_rotary_factor", None))
        trained = "original_max_position_embeddings"
        rope[trained] = getattr(self, trained, rope.get(trained, self.max_position_embeddings))


class MistralSettings(LlamaSettings):
    intermediate_size: int = 14336
    num_key_value_heads: int | None = 8
    max_position_embeddings: int = 131072
    sliding_window: int | None = 4096


class Qwen2Settings(LlamaSettings):
    vocab_size: int = 151936
    intermediate_size: int = 22016
    num_key_value_heads: int | None = 32
    max_position_embeddings: int = 32768
    use_sliding_window: bool = False
    sliding_window: int | None = 4096
    max_window_layers: int = 28
    layer_types: list[str] | None = None

    def derive(self) -> None:
        super().derive()
        if not self.use_sliding_window:
            self.sliding_window = None
        first = self.num_hidden_layers if self.sliding_window is None else self.max_window_layers
        kinds = ["full" if layer < first else "sliding" for layer in range(self.num_hidden_layers)]
        self.default_to(layer_types=[f"{kind}_attention" for kind in kinds])


SETTINGS = {"llama": LlamaSettings, "mistral": MistralSettings, "qwen2": Qwen2Settings}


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
    table, vocabulary = b.tables("model.embed_tokens.weight", "lm_head.weight")
    rotary, gain = _rotary_table(config, is_blank=isinstance(table, Blank))
    # Some scalings multiply both queries and keys by a gain. The scores take it instead.
    scale, group = gain**2 * width**-0.5, heads // config.num_key_value_heads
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


def blank_weights(config: Any) -> dict[str, Blank]:
    width, hidden = config.hidden_size, config.intermediate_size
    is_llama = config.model_type == "llama"
    if is_llama:
        check_heads(width, config.num_attention_heads)
    queries = config.num_attention_heads * _head_width(config)
    keys = config.num_key_value_heads * _head_width(config)
    attention_bias, mlp_bias = is_llama and config.attention_bias, is_llama and config.mlp_bias
    inputs_bias = attention_bias or config.model_type == "qwen2"
    # Each layer's shape, and whether it has a bias.
    block = {
        "self_attn.q_proj": ((queries, width), inputs_bias),
        "self_attn.k_proj": ((keys, width), inputs_bias),
        "self_attn.v_proj": ((keys, width), inputs_bias),
        "self_attn.o_proj": ((width, queries), attention_bias),
        "mlp.gate_proj": ((hidden, width), mlp_bias),
        "mlp.up_proj": ((hidden, width), mlp_bias),
        "mlp.down_proj": ((width, hidden), mlp_bias),
        "input_layernorm": ((width,), False),
        "post_attention_layernorm": ((width,), False),
    }
    table = Blank(config.vocab_size, width)
    weights = {"model.embed_tokens.weight": table, "model.norm.weight": Blank(width)}
    weights["lm_head.weight"] = table if config.tie_word_embeddings else Blank(*table.shape)
    for layer in range(config.num_hidden_layers):
        for module, (shape, has_bias) in block.items():
            weights |= blank_layers({f"model.layers.{layer}.{module}": shape}, bias=has_bias)
    return weights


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


def _rotary_table(config: Any, is_blank: bool) -> tuple[Any, float]:
    """The table of a `Rotary`, and the gain by which the model multiplies it."""
    rows = min(length_limit(config)[0], MAX_CONTEXT)
    if is_blank:
        return Blank(rows, _head_width(config)), 1.0

    import torch
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

    embedding = LlamaRotaryEmbedding(config)
    # The angles are rounded to float32, as they were in training.
    positions = torch.arange(rows, dtype=torch.float32)
    angles = positions[:, None] * embedding.inv_freq
    table = torch.stack((angles.cos(), angles.sin()), dim=2).flatten(1)
    if not table.isfinite().all():
        raise InputError(f"the rotary settings {config.rope_parameters} give NaN: correct them")
    return table, float(embedding.attention_scaling)


def _with_pairs_adjacent(weights: Mapping[str, Tensor], width: int) -> dict[str, Tensor]:
    """Hugging Face turns channel m of a head with m + width / 2, and we turn neighbours."""
    return {
        key: weight.unflatten(0, (-1, 2, width // 2)).transpose(1, 2).flatten(0, 2)
        if (".q_proj." in key or ".k_proj." in key) and not isinstance(weight, Blank)
        else weight
        for key, weight in weights.items()
    }
