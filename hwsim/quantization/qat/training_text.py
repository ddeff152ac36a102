"""Chooses what a model learns from, for each task, and deals it into steps."""

import random
from collections.abc import Sequence
from itertools import chain
from math import ceil
from sys import maxsize
from typing import Any, NamedTuple

from hwsim.errors import InputError
from hwsim.files import FilePath
from hwsim.models.baseline import decode_float
from hwsim.models.forward import Example
from hwsim.models.loading import Model
from hwsim.quantization.calibration.examples import classifier_sequences, text_windows
from hwsim.quantization.calibration.text import calibration_text
from hwsim.quantization.qat.options import Learning

EXAMPLES_PER_STEP = {"translation": 8, "language_model": 2, "classification": 8}
_WINDOW_TOKENS = 256


class TrainingExample(NamedTuple):
    tokens: Example
    # The tokens of a translation that the user gave, which the decoder should also predict.
    reference: Sequence[int] = ()


def training_sample(
    model: Model, learning: Learning, calibration: FilePath | None
) -> Sequence[tuple[Any, ...]]:
    """A seeded sample of as much text as the steps can use. It is quick, and refuses bad text.

    It holds sentences with their translations, if any, or else windows or sequences of tokens.
    """
    if model.task == "translation":
        pairs = choose_text(learning, calibration_text(calibration, model.source_language, maxsize))
        model.tokenize([source for source, _ in pairs])  # Refuses a line that is too long.
        return pairs
    if learning.targets:
        raise InputError(f"{model.name} does not translate: leave out --learn-targets")
    paths: Sequence[FilePath | None] = learning.text or [calibration]
    count = learning.steps * EXAMPLES_PER_STEP[model.task]
    if model.task == "language_model":
        lengths = [_WINDOW_TOKENS] * ceil(count / len(paths))
        examples = list(chain(*(text_windows(model, path, lengths) for path in paths)))
    else:
        examples = list(chain(*(classifier_sequences(model, path, count) for path in paths)))
    random.Random(learning.seed).shuffle(examples)
    return examples[:count]


def choose_text(learning: Learning, fallback: Sequence[str]) -> list[tuple[str, str | None]]:
    """A translation model's sample, from `fallback` if `learning` names no text."""
    pairs = learning.pairs() or [(sentence, None) for sentence in fallback]
    random.Random(learning.seed).shuffle(pairs)
    return pairs[: learning.steps * EXAMPLES_PER_STEP["translation"]]


def training_examples(model: Model, sample: Sequence[tuple[Any, ...]]) -> list[TrainingExample]:
    """A decoder is led through the given translations, or else through the float model's."""
    if model.task != "translation":
        return [TrainingExample(example) for example in sample]
    sources = model.tokenize([source for source, _ in sample])
    references = [target for _, target in sample if target is not None]
    targets = _encoded(model, references) if references else decode_float(model, sources)
    start = model.generation.start
    assert start is not None
    return [
        TrainingExample((source, [start, *target[:-1]]), target if references else ())
        for source, target in zip(sources, targets, strict=True)
    ]


def batch_of(
    examples: Sequence[TrainingExample], size: int, step: int, seed: int
) -> list[TrainingExample]:
    """A function of the step alone, so that a resumed run sees what an unbroken one would."""
    epoch, index = divmod(step, max(len(examples) // size, 1))
    order = random.Random(f"{seed}/{epoch}").sample(examples, len(examples))
    return order[index * size : (index + 1) * size]


def _encoded(model: Model, references: Sequence[str]) -> list[list[int]]:
    targets, longest = model.tokenizer.encode_targets(references), model.generation.max_length
    for reference, target in zip(references, targets, strict=True):
        if len(target) > longest:
            raise InputError(
                f"the translation that starts {reference[:40]!r} has {len(target)} tokens, and "
                f"the limit is {longest}: put one sentence on each line"
            )
    return targets
