"""Language models and classifiers against transformers, option by option."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from hwsim import InputError, Numerics, load_model, quantize
from hwsim.backends import open_backend
from hwsim.models import network as n
from hwsim.models.baseline import float_class_logits, float_logits
from hwsim.models.blank import Blank
from hwsim.models.config import TASKS, model_task
from hwsim.models.families import FAMILIES
from hwsim.models.forward import Forward
from hwsim.models.outline import model_without_weights
from tests.tiny_models import (
    CLASSIFIERS,
    LABELS,
    LANGUAGE_MODELS,
    SENTENCES,
    altered_folder,
    random_module,
    tiny_calibration,
    tiny_example,
    tiny_folder,
    tiny_model,
)

LLAMA3 = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
YARN = {"rope_type": "yarn", "factor": 3.0, "original_max_position_embeddings": 32}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0, 1.5, 2.0, 3.0],
    "long_factor": [4.0, 5.0, 6.0, 7.0],
    "original_max_position_embeddings": 48,
}
SLIDING = {"use_sliding_window": True, "sliding_window": 20, "layer_types": None}


def with_config(family, tmp_path, **changes):
    return altered_folder(family, tmp_path, config=changes)


def with_weights(family, tmp_path, rewrite, **config_changes):
    folder = with_config(family, tmp_path, **config_changes)
    path = folder / "model.safetensors"
    save_file(rewrite(load_file(path)), path, {"format": "pt"})
    return folder


def retrained(family, tmp_path, **settings):
    folder = altered_folder(family, tmp_path)
    torch.manual_seed(0)
    random_module(family, **settings).save_pretrained(folder)
    return folder


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def assert_follows_transformers(model):
    """On a batch with a window of the greatest length."""
    torch.manual_seed(0)
    windows = [torch.randint(97, (size,)).tolist() for size in (model.generation.max_length, 1, 7)]
    expected = torch.cat([float_logits(model, (), window) for window in windows])
    assert_close(Forward(model.network).logits([(window,) for window in windows]), expected)


def assert_classifies_as_transformers(folder):
    model, tokenizer = load_model(folder), transformers.AutoTokenizer.from_pretrained(folder)
    examples = [SENTENCES[:2], SENTENCES[2:], SENTENCES[:0:-1]]
    inputs = [tokenizer(*texts, return_tensors="pt") for texts in examples]
    expected = torch.cat([model.module(**each).logits for each in inputs])
    sequences = model.tokenizer.encode_pairs(examples, 96)
    assert sequences == [each["input_ids"][0].tolist() for each in inputs]
    assert_close(Forward(model.network).logits([(tokens,) for tokens in sequences]), expected)
    assert_close(float_class_logits(model, sequences), expected)
    return model


@pytest.mark.parametrize(
    ("family", "changes", "limit"),
    [
        ("gpt2", {}, 96),
        ("gpt2", {"scale_attn_weights": False, "activation_function": "gelu_fast"}, 96),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "reorder_and_upcast_attn": True}, 96),
        ("gpt2", {"activation_function": "relu", "layer_norm_epsilon": 0.1}, 96),
        ("llama", {"hidden_act": "gelu", "rms_norm_eps": 0.1, "pretraining_tp": 2}, 96),
        ("llama", {"rope_parameters": None, "rope_theta": 50, "rope_scaling": None}, 96),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2.0}, "rope_theta": 50.0}, 96),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}, 96),
        ("llama", {"rope_scaling": {"rope_type": "llama3", "factor": 8.0, **LLAMA3}}, 96),
        ("llama", {"rope_parameters": LONGROPE}, 48),
        ("qwen2", {"rope_parameters": YARN}, 96),
        ("qwen2", {"sliding_window": 20}, 96),
        ("qwen2", SLIDING | {"max_window_layers": 1}, 20),
        ("qwen2", SLIDING | {"max_window_layers": 2}, 96),
        ("mistral", {}, 64),
        ("mistral", {"sliding_window": None, "head_dim": None}, 96),
    ],
)
def test_a_language_model_follows_transformers_up_to_its_limit(family, changes, limit, tmp_path):
    model = load_model(with_config(family, tmp_path, **changes))
    assert (model.task, model.generation.max_length) == ("language_model", limit)
    assert_follows_transformers(model)


@pytest.mark.parametrize(
    ("family", "settings", "tied"),
    [
        ("gpt2", {"n_inner": None, "tie_word_embeddings": False}, False),
        ("llama", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4}, True),
        ("llama", {"tie_word_embeddings": False, "head_dim": 2}, False),
        ("qwen2", {"tie_word_embeddings": True, "head_dim": 10}, True),
    ],
)
def test_options_that_change_the_weights(family, settings, tied, tmp_path):
    folder = retrained(family, tmp_path, **settings)
    assert_follows_transformers(load_model(folder))
    for model in (load_model(folder), model_without_weights(folder)):
        nodes = model.network.nodes
        assert (nodes["logits"].weight is nodes["decoder.embed"].table) == tied


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("gpt2", {}, "n_positions .* at most 96"),
        ("mistral", {}, "sliding_window .* at most 64"),
        ("llama", {"rope_parameters": LONGROPE}, "longrope .* at most 48"),
        ("roberta", {}, "max_position_embeddings .* at most 96"),
    ],
)
def test_a_longer_context_is_refused_by_the_option_s_name(family, changes, message, tmp_path):
    model = model_without_weights(with_config(family, tmp_path, **changes))
    model.check_context(model.generation.max_length)
    with pytest.raises(InputError, match=message):
        model.check_context(model.generation.max_length + 1)


@pytest.mark.parametrize("family", CLASSIFIERS)
def test_a_classifier_follows_transformers_on_texts_and_pairs(family):
    model = assert_classifies_as_transformers(tiny_folder(family))
    assert (model.task, model.labels) == ("classification", LABELS)
    assert model.architecture.segments == (family == "bert")


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("bert", {"type_vocab_size": 5, "hidden_act": "relu", "layer_norm_eps": 0.1}),
        ("distilbert", {"sinusoidal_pos_embds": True, "activation": "relu"}),
        ("roberta", {"type_vocab_size": 2}),
    ],
)
def test_a_classifier_s_options(family, settings, tmp_path):
    assert_classifies_as_transformers(retrained(family, tmp_path, **settings))


def test_a_tokenizer_that_gives_no_segments_is_followed(tmp_path):
    settings = {"model_input_names": ["input_ids", "attention_mask"]}
    folder = altered_folder("bert", tmp_path, tokenizer_config=settings)
    assert not assert_classifies_as_transformers(folder).architecture.segments


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_weights_in_several_files_are_read_as_float32(dtype, tmp_path):
    folder = altered_folder("qwen2", tmp_path)
    (folder / "model.safetensors").unlink()
    module = random_module("qwen2").to(dtype)
    module.save_pretrained(folder, max_shard_size="8KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    model = load_model(folder)
    assert torch.equal(model.network.nodes["logits"].weight, module.lm_head.weight.float())
    assert_follows_transformers(model)


def without_prefix(weights):
    return {key.split(".", 1)[1]: weight for key, weight in weights.items()}


def with_old_norm_names(weights):
    return {
        key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): weight
        for key, weight in weights.items()
    }


def adding(*keys):
    return lambda weights: weights | {key: torch.ones(1) for key in keys}


@pytest.mark.parametrize(
    ("family", "rewrite", "changes"),
    [
        ("gpt2", without_prefix, {"architectures": ["GPT2Model"]}),
        ("gpt2", adding("transformer.h.0.attn.bias", "transformer.h.0.attn.masked_bias"), {}),
        ("llama", without_prefix, {"architectures": ["LlamaModel"]}),
        ("llama", adding("model.layers.0.self_attn.rotary_emb.inv_freq"), {}),
        ("bert", with_old_norm_names, {"architectures": None}),
        ("bert", adding("bert.embeddings.position_ids", "cls.predictions.bias"), {}),
        ("roberta", adding("roberta.pooler.dense.bias", "lm_head.dense.bias"), {}),
    ],
)
def test_files_as_older_versions_saved_them(family, rewrite, changes, tmp_path):
    model = load_model(with_weights(family, tmp_path, rewrite, **changes))
    ours, clean = (
        Forward(each.network).logits([tiny_example(family)]) for each in (model, tiny_model(family))
    )
    assert_close(ours, clean)


def dropping(part):
    return lambda weights: {key: weight for key, weight in weights.items() if part not in key}


@pytest.mark.parametrize(
    ("family", "rewrite", "message"),
    [
        ("bert", dropping("classifier"), "no trained classifier head"),
        ("bert", dropping("pooler"), "no trained classifier head"),
        ("distilbert", dropping("pre_classifier"), "no trained classifier head"),
        ("roberta", dropping("classifier"), "no trained classifier head"),
        ("qwen2", dropping("lm_head"), "lacks weight lm_head.weight"),
        ("llama", adding("model.layers.0.self_attn.q_norm.weight"), "unknown weight .*q_norm"),
        ("llama", adding("model.layers.0.self_attn.q_proj.bias"), "unknown weight .*q_proj.bias"),
        ("llama", adding("lm_head.bias"), "unknown weight lm_head.bias"),
    ],
)
def test_no_weight_is_made_up_or_passed_over(family, rewrite, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_model(with_weights(family, tmp_path, rewrite, architectures=None))


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gpt2", {"architectures": ["GPT2ForSequenceClassification"]}, "is a GPT2ForSequence"),
        ("gpt2", {"n_layer": 0}, "at least one layer"),
        ("gpt2", {"vocab_size": 50}, "model has only 50"),
        ("llama", {"model_type": "qwen3"}, "q_norm"),
        ("llama", {"auto_map": {"AutoModelForCausalLM": "own.Own"}}, "auto_map"),
        ("llama", {"quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ("llama", {"rope_scaling": {"type": "su"}}, "rope_type 'su'"),
        ("llama", {"rope_scaling": {"type": "linear"}}, "factor"),
        ("llama", {"rope_parameters": LONGROPE | {"short_factor": [1.0, 2.0]}}, "cannot load"),
        ("llama", {"rope_parameters": {"rope_theta": 0.0}}, "rope_theta"),
        ("llama", {"rope_interleaved": True}, "rope_interleaved"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"hidden_act": "relu"}, "hidden_act=relu"),
        ("llama", {"num_key_value_heads": 3}, "num_key_value_heads=3"),
        ("llama", {"head_dim": 3}, "head_dim=3"),
        ("llama", {"per_layer_config": {"1": {"rms_norm_eps": 0.1}}}, "per_layer_config"),
        ("qwen2", {"layer_types": ["full_attention", "linear_attention"]}, "linear_attention"),
        ("mistral", {"layer_types": ["full_attention"] * 2}, "layer_types"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("bert", {"is_decoder": True}, "is_decoder"),
        ("bert", {"architectures": ["BertForMaskedLM"]}, "is a BertForMaskedLM"),
        ("bert", {"architectures": ["BertForTokenClassification"]}, "is a BertForToken"),
        ("roberta", {"problem_type": "multi_label_classification"}, "multi_label"),
        ("roberta", {"problem_type": "regression"}, "regression"),
        ("distilbert", {"id2label": {"0": "score"}}, "regression"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(family, changes, message, tmp_path):
    folder = with_config(family, tmp_path, **changes)
    with pytest.raises(InputError) as refusal:
        load_model(folder)
    assert "\n" not in str(refusal.value)
    refusal.value.args = (str(refusal.value).replace(str(folder), ""),)
    refusal.match(message)


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("llama", {"intermediate_size": 0}, "gate_proj.weight empty"),
        ("llama", {"rms_norm_eps": -1.0}, "epsilon is -1.0"),
        ("llama", {"architectures": "LlamaForCausalLM"}, "not a list"),
        ("mistral", {"sliding_window": 0}, "sliding_window .* no token"),
        ("roberta", {"pad_token_id": None}, "depend on pad_token_id"),
    ],
)
def test_a_slip_in_a_config_that_is_only_costed(family, changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        model_without_weights(with_config(family, tmp_path, **changes))


def test_only_a_translation_model_takes_a_pair():
    with pytest.raises(InputError, match="leave out --pair"):
        load_model(tiny_folder("gpt2"), "en-de")


@pytest.mark.parametrize("family", ["t5", *LANGUAGE_MODELS, *CLASSIFIERS])
def test_a_config_alone_gives_the_same_task_and_shapes(family):
    path, model = tiny_folder(family) / "config.json", tiny_model(family)
    bare = model_without_weights(path)
    assert model_task(path) == model.task
    assert (bare.architecture, bare.parameters) == (model.architecture, model.parameters)
    assert bare.network.channels == model.network.channels


def test_every_family_has_a_task():
    assert FAMILIES.keys() == TASKS.keys()


def test_eight_billion_parameters_need_no_memory(tmp_path):
    config = {"model_type": "llama", "vocab_size": 128256, "intermediate_size": 14336}
    config |= {"num_key_value_heads": 8, "max_position_embeddings": 131072}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = model_without_weights(tmp_path)
    assert model.parameters == 8_030_261_248  # As published for Llama 3.1 8B
    assert all(isinstance(node.weight, Blank) for node in model.network.of_kind(n.Linear))
    assert model.network.nodes["decoder.31.self.k_rotary"].table.shape == (16384, 128)


def continued(model, prompts):
    wide = Numerics(weight_bits=16, activation_bits=16)
    backend = open_backend(quantize(model, wide, calibration=tiny_calibration()))
    return [output.tokens for output in backend.continue_prompts(prompts, max_new_tokens=6)]


@pytest.mark.parametrize("family", ["gpt2", "mistral"])
def test_a_continuation_equals_generate_and_stops_at_any_end_token(family, tmp_path):
    (prompt,), model = tiny_example(family), tiny_model(family)
    (free,) = continued(model, [prompt])
    expected = model.module.generate(torch.tensor([prompt]), max_new_tokens=6, do_sample=False)
    assert free == expected[0, len(prompt) :].tolist()

    settings = {"eos_token_id": [0, 500, free[2]], "suppress_tokens": [5]}
    model = load_model(altered_folder(family, tmp_path, generation_config=settings))
    assert (model.generation.banned, model.generation.ignored) == ((), ("suppress_tokens=[5]",))
    full = [7] * model.generation.max_length
    stopped, last = continued(model, [prompt, full])
    assert (stopped, len(last)) == (free[: free.index(free[2]) + 1], 1)


def test_gradients_through_attention_equal_those_of_transformers():
    model, (window,) = tiny_model("llama"), tiny_example("llama")
    results = {}
    for node, result in Forward(model.network).results([(window,)]):
        results[node.name] = result.requires_grad_()
    (ours,) = torch.autograd.grad(results["logits"][-1, 5], results["decoder.embed"])
    embedded = results["decoder.embed"].detach().requires_grad_()
    logits = model.module(inputs_embeds=embedded[None]).logits
    assert_close(ours, torch.autograd.grad(logits[0, -1, 5], embedded)[0])
