"""A config is read without transformers, so transformers is the judge of what comes of it."""

import json
import subprocess
import sys

import pytest
import torch

from hwsim.errors import InputError
from hwsim.models import config as config_files
from hwsim.models.config import TASKS
from hwsim.models.families import FAMILIES, auto_class
from hwsim.models.loading import model_of
from hwsim.models.outline import model_without_weights
from hwsim.models.pretrained import read_config

LONGROPE = {"type": "longrope", "short_factor": [1.0] * 64, "long_factor": [2.0] * 64}
VARIANTS = [
    *((family, {}) for family in TASKS),
    ("t5", {"feed_forward_proj": "gated-gelu", "num_decoder_layers": 2, "head_dim": 8}),
    ("t5", {"tie_word_embeddings": False}),
    ("t5", {"tie_word_embeddings": True, "scale_decoder_outputs": False}),
    ("marian", {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": 60000}),
    ("marian", {"decoder_vocab_size": 60000, "decoder_ffn_dim": 8}),
    ("marian", {"tie_word_embeddings": False}),
    ("bart", {"tie_word_embeddings": False, "hidden_size": 32}),
    ("gpt2", {"n_inner": 24, "tie_word_embeddings": False, "max_position_embeddings": 9}),
    ("llama", {"attention_bias": True, "head_dim": 6, "tie_word_embeddings": True}),
    ("llama", {"mlp_bias": True, "rope_scaling": LONGROPE, "original_max_position_embeddings": 64}),
    ("mistral", {"attention_bias": True, "sliding_window": None, "max_position_embeddings": 99}),
    ("qwen2", {"use_sliding_window": True, "max_window_layers": 0, "num_key_value_heads": None}),
    ("qwen2", {"use_sliding_window": True}),
    ("bert", {"id2label": {"0": "a", "1": "b", "2": "c"}, "type_vocab_size": 1}),
    ("distilbert", {"num_labels": 5, "hidden_size": 24}),
    ("roberta", {"pad_token_id": 3}),
]


def config_file(folder, family, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps({"model_type": family, **settings}))
    return path


def wiring(model):
    """Each node, with a tensor as its shape, and which of the matrices are one."""
    matrices = {}

    def described(key, value):
        if key in ("weight", "table"):
            return tuple(value.shape), matrices.setdefault(id(value), len(matrices))
        return tuple(value.shape) if hasattr(value, "shape") else value

    nodes = model.network.nodes.values()
    return [{k: described(k, v) for k, v in vars(node).items() if k != "factor"} for node in nodes]


@pytest.mark.parametrize("family", TASKS)
def test_the_defaults_are_those_of_transformers(family, tmp_path):
    theirs = read_config(config_file(tmp_path, family))
    ours = FAMILIES[family].SETTINGS[family].of({"model_type": family})
    options = [key for key, _ in ours if hasattr(theirs, key) and "rope" not in key]
    # These two are only read to work out others.
    options = [key for key in options if key not in ("head_dim", "id2label")]
    assert len(options) > 8
    assert {k: getattr(ours, k) for k in options} == {k: getattr(theirs, k) for k in options}


@pytest.mark.parametrize(("family", "settings"), VARIANTS, ids=str)
def test_the_network_is_that_of_transformers_own_module(family, settings, tmp_path, monkeypatch):
    shallow = {"num_hidden_layers": 1, "decoder_layers": 1}
    path = config_file(tmp_path, family, **shallow, **settings)
    config = read_config(path)
    with torch.device("meta"):
        module = auto_class(config).from_config(config)
    # With values, the first would be read from the files, and the second found to be equal.
    if not getattr(config, "scale_decoder_outputs", True):
        module.lm_head.weight = torch.nn.Parameter(module.lm_head.weight.clone())
    if family == "marian":
        module.get_decoder().embed_positions = module.get_encoder().embed_positions
    monkeypatch.setattr(torch.Tensor, "equal", lambda *_: False)
    theirs, ours = model_of(module, family), model_without_weights(path)
    assert (ours.architecture, ours.length_limit) == (theirs.architecture, theirs.length_limit)
    assert wiring(ours) == wiring(theirs)


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("t5", {"d_model": "wide"}, "config.json: d_model cannot be 'wide': give a whole number"),
        ("t5", {"d_ff": -4}, "wi.weight empty"),
        ("t5", {"feed_forward_proj": "shut-gelu"}, "feed_forward_proj cannot be"),
        ("bart", {"decoder_attention_heads": 7}, "7 heads do not divide 1024 channels"),
        ("gpt2", {"n_head": 0}, "0 heads do not divide"),
        ("llama", {"rope_scaling": {"type": "odd"}}, "the rope_type 'odd' is not supported"),
    ],
)
def test_a_faulty_config_is_refused_in_one_line(family, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        model_without_weights(config_file(tmp_path, family, **settings))


def test_a_downloaded_config_is_found_where_hugging_face_looks(tmp_path, monkeypatch):
    from huggingface_hub import try_to_load_from_cache

    folder, commit = tmp_path / "models--us--tiny", "0" * 40
    (folder / "snapshots" / commit).mkdir(parents=True)
    (folder / "refs").mkdir()
    (folder / "refs" / "main").write_text(commit)
    config_file(folder / "snapshots" / commit, "t5")
    monkeypatch.setattr(config_files, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(config_files, "_fetched_config", lambda name: pytest.fail("it was fetched"))
    theirs = try_to_load_from_cache("us/tiny", "config.json", tmp_path)
    assert str(config_files.config_file("us/tiny")) == theirs


def test_an_estimate_from_a_config_imports_nothing_heavy(tmp_path):
    heavy = {"torch", "transformers", "scipy", "matplotlib", "sacrebleu", "cocotb", "langcodes"}
    script = f"""
import sys
from hwsim.cli import main
assert not any(main(["estimate", "--bits", "8", "--model", path]) for path in sys.argv[1:])
assert not (imported := {heavy} & set(sys.modules)), imported
"""
    for family in TASKS:
        (tmp_path / family).mkdir()
        small = {"num_hidden_layers": 1, "decoder_layers": 1, "vocab_size": 99, "hidden_size": 768}
        config_file(tmp_path / family, family, **small, intermediate_size=64)
    folders = [tmp_path / family for family in ("t5", "marian", "gpt2", "llama", "bert")]
    run = subprocess.run([sys.executable, "-c", script, *folders], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
