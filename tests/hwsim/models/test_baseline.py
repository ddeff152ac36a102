import math
from dataclasses import replace

import pytest
import torch

from hwsim import InputError, load_model
from hwsim.backends.decoding import Search
from hwsim.models.baseline import decode_float, decode_with_states, float_logits, last_layer
from hwsim.models.decoder import Decoder
from hwsim.models.packed import SparseLinear
from hwsim.tasks.translation.task import TranslationTask
from tests.tiny_models import FAMILIES, SENTENCES, altered_folder, tiny_folder, tiny_model


def talkative_model(family, tmp_path, monkeypatch, seed=0, **settings):
    """A tiny model whose rival hypotheses end at all lengths. It favors token 7."""
    model = load_model(altered_folder(family, tmp_path, generation_config=settings))
    successors = torch.randn(97, 97, generator=torch.Generator().manual_seed(seed))
    successors[:, [model.generation.end, 7]] += 2.5

    def add_successors(module, args, inputs, outputs):
        outputs.logits = outputs.logits / 4 + successors[inputs["decoder_input_ids"]]

    def step(decoder, tokens, plain=Decoder.step):
        states, logits = plain(decoder, tokens)
        return states, logits / 4 + successors[tokens]

    monkeypatch.setattr(Decoder, "step", step)
    model.module.register_forward_hook(add_successors, with_kwargs=True)
    return replace(model, generation=replace(model.generation, max_length=9))


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("t5", {"length_penalty": 2.0}),
        ("t5", {"suppress_tokens": [7, 500], "renormalize_logits": True, "early_stopping": True}),
        ("marian", {"bad_words_ids": [[96], [7], [0]]}),
        ("marian", {"length_penalty": 0.6, "early_stopping": "never"}),
        ("marian", {"length_penalty": -1.0}),
        ("bart", {}),
        ("bart", {"length_penalty": 2.0, "early_stopping": True}),
    ],
)
def test_search_in_a_batch_equals_generate_on_one_sentence(family, settings, tmp_path, monkeypatch):
    model = talkative_model(family, tmp_path, monkeypatch, **settings)
    assert model.generation.ignored == ()
    sources = model.tokenizer.encode(["Rain fell.", "No.", "We sold it."])
    for beam in (1, 2, 3, 4):
        for source, output in zip(sources, decode_float(model, sources, beam), strict=True):
            limit = model.generation.step_limit(len(source))
            expected = model.module.generate(
                torch.tensor([source]), max_new_tokens=limit, num_beams=beam
            )
            assert output == expected[0, 1:].tolist()


@pytest.mark.parametrize("early_stopping", [True, False, "never"])
@pytest.mark.parametrize("length_penalty", [0.0, 1.0, 2.0])
def test_the_integer_search_follows_the_same_settings(
    early_stopping, length_penalty, tmp_path, monkeypatch
):
    settings = {"early_stopping": early_stopping, "length_penalty": length_penalty}
    model = talkative_model("marian", tmp_path, monkeypatch, suppress_tokens=[7], **settings)
    [source] = model.tokenizer.encode(["No."])
    search = Search(model.generation, source, 3, hash_logits=False)
    while search.live:
        logits = torch.stack([float_logits(model, source, h.tokens)[-1] for h in search.live])
        search.advance_on_logits((logits * 2**16 / math.log(2)).round().int().numpy(), 16)
    assert [search.output().tokens] == decode_float(model, [source], 3)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_decoder_gives_hugging_face_s_tokens_and_logits(family):
    """The outputs outgrow the first KV cache, and T5's farthest bucket."""
    model = tiny_model(family)
    sources = model.tokenize(["No.", SENTENCES[0], "Rain fell."])
    decodings = decode_with_states(model, sources)
    assert max(len(tokens) for tokens, _ in decodings) > 16
    for source, (tokens, states) in zip(sources, decodings, strict=True):
        expected = float_logits(model, source, model.generation.decoder_input(source, tokens))
        logits = last_layer(model)(torch.from_numpy(states))
        torch.testing.assert_close(logits, expected, atol=1e-4, rtol=1e-4)
    limit = model.generation.step_limit(len(sources[0]))
    generated = model.module.generate(torch.tensor(sources[:1]), max_new_tokens=limit, num_beams=1)
    assert decodings[0].tokens == generated[0, 1:].tolist()


def test_a_model_that_hugging_face_runs_differently_is_refused():
    model = load_model(tiny_folder("marian"))
    model.module.get_decoder().embed_scale *= 1.1
    with pytest.raises(InputError, match="are not Hugging Face's"):
        decode_with_states(model, model.tokenize(["Snow fell."]))


@pytest.mark.parametrize("share_of_zeros", [0.5, 0.97, 1.0])
def test_a_product_after_relu_is_the_same_however_sparse(share_of_zeros):
    generator = torch.Generator().manual_seed(0)
    x, weight, bias = (torch.rand(*size, generator=generator) for size in ((9, 40), (7, 40), (7,)))
    x = (x - share_of_zeros).relu()
    torch.testing.assert_close(SparseLinear(weight, bias)(x), x @ weight.T + bias)


def test_settings_that_are_not_followed_are_named(tmp_path, capsys):
    settings = {"no_repeat_ngram_size": 3, "repetition_penalty": 1.0, "renormalize_logits": False}
    load_model(altered_folder("marian", tmp_path, generation_config=settings))
    said = capsys.readouterr().err
    assert said.endswith("not followed: no_repeat_ngram_size=3, renormalize_logits=False\n")


def test_the_settings_of_t5_s_task_hold(tmp_path):
    tasks = {"translation_en_to_de": {"prefix": "de: ", "early_stopping": True}}
    folder = altered_folder("t5", tmp_path, config={"task_specific_params": tasks})
    assert load_model(folder).generation.early_stopping is True


def test_beam_search_does_not_depend_on_the_batch():
    model = tiny_model("marian")
    sources = model.tokenize(SENTENCES[:2])
    assert decode_float(model, sources, 3) == [decode_float(model, [s], 3)[0] for s in sources]


def test_a_blank_line_stays_blank():
    run = TranslationTask("en-de").run_float(tiny_model("t5"), [" ", "Rain fell."], None)
    assert (run.outputs[0], run.decoded[0].output_tokens) == ("", 0)
    assert run.decoded[1].output_tokens > 0


def test_a_line_that_is_too_long_is_refused():
    with pytest.raises(InputError, match="one sentence on each line"):
        TranslationTask("en-de").run_float(tiny_model("marian"), ["Rain fell. " * 50], None)
