"""The limits that several commands share. docs/limits.md states them."""

from numbers import Integral

from hwsim.errors import InputError

# The most tokens of a sentence, in translation.
MAX_TOKENS = 1024
# The same for the other tasks: unless `max_context` is set, and if it is.
DEFAULT_CONTEXT, MAX_CONTEXT = 4096, 16384
MAX_BEAM = 64
MAX_BATCH = 4096


def check_count(what: str, count: int, most: int, least: int = 1) -> None:
    if not (isinstance(count, Integral) and least <= int(count) <= most):
        raise InputError(f"{what} cannot be {count!r}: give {least} to {most}")


def check_beam(beam: int) -> None:
    check_count("the beam", beam, MAX_BEAM)


def check_batch(batch: int) -> None:
    check_count("the batch", batch, MAX_BATCH)
