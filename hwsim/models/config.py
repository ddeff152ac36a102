"""What a model's config.json says that it is. This needs no PyTorch, so it is quick."""

import json
import os
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from huggingface_hub.constants import HF_HUB_CACHE

from hwsim.errors import InputError
from hwsim.ir.checkpoint import TaskName

# The task of each supported `model_type`.
TASKS: dict[str, TaskName] = {
    "t5": "translation",
    "marian": "translation",
    "bart": "translation",
    "gpt2": "language_model",
    "llama": "language_model",
    "qwen2": "language_model",
    "mistral": "language_model",
    "bert": "classification",
    "distilbert": "classification",
    "roberta": "classification",
}
# What sets apart the models that look like a supported one.
_NEAR_MISSES = {
    "qwen3": "norms of queries and keys (q_norm, k_norm)",
    "mixtral": "a mixture of experts",
    "qwen2_moe": "a mixture of experts",
    "smollm3": "layers without rotary positions (no_rope_layers)",
}
_WHAT_IS_TAKEN = "a Hugging Face name, or a folder that save_pretrained wrote"


def model_task(name: str | Path) -> TaskName:
    """The task of a supported model. `name` may also be the path of a config file."""
    return TASKS[read_settings(name)["model_type"]]


def read_settings(name: str | Path) -> dict[str, Any]:
    """The config.json of a model of a supported kind, as it stands."""
    path = config_file(name)
    with explained(name):
        settings = dict(json.loads(path.read_text(encoding="utf-8")))
    family, families = settings.get("model_type"), ", ".join(TASKS)
    if not isinstance(family, str):
        raise InputError(f"{name} has no model_type in its config: add one of {families}")
    if family not in TASKS:
        feature = f" with {_NEAR_MISSES[family]}" if family in _NEAR_MISSES else ""
        raise InputError(
            f"{name} is a {family} model{feature}, which is not supported: use one of {families}"
        )
    if TASKS[family] != "translation":
        _check_class(name, settings, TASKS[family])
    if family == "mistral" and "layer_types" in settings:
        # transformers would read it as another family.
        raise InputError(f"{name} is a mistral model with layer_types: use one without that option")
    return settings


def config_file(name: str | Path) -> Path:
    """Where the config is on this machine, after fetching it if need be."""
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"a {type(name).__name__} is not taken as a model: give {_WHAT_IS_TAKEN}")
    if Path(name).is_file():
        if Path(name).suffix != ".json":
            raise one_file(name)
        return Path(name)
    path = Path(name) / "config.json"
    if not Path(name).is_dir():
        path = downloaded_config(str(name)) or _fetched_config(str(name))
    if not path.is_file():
        raise InputError(f"{name} has no config.json: give a folder written by save_pretrained")
    return path


def downloaded_config(name: str) -> Path | None:
    """That in Hugging Face's cache. Its own look-up would take longer to import than we to cost."""
    folder = Path(HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    with suppress(OSError, ValueError):
        path = folder / "snapshots" / (folder / "refs" / "main").read_text() / "config.json"
        if path.is_file():
            return path
    return None


def _fetched_config(name: str) -> Path:
    from transformers.utils import cached_file

    with explained(name):
        return Path(str(cached_file(name, "config.json")))


def short_name(name: str | Path) -> str:
    return Path(name).resolve().name if Path(name).is_dir() else str(name)


def one_file(name: str | Path) -> InputError:
    return InputError(
        f"{name} is a single file, and a model needs its config, weights and tokenizer: give "
        f"{_WHAT_IS_TAKEN} (ONNX and GGUF are not read)"
    )


@contextmanager
def explained(name: str | Path) -> Iterator[None]:
    """Turn a failure to read a model's files into one line."""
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


def _check_class(name: str | Path, settings: dict[str, Any], task: TaskName) -> None:
    """Refuse a model whose weights were trained for another head, or for code of its own."""
    if settings.get("auto_map"):
        raise InputError(
            f"{name} names code of its own in auto_map, and hwsim runs no remote code: if it is a "
            f"plain {settings['model_type']} model, remove auto_map from its config.json"
        )
    if task == "language_model":
        # A base model, such as GPT2Model, has a head if its embedding is tied.
        head, wanted = r"ForCausalLM$|(?<!DoubleHeads)Model$", "a causal language model"
    else:
        head, wanted = r"ForSequenceClassification$", "one fine-tuned for sequence classification"
    classes = settings.get("architectures") or []
    if not isinstance(classes, list):
        raise InputError(f"architectures in the config of {name} is not a list: put it in [ ]")
    if classes and not any(re.search(head, str(each)) for each in classes):
        raise InputError(
            f"{name} is a {classes[0]}, which is not supported: use {wanted}, or if it is "
            "one, correct architectures in its config.json"
        )
