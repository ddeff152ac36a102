"""GPT-2: a decoder with learned positions, and LayerNorm before each sublayer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from hwsim.design.limits import MAX_CONTEXT
from hwsim.ir.checkpoint import Architecture
from hwsim.ir.graph import DECODE_STEP
from hwsim.models import network as n
from hwsim.models.blank import Blank, blank_layers
from hwsim.models.families.builder import Builder, activation_function, refuse_options
from hwsim.models.families.settings import Settings, check_heads

if TYPE_CHECKING:
    from torch import Tensor


class Gpt2Settings(Settings):
    aliases: ClassVar[dict[str, str]] = {
        "hidden_size": "n_embd",
        "max_position_embeddings": "n_positions",
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
    }

    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    n_inner: int | None = None
    activation_function: str = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    tie_word_embeddings: bool = True


SETTINGS = {"gpt2": Gpt2Settings}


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


def blank_weights(config: Any) -> dict[str, Blank]:
    check_heads(config.n_embd, config.n_head)
    width = config.n_embd
    hidden = 4 * width if config.n_inner is None else config.n_inner
    block = {"attn.c_attn": (3 * width, width), "attn.c_proj": (width, width)}
    block |= {"mlp.c_fc": (hidden, width), "mlp.c_proj": (width, hidden)}
    shapes = {
        f"transformer.h.{layer}.{module}": shape
        for layer in range(config.n_layer)
        for module, shape in {"ln_1": (width,), "ln_2": (width,), **block}.items()
    }
    layers = blank_layers(shapes | {"transformer.ln_f": (width,)}, bias=True)
    table = Blank(config.vocab_size, width)
    # A Conv1D holds its matrix transposed.
    return {key: weight.t() for key, weight in layers.items()} | {
        "transformer.wte.weight": table,
        "transformer.wpe.weight": Blank(config.n_positions, width),
        "lm_head.weight": table if config.tie_word_embeddings else Blank(*table.shape),
    }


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
