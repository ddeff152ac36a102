"""The limits that several commands share. docs/limits.md states them."""

from collections.abc import Iterable
from numbers import Integral

from hwsim.errors import InputError

MAX_BEAM = 64
MAX_BATCH = 4096
# Far more than the 1,024 tokens of the longest source. A tokenizer needs gigabytes for a line of
# many megabytes, so the characters are counted first.
MAX_LINE_CHARACTERS = 32_768


def check_count(what: str, count: int, most: int) -> None:
    if not (isinstance(count, Integral) and 1 <= int(count) <= most):
        raise InputError(f"{what} cannot be {count!r}: give 1 to {most}")


def check_beam(beam: int) -> None:
    check_count("the beam", beam, MAX_BEAM)


def check_batch(batch: int) -> None:
    check_count("the batch", batch, MAX_BATCH)


def check_lines(lines: Iterable[str], name: str) -> None:
    """Refuse a line that is too long to tokenize. `name` says where the lines are from."""
    for number, line in enumerate(lines, start=1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"line {number} of {name} has {len(line):,} characters, and the limit is "
                f"{MAX_LINE_CHARACTERS:,}: put one sentence on each line"
            )
