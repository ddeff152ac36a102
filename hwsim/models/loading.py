"""Finds a model by Hugging Face name or in a folder.

transformers takes seconds to import, so that waits for a model that has not been read before.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hwsim import defaults, progress
from hwsim.cache import fingerprint
from hwsim.errors import InputError
from hwsim.ir.graph import TOKENS
from hwsim.ir.tokenizer import Tokenizer
from hwsim.models import remembered
from hwsim.models.config import TASKS, config_file, explained, read_settings, short_name
from hwsim.models.families import FAMILIES, length_limit
from hwsim.models.generation import no_generation
from hwsim.models.languages import parse_pair
from hwsim.models.network import Gather
from hwsim.models.outline import Outline


class Source:
    """Hugging Face's own module. If the model was remembered, it is read only when it is needed."""

    def __init__(self, module: Any = None, entry: remembered.Entry | None = None) -> None:
        self._module, self.entry, self._lock = module, entry, threading.Lock()

    def module(self) -> Any:
        with self._lock:
            if self._module is None:
                from hwsim.models import pretrained

                assert self.entry
                folder = self.entry.unchanged_folder()
                self._module = pretrained.read_module(folder, pretrained.read_config(folder))
        return self._module

    def __reduce__(self) -> tuple[Any, ...]:
        """Another machine may not have the model's files."""
        return Source, (self.module(),)


@dataclass(frozen=True, eq=False)
class Model(Outline):
    """A float model. `pair` is empty unless it translates."""

    revision: str | None
    pair: str
    tokenizer: Tokenizer
    # A classifier's names for its labels, in the order of the logits.
    labels: tuple[str, ...]
    source: Source

    def __repr__(self) -> str:
        return f"<Model {self.name} {self.pair or self.task}: {self.parameters:,} parameters>"

    @property
    def module(self) -> Any:
        """Hugging Face's own."""
        return self.source.module()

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
        known = self.source.entry and self.source.entry.facts
        if known and (known.generation, known.tokenizer) == (self.generation, self.tokenizer):
            return known.digest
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
    if entry := remembered.find(name, None):
        return entry.facts.pair
    from hwsim.models import pretrained

    return pretrained.own_pair(name)


def check_model(name: str | Path, pair: str | None = None) -> None:
    """Refuse an unsupported model or pair before the weights are fetched."""
    if not remembered.find(name, pair):
        from hwsim.models import pretrained

        pretrained.config_pair_and_prefix(name, pair)


def model_labels(name: str | Path) -> tuple[str, ...]:
    """A classifier's labels, from its config alone."""
    if entry := remembered.find(name, None):
        return entry.facts.labels
    from hwsim.models import pretrained

    return _labels(pretrained.read_config(name))


def load_tokenizer(name: str | Path, pair: str | None = None) -> Tokenizer:
    """The model's tokenizer. No weights are fetched."""
    if entry := remembered.find(name, pair):
        return entry.facts.tokenizer
    from hwsim.models import pretrained

    config, _, prefix = pretrained.config_pair_and_prefix(name, pair)
    return pretrained.read_tokenizer(name, config, prefix)


def load_model(name: str | Path = defaults.MODEL, pair: str | None = None) -> Model:
    """Read a float model by its Hugging Face name or from a folder, and check that it is sound.

    `pair` is for a translation model, and by default is the model's own.
    """
    entry = remembered.find(name, pair)
    model = _recalled(name, entry) if entry else _read(name, pair)
    model.generation.note_ignored()
    return replace(model, revision=None if Path(name).is_dir() else config_file(name).parent.name)


def model_of(module: Any, name: str) -> Model:
    """A transformers module as a model with no tokenizer and no generation settings."""
    weights = module.eval().requires_grad_(False).state_dict(keep_vars=True)
    parameters = sum(parameter.numel() for parameter in module.parameters())
    return Model(
        **vars(_outline(name, module.config, weights, parameters)),
        revision=None,
        pair="",
        tokenizer=Tokenizer("tokenizers", "", {}),
        labels=_labels(module.config),
        source=Source(module),
    )


def _read(name: str | Path, given_pair: str | None) -> Model:
    from hwsim.models import pretrained

    state = remembered.state_of(name)
    config, pair, prefix = pretrained.config_pair_and_prefix(name, given_pair)
    pretrained.check_memory(name, config)
    tokenizer = pretrained.read_tokenizer(name, config, prefix)
    if warning := pretrained.pair_warning(name, pair, prefix):
        progress.note(warning)
    module = pretrained.read_module(name, config)
    with explained(name):
        model = model_of(module, short_name(name))
        generation = pretrained.read_generation(name, module, model, pair)
    model = replace(model, pair=pair, generation=generation, tokenizer=tokenizer)
    facts = pair, warning, model.digest, model.parameters, model.labels, generation, tokenizer
    is_own_pair = not (pair and given_pair) or pretrained.is_own_pair(name, pair)
    entry = remembered.keep(name, state, remembered.Facts(*facts), module, is_own_pair)
    return replace(model, source=Source(module, entry))


def _recalled(name: str | Path, entry: remembered.Entry) -> Model:
    if entry.facts.warning:
        progress.note(entry.facts.warning)
    given = read_settings(name) | entry.settings
    config = FAMILIES[given["model_type"]].SETTINGS[given["model_type"]].of(given)
    outline = _outline(short_name(name), config, entry.weights(), entry.facts.parameters)
    return Model(
        **vars(replace(outline, generation=entry.facts.generation)),
        revision=None,
        pair=entry.facts.pair,
        tokenizer=entry.facts.tokenizer,
        labels=entry.facts.labels,
        source=Source(entry=entry),
    )


def _outline(name: str, config: Any, weights: Any, parameters: int) -> Outline:
    family, limit = FAMILIES[config.model_type], length_limit(config)
    architecture, network = family.architecture(config), family.build(config, weights)
    return Outline(name, architecture, no_generation(limit[0]), network, parameters, limit)


def _labels(config: Any) -> tuple[str, ...]:
    if TASKS[config.model_type] != "classification":
        return ()
    return tuple(str(label) for _, label in sorted(config.id2label.items()))
