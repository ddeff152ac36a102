"""Finds a model by Hugging Face name or in a folder. No code or pickle of the model's is run."""

import json
import os
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import transformers
from transformers.models.auto.tokenization_auto import get_tokenizer_config
from transformers.utils import cached_file

from hwsim import defaults, progress
from hwsim.checkpoint import Architecture, Generation
from hwsim.errors import InputError
from hwsim.formats import MAX_TOKENS
from hwsim.models import marian, t5
from hwsim.models.network import Network
from hwsim.storage import fingerprint
from hwsim.tokenizer import Tokenizer

FAMILIES: dict[str, ModuleType] = {"t5": t5, "marian": marian, "bart": marian}
_MARIAN_TOKENIZER_FILES = ("source.spm", "target.spm", "vocab.json")
# The float32 weights, and as much again to work in.
_BYTES_A_PARAMETER = 8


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
        return self.pair.partition("-")[0]

    @property
    def parameters(self) -> int:
        """How many there are, with a tied table counted once."""
        return sum(parameter.numel() for parameter in self.module.parameters())

    @cached_property
    def digest(self) -> str:
        """A hash of all that decides the float translations."""
        config = self.module.config.to_dict()
        settings = {k: v for k, v in config.items() if k[0] != "_" and "version" not in k}
        arrays = (t.detach().numpy() for t in (*self.module.parameters(), *self.module.buffers()))
        texts = (repr(sorted(settings.items())), repr(self.generation), self.tokenizer.prefix)
        return fingerprint(*texts, *self.tokenizer.files.values(), *arrays)


def check_model(name: str | Path, pair: str) -> None:
    """Refuse an unsupported model or pair from the config alone, before the weights are fetched."""
    _prefix(read_config(name), pair)


def read_config(name: str | Path) -> Any:
    """The config of a supported model. `name` may also be the path of a config file."""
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


def load_model(name: str | Path = defaults.MODEL, pair: str = defaults.PAIR) -> Model:
    """Read a float model by its Hugging Face name or from a folder, and check that it is sound."""
    config = read_config(name)
    prefix = _prefix(config, pair)
    _check_memory(name, config)
    with _reading(name):
        tokenizer = _read_tokenizer(str(name), config, prefix)
        tokenizer.encode(["a"])  # Its files are parsed on first use.
        _warn_of_another_pair(name, pair)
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
    family, is_folder = FAMILIES[config.model_type], Path(name).is_dir()
    return Model(
        name=Path(name).resolve().name if is_folder else str(name),
        revision=None if is_folder else Path(_find(str(name), "config.json")).parent.name,
        pair=pair,
        architecture=family.architecture(config),
        generation=_generation(name, config, module.generation_config),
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
    needed = _BYTES_A_PARAMETER * _without_weights(name, config).num_parameters()
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > installed:
        raise InputError(
            f"{name} needs over {needed / 1e9:,.0f} GB of memory, and this machine has "
            f"{installed / 1e9:,.0f}: use a larger one, or cost it with hwsim estimate --model"
        )


def _is_sinusoid(config: Any, key: str) -> bool:
    return config.model_type == "marian" and key.endswith("embed_positions.weight")


def _prefix(config: Any, pair: str) -> str:
    if not re.fullmatch(r"\w+-\w+", pair):
        raise InputError(f"{pair!r} is not a language pair: write it as en-de")
    return str(FAMILIES[config.model_type].prefix(config, pair))


def _warn_of_another_pair(name: str | Path, pair: str) -> None:
    """A Marian model takes no prefix, so with the wrong pair it would just score badly."""
    settings = get_tokenizer_config(str(name))
    own = f"{settings.get('source_lang')}-{settings.get('target_lang')}"
    # Longer codes, and the names of groups of languages, cannot be compared with the pair.
    if re.fullmatch(r"[a-z]{2}-[a-z]{2}", own) and own != pair:
        progress.note(f"warning: {name} translates {own}, not {pair}; add --pair {own}")


def _find(name: str, file: str) -> str:
    return str(cached_file(name, file))


def _read_tokenizer(name: str, config: Any, prefix: str) -> Tokenizer:
    if config.model_type == "marian":
        files = {file: Path(_find(name, file)).read_bytes() for file in _MARIAN_TOKENIZER_FILES}
        return Tokenizer("marian", prefix, files)
    loaded = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # With no tokenizer files at all, transformers makes one that knows only the special tokens.
    if len(loaded) <= len(loaded.all_special_tokens) + 1:
        raise InputError(f"{name} has no tokenizer files: save its tokenizer in the same folder")
    pipeline = loaded.backend_tokenizer.to_str().encode()
    return Tokenizer("tokenizers", prefix, {"tokenizer.json": pipeline})


def _generation(name: str | Path, config: Any, settings: Any) -> Generation:
    start, end = settings.decoder_start_token_id, settings.eos_token_id
    ends = end if isinstance(end, list) else [end]
    if start is None or len(ends) != 1 or ends[0] is None:
        raise InputError(f"{name} needs decoder_start_token_id and one eos_token_id in its config")
    bad_words = settings.bad_words_ids or []
    if any(len(word) != 1 for word in bad_words):
        raise InputError(f"{name} bans whole phrases in bad_words_ids: ban single tokens only")
    return Generation(
        start=start,
        end=ends[0],
        banned=tuple(sorted({word[0] for word in bad_words} | set(settings.suppress_tokens or []))),
        forced_first=settings.forced_bos_token_id,
        max_length=min(getattr(config, "max_position_embeddings", MAX_TOKENS), MAX_TOKENS),
    )


@contextmanager
def _reading(name: str | Path) -> Iterator[None]:
    """Keep transformers quiet, and turn its failures into one line."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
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
