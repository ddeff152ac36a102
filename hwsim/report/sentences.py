"""Two translations side by side, with the words in which they differ marked."""

from difflib import SequenceMatcher
from typing import NamedTuple


class Phrase(NamedTuple):
    words: str
    differs: bool


def compared(first: str, second: str) -> tuple[list[Phrase], list[Phrase]]:
    """Each text as a run of phrases."""
    before, after = first.split(), second.split()
    old, new = [], []
    for kind, a, b, c, d in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        if a < b:
            old.append(Phrase(" ".join(before[a:b]), kind != "equal"))
        if c < d:
            new.append(Phrase(" ".join(after[c:d]), kind != "equal"))
    return old, new
