"""The golden model at 16 bits against Hugging Face's own modules, layer by layer."""

import math

import numpy as np
import pytest
import torch

from hwsim.backends import open_backend
from hwsim.backends.reference import executor
from hwsim.design import Numerics
from hwsim.explore.divergence import token_divergences
from tests.tiny_models import FAMILIES, SENTENCES, tiny_checkpoint, tiny_model

# Of the root mean square of a layer's output.
LAYER_ERROR = 0.003


def example(checkpoint):
    (source,) = checkpoint.tokenizer.encode(SENTENCES[:1])
    return source, [checkpoint.generation.start, *source[:7]]


def layer_outputs(module, source, tokens):
    """Hugging Face's logits, and each layer's output under the name of our last operation in it."""
    outputs, hooks = {}, []
    for side in ("encoder", "decoder"):
        stack = getattr(module, f"get_{side}")()
        is_t5 = hasattr(stack, "block")
        for n, layer in enumerate(stack.block if is_t5 else stack.layers):

            def keep(_, __, out, name=f"{side}.{n}.ffn.{'add' if is_t5 else 'norm'}"):
                outputs[name] = (out[0] if isinstance(out, tuple) else out)[0].numpy()

            hooks.append(layer.register_forward_hook(keep))
    result = module(input_ids=torch.tensor([source]), decoder_input_ids=torch.tensor([tokens]))
    for hook in hooks:
        hook.remove()
    return result.logits[0], outputs


@pytest.mark.parametrize("scheme", ["tuned", "uniform"])
@pytest.mark.parametrize("family", FAMILIES)
def test_golden_at_16_bits_follows_the_float_model(family, scheme):
    numerics = Numerics(weight_bits=16, activation_bits=16, scheme=scheme)
    checkpoint = tiny_checkpoint(family, numerics)
    source, tokens = example(checkpoint)
    logits, layers = layer_outputs(tiny_model(family).module, source, tokens)
    trace = open_backend(checkpoint, "golden").model.trace(source, tokens)

    assert len(layers) == 4
    for name, true in layers.items():
        real = trace[name].numpy() * checkpoint.steps[name] + checkpoint.offsets[name]
        assert np.linalg.norm(real - true) < LAYER_ERROR * np.linalg.norm(true), name
    nats = trace["logits"].double() * math.log(2) / 2**checkpoint.graph.logit_fraction_bits
    assert token_divergences(logits.double(), nats).mean() < 1e-4


@pytest.mark.parametrize("family", FAMILIES)
def test_reference_equals_golden_tensor_by_tensor(family):
    checkpoint = tiny_checkpoint(family)
    golden = open_backend(checkpoint, "golden").model.trace(*example(checkpoint))
    reference = executor.trace(checkpoint.graph, *example(checkpoint))
    assert golden.keys() == reference.keys()
    for name, tensor in reference.items():
        np.testing.assert_array_equal(golden[name].numpy(), tensor.codes, name)
