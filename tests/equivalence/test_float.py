"""The golden model at 16 bits against Hugging Face's own modules, layer by layer."""

import math

import numpy as np
import pytest
import torch
from transformers.modeling_layers import GradientCheckpointingLayer

from hwsim.backends import open_backend
from hwsim.backends.reference import executor
from hwsim.design import Numerics
from hwsim.explore.divergence import token_divergences
from tests.tiny_models import (
    CLASSIFIERS,
    FAMILIES,
    LANGUAGE_MODELS,
    tiny_checkpoint,
    tiny_example,
    tiny_model,
)

EVERY_FAMILY = (*FAMILIES, *LANGUAGE_MODELS, *CLASSIFIERS)
# Of the root mean square of a layer's output.
LAYER_ERROR = 0.003


def hugging_face_inputs(model, example):
    inputs = dict(zip(("input_ids", "decoder_input_ids"), example, strict=False))
    if model.architecture.segments:
        (tokens,) = example
        first = tokens.index(model.module.config.segment_separator) + 1
        inputs["token_type_ids"] = [0] * first + [1] * (len(tokens) - first)
    return {name: torch.tensor([values]) for name, values in inputs.items()}


def layer_outputs(model, example):
    """Hugging Face's logits, and each layer's output under the name of our last operation in it."""
    architecture, outputs, hooks = model.architecture, {}, []
    last = "add" if architecture.norm_place == "before" else "norm"
    names = [f"encoder.{n}.ffn.{last}" for n in range(architecture.encoder_layers)]
    names += [f"decoder.{n}.ffn.{last}" for n in range(architecture.decoder_layers)]
    layers = [m for m in model.module.modules() if isinstance(m, GradientCheckpointingLayer)]
    for name, layer in zip(names, layers, strict=True):

        def keep(_, __, out, name=name):
            outputs[name] = (out[0] if isinstance(out, tuple) else out)[0].numpy()

        hooks.append(layer.register_forward_hook(keep))
    result = model.module(**hugging_face_inputs(model, example))
    for hook in hooks:
        hook.remove()
    return result.logits.flatten(0, -2), outputs


@pytest.mark.parametrize("scheme", ["tuned", "uniform"])
@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_golden_at_16_bits_follows_the_float_model(family, scheme):
    numerics = Numerics(weight_bits=16, activation_bits=16, scheme=scheme)
    checkpoint = tiny_checkpoint(family, numerics)
    logits, layers = layer_outputs(tiny_model(family), tiny_example(family))
    trace = open_backend(checkpoint, "golden").model.trace(*tiny_example(family))

    assert len(layers) == (4 if family in FAMILIES else 2)
    for name, true in layers.items():
        real = trace[name].numpy() * checkpoint.steps[name] + checkpoint.offsets[name]
        assert np.linalg.norm(real - true) < LAYER_ERROR * np.linalg.norm(true), name
    nats = trace["logits"].double() * math.log(2) / 2**checkpoint.graph.logit_fraction_bits
    assert token_divergences(logits.double(), nats).mean() < 1e-4


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_reference_equals_golden_tensor_by_tensor(family):
    checkpoint = tiny_checkpoint(family)
    golden = open_backend(checkpoint, "golden").model.trace(*tiny_example(family))
    reference = executor.trace(checkpoint.graph, *tiny_example(family))
    assert golden.keys() == reference.keys()
    for name, tensor in reference.items():
        np.testing.assert_array_equal(golden[name].numpy(), tensor.codes, name)
