"""What a program's rows are, and the loop over those that belong to one sequence."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from hwsim.compiler.assembler import (
    COUNT,
    FIRST,
    ROW,
    ROWS,
    SECOND_ARGUMENT,
    SIZE,
    Assembler,
    Value,
)
from hwsim.compiler.caches import Cache


class Entry(NamedTuple):
    """What the host says about one row, in four 32-bit words. `encode` reads only the token.

    A source has no cache slot, so in `encode_batch` that word is the token's position.
    """

    token: int
    cache_slot: int = 0
    sentence_slot: int = 0
    source_tokens: int = 0


class Rows(Enum):
    """What the rows of a program are."""

    # The tokens of one source, or of several, back to back.
    SOURCE = auto()
    SOURCES = auto()
    # The next token of each hypothesis, or the next tokens of one.
    HYPOTHESES = auto()
    PROMPT = auto()


@dataclass(frozen=True)
class Segment:
    """`rows` successive tokens of one sequence, from `row` of the block on."""

    a: Assembler
    kind: Rows
    row: Value
    rows: Value

    def entry(self, name: str) -> Value:
        return self.a.read(Entry._fields.index(name), self.row)

    def position(self) -> Value:
        """That of the first token."""
        if self.kind is Rows.SOURCES:
            return self.entry("cache_slot")
        if self.kind is Rows.HYPOTHESES:
            return SECOND_ARGUMENT
        earlier = SECOND_ARGUMENT if self.kind is Rows.PROMPT else 0
        return self.a.linear(earlier, (FIRST, 1), (self.row, 1))

    def slot(self, cache: Cache) -> Value:
        if self.kind is Rows.SOURCE:
            return SECOND_ARGUMENT
        return self.entry("sentence_slot" if cache.of_source else "cache_slot")

    def keys(self, cache: Cache) -> Value:
        """How many the tokens attend to."""
        if self.kind is Rows.SOURCE:
            return COUNT
        if cache.of_source:
            return self.entry("source_tokens")
        return self.a.linear(self.position(), (self.rows, 1))


@contextmanager
def segments(
    a: Assembler, kind: Rows, block_rows: int, most: int, multiple: int | None = None
) -> Iterator[Segment]:
    """Run the body for each segment of the block.

    It has at `most` so many rows, and ends before any position that is a `multiple`.
    """
    if kind is Rows.HYPOTHESES or most == 1:
        with a.loop(ROW, ROWS, SIZE, step=1):
            yield Segment(a, kind, ROW, 1)
    elif kind is Rows.SOURCES or multiple:
        with a.loop(ROW, ROWS, SIZE, most, uneven=True):
            segment = Segment(a, kind, ROW, ROWS)
            position = segment.position()
            with a.scope():
                ends = [segment.entry("source_tokens")] if kind is Rows.SOURCES else []
                if multiple:
                    ends.append(a.linear(multiple, (a.quotient(position, multiple), multiple)))
                for end in ends:
                    left = a.linear(end, (position, -1))
                    a.emit("minimum", result=ROWS.register, address=ROWS, target=left)
            yield segment
    elif most < block_rows:
        with a.loop(ROW, ROWS, SIZE, most):
            yield Segment(a, kind, ROW, ROWS)
    else:
        with a.scope():
            yield Segment(a, kind, 0, SIZE)
