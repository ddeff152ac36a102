"""Small random models, with the outliers of real ones planted in them."""

import pytest
import torch

from hwsim import Numerics
from hwsim.models.forward import Forward
from hwsim.models.loading import model_of
from hwsim.quantization.calibration.calibrate import calibrate
from hwsim.quantization.quantizer import assemble
from hwsim.quantization.recipes import for_model
from tests.hwsim.quantization.integer_kl import integer_kl
from tests.tiny_models import VOCABULARY, random_module

STATIC = Numerics(token_ranges=False, runtime_rotation=False)


def windows(count, length, seed=0):
    generator = torch.Generator().manual_seed(seed)
    tokens = torch.randint(VOCABULARY, (count, length), generator=generator)
    return [(window,) for window in tokens.tolist()]


def planted(family, plant, **settings):
    torch.manual_seed(0)
    module = random_module(family, hidden_size=64, **settings).requires_grad_(False)
    plant(module)
    return model_of(module, family)


def kl(model, numerics, length=32):
    numerics = for_model(numerics, model)
    checkpoint = assemble(model, calibrate(model, numerics, windows(16, 32)), numerics, {})
    return integer_kl(model, checkpoint, windows(max(256 // length, 1), length, seed=1))


def massive_first_token(module):
    """One neuron fires at position 0 alone, and fills two channels of the residual stream."""
    module.transformer.wpe.weight[0, 3] = 30
    block = module.transformer.h[0]
    block.ln_2.weight[3], block.ln_2.bias[3] = 1, 0
    block.mlp.c_fc.weight[:, 0] = 0
    block.mlp.c_fc.weight[3, 0], block.mlp.c_fc.bias[0] = 1000, -5000
    block.mlp.c_proj.weight[0] = 0
    block.mlp.c_proj.weight[0, [5, 40]] = 0.5


def test_a_massive_first_token_does_not_drown_the_others():
    model = planted("gpt2", massive_first_token, n_inner=128)
    results = {node.name: x for node, x in Forward(model.network).results(windows(1, 32))}
    peaks = results["decoder.0.ffn.act"].abs().amax(1)
    assert peaks[0] > 300 * peaks[1:].max()
    plain = planted("gpt2", lambda module: None, n_inner=128)
    assert kl(model, Numerics()) < 3 * kl(plain, Numerics()) < kl(model, STATIC)


def loud_channels(module):
    """The first norm makes two channels large, and the layers read them with small weights."""
    norm = module.bert.embeddings.LayerNorm
    norm.weight[[9, 50]], norm.bias[[9, 50]] = 5, torch.tensor([40.0, -40.0])
    attention = module.bert.encoder.layer[0].attention
    for layer in (attention.self.query, attention.self.key, attention.self.value):
        layer.weight[:, [9, 50]] *= 0.02
    attention.output.dense.bias[[9, 50]] -= norm.bias[[9, 50]]


def test_loud_channels_that_ruin_one_range_for_a_tensor_do_not_harm_the_default():
    model = planted("bert", loud_channels, intermediate_size=128)
    assert kl(model, Numerics()) < kl(model, Numerics(scheme="uniform")) / 10


def key_biases(size):
    def plant(module):
        for layer in module.model.layers:
            attention = layer.self_attn
            # Channel 15 of a head turns most slowly, and channel 7 by a radian in 400 positions.
            attention.k_proj.bias.view(-1, 32)[:, [7, 15]] = torch.tensor([size / 20, size])
            attention.q_proj.weight.view(-1, 32, 64)[:, [7, 15, 23, 31]] *= 0.1

    return plant


@pytest.mark.parametrize("length", [32, 512])
def test_huge_key_biases_cost_little_even_beyond_the_calibration_windows(length):
    shape = {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 512}
    biased, plain = (planted("qwen2", key_biases(n), **shape, rope_theta=1e6) for n in (400, 0))
    assert kl(biased, Numerics(), length) < 2 * kl(plain, Numerics(), length)
