"""How the float and the integer model of a translator are fed the same tokens."""

from __future__ import annotations

import random
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from hwsim.tasks.task import Probe, Reference

if TYPE_CHECKING:
    from hwsim.backends import Backend
    from hwsim.ir.checkpoint import Checkpoint
    from hwsim.ir.graph import Array
    from hwsim.models.forward import Example
    from hwsim.models.loading import Model

# Enough rows to multiply at full speed, and few enough that their logits take little memory.
_SENTENCES_PER_JOB = 5


class TranslationProbe(Probe):
    """Both models are fed the float model's own translation."""

    kl_examples: ClassVar[int] = 100

    def sample(self, model: Model, sources: Sequence[str]) -> list[Example]:
        return _decoded_sample(model, sources)[0]

    def excerpts(self, model: Model, sources: Sequence[str], sentences: int) -> list[Example]:
        return self.sample(model, sources)[:sentences]

    def unseen(self, model: Model, sources: list[str], calibration: str | Path | None) -> list[str]:
        from hwsim.quantization.calibration.examples import calibration_sentences

        seen = set(calibration_sentences(model, calibration))
        return [source for source in sources if source.strip() and source not in seen]

    def references(self, model: Model, examples: Sequence[Example]) -> list[Reference]:
        from hwsim.models.baseline import forced_states

        return _references(model, examples, forced_states(model, examples))

    def sample_references(self, model: Model, sources: Sequence[str]) -> list[Reference]:
        """Translating the sample has computed all but the last layer."""
        return _references(model, *_decoded_sample(model, sources))

    def logits(
        self, checkpoint: Checkpoint, backend: Backend, examples: Sequence[Example]
    ) -> Array:
        return np.concatenate(backend.forced_logits_batch([(x, y) for x, y in examples]))


def sampled_sources(model: Model, sentences: Sequence[str]) -> list[list[int]]:
    """The tokens of the sentences that KL is measured on."""
    written = [sentence for sentence in sentences if sentence.strip()]
    random.Random(0).shuffle(written)
    return [source for source in model.tokenize(written[: TranslationProbe.kl_examples]) if source]


def _decoded_sample(model: Model, sentences: Sequence[str]) -> tuple[list[Example], list[Array]]:
    from hwsim.models.baseline import decode_with_states

    sources = sampled_sources(model, sentences)
    decodings = decode_with_states(model, sources)
    examples: list[Example] = [
        (source, model.generation.decoder_input(source, decoding.tokens))
        for source, decoding in zip(sources, decodings, strict=True)
    ]
    return examples, [decoding.states for decoding in decodings]


def _references(model: Model, examples: Sequence[Example], states: list[Array]) -> list[Reference]:
    import torch

    from hwsim.models.baseline import last_layer

    project, size = last_layer(model), _SENTENCES_PER_JOB
    groups = (slice(start, start + size) for start in range(0, len(examples), size))
    return [
        Reference(examples[g], partial(map, project, [torch.from_numpy(np.concatenate(states[g]))]))
        for g in groups
    ]
