"""Telling the user how much is done: progress bars, notes and counts in words."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")


def bar(description: str, total: int | None, unit: str, initial: int = 0) -> "tqdm[Any]":
    """A bar to `update` by hand. Quick work shows nothing, and a log file gets few lines."""
    interactive = sys.stderr.isatty()
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        initial=initial,
        leave=False,
        delay=1 if interactive else 5,
        mininterval=0.2 if interactive else 15,
    )


def track(items: Iterable[T], description: str, unit: str) -> Iterable[T]:
    """Yield `items` while a bar counts them."""
    listed = list(items)
    with bar(description, len(listed), unit) as progress:
        for item in listed:
            yield item
            progress.update()


def collect(results: Iterable[T], total: int, description: str, unit: str) -> list[T]:
    """All the `results`, which a bar counts as they come."""
    collected = []
    with bar(description, total, unit) as progress:
        for result in results:
            collected.append(result)
            progress.update()
    return collected


def note(message: str) -> None:
    """Say what is happening, without breaking a bar."""
    tqdm.write(message, file=sys.stderr)


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def abridged(items: Sequence[str], most: int) -> str:
    """The first few items, as a list in a sentence."""
    shown = [item[:60] for item in items[:most]]
    return ", ".join([*shown, "..."] if len(items) > most else shown)
