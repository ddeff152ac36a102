import json
import os

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from hwsim import InputError, estimate_config, load_model
from hwsim.models.baseline import float_logits
from hwsim.models.forward import Forward
from hwsim.models.outline import model_without_weights
from tests.tiny_models import FAMILIES, SENTENCES, altered_folder, tiny_folder, tiny_model


def copy_of(family, tmp_path, **config_changes):
    return altered_folder(family, tmp_path, config=config_changes)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_network_computes_what_hugging_face_does(family):
    model = tiny_model(family)
    sources = model.tokenizer.encode(SENTENCES)
    examples = [(source, [model.generation.start, *source[:-3]]) for source in sources]
    expected = torch.cat([float_logits(model, *example) for example in examples])
    torch.testing.assert_close(Forward(model.network).logits(examples), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_config_alone_gives_the_same_shapes(family):
    bare = model_without_weights(tiny_folder(family) / "config.json").network
    assert bare.channels == tiny_model(family).network.channels


def test_marian_starts_from_pad_and_never_yields_it():
    model = tiny_model("marian")
    pad = model.module.config.pad_token_id
    assert (model.generation.start, model.generation.banned) == (pad, (pad,))


def test_marian_may_have_a_target_vocabulary_of_another_size(tmp_path):
    folder = copy_of(
        "marian", tmp_path, share_encoder_decoder_embeddings=False, decoder_vocab_size=99
    )
    config = transformers.AutoConfig.from_pretrained(folder)
    torch.manual_seed(0)
    transformers.MarianMTModel(config).save_pretrained(folder)
    model, example = load_model(folder), ([5, 9, 0], [96, 98])
    torch.testing.assert_close(
        Forward(model.network).logits([example]), float_logits(model, *example)
    )
    assert model_without_weights(folder).network.channels == model.network.channels


def test_a_folder_like_opus_mt_loads(tmp_path):
    """Only pytorch_model.bin, with the sinusoids in it, and generation settings in the config."""
    original = tiny_model("marian")
    pad = original.module.config.pad_token_id
    legacy = {"normalize_before": False, "static_position_embeddings": True, "num_beams": 4}
    folder = copy_of("marian", tmp_path, bad_words_ids=[[pad]], **legacy)
    for name in ("model.safetensors", "generation_config.json"):
        (folder / name).unlink()
    torch.save(original.module.state_dict(), folder / "pytorch_model.bin")

    loaded = load_model(folder, "en-de")
    assert (loaded.generation.start, loaded.generation.banned) == (pad, (pad,))
    example = ([5, 9, 0], [pad, 7])
    assert torch.equal(float_logits(loaded, *example), float_logits(original, *example))


def test_a_pickle_is_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = copy_of("marian", tmp_path)
    (folder / "model.safetensors").unlink()
    torch.save({"weight": MakesAFolder()}, folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="pickle"):
        load_model(folder, "en-de")
    assert not (tmp_path / "ran").exists()


def test_a_model_s_own_code_is_not_run(tmp_path):
    classes = ("AutoConfig", "AutoModelForSeq2SeqLM")
    folder = copy_of("t5", tmp_path, auto_map=dict.fromkeys(classes, "own.Own"))
    (folder / "custom_generate").mkdir()
    for name in ("own.py", "custom_generate/generate.py"):
        (folder / name).write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert load_model(folder).parameters == tiny_model("t5").parameters
    estimate_config(folder)
    assert not (tmp_path / "ran").exists()


def test_a_config_that_is_not_plain_json_is_refused_by_cause(tmp_path):
    config = copy_of("t5", tmp_path) / "config.json"
    config.write_text(config.read_text().replace(",", ",\r\n"), encoding="utf-8-sig")
    with pytest.raises(InputError, match="BOM"):
        estimate_config(config.parent)


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("t5", {"d_model": 1 << 20, "d_ff": 1 << 20}, "needs over 70,3.. GB of memory"),
        ("t5", {"model_type": "opt"}, "opt model, which is not supported"),
        ("t5", {"num_layers": 3}, "lacks weight"),
        ("t5", {"num_layers": 1}, "unknown weight"),
        ("t5", {"d_ff": 38}, r"wi.weight of shape \[37, 24\], not \[38, 24\]"),
        ("marian", {"normalize_before": True}, "normalize_before"),
        ("bart", {"activation_function": "mish"}, "'mish' is not supported"),
    ],
)
def test_an_unsupported_config_is_refused(family, changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_model(copy_of(family, tmp_path, **changes), "en-de")


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("marian", {"d_model": 21}, "2 heads do not divide 21 channels"),
        ("marian", {"d_model": "20"}, "d_model cannot be '20'"),
        ("marian", {"encoder_ffn_dim": 0}, "fc1.weight empty"),
        ("marian", {"decoder_layers": 0}, "at least one layer"),
        ("t5", {"num_layers": 0}, "at least one layer"),
        ("t5", {"model_type": None}, "no model_type"),
    ],
)
def test_a_slip_in_a_config_written_by_hand_gets_one_line(family, changes, message, tmp_path):
    with pytest.raises(InputError, match=message) as refusal:
        estimate_config(copy_of(family, tmp_path, **changes))
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("family", "file", "content"),
    [
        ("marian", "source.spm", "a pointer to a file that was never fetched"),
        ("marian", "vocab.json", '{"a": 1, '),
        ("marian", "pytorch_model.bin", ""),
        ("t5", "tokenizer.json", '{"a": 1}'),
    ],
)
def test_a_damaged_file_is_refused(family, file, content, tmp_path):
    folder = copy_of(family, tmp_path)
    (folder / file).write_text(content)
    if file == "pytorch_model.bin":
        (folder / "model.safetensors").unlink()
    with pytest.raises(InputError, match=r"cannot load the model .* check its files"):
        load_model(folder, "en-de")


def test_the_tokenizer_of_a_larger_model_is_refused(tmp_path):
    path = copy_of("marian", tmp_path) / "vocab.json"
    path.write_text(json.dumps({k: n + 97 for k, n in json.loads(path.read_text()).items()}))
    with pytest.raises(InputError, match="the model has only 97"):
        load_model(path.parent, "en-de").tokenize(SENTENCES)


def test_nan_weights_are_refused_by_name(tmp_path):
    path = copy_of("t5", tmp_path) / "model.safetensors"
    weights = load_file(path)
    weights["decoder.final_layer_norm.weight"][3] = torch.nan
    save_file(weights, path, {"format": "pt"})
    with pytest.raises(InputError, match=r"NaN .* decoder.final_layer_norm.weight"):
        load_model(path.parent, "en-de")


@pytest.mark.parametrize("lost", ["config.json", "model.safetensors", "source.spm"])
def test_a_missing_file_gets_one_line(lost, tmp_path):
    folder = copy_of("marian", tmp_path)
    (folder / lost).unlink()
    with pytest.raises(InputError, match=lost) as refusal:
        load_model(folder, "en-de")
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("name", ["model.onnx", "x.pt", "m.gguf", "model.safetensors", "weights"])
@pytest.mark.parametrize("read", [load_model, estimate_config])
def test_a_single_file_is_told_what_is_taken(name, read, tmp_path):
    (tmp_path / name).write_bytes(bytes(range(256)))
    with pytest.raises(InputError, match=r"single file.*folder that save_pretrained wrote"):
        read(tmp_path / name)


def test_a_config_or_a_module_is_told_what_is_taken():
    for model in (tiny_folder("t5") / "config.json", torch.nn.Linear(2, 2)):
        with pytest.raises(InputError, match="folder that save_pretrained wrote"):
            load_model(model)
