from dataclasses import replace

import pytest
from safetensors.torch import load_file, save_file

from hwsim import load_model
from hwsim.explore.divergence import divergence
from tests.tiny_models import SENTENCES, altered_folder, tiny_checkpoint, tiny_model


def test_a_banned_token_s_logit_does_not_count(tmp_path):
    [banned] = tiny_model("marian").generation.banned
    folder = altered_folder("marian", tmp_path)
    weights = load_file(folder / "model.safetensors")
    weights["final_logits_bias"][0, banned] += 20
    save_file(weights, folder / "model.safetensors", {"format": "pt"})

    model, checkpoint = load_model(folder, "en-de"), tiny_checkpoint("marian")
    expected = divergence(tiny_model("marian"), checkpoint, SENTENCES)
    assert divergence(model, checkpoint, SENTENCES) == pytest.approx(expected)
    unbanned = (
        replace(x, generation=replace(x.generation, banned=())) for x in (model, checkpoint)
    )
    assert divergence(*unbanned, SENTENCES) > 100 * expected
