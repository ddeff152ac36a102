"""TrialQuantizer and predicted harms, against real checkpoints and the KL of the integer model."""

from dataclasses import replace

import pytest

from hwsim import Numerics
from hwsim.explore.divergence import divergence
from hwsim.ir import graph as g
from hwsim.models.baseline import float_examples
from hwsim.quantization import trial_quantizer as drafts_module
from hwsim.quantization.calibration.examples import calibration_examples
from hwsim.quantization.layer_sensitivity import layer_sensitivities
from hwsim.quantization.layers import layers_of
from hwsim.quantization.trial_quantizer import TrialQuantizer
from tests.hwsim.quantization.integer_kl import integer_kl
from tests.tiny_models import FAMILIES, SENTENCES, tiny_calibration, tiny_checkpoint, tiny_model

NARROW = Numerics(weight_bits=5, activation_bits=5)


@pytest.mark.parametrize("family", [*FAMILIES, "llama", "bert"])
def test_every_product_and_table_is_in_one_layer(family):
    layers = layers_of(tiny_model(family).network)
    members = [name for layer in layers for name in (*layer.nodes, *layer.tied)]
    ops = tiny_checkpoint(family).graph.ops.values()
    holders = [op.name for op in ops if isinstance(op, g.Linear | g.HeadProduct | g.Gather)]
    assert sorted(members) == sorted(holders)
    names = [layer.name for layer in layers]
    assert len(set(names)) == len(names)
    if family in FAMILIES:
        assert {"encoder.0.self.q+k+v", "decoder.*.cross.k+v", "logits"} <= set(names)


def test_a_draft_is_the_real_checkpoint_even_where_it_reuses_weights(monkeypatch):
    drafts = TrialQuantizer(tiny_model(), tiny_calibration())
    assert drafts.checkpoint(NARROW).digest == tiny_checkpoint("t5", NARROW).digest
    other = replace(NARROW, multiplier_bits=5)
    assert drafts.checkpoint(other).digest == tiny_checkpoint("t5", other).digest
    monkeypatch.setattr(drafts_module, "plan_weights", lambda *_: pytest.fail("rounded again"))
    inside = replace(NARROW, residual_bits=12, score_bits=10, norm_bits=9)
    assert drafts.checkpoint(inside).digest == tiny_checkpoint("t5", inside).digest


@pytest.mark.parametrize(
    ("family", "settings"),
    [("t5-gated", {"token_ranges": True}), ("marian", {"scheme": "uniform"})],
)
def test_harms_predict_the_kl_of_the_integer_model(family, settings):
    model, narrow = tiny_model(family), replace(NARROW, **settings)
    drafts, layers = TrialQuantizer(model, tiny_calibration()), layers_of(model.network)
    # Each copy gets draws of its own, which three sentences alone would have too few of.
    examples = float_examples(model, SENTENCES) * 5
    [harms] = layer_sensitivities(
        [drafts.plan(narrow)], narrow.rounding, layers, examples, model.generation.banned
    )
    harm_of = dict(zip(layers, harms, strict=True))

    def real(numerics):
        return divergence(model, drafts.checkpoint(numerics), SENTENCES)

    assert 0.5 < sum(harms) / real(narrow) < 2
    for name in ("logits", "decoder.*.cross.k+v", "decoder.1.self.scores+context"):
        [layer] = (layer for layer in layers if layer.name == name)
        widths = tuple((node, "5") for node in layer.nodes)
        alone = replace(narrow, weight_bits=14, activation_bits=14, widths=widths)
        assert 0.5 < harm_of[layer] / real(alone) < 2, name


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_trials_of_other_tasks_may_differ_in_their_blocks_and_stages(family):
    model = tiny_model(family)
    trials, layers = TrialQuantizer(model, tiny_calibration()), layers_of(model.network)
    formats = [NARROW, replace(NARROW, weight_block=4), replace(NARROW, microscaling=True)]
    examples = calibration_examples(model, tiny_calibration())
    plans = [trials.plan(numerics) for numerics in formats]
    predictions = layer_sensitivities(plans, NARROW.rounding, layers, examples, ())
    for numerics, by_layer in zip(formats, predictions, strict=True):
        checkpoint = tiny_checkpoint(family, numerics)
        assert trials.checkpoint(numerics).digest == checkpoint.digest
        # With three labels, the layers' errors are too few to add up as independent ones do.
        assert 0.33 < sum(by_layer) / integer_kl(model, checkpoint, examples) < 3, numerics.name
