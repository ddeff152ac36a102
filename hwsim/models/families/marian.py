"""The original Transformer, with LayerNorm after each residual addition: Marian and BART.

BART differs only in its embedding: its positions are learned, and a LayerNorm follows them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from hwsim.ir.checkpoint import Architecture
from hwsim.ir.graph import DECODE_STEP, ENCODE
from hwsim.models import network as n
from hwsim.models.blank import Blank, blank_layers
from hwsim.models.families.builder import Builder, activation_function, refuse_options
from hwsim.models.families.settings import Settings, check_heads

if TYPE_CHECKING:
    from torch import Tensor

_EPSILON = 1e-5
_BART_POSITION_OFFSET = 2


class MarianSettings(Settings):
    aliases: ClassVar[dict[str, str]] = {
        "hidden_size": "d_model",
        "num_attention_heads": "encoder_attention_heads",
        "num_hidden_layers": "encoder_layers",
    }

    vocab_size: int = 58101
    decoder_vocab_size: int | None = None
    max_position_embeddings: int = 1024
    d_model: int = 1024
    encoder_layers: int = 12
    encoder_ffn_dim: int = 4096
    encoder_attention_heads: int = 16
    decoder_layers: int = 12
    decoder_ffn_dim: int = 4096
    decoder_attention_heads: int = 16
    activation_function: str = "gelu"
    scale_embedding: bool | None = False
    share_encoder_decoder_embeddings: bool = True
    tie_word_embeddings: bool = True

    def derive(self) -> None:
        self.decoder_vocab_size = self.decoder_vocab_size or self.vocab_size


class BartSettings(MarianSettings):
    vocab_size: int = 50265


SETTINGS = {"marian": MarianSettings, "bart": BartSettings}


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


def blank_weights(config: Any) -> dict[str, Blank]:
    width, is_bart = config.d_model, config.model_type == "bart"
    shapes: dict[str, tuple[int, ...]] = {}
    for stack, attentions in (("encoder", ["self"]), ("decoder", ["self", "encoder"])):
        check_heads(width, getattr(config, f"{stack}_attention_heads"))
        hidden = getattr(config, f"{stack}_ffn_dim")
        for layer in range(getattr(config, f"{stack}_layers")):
            module = f"model.{stack}.layers.{layer}"
            for part in attentions:
                norm, projections = _attention_modules(f"{module}.{part}_attn")
                shapes |= {norm: (width,), **dict.fromkeys(projections, (width, width))}
            shapes |= {f"{module}.fc1": (hidden, width), f"{module}.fc2": (width, hidden)}
            shapes[f"{module}.final_layer_norm"] = (width,)
        if is_bart:
            shapes[f"model.{stack}.layernorm_embedding"] = (width,)
    tables = {f"{module}.weight": table for module, table in _blank_tables(config).items()}
    bias = Blank(1, len(tables["lm_head.weight"]))
    return blank_layers(shapes, bias=True) | tables | {"final_logits_bias": bias}


def _blank_tables(config: Any) -> dict[str, Blank]:
    width, is_bart = config.d_model, config.model_type == "bart"
    is_shared = is_bart or config.share_encoder_decoder_embeddings
    source = Blank(config.vocab_size, width)
    target = Blank(config.vocab_size if is_shared else config.decoder_vocab_size, width)
    if is_shared and config.tie_word_embeddings:
        target = source
    offset = _BART_POSITION_OFFSET if is_bart else 0
    positions = Blank(config.max_position_embeddings + offset, width)
    return {
        "model.encoder.embed_tokens": source,
        "model.decoder.embed_tokens": target,
        "lm_head": target if config.tie_word_embeddings else Blank(*target.shape),
        "model.encoder.embed_positions": positions,
        # Marian's two stacks have the same sinusoids.
        "model.decoder.embed_positions": Blank(*positions.shape) if is_bart else positions,
    }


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
