"""What a program's rows are, and the loop over those that belong to one sequence."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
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
from hwsim.ir import graph as g
from hwsim_rtl.isa import Operand
from hwsim_rtl.units.argmax import TOKEN_BITS

# What the host adds to each token of a pair's second text, if the model has segments.
SECOND_TEXT = 1 << TOKEN_BITS


def separator(graph: g.Graph) -> int | None:
    """The token that ends a pair's first text, if the model has segments."""
    gathers = (op for op in graph.ops.values() if isinstance(op, g.Gather))
    return next((op.separator for op in gathers if g.SEGMENTS in op.inputs), None)


class Entry(NamedTuple):
    """What the host says about one row, in four 32-bit words. `encode` reads only the token.

    A source has no cache slot, so in `encode_batch` that word is the token's position. In a
    language model's `decode`, `source_tokens` are those that the cache holds: the position.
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
    # The next token of each of a language model's sequences, which differ in length.
    SEQUENCES = auto()
    # Results that an earlier program kept, from the row in the second argument on.
    KEPT = auto()

    @property
    def are_apart(self) -> bool:
        """Whether each row is of a sequence of its own."""
        return self in (Rows.HYPOTHESES, Rows.SEQUENCES)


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
        if self.kind is Rows.SEQUENCES:
            return self.entry("source_tokens")
        earlier = SECOND_ARGUMENT if self.kind is Rows.PROMPT else 0
        return self.a.linear(earlier, (FIRST, 1), (self.row, 1))

    def slot(self, cache: Cache | None = None) -> Value:
        """The sequence's slot in `cache`, or else its sentence slot."""
        if self.kind is Rows.SOURCE:
            return SECOND_ARGUMENT
        # The rows of a prompt all have the same slots.
        told = replace(self, row=0) if self.kind is Rows.PROMPT else self
        return told.entry("sentence_slot" if cache is None or cache.of_source else "cache_slot")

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
    if kind.are_apart or most == 1:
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


@contextmanager
def segments_between(a: Assembler, positions: range, most: int) -> Iterator[Segment]:
    """Run the body for the rows of a prompt's block that are at `positions`, `most` at a time.

    Without any such rows, it runs once with none.
    """

    def count_before(position: int, result: Operand) -> None:
        with a.scope():
            first = a.linear(SECOND_ARGUMENT, (FIRST, 1))
            left = a.linear(position, (a.minimum(first, position), -1))
            a.emit("minimum", result=result.register, address=SIZE, target=left)

    with a.scope():
        end = a.variable("end")
        count_before(positions.stop, end)
        if positions.start:
            count_before(positions.start, ROW)
        with a.loop(ROW, ROWS, end, most, start=ROW if positions.start else 0):
            yield Segment(a, Rows.PROMPT, ROW, ROWS)
