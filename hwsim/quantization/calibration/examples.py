"""Turns calibration text into what a model reads, for each task."""

import random
from collections.abc import Sequence
from itertools import accumulate, cycle, islice, takewhile
from sys import maxsize

from hwsim.errors import InputError
from hwsim.files import FilePath, read_text
from hwsim.files.examples import read_texts
from hwsim.models.baseline import float_examples
from hwsim.models.forward import Example
from hwsim.models.loading import Model
from hwsim.quantization.calibration.batches import leading
from hwsim.quantization.calibration.text import calibration_text, default_text

CALIBRATION_SENTENCES = 256
# Short windows show many first tokens, which behave like no others, and long ones late positions.
_WINDOWS = (*[128] * 4, 1024, 512, 512, *[256] * 4, *[128] * 4)
# No more of a text is tokenized than this for each token that is wanted.
_CHARACTERS_PER_TOKEN = 16
# A classifier is calibrated on fewer sequences if they are long.
_CLASSIFIER_TOKENS = 16_384
# The built-in sentences are joined into runs of these lengths in turn, to reach later positions.
_SENTENCES_IN_A_ROW = (1, 1, 2, 1, 1, 2, 1, 1, 3, 1, 1, 2, 1, 1, 1, 12)


def calibration_examples(model: Model, path: FilePath | None) -> list[Example]:
    """A fixed sample of the text at `path`, or of the built-in text if it is None."""
    match model.task:
        case "translation":
            return float_examples(model, calibration_sentences(model, path))
        case "language_model":
            return text_windows(model, path, _WINDOWS)
        case "classification":
            sequences = classifier_sequences(model, path, CALIBRATION_SENTENCES)
            return leading(sequences, _CLASSIFIER_TOKENS)


def calibration_sample(model: Model, path: FilePath | None) -> Sequence[str | Example]:
    """What decides `calibration_examples`, without the work of translating."""
    if model.task == "translation":
        return calibration_sentences(model, path)
    return calibration_examples(model, path)


def calibration_sentences(model: Model, path: FilePath | None) -> list[str]:
    """A translation model's sample."""
    return calibration_text(path, model.source_language, CALIBRATION_SENTENCES)


def text_windows(model: Model, path: FilePath | None, lengths: Sequence[int]) -> list[Example]:
    """Windows of at most these lengths, spread over the text. They overlap only if it is short."""
    text = read_text(path or default_text(model.task))
    if not text.strip():
        raise InputError(f"{path} holds no text; give a file of prose")
    lengths = [min(length, model.generation.max_length) for length in lengths]
    starts = (len(text) * before // sum(lengths) for before in accumulate(lengths, initial=0))
    windows: list[Example] = []
    for number, (length, start) in enumerate(zip(lengths, starts, strict=False)):
        tokens = model.tokenizer.encode_text(text[start : start + _CHARACTERS_PER_TOKEN * length])
        # A prompt begins with the tokenizer's start token, if any, and a scored window does not.
        if window := tokens[number % 2 :][:length]:
            windows.append((window,))
    return windows


def classifier_sequences(model: Model, path: FilePath | None, count: int) -> list[Example]:
    """Up to `count` texts or pairs. The draw is seeded, so a larger count extends a smaller one."""
    texts = _built_in_texts() if path is None else read_texts(path)
    if not texts:
        raise InputError(f"{path} holds no text; give a file with one example on each line")
    random.Random(0).shuffle(texts)
    sequences = filter(None, model.tokenizer.encode_pairs(texts[:count], maxsize))
    # A text that is too long for the model is cut, but keeps the token that closes it.
    room = model.generation.max_length - 1
    return [([*tokens[:-1][:room], tokens[-1]],) for tokens in sequences]


def _built_in_texts() -> list[tuple[str, ...]]:
    """Texts of several lengths, of which every third is a pair."""
    sentences = iter(calibration_text(None, "en", CALIBRATION_SENTENCES))
    runs = (" ".join(islice(sentences, length)) for length in cycle(_SENTENCES_IN_A_ROW))
    texts = list(takewhile(bool, runs))
    return [(text, texts[i - 1]) if i % 3 == 2 else (text,) for i, text in enumerate(texts)]
