import pytest
import torch

from hwsim import InputError
from hwsim.models.baseline import decode_float, tokenize, translate_float
from tests.tiny_models import SENTENCES, tiny_model


@pytest.mark.parametrize("family", ["t5", "marian", "bart"])
def test_greedy_search_in_a_batch_equals_generate_on_one_sentence(family):
    model = tiny_model(family)
    sources = tokenize(model, SENTENCES)
    for source, output in zip(sources, decode_float(model, sources), strict=True):
        limit = model.generation.step_limit(len(source))
        generated = model.module.generate(
            torch.tensor([source]), max_new_tokens=limit, num_beams=1, forced_eos_token_id=None
        )
        assert output == generated[0, 1:].tolist()


def test_beam_search_does_not_depend_on_the_batch():
    model = tiny_model("marian")
    sources = tokenize(model, SENTENCES[:2])
    assert decode_float(model, sources, 3) == [decode_float(model, [s], 3)[0] for s in sources]


def test_a_blank_line_stays_blank():
    result = translate_float(tiny_model("t5"), [" ", "Rain fell."])
    assert (result.translations[0], result.output_lengths[0]) == ("", 0)
    assert result.output_lengths[1] > 0


def test_a_line_that_is_too_long_is_refused():
    with pytest.raises(InputError, match="one sentence on each line"):
        translate_float(tiny_model("marian"), ["Rain fell. " * 50])
