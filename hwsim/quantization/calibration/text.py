"""The text on which a model is calibrated."""

import random
from pathlib import Path

from hwsim.errors import InputError
from hwsim.files import FilePath
from hwsim.files.corpus import read_lines
from hwsim.ir.checkpoint import TaskName
from hwsim.models.languages import language

# 200 model-written English sentences, none of which is in the built-in test sample.
_SAMPLE = Path(__file__).with_name("sample.en")
# Model-written English prose, on several subjects and in several styles.
_PROSE = Path(__file__).with_name("prose.txt")


def default_text(task: TaskName) -> Path:
    """The file that serves if the user gives none."""
    return _PROSE if task == "language_model" else _SAMPLE


def calibration_text(path: FilePath | None, source_language: str, count: int) -> list[str]:
    """Up to `count` sentences drawn from `path`, or from the built-in text if it is None.

    The draw is seeded, so a larger count extends a smaller one.
    """
    if path is None:
        if language(source_language) != "en":
            raise InputError(
                f"the built-in calibration text is English, not {source_language!r}; "
                "give --calibration FILE with source-language sentences"
            )
        path = _SAMPLE
    sentences = [line for line in read_lines(path) if line]
    if not sentences:
        raise InputError(f"{path} holds no text; give a file with one sentence a line")
    random.Random(0).shuffle(sentences)
    return sentences[:count]
