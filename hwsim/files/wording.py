"""Phrases that messages and reports share."""

from collections.abc import Iterable
from difflib import get_close_matches


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def suggestion(word: str, options: Iterable[str], otherwise: str) -> str:
    """The cure for an unknown `word`: an option that it may be a slip for, or else `otherwise`."""
    near = get_close_matches(word.lower(), list(options), n=1, cutoff=0.65)
    return f"did you mean {near[0]}?" if near else otherwise
