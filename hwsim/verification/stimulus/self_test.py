"""Two miniature models with random shapes and weights, which between them use every instruction."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import transformers

from hwsim.design import Numerics
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.generation import Generation
from hwsim.ir.tokenizer import Tokenizer
from hwsim.models.families import FAMILIES
from hwsim.models.loading import Model
from hwsim.quantization.calibration.calibrate import calibrate
from hwsim.quantization.quantizer import assemble
from hwsim_rtl.accelerator import AcceleratorConfig

VOCABULARY = 19
SOURCE_TOKENS = 3
_GENERATION = Generation(start=0, end=1, banned=(1, 7), forced_first=None, max_length=SOURCE_TOKENS)


def miniature(
    family: str,
    numerics: Numerics,
    config: AcceleratorConfig,
    rng: np.random.Generator,
    **sizes: int,
) -> Checkpoint:
    """A one-layer `t5` or `bart` that fits `config`. It takes two steps, as `end` is banned.

    `sizes` replace entries of its transformers config.
    """
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(int(rng.integers(1 << 31)))
        module = transformers.AutoModelForSeq2SeqLM.from_config(_config(family, rng, sizes))
        weights = module.eval().requires_grad_(False).state_dict(keep_vars=True)
        for name, weight in weights.items():
            weight.normal_(float("norm" in name and name.endswith("weight")), 0.3)
        examples = torch.randint(VOCABULARY, (32, 2, SOURCE_TOKENS)).tolist()
    builder, tokenizer = FAMILIES[family], Tokenizer("tokenizers", "", {})
    model = Model(
        name=f"miniature {family}",
        revision=None,
        pair="",
        architecture=builder.architecture(module.config),
        generation=_GENERATION,
        tokenizer=tokenizer,
        network=builder.build(module.config, weights),
        module=module,
    )
    # Patterns over the layers of another model would match nothing here.
    numerics = replace(numerics, widths=())
    checkpoint = assemble(
        model, calibrate(model, numerics, examples), numerics, {"model": model.name}
    )
    return replace(checkpoint, graph=checkpoint.graph.mapped(lambda op: _narrowed(op, config)))


def _config(family: str, rng: np.random.Generator, sizes: dict[str, Any]) -> Any:
    heads, width, hidden = map(int, rng.integers((1, 3, 5), (3, 9, 20)))
    shape: dict[str, Any] = {"vocab_size": VOCABULARY}
    if family == "t5":
        shape |= {"d_model": 12, "d_kv": width, "num_heads": 2, "d_ff": hidden, "num_layers": 1}
        shape |= {"relative_attention_num_buckets": 4, "relative_attention_max_distance": 3}
        return transformers.T5Config(**shape | sizes, feed_forward_proj="gated-gelu")
    for stack in ("encoder", "decoder"):
        shape |= {f"{stack}_layers": 1, f"{stack}_ffn_dim": hidden}
        shape[f"{stack}_attention_heads"] = heads
    shape |= {"d_model": heads * width, "max_position_embeddings": SOURCE_TOKENS}
    return transformers.BartConfig(**shape | sizes, activation_function="relu")


def _narrowed(op: g.Op, config: AcceleratorConfig) -> g.Op:
    """A real checkpoint widens the hardware to suit its constants. Here the hardware is given."""

    def clipped(values: g.Array, bits: int) -> g.Array:
        return np.clip(values.astype(np.int64), -(1 << bits - 1), (1 << bits - 1) - 1)

    if isinstance(op, g.Activation):
        op = replace(op, table=clipped(op.table, config.activation.knot_bits))
    if isinstance(op, g.Requantizing):
        unit = config.array if isinstance(op, g.Linear) else config.elementwise
        op = replace(op, bias=clipped(op.bias, unit.requantizer.bias_bits))
    return op
