"""The benchmarks of formats, on tiny models."""

import pytest
import torch
from gguf import GGMLQuantizationType, quants

from hwsim import Numerics
from hwsim.quantization.lowering import lower
from hwsim.quantization.recipes import for_model
from hwsim.quantization.trial_quantizer import TrialQuantizer
from tests.docs.pages import ROOT
from tests.tiny_models import random_module, tiny_calibration, tiny_example, tiny_model


@pytest.fixture(autouse=True)
def as_scripts(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")


def test_gguf_blocks_run_along_a_layers_inputs_and_every_bit_is_counted():
    from gguf_emulation import with_gguf

    original, kind = random_module("gpt2", hidden_size=32, n_inner=64), GGMLQuantizationType.Q4_0
    module, bits = with_gguf(original, "Q4_0", "Q8_0")
    before, after = (m.transformer.h[0].mlp.c_fc.weight.detach().T for m in (original, module))
    wanted = quants.dequantize(quants.quantize(before.contiguous().numpy(), kind), kind)
    assert torch.equal(after, torch.from_numpy(wanted))
    layers, vocabulary, positions = 2 * 32 * (4 * 32 + 2 * 64), 97 * 32, 96 * 32
    weights = layers + vocabulary + positions
    floats = original.num_parameters() - layers - vocabulary
    assert bits == pytest.approx((4.5 * layers + 8.5 * vocabulary + 32 * floats) / weights)


def test_the_table_has_float32s_perplexity_and_ranks_the_formats():
    from formats import table

    model, (window,) = tiny_model("gpt2"), tiny_example("gpt2")
    lines = list(table(model, [window], ["w8a8", "w4a8-b32"], tiny_calibration()))
    (_, _, baseline), wide, narrow = (map(float, line.split("|")[2:5]) for line in lines[2:])
    tokens = torch.tensor([window])
    assert baseline == pytest.approx(
        model.module(tokens, labels=tokens).loss.exp().item(), abs=0.01
    )
    (wide_bits, wide_kl, _), (narrow_bits, narrow_kl, _) = wide, narrow
    assert wide_bits > narrow_bits > 4
    assert 0 < 10 * wide_kl < narrow_kl


@pytest.mark.parametrize("rounding", ["half_up", "half_even"])
def test_only_ties_round_otherwise_than_to_even(rounding):
    from mx_departures import shares

    model = tiny_model("gpt2")
    numerics = for_model(Numerics(microscaling=True, rounding=rounding), model)
    plan = TrialQuantizer(model, tiny_calibration()).plan(numerics)
    found = shares(plan, lower(plan, numerics)[0], [tiny_example("gpt2")])
    expected = found["Activations that are ties"] / 2 if rounding == "half_up" else 0
    assert found["Activations that are ties"] > 0
    assert found["Activations not rounded to even"] == pytest.approx(expected, rel=0.3)
