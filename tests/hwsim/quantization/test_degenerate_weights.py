"""Pruned weights and banned tokens' untrained rows quantize as ordinary weights do."""

import random
import re
from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from hwsim import Design, Learning, Numerics, quantize
from hwsim.backends import open_backend
from hwsim.circuit.sizing import accelerator_config
from hwsim.compiler.executable import compile_graph
from hwsim.explore.divergence import mean_divergence
from hwsim.models import loading
from hwsim.quantization.calibration.calibrate import calibrate
from hwsim.quantization.layer_sensitivity import layer_sensitivities
from hwsim.quantization.layers import layers_of
from hwsim.quantization.quantizer import assemble
from hwsim.tasks.translation.probe import TranslationProbe
from tests.tiny_models import FAMILIES, SENTENCES, VOCABULARY, tiny_model

STAGES = {"token_ranges": True, "runtime_rotation": True}
# The first 10 channels hold a whole head in each family.
PARTS = {
    "all": np.s_[:],
    "head": np.s_[:10],
    "first row": np.s_[:1],
    "most rows": np.s_[2:],
    "some rows": np.s_[1::3],
    "columns": np.s_[..., :10],
    "most columns": np.s_[..., 2:],
}


def both(bits, **settings):
    return Numerics(weight_bits=bits, activation_bits=bits, **settings)


def scaled(part, factor=0.0):
    return lambda tensor: tensor[PARTS[part]].mul_(factor)


def repeated(part):
    return lambda tensor: tensor[PARTS[part]].copy_(tensor[0].clone())


def edited(model, edits):
    """A copy of the model, with each edit made to the weights whose names match its pattern."""
    module = deepcopy(model.module)
    weights = module.state_dict(keep_vars=True)
    for pattern, edit in edits.items():
        matches = {id(t): t for name, t in weights.items() if re.search(pattern, name)}
        assert matches, pattern
        for tensor in matches.values():
            edit(tensor)
    network = loading.FAMILIES[module.config.model_type].build(module.config, weights)
    return replace(model, source=loading.Source(module), network=network)


def examples_of(model):
    """The same tokens for a model and its pruned copies, which saves decoding."""
    start = model.generation.start
    return [(source, [start, *source[::-1]]) for source in model.tokenize(SENTENCES)]


def calibrated(model, numerics):
    return assemble(model, calibrate(model, numerics, examples_of(model)), numerics, {})


def kl(model, checkpoint):
    references = TranslationProbe().references(model, examples_of(model))
    return mean_divergence(model, checkpoint, references)


@cache
def unpruned_kl(family, numerics):
    return kl(tiny_model(family), calibrated(tiny_model(family), numerics))


def assert_faithful(family, edits, numerics):
    model = edited(tiny_model(family), edits)
    checkpoint = calibrated(model, numerics)
    assert kl(model, checkpoint) < 10 * unpruned_kl(family, numerics)

    design = Design(numerics)
    executable = compile_graph(checkpoint.graph, design, steps=2, source_tokens=4)
    assert executable.config == accelerator_config(design), "pruning must not widen the hardware"
    source, tokens = examples_of(model)[1]
    golden, fast = (open_backend(checkpoint, name) for name in ("golden", "fast"))
    np.testing.assert_array_equal(
        golden.forced_logits(source, tokens[:2]), fast.forced_logits(source, tokens[:2])
    )


CASES = {
    "a head's values": ("t5", {r"\.v\.": scaled("head")}, both(16)),
    "a head's queries": ("t5", {r"\.q\.": scaled("head")}, both(8)),
    "all keys": ("t5", {r"\.k\.": scaled("all")}, both(16)),
    "a head of rank one": ("t5", {r"\.[qkv]\.": repeated("head")}, both(16)),
    "the start token": ("t5", {"shared": scaled("first row")}, both(8)),
    "one embedding for all": ("t5", {"shared": repeated("all")}, both(16)),
    "most of the last norm": ("t5", {"decoder.final": scaled("most rows")}, both(8, **STAGES)),
    "an activation's input": ("t5-gated", {"wi_0": scaled("all")}, both(16)),
    "all but the biases": ("bart", {r"(proj|fc.)\.weight": scaled("all")}, both(8)),
    "every gain": ("bart", {r"norm.*weight": scaled("all")}, both(8, **STAGES)),
    "the positions": ("bart", {"positions": scaled("all")}, both(16, scheme="uniform")),
    "a ReLU that never fires": ("marian", {"fc1.bias": lambda bias: bias.sub_(50)}, both(16)),
    "whole blocks": ("t5", {r"wi\.|shared": scaled("columns")}, both(8, weight_block=4)),
    "rows of MX": ("marian", {r"fc.\.weight": scaled("some rows")}, both(8, microscaling=True)),
    "all of MX": ("t5", {".": scaled("all")}, both(8, microscaling=True)),
    "everything": ("t5", {".": scaled("all")}, both(2, scheme="uniform")),
}


@pytest.mark.parametrize("case", CASES)
def test_a_pruned_part_gives_a_faithful_checkpoint(case):
    assert_faithful(*CASES[case])


@pytest.mark.parametrize("seed", range(10))
def test_random_pruning_gives_a_faithful_checkpoint(seed):
    draw, family = random.Random(seed), FAMILIES[seed % len(FAMILIES)]
    edits = {}
    for name in draw.sample(list(tiny_model(family).module.state_dict()), 6):
        part = draw.choice(list(PARTS))
        choices = [scaled(part), scaled(part), scaled(part, 1e-12), scaled(part, 1e-30)]
        edits[re.escape(name)] = draw.choice([*choices, repeated("head")])
    scheme, stages = draw.choice(["tuned", "uniform"]), draw.choice([{}, STAGES])
    assert_faithful(family, edits, both(draw.choice([4, 8, 16, 16]), scheme=scheme, **stages))


@pytest.fixture
def text(tmp_path):
    path = tmp_path / "text.en"
    path.write_text("\n".join(SENTENCES[:2]))
    return path


@pytest.mark.parametrize("scheme", ["tuned", "uniform"])
def test_a_pruned_model_learns(scheme, text):
    edits = {r"[qv]_proj": scaled("head"), r"0\.(fc1|k_proj)\.weight": scaled("all")}
    model, numerics = edited(tiny_model("marian"), edits), both(8, scheme=scheme)
    plain = quantize(model, numerics, calibration=text)
    learned = quantize(
        model, numerics, calibration=text, learning=Learning(steps=3, fine_tune=True)
    )
    assert kl(model, learned) < 3 * kl(model, plain)


def banning(family, token):
    model = tiny_model(family)
    return replace(model, generation=replace(model.generation, banned=(token,)))


@pytest.mark.parametrize("scheme", ["tuned", "uniform"])
@pytest.mark.parametrize("family", ["t5", "t5-gated"])
def test_a_banned_row_sets_no_range(family, scheme):
    plain, numerics = banning(family, VOCABULARY - 1), both(6, scheme=scheme)
    loud = edited(plain, {"shared|lm_head": lambda table: table[-1].mul_(1e4)})
    assert kl(loud, calibrated(loud, numerics)) < 2 * kl(plain, calibrated(plain, numerics))


def test_a_banned_logit_changes_nothing_that_is_measured_or_learned(text, tmp_path):
    token, numerics = 1, both(6)  # This is <unk>, which the translations hold.
    first, second = (
        edited(banning("marian", token), {"logits_bias": edit})
        for edit in (lambda bias: bias[0, token].fill_(-1e9), lambda bias: bias[0, token].fill_(50))
    )
    references = tmp_path / "text.de"
    references.write_text("ein \N{SNOWMAN} Haus\nRegen")
    assert token in first.tokenizer.encode_targets(["\N{SNOWMAN}"])[0]
    learning = Learning(steps=2, fine_tune=True, text=text, targets=references)

    def measured(model):
        examples, layers = examples_of(model), layers_of(model.network)
        plan = calibrate(model, numerics, examples)
        [harms] = layer_sensitivities([plan], numerics.rounding, layers, examples, (token,))
        learned = quantize(model, numerics, calibration=text, learning=learning)
        return harms, np.delete(open_backend(learned).forced_logits(*examples[0]), token, axis=1)

    (harms, logits), (other_harms, other_logits) = measured(first), measured(second)
    assert other_harms == harms
    np.testing.assert_array_equal(other_logits, logits)
