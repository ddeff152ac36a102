"""Miniature models with random shapes and weights, which between them use every instruction."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import transformers

from hwsim.design import Numerics
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.generation import Generation
from hwsim.models.families import auto_class
from hwsim.models.loading import model_of
from hwsim.quantization.calibration.calibrate import calibrate
from hwsim.quantization.quantizer import assemble
from hwsim_rtl.accelerator import AcceleratorConfig

VOCABULARY = 19
SOURCE_TOKENS = 3
SEPARATOR = 2
_GENERATIONS = {
    task: Generation(start, end, banned, forced_first=None, max_length=SOURCE_TOKENS)
    for task, start, end, banned in (
        ("translation", 0, 1, (1, 7)),
        ("language_model", None, 1, (1, 7)),
        ("classification", None, None, ()),
    )
}


def miniature(
    family: str,
    numerics: Numerics,
    config: AcceleratorConfig,
    rng: np.random.Generator,
    tokens: int = SOURCE_TOKENS,
    **sizes: int,
) -> Checkpoint:
    """A one-layer model that fits `config`. A decoder takes two steps, as `end` is banned.

    It reads up to so many `tokens`, and `sizes` replace entries of its transformers config.
    """
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(int(rng.integers(1 << 31)))
        shape = _shape(family, rng) | {"vocab_size": VOCABULARY} | sizes
        settings = transformers.AutoConfig.for_model(family, **shape)
        module = auto_class(settings).from_config(settings)
        for name, weight in module.state_dict(keep_vars=True).items():
            is_gain = re.search(r"(?i)(norm|ln_).*weight$", name)
            weight.normal_(1.0 if is_gain else 0.0, 0.3)
        model = model_of(module, f"miniature {family}")
        sequences = 2 if model.task == "translation" else 1
        examples = torch.randint(settings.vocab_size, (32, sequences, tokens)).tolist()
    model = replace(model, generation=replace(_GENERATIONS[model.task], max_length=tokens))
    # Patterns over the layers of another model would match nothing here.
    context = None if model.task == "translation" else tokens
    numerics = replace(numerics, widths=(), max_context=context)
    checkpoint = assemble(
        model, calibrate(model, numerics, examples), numerics, {"model": model.name}
    )
    return replace(checkpoint, graph=checkpoint.graph.mapped(lambda op: _narrowed(op, config)))


def _shape(family: str, rng: np.random.Generator) -> dict[str, Any]:
    """Entries of a transformers config."""
    heads, width, hidden = map(int, rng.integers((1, 3, 5), (3, 9, 20)))
    if family == "t5":
        shape = {"d_model": 12, "d_kv": width, "num_heads": 2, "d_ff": hidden, "num_layers": 1}
        shape |= {"relative_attention_num_buckets": 4, "relative_attention_max_distance": 3}
        return {**shape, "feed_forward_proj": "gated-gelu"}
    if family == "bart":
        shape = {"d_model": heads * width, "max_position_embeddings": SOURCE_TOKENS}
        for stack in ("encoder", "decoder"):
            shape |= {f"{stack}_layers": 1, f"{stack}_ffn_dim": hidden}
            shape[f"{stack}_attention_heads"] = heads
        return {**shape, "activation_function": "relu"}
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    shape["max_position_embeddings"] = SOURCE_TOKENS
    particular: dict[str, dict[str, Any]] = {
        "gpt2": {"n_inner": hidden, "bos_token_id": 0, "eos_token_id": 1},
        "llama": {
            "intermediate_size": hidden,
            "num_key_value_heads": 1,
            "head_dim": width // 2 * 2,
        },
        "bert": {"intermediate_size": hidden, "num_labels": 3, "segment_separator": SEPARATOR},
        "distilbert": {"hidden_dim": hidden, "num_labels": 3},
    }
    return shape | particular[family]


def _narrowed(op: g.Op, config: AcceleratorConfig) -> g.Op:
    """A real checkpoint widens the hardware to suit its constants. Here the hardware is given."""

    def clipped(values: g.Array, bits: int) -> g.Array:
        return np.clip(values.astype(np.int64), -(1 << bits - 1), (1 << bits - 1) - 1)

    if isinstance(op, g.Activation):
        op = replace(op, table=clipped(op.table, config.activation.knot_bits))
        if op.height is not None and config.activation.height_bits:
            op = replace(op, height=min(op.height, (1 << config.activation.height_bits - 1) - 1))
    if isinstance(op, g.Requantizing):
        unit = config.array if isinstance(op, g.Linear) else config.elementwise
        op = replace(op, bias=clipped(op.bias, unit.requantizer.bias_bits))
    return op
