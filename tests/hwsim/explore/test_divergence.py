from dataclasses import replace

import pytest

from hwsim import load_model
from hwsim.explore.divergence import divergence
from tests.tiny_models import SENTENCES, tiny_checkpoint, tiny_folder, tiny_model


def test_a_banned_token_s_logit_does_not_count():
    model, checkpoint = load_model(tiny_folder("marian")), tiny_checkpoint("marian")
    [banned] = model.generation.banned
    model.module.final_logits_bias[0, banned] += 20
    expected = divergence(tiny_model("marian"), checkpoint, SENTENCES)
    assert divergence(model, checkpoint, SENTENCES) == pytest.approx(expected)
    unbanned = (
        replace(x, generation=replace(x.generation, banned=())) for x in (model, checkpoint)
    )
    assert divergence(*unbanned, SENTENCES) > 100 * expected
