"""Reads a model's files with transformers, and checks them. No code or pickle of theirs is run."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from hwsim.errors import InputError
from hwsim.ir.generation import Generation
from hwsim.ir.graph import LOGITS
from hwsim.ir.tokenizer import Tokenizer
from hwsim.models import text
from hwsim.models.config import TASKS, explained, one_file, read_settings
from hwsim.models.families import auto_class
from hwsim.models.generation import language_model_generation, translation_generation
from hwsim.models.languages import parse_pair
from hwsim.models.outline import Outline, checked_architecture

# The float32 weights, and as much again to work in.
_BYTES_PER_PARAMETER = 8
# What files often hold and the model does not read: an old mask, RoBERTa's unused pooler, and the
# heads of pre-training.
_LEFTOVER_WEIGHTS = {
    "gpt2": r"\.attn\.masked_bias$",
    "bert": r"^cls\.",
    "distilbert": r"^vocab_",
    "roberta": r"^roberta\.pooler\.|^lm_head\.",
}
_CLASSIFIER_WEIGHT = re.compile(r"classifier\.|\.pooler\.")


def read_config(name: str | Path) -> Any:
    """The config of a supported model. `name` may also be the path of a config file."""
    read_settings(name)
    with _reading(name):
        config = transformers.AutoConfig.from_pretrained(str(name), trust_remote_code=False)
        checked_architecture(name, config)
    return config


def own_pair(name: str | Path) -> str:
    config = _config_of_a_whole_model(name)
    with _reading(name):
        return text.own_pair(str(name), config)


def is_own_pair(name: str | Path, pair: str) -> bool:
    try:
        return pair == own_pair(name)
    except InputError:  # A model of several languages has none.
        return False


def config_pair_and_prefix(name: str | Path, pair: str | None) -> tuple[Any, str, str]:
    config = _config_of_a_whole_model(name)
    if TASKS[config.model_type] != "translation":
        if pair:
            raise InputError(f"{name} does not translate, so it takes no pair: leave out --pair")
        return config, "", ""
    if pair is None:
        pair = own_pair(name)
    else:
        parse_pair(pair)
        pair = pair.strip()
    with _reading(name):
        return config, pair, text.choose_prefix(str(name), config, pair)


def read_tokenizer(name: str | Path, config: Any, prefix: str) -> Tokenizer:
    with _reading(name):
        return text.read_tokenizer(str(name), config, prefix)


def pair_warning(name: str | Path, pair: str, prefix: str) -> str | None:
    with _reading(name):
        return text.warning_of_another_pair(str(name), pair, prefix) if pair else None


def read_module(name: str | Path, config: Any) -> Any:
    """transformers makes up the weights that the files lack, so each of them is checked."""
    with _reading(name):
        module, loading = auto_class(config).from_pretrained(
            str(name),
            dtype=torch.float32,
            trust_remote_code=False,
            weights_only=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # They are refused below, by name.
        )
    if mismatched := loading["mismatched_keys"]:
        key, found, wanted = min(mismatched)
        raise InputError(
            f"{name} has a {key} of shape {list(found)}, not {list(wanted)}: check its config.json"
        )
    # Old Marian files hold their sinusoids, and new ones do not; either way they are computed.
    missing, unknown = (
        sorted(key for key in loading[problem] if not _is_sinusoid(config, key))
        for problem in ("missing_keys", "unexpected_keys")
    )
    if missing and all(map(_CLASSIFIER_WEIGHT.search, missing)):
        raise InputError(
            f"{name} has no trained classifier head, as it lacks weight {missing[0]}: "
            "use a model that was fine-tuned for sequence classification"
        )
    if missing:
        raise InputError(f"{name} lacks weight {missing[0]}: check its config.json")
    if leftover := _LEFTOVER_WEIGHTS.get(config.model_type):
        unknown = [key for key in unknown if not re.search(leftover, key)]
    if unknown:
        raise InputError(f"{name} has the unknown weight {unknown[0]}: check its config.json")
    for key, weight in module.state_dict().items():
        # A NaN or an infinity would be one of the extremes.
        if weight.numel() and not torch.stack(weight.aminmax()).isfinite().all():
            raise InputError(f"{name} has NaN or infinite values in {key}: use sound weights")
    if TASKS[config.model_type] == "classification":
        with _reading(name):
            module.config.segment_separator = text.segment_separator(str(name))
    return module.eval().requires_grad_(False)


def read_generation(name: str | Path, module: Any, model: Outline, pair: str) -> Generation:
    if model.task == "classification":
        return model.generation
    settings = module.generation_config.to_dict()
    vocabulary, max_length = model.network.channels[LOGITS], model.generation.max_length
    if model.task == "language_model":
        return language_model_generation(settings, vocabulary, max_length)
    settings |= text.task_settings(module.config, pair)
    return translation_generation(name, settings, vocabulary, max_length)


def _without_weights(name: str | Path, config: Any) -> Any:
    with _reading(name), torch.device("meta"):
        return auto_class(config).from_config(config, dtype=torch.float32, trust_remote_code=False)


def check_memory(name: str | Path, config: Any) -> None:
    """Refuse a model before its weights are fetched, if the system would end the run unasked."""
    needed = _BYTES_PER_PARAMETER * _without_weights(name, config).num_parameters()
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > installed:
        raise InputError(
            f"{name} needs over {needed / 1e9:,.0f} GB of memory, and this machine has "
            f"{installed / 1e9:,.0f}: use a larger one, or cost it with hwsim estimate --model"
        )


def _is_sinusoid(config: Any, key: str) -> bool:
    return config.model_type == "marian" and key.endswith("embed_positions.weight")


def _config_of_a_whole_model(name: str | Path) -> Any:
    config = read_config(name)
    if Path(name).is_file():
        raise one_file(name)
    for option in ("quantization_config", "quantization"):
        if getattr(config, option, None):
            raise InputError(
                f"{name} is quantized already, as its {option} says: give the float model"
            )
    return config


@contextmanager
def _reading(name: str | Path) -> Iterator[None]:
    """Keep transformers quiet, and turn its failures into one line."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        with explained(name), warnings.catch_warnings():
            # Marian's tokenizer asks for it, and never uses it.
            warnings.filterwarnings("ignore", "Recommended: pip install sacremoses")
            warnings.filterwarnings("ignore", "Initializing zero-element")  # They are refused.
            yield
    finally:
        transformers.logging.set_verbosity(verbosity)
