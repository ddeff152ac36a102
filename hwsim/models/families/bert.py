"""BERT, DistilBERT and RoBERTa: a post-norm encoder, and a classifier of its first token."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from hwsim.design.limits import MAX_CONTEXT
from hwsim.errors import InputError
from hwsim.ir.checkpoint import Architecture
from hwsim.ir.graph import CLASSIFY, ENCODE
from hwsim.models import network as n
from hwsim.models.blank import Blank, blank_layers
from hwsim.models.families.builder import Builder, activation_function, refuse_options
from hwsim.models.families.settings import Settings, check_heads

if TYPE_CHECKING:
    from torch import Tensor

_DISTILBERT_EPSILON = 1e-12
# The pooler's projection, and the labels'.
_HEADS = {
    "bert": ["bert.pooler.dense", "classifier"],
    "distilbert": ["pre_classifier", "classifier"],
    "roberta": ["classifier.dense", "classifier.out_proj"],
}


class BertSettings(Settings):
    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    id2label: dict[str, Any] | None = None
    num_labels: int | None = None

    def derive(self) -> None:
        self.default_to(num_labels=2 if self.id2label is None else len(self.id2label))


class RobertaSettings(BertSettings):
    vocab_size: int = 50265
    pad_token_id: int | None = 1


class DistilBertSettings(BertSettings):
    aliases: ClassVar[dict[str, str]] = {
        "hidden_size": "dim",
        "num_attention_heads": "n_heads",
        "num_hidden_layers": "n_layers",
    }

    dim: int = 768
    n_layers: int = 6
    n_heads: int = 12
    hidden_dim: int = 3072
    activation: str = "gelu"

    def derive(self) -> None:
        super().derive()
        for usual, own in self.aliases.items():
            setattr(self, usual, getattr(self, own))


SETTINGS = {"bert": BertSettings, "distilbert": DistilBertSettings, "roberta": RobertaSettings}


def architecture(config: Any) -> Architecture:
    refuse_options(
        config,
        "use a bidirectional encoder with absolute positions",
        position_embedding_type="absolute",
        is_decoder=False,
        is_causal=False,
        add_cross_attention=False,
    )
    cure = "use a classifier that chooses one of two or more labels"
    refuse_options(config, cure, problem_type="single_label_classification")
    if config.num_labels < 2:
        raise InputError(
            f"a regression head, num_labels={config.num_labels}, is not supported: {cure}"
        )
    return Architecture(
        family=config.model_type,
        task="classification",
        encoder_layers=config.num_hidden_layers,
        decoder_layers=0,
        feed_forward="table" if activation_function(_activation(config)) else "relu",
        norm="layer",
        norm_place="after",
        positions="table",
        embedding_norm=True,
        segments=_separator(config) is not None,
        pooler="relu" if config.model_type == "distilbert" else "tanh",
    )


def length_limit(config: Any) -> tuple[int, str]:
    return config.max_position_embeddings - _first_position(config), "max_position_embeddings"


def build(config: Any, weights: Mapping[str, Tensor]) -> n.Network:
    is_distilled = config.model_type == "distilbert"
    epsilon = _DISTILBERT_EPSILON if is_distilled else config.layer_norm_eps
    b = Builder(architecture(config), weights, epsilon)
    x, heads = _embedding(b, config), config.num_attention_heads
    scale = (config.hidden_size / heads) ** -0.5
    for layer in range(config.num_hidden_layers):
        attention, feed_forward = _modules(config.model_type, layer)
        x = b.attention(f"encoder.{layer}.self", x, attention[-1], attention[:-1], heads, scale)
        x = b.feed_forward(
            f"encoder.{layer}.ffn", x, feed_forward[-1], feed_forward[:-1], _activation(config)
        )
    b.entry_point(ENCODE, x, one_sequence=True)
    b.entry_point(CLASSIFY, b.classifier(x, "", _HEADS[config.model_type]), one_sequence=False)
    return b.finish()


def blank_weights(config: Any) -> dict[str, Blank]:
    family, width = config.model_type, config.hidden_size
    check_heads(width, config.num_attention_heads)
    hidden = config.hidden_dim if family == "distilbert" else config.intermediate_size
    sizes = [*[(width, width)] * 4, (width,), (hidden, width), (width, hidden), (width,)]
    shapes: dict[str, tuple[int, ...]] = {f"{family}.embeddings.LayerNorm": (width,)}
    for layer in range(config.num_hidden_layers):
        attention, feed_forward = _modules(family, layer)
        shapes.update(zip(attention + feed_forward, sizes, strict=True))
    pooler, labels = _HEADS[family]
    shapes |= {pooler: (width, width), labels: (config.num_labels, width)}
    rows = {"word": config.vocab_size, "position": config.max_position_embeddings}
    if family != "distilbert":
        rows["token_type"] = config.type_vocab_size
    tables = {f"{family}.embeddings.{of}_embeddings": (count, width) for of, count in rows.items()}
    return blank_layers(tables, bias=False) | blank_layers(shapes, bias=True)


def _embedding(b: Builder, config: Any) -> str:
    module = f"{config.model_type}.embeddings"
    table = b.take(f"{module}.word_embeddings.weight")
    first = _first_position(config)
    positions = b.take(f"{module}.position_embeddings.weight")[first : first + MAX_CONTEXT]
    segments, separator = None, _separator(config)
    if config.model_type != "distilbert":
        segments = b.take(f"{module}.token_type_embeddings.weight")[:2]
        if separator is None:
            positions = positions + segments[0]  # Every token is in segment 0.
    norm = f"{module}.LayerNorm"
    return b.embedding(
        "encoder", table, 1.0, positions, norm, segments=segments, separator=separator
    )


def _modules(family: str, layer: int) -> tuple[list[str], list[str]]:
    """The projections and then the norm, of the attention and of the feed-forward."""
    if family == "distilbert":
        block = f"distilbert.transformer.layer.{layer}"
        attention = [f"attention.{part}_lin" for part in ("q", "k", "v", "out")]
        attention += ["sa_layer_norm"]
        feed_forward = ["ffn.lin1", "ffn.lin2", "output_layer_norm"]
    else:
        block = f"{family}.encoder.layer.{layer}"
        attention = [f"attention.self.{part}" for part in ("query", "key", "value")]
        attention += ["attention.output.dense", "attention.output.LayerNorm"]
        feed_forward = ["intermediate.dense", "output.dense", "output.LayerNorm"]
    return [f"{block}.{m}" for m in attention], [f"{block}.{m}" for m in feed_forward]


def _activation(config: Any) -> str:
    return str(config.activation if config.model_type == "distilbert" else config.hidden_act)


def _first_position(config: Any) -> int:
    """RoBERTa counts its positions from just after the id of its padding token."""
    if config.model_type != "roberta":
        return 0
    if config.pad_token_id is None:
        raise InputError("RoBERTa's positions depend on pad_token_id: give it in the config")
    return int(config.pad_token_id) + 1


def _separator(config: Any) -> int | None:
    """The token that ends segment 0, or None if the model has no other segment.

    Only the tokenizer knows, so `load_model` adds it to the config. Until then, BERT's is 0.
    """
    if config.model_type == "distilbert" or config.type_vocab_size < 2:
        return None
    return getattr(config, "segment_separator", 0 if config.model_type == "bert" else None)
