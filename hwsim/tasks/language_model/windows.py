"""The text that a language model is scored on, cut into windows of tokens."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from hwsim.cache import fingerprint
from hwsim.errors import InputError
from hwsim.files import MIB, FilePath, read_text
from hwsim.ir.tokenizer import Tokenizer
from hwsim.tasks.task import TestSet, check_limit

# The text is tokenized in one piece, which takes over a hundred bytes for each of its own.
MAX_TEXT_BYTES = 8 * MIB
_SAMPLE = Path(__file__).parent / "sample" / "text.txt"
_SAMPLE_CAVEAT = "The built-in sample is model-written and too small to decide on: use --text."


@dataclass(frozen=True, kw_only=True)
class Windows(TestSet):
    """Its sources are windows of one length, which cover the first `characters` of `text`."""

    text: str = field(repr=False)
    characters: int

    @property
    def lines(self) -> list[str]:
        end = self.text.find("\n", self.characters)
        return [line for line in self.text[: end if end >= 0 else None].split("\n") if line.strip()]

    @property
    def sha256(self) -> str:
        """That of the whole text, so that sweeps of more and of fewer windows can be merged."""
        return fingerprint(self.text)


def load_windows(
    path: FilePath | None, load_tokenizer: Callable[[], Tokenizer], context: int, limit: int | None
) -> Windows:
    """The first `limit` windows of a file, or else of the built-in sample.

    A last, shorter window is dropped, unless it is the only one.
    """
    check_limit(limit)
    text = re.sub(r"\r\n?", "\n", read_text(path or _SAMPLE, MAX_TEXT_BYTES))
    if not text.strip():
        raise InputError(f"{path} holds no text; give a file of plain text")
    tokenizer = load_tokenizer()
    tokens = tokenizer.encode_text(text)
    if len(tokens) < 2:
        raise InputError(f"{path} is one token, and a first token is not scored; give more text")
    starts = range(0, max(len(tokens) - context, 0) + 1, context)[:limit]
    return Windows(
        name=Path(path).name if path else "built-in sample",
        sources=[tokens[start : start + context] for start in starts],
        references=[],
        caveat=None if path else _SAMPLE_CAVEAT,
        text=text,
        characters=len(tokenizer.decode_text(tokens[: len(starts) * context])),
    )
