"""What transformers found in a model's files, cached for as long as those are unchanged.

An entry holds the tokenizer, and says where in the model's own files each weight lies.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from hwsim.cache import entry_path, fingerprint, is_intact, store
from hwsim.errors import InputError
from hwsim.files import MIB, validated
from hwsim.ir.generation import Generation
from hwsim.ir.tokenizer import Tokenizer
from hwsim.models.config import downloaded_config

# An entry holds the weights that are in no safetensors file, such as Marian's sinusoids. If they
# are more than this, the model is not remembered.
_MOST_HELD_BYTES = 16 * MIB
_TOKENIZER = "tokenizer/"


class Facts(NamedTuple):
    pair: str
    warning: str | None
    digest: str
    parameters: int
    labels: tuple[str, ...]
    generation: Generation
    tokenizer: Tokenizer


class Entry(NamedTuple):
    facts: Facts
    # The model's folder, and the state of its files.
    folder: Path
    state: str
    # What the model's config gains as it is read.
    settings: dict[str, Any]
    # Each weight's file in the folder, or "" if it is `held`, and its name there.
    places: dict[str, list[str]]
    held: dict[str, Tensor]

    def weights(self) -> dict[str, Tensor]:
        """By transformers' names. Like its own, they are mapped from the files, and tied."""
        files = {file: safe_open(self.folder / file, "pt") for file in self._files()}
        tensors = {
            (file, key): files[file].get_tensor(key).float() if file else self.held[key]
            for file, key in self.places.values()
        }
        return {name: tensors[file, key] for name, (file, key) in self.places.items()}

    def unchanged_folder(self) -> Path:
        if _state(self.folder) != self.state:
            raise InputError(f"the files in {self.folder} have changed: load the model again")
        return self.folder

    def _files(self) -> set[str]:
        return {file for file, _ in self.places.values() if file}


def find(name: str | Path, pair: str | None) -> Entry | None:
    """The model as it was read for this pair, or without one for its own."""
    if not (folder := _folder(name)):
        return None
    state = _state(folder)
    for path in (_path(name, state, pair), _path(name, state, None)):
        if is_intact(path):
            entry = _read(path, folder, state)
            if pair in (None, entry.facts.pair):
                return entry
    return None


def state_of(name: str | Path) -> str | None:
    """That of the model's files, if they are on this machine."""
    return _state(folder) if (folder := _folder(name)) else None


def keep(
    name: str | Path, state: str | None, facts: Facts, module: Any, is_own_pair: bool
) -> Entry | None:
    """Remember a model that has been read and checked, if that would save time.

    `state` is that of its files before they were read.
    """
    if not (folder := _folder(name)) or state != _state(folder):
        return None
    # Only transformers knows the frequencies of rotary positions.
    if hasattr(module.config, "rope_parameters"):
        return None
    places, held = _places(folder, module)
    if sum(tensor.nbytes for tensor in held.values()) > _MOST_HELD_BYTES:
        return None
    settings = {k: v for k, v in vars(module.config).items() if k == "segment_separator"}
    entry = Entry(facts, folder, state, settings, places, held)
    with suppress(OSError):  # A shared cache may be read-only.
        path = _path(name, entry.state, None if is_own_pair else facts.pair)
        path.parent.mkdir(parents=True, exist_ok=True)
        store(path, partial(_write, entry))
    return entry


def _folder(name: str | Path) -> Path | None:
    if not isinstance(name, str | os.PathLike):
        return None
    if Path(name).is_dir():
        return Path(name).resolve()
    config = None if Path(name).exists() else downloaded_config(str(name))
    return config and config.parent


def _state(folder: Path) -> str:
    """No write to a file can leave its time of change as it was."""
    files = {file.name: file.stat() for file in folder.iterdir() if file.is_file()}
    return fingerprint({n: (s.st_ino, s.st_size, s.st_ctime_ns) for n, s in files.items()})


def _path(name: str | Path, state: str, pair: str | None) -> Path:
    return entry_path("models", fingerprint(str(name), state, pair), ".safetensors")


def _places(folder: Path, module: Any) -> tuple[dict[str, list[str]], dict[str, Tensor]]:
    """A place counts only if it has the very values that transformers loaded."""
    weights, files = module.state_dict(keep_vars=True), dict[str, Any]()
    for path in sorted(folder.glob("model*.safetensors")):
        with suppress(OSError, SafetensorError):  # Then transformers did not read it either.
            file = safe_open(path, "pt")
            files |= dict.fromkeys(file.keys(), (path.name, file))
    found: dict[int, list[str]] = {}
    for name, weight in weights.items():
        for key in files.keys() & {name, name.removeprefix(f"{module.base_model_prefix}.")}:
            if id(weight) not in found and files[key][1].get_tensor(key).float().equal(weight):
                found[id(weight)] = [files[key][0], key]
    places = {name: found.setdefault(id(weight), ["", name]) for name, weight in weights.items()}
    return places, {key: weights[key] for file, key in places.values() if not file}


def _write(entry: Entry, path: Path) -> None:
    *plain, generation, tokenizer = entry.facts
    text = [tokenizer.kind, tokenizer.prefix, list(tokenizer.files)]
    record = json.dumps([plain, asdict(generation), text, entry.settings, entry.places])
    files = {
        _TOKENIZER + file: torch.frombuffer(bytearray(content), dtype=torch.uint8)
        for file, content in tokenizer.files.items()
    }
    held = {key: weight.detach().contiguous().clone() for key, weight in entry.held.items()}
    save_file(held | files, path, {"hwsim": record})


def _read(path: Path, folder: Path, state: str) -> Entry:
    with safe_open(path, "pt") as file:
        plain, generation, (kind, prefix, names), settings, places = json.loads(
            file.metadata()["hwsim"]
        )
        files = {name: file.get_tensor(_TOKENIZER + name).numpy().tobytes() for name in names}
        held = {key: file.get_tensor(key).clone() for where, key in places.values() if not where}
    pair, warning, digest, parameters, labels = plain
    generation, tokenizer = validated(Generation, generation), Tokenizer(kind, prefix, files)
    facts = Facts(pair, warning, digest, parameters, tuple(labels), generation, tokenizer)
    return Entry(facts, folder, state, settings, places, held)
