"""Finds a model by Hugging Face name or in a folder. No code or pickle of the model's is run."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers

from hwsim import defaults
from hwsim.cache import fingerprint
from hwsim.errors import InputError
from hwsim.ir.generation import Generation
from hwsim.ir.graph import LOGITS, TOKENS
from hwsim.ir.tokenizer import Tokenizer
from hwsim.models import text
from hwsim.models.config import TASKS, config_file, explained, one_file, read_settings, short_name
from hwsim.models.families import FAMILIES, auto_class, length_limit
from hwsim.models.generation import language_model_generation, no_generation, translation_generation
from hwsim.models.languages import parse_pair
from hwsim.models.network import Gather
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


@dataclass(frozen=True, eq=False)
class Model(Outline):
    """A float model. `module` is Hugging Face's own, and `pair` is empty unless it translates."""

    revision: str | None
    pair: str
    tokenizer: Tokenizer
    module: Any

    def __repr__(self) -> str:
        return f"<Model {self.name} {self.pair or self.task}: {self.parameters:,} parameters>"

    @property
    def labels(self) -> tuple[str, ...]:
        """A classifier's names for its labels, in the order of the logits."""
        return _labels(self.module.config)

    @property
    def source_language(self) -> str:
        return parse_pair(self.pair)[0]

    def tokenize(self, lines: Sequence[str]) -> list[list[int]]:
        """Each line's tokens, and none for a blank one. Refuses one that the model cannot take."""
        limit = self.generation.max_length
        sources = self.tokenizer.encode_lines(lines, limit, numbered=False, task=self.task)
        table = next(n.table for n in self.network.of_kind(Gather) if n.inputs == (TOKENS,))
        for line, source in zip(lines, sources, strict=True):
            if max(source, default=0) >= len(table):
                raise InputError(
                    f"the line that starts {line[:40]!r} has token {max(source)}, and the model "
                    f"has only {len(table)}: use the tokenizer that it was trained with"
                )
        return sources

    @cached_property
    def digest(self) -> str:
        """A hash of all that decides the float model's outputs."""
        config = self.module.config.to_dict()
        settings = {k: v for k, v in config.items() if k[0] != "_" and "version" not in k}
        arrays = (t.detach().numpy() for t in (*self.module.parameters(), *self.module.buffers()))
        texts = (repr(sorted(settings.items())), repr(self.generation), self.tokenizer.prefix)
        return fingerprint(*texts, *self.tokenizer.files.values(), *arrays)


def resolve_pair(name: str | Path, pair: str | None) -> str:
    """`pair` as it is spelled, or for None the model's own. No weights are fetched."""
    if pair is not None:
        parse_pair(pair)
        return pair.strip()
    config = _config_of_a_whole_model(name)
    with _reading(name):
        return text.own_pair(str(name), config)


def check_model(name: str | Path, pair: str | None = None) -> None:
    """Refuse an unsupported model or pair before the weights are fetched."""
    _config_pair_and_prefix(name, pair)


def read_config(name: str | Path) -> Any:
    """The config of a supported model. `name` may also be the path of a config file."""
    read_settings(name)
    with _reading(name):
        config = transformers.AutoConfig.from_pretrained(str(name), trust_remote_code=False)
        checked_architecture(name, config)
    return config


def model_labels(name: str | Path) -> tuple[str, ...]:
    """A classifier's labels, from its config alone."""
    return _labels(read_config(name))


def load_tokenizer(name: str | Path, pair: str | None = None) -> Tokenizer:
    """The model's tokenizer. No weights are fetched."""
    config, _, prefix = _config_pair_and_prefix(name, pair)
    with _reading(name):
        return text.read_tokenizer(str(name), config, prefix)


def load_model(name: str | Path = defaults.MODEL, pair: str | None = None) -> Model:
    """Read a float model by its Hugging Face name or from a folder, and check that it is sound.

    `pair` is for a translation model, and by default is the model's own.
    """
    config, pair, prefix = _config_pair_and_prefix(name, pair)
    _check_memory(name, config)
    with _reading(name):
        tokenizer = text.read_tokenizer(str(name), config, prefix)
        if pair:
            text.warn_of_another_pair(str(name), pair, prefix)
    module = _read_module(name, config)
    with _reading(name):
        if TASKS[config.model_type] == "classification":
            module.config.segment_separator = text.segment_separator(str(name))
        model = model_of(module, short_name(name))
        generation = _read_generation(name, model, pair)
    generation.note_ignored()
    revision = None if Path(name).is_dir() else config_file(name).parent.name
    return replace(model, revision=revision, pair=pair, generation=generation, tokenizer=tokenizer)


def model_of(module: Any, name: str) -> Model:
    """A transformers module as a model with no tokenizer and no generation settings."""
    config, family = module.config, FAMILIES[module.config.model_type]
    weights = module.eval().requires_grad_(False).state_dict(keep_vars=True)
    return Model(
        name=name,
        revision=None,
        pair="",
        architecture=family.architecture(config),
        generation=no_generation(length_limit(config)[0]),
        tokenizer=Tokenizer("tokenizers", "", {}),
        network=family.build(config, weights),
        parameters=sum(parameter.numel() for parameter in module.parameters()),
        length_limit=length_limit(config),
        module=module,
    )


def _labels(config: Any) -> tuple[str, ...]:
    if TASKS[config.model_type] != "classification":
        return ()
    return tuple(str(label) for _, label in sorted(config.id2label.items()))


def _read_module(name: str | Path, config: Any) -> Any:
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
    return module


def _read_generation(name: str | Path, model: Model, pair: str) -> Generation:
    if model.task == "classification":
        return model.generation
    settings = model.module.generation_config.to_dict()
    vocabulary, max_length = model.network.channels[LOGITS], model.generation.max_length
    if model.task == "language_model":
        return language_model_generation(settings, vocabulary, max_length)
    settings |= text.task_settings(model.module.config, pair)
    return translation_generation(name, settings, vocabulary, max_length)


def _without_weights(name: str | Path, config: Any) -> Any:
    with _reading(name), torch.device("meta"):
        return auto_class(config).from_config(config, dtype=torch.float32, trust_remote_code=False)


def _check_memory(name: str | Path, config: Any) -> None:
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


def _config_pair_and_prefix(name: str | Path, pair: str | None) -> tuple[Any, str, str]:
    config = _config_of_a_whole_model(name)
    if TASKS[config.model_type] != "translation":
        if pair:
            raise InputError(f"{name} does not translate, so it takes no pair: leave out --pair")
        return config, "", ""
    pair = resolve_pair(name, pair)
    with _reading(name):
        return config, pair, text.choose_prefix(str(name), config, pair)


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
