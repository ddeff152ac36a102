"""Finds a model by Hugging Face name or in a folder. No code or pickle of the model's is run."""

import json
import os
import pickle
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import transformers
from transformers.utils import cached_file

from hwsim import defaults
from hwsim.cache import fingerprint
from hwsim.errors import InputError
from hwsim.ir.checkpoint import Architecture
from hwsim.ir.generation import Generation
from hwsim.ir.graph import TOKENS
from hwsim.ir.tokenizer import Tokenizer
from hwsim.models import text
from hwsim.models.families import marian, t5
from hwsim.models.generation import read_generation
from hwsim.models.languages import parse_pair
from hwsim.models.network import Gather, Network

FAMILIES: dict[str, ModuleType] = {"t5": t5, "marian": marian, "bart": marian}
_WHAT_IS_TAKEN = "a Hugging Face name, or a folder that save_pretrained wrote"
# The float32 weights, and as much again to work in.
_BYTES_PER_PARAMETER = 8


@dataclass(frozen=True, eq=False)
class Model:
    """A float model, set up for one language pair. `module` is Hugging Face's own."""

    name: str
    revision: str | None
    pair: str
    architecture: Architecture
    generation: Generation
    tokenizer: Tokenizer
    network: Network
    module: Any

    def __repr__(self) -> str:
        return f"<Model {self.name} {self.pair}: {self.parameters:,} parameters>"

    @property
    def source_language(self) -> str:
        return parse_pair(self.pair)[0]

    @property
    def parameters(self) -> int:
        """How many there are, with a tied table counted once."""
        return sum(parameter.numel() for parameter in self.module.parameters())

    def tokenize(self, lines: Sequence[str]) -> list[list[int]]:
        """Each line's tokens, and none for a blank one. Refuses one that the model cannot take."""
        sources = self.tokenizer.encode_lines(lines, self.generation.max_length, numbered=False)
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
        """A hash of all that decides the float translations."""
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
    _config_and_prefix(name, resolve_pair(name, pair))


def read_config(name: str | Path) -> Any:
    """The config of a supported model. `name` may also be the path of a config file."""
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"a {type(name).__name__} is not taken as a model: give {_WHAT_IS_TAKEN}")
    if Path(name).is_file() and Path(name).suffix != ".json":
        raise _one_file(name)
    with _reading(name):
        settings, _ = transformers.PreTrainedConfig.get_config_dict(str(name))
    if not settings:
        raise InputError(f"{name} has no config.json: give a folder written by save_pretrained")
    if (family := settings.get("model_type")) is None:
        raise InputError(f"{name} has no model_type in its config: add {' or '.join(FAMILIES)}")
    if family not in FAMILIES:
        raise InputError(
            f"{name} is a {family} model, which is not supported: use one of {', '.join(FAMILIES)}"
        )
    with _reading(name):
        config = transformers.AutoConfig.from_pretrained(str(name), trust_remote_code=False)
    architecture = FAMILIES[family].architecture(config)
    if min(architecture.encoder_layers, architecture.decoder_layers) < 1:
        raise InputError(f"{name} lacks an encoder or a decoder: give each at least one layer")
    return config


def load_model(name: str | Path = defaults.MODEL, pair: str | None = None) -> Model:
    """Read a float model by its Hugging Face name or from a folder, and check that it is sound.

    By default `pair` is the model's own.
    """
    pair = resolve_pair(name, pair)
    config, prefix = _config_and_prefix(name, pair)
    _check_memory(name, config)
    with _reading(name):
        tokenizer = text.read_tokenizer(str(name), config, prefix)
        tokenizer.encode(["a"])  # Its files are parsed on first use.
        text.warn_of_another_pair(str(name), pair, prefix)
        module, loading = transformers.AutoModelForSeq2SeqLM.from_pretrained(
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
    for problem, words in (("missing_keys", "lacks"), ("unexpected_keys", "has the unknown")):
        # Old Marian files hold their sinusoids, and new ones do not; either way they are computed.
        if keys := sorted(k for k in loading[problem] if not _is_sinusoid(config, k)):
            raise InputError(f"{name} {words} weight {keys[0]}: check its config.json")
    weights = module.eval().requires_grad_(False).state_dict(keep_vars=True)
    for key, weight in weights.items():
        if not weight.isfinite().all():
            raise InputError(f"{name} has NaN or infinite values in {key}: use sound weights")
    with _reading(name):
        settings = module.generation_config.to_dict() | text.task_settings(config, pair)
        generation = read_generation(name, config, settings, len(weights["lm_head.weight"]))
    generation.note_ignored()
    family, is_folder = FAMILIES[config.model_type], Path(name).is_dir()
    return Model(
        name=Path(name).resolve().name if is_folder else str(name),
        revision=None if is_folder else Path(str(cached_file(name, "config.json"))).parent.name,
        pair=pair,
        architecture=family.architecture(config),
        generation=generation,
        tokenizer=tokenizer,
        network=family.build(config, weights),
        module=module,
    )


def network_without_weights(name: str | Path) -> Network:
    """The network that a config describes, with tensors that have shapes and no values."""
    config = read_config(name)
    weights = dict(_without_weights(name, config).state_dict(keep_vars=True))
    if not getattr(config, "scale_decoder_outputs", True):
        # This is how transformers records that a T5 config asks for a table of its own.
        weights["lm_head.weight"] = weights["lm_head.weight"].clone()
    if config.model_type == "marian":
        sinusoids = "model.{}.embed_positions.weight"
        weights[sinusoids.format("decoder")] = weights[sinusoids.format("encoder")]
    network: Network = FAMILIES[config.model_type].build(config, weights)
    return network


def _without_weights(name: str | Path, config: Any) -> Any:
    with _reading(name), torch.device("meta"):
        return transformers.AutoModelForSeq2SeqLM.from_config(config, trust_remote_code=False)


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


def _config_and_prefix(name: str | Path, pair: str) -> tuple[Any, str]:
    config = _config_of_a_whole_model(name)
    with _reading(name):
        return config, text.choose_prefix(str(name), config, pair)


def _config_of_a_whole_model(name: str | Path) -> Any:
    config = read_config(name)
    if Path(name).is_file():
        raise _one_file(name)
    return config


def _one_file(name: str | Path) -> InputError:
    return InputError(
        f"{name} is a single file, and a model needs its config, weights and tokenizer: give "
        f"{_WHAT_IS_TAKEN} (ONNX and GGUF are not read)"
    )


@contextmanager
def _reading(name: str | Path) -> Iterator[None]:
    """Keep transformers quiet, and turn its failures into one line."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        with warnings.catch_warnings():
            # Marian's tokenizer asks for it, and never uses it.
            warnings.filterwarnings("ignore", "Recommended: pip install sacremoses")
            yield
    except InputError:
        raise
    except pickle.UnpicklingError as error:
        raise InputError(f"{name} holds a pickle that is not plain weights: re-save it") from error
    except Exception as error:  # The parsers of a model's files raise errors of every kind.
        # A line that ends in a colon only introduces the cause.
        lines = re.sub(r":\s*\n\s*", ": ", str(error)).strip().splitlines()
        cause = lines[0].rstrip(".") if lines else type(error).__name__
        if isinstance(error.__context__, json.JSONDecodeError | UnicodeDecodeError):
            cause += f": {error.__context__}"  # It says where, or that the file is not plain UTF-8.
        cure = (
            "check its files"
            if Path(name).exists()
            else "check the name and the network, or give the folder of a downloaded model"
        )
        raise InputError(f"cannot load the model {name} ({cause}): {cure}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
