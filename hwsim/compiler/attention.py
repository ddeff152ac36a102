"""The instructions of an attention.

The tokens of one sequence share their keys, so they go together, one head after another. A
hypothesis has one token, whose heads go together. Either way, while one softmax runs, the array
works on the context of the one before and on the scores of the one after.

Under the causal mask, tokens read only the keys up to the last of them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hwsim.compiler.assembler import Fields, Place, Value
from hwsim.compiler.buffers import Buffer
from hwsim.compiler.caches import Cache
from hwsim.compiler.emitter import Emitter, destination, source
from hwsim.compiler.operations import product_fields
from hwsim.compiler.packing import RequantParams
from hwsim.compiler.schedule import Attention
from hwsim.compiler.segments import Rows, Segment
from hwsim.ir import graph as g
from hwsim.ir.formats import width_of
from hwsim_rtl.accelerator.config import MAX_ELEMENTS
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.array import GROUPS_BITS
from hwsim_rtl.isa import Space

# A prompt's buffers are laid out anew at so many times the keys for which a whole block has room.
_LENGTHS = (1, 4)


def fills_operand_words(e: Emitter, attention: Attention) -> bool:
    """Whether each head of the queries begins on a word, as the array needs it to."""
    return attention.width % e.config.array.rows == 0


class _Heads(NamedTuple):
    """A tensor in which a head begins every `columns` columns."""

    buffer: Buffer
    columns: int

    def at(self, e: Emitter, segment: Segment, head: int) -> tuple[Place, int]:
        """Where a head begins, and the pitch of the rows of an instruction from there."""
        buffer = self.buffer
        place = buffer.at(head * self.columns, e.a.linear(0, (segment.row, buffer.pitch)))
        if e.kind.are_apart:
            return place, buffer.address(self.columns) - buffer.address(0)
        return place, buffer.pitch


def context(e: Emitter, op: g.Context, out: Buffer) -> None:
    attention = e.schedule.attentions[op.name]
    with _queries(e, attention) as queries, _results(e, attention, out) as results:
        row_scales = [e.buffers.take_row_scales() for _ in range(2)]
        _Steps(e, attention, queries, results, row_scales).write()
        e.buffers.free_row_scales(*row_scales)


def _move_heads(e: Emitter, attention: Attention, origin: _Heads, target: _Heads) -> None:
    width = attention.width
    for head in range(attention.context.heads):
        fields = source(origin.buffer, head * origin.columns)
        fields |= destination(target.buffer, head * target.columns)
        e.emit("move", **fields, columns=width, single=width % e.config.lanes != 0)


@contextmanager
def _spread(e: Emitter, attention: Attention, space: Space, multiple: int) -> Iterator[_Heads]:
    """A spare buffer in which each head is padded to a `multiple`."""
    columns = ceil_div(attention.width, multiple) * multiple
    buffer = e.buffers.take(space, attention.context.heads * columns)
    yield _Heads(buffer, columns)
    e.buffers.free(buffer)


@contextmanager
def _queries(e: Emitter, attention: Attention) -> Iterator[_Heads]:
    held = _Heads(e.held[attention.queries], attention.width)
    if fills_operand_words(e, attention):
        yield held
        return
    with _spread(e, attention, Space.OPERANDS, e.config.array.rows) as spread:
        _move_heads(e, attention, held, spread)
        yield spread


@contextmanager
def _results(e: Emitter, attention: Attention, out: Buffer) -> Iterator[_Heads]:
    """The array writes straight to `out` if its heads begin on beats, one pitch apart."""
    dense, evenly_spaced = _Heads(out, attention.width), out.lanes == out.word_pitch
    if attention.width % (e.config.lanes if evenly_spaced else out.lanes) == 0:
        yield dense
        return
    with _spread(e, attention, Space.VECTORS, e.config.lanes) as spread:
        yield spread
        _move_heads(e, attention, spread, dense)


class _Steps:
    """A step is one softmax with its two products. Successive steps take turns in the buffers."""

    def __init__(
        self,
        e: Emitter,
        attention: Attention,
        queries: _Heads,
        results: _Heads,
        row_scales: list[Place],
    ) -> None:
        self.e, self.attention, self.queries, self.results = e, attention, queries, results
        self.row_scales, self.by_heads = row_scales, e.kind.are_apart
        self.keys, self.values = e.caches[attention.keys], e.caches[attention.values]
        softmax = attention.softmax
        unit = e.config.softmax
        # Both tables span one octave, so each of the unit's entries is the model's at that place.
        entries = softmax.table[
            np.arange(1 << unit.index_bits) * len(softmax.table) >> unit.index_bits
        ]
        e.load_table(Space.EXPONENTIALS, softmax.table, [(entries[None], unit.exponential_bits)])
        self._load_params()
        self.biases = _PositionBiases(e, softmax)
        # The heads of a group read their keys and values together, and no others join them.
        op = attention.context
        self.family = op.group if op.group > 1 else op.heads
        most_heads = min(self.family, self.biases.most_heads, (1 << GROUPS_BITS) - 1)
        self.most_rows = min(most_heads, e.config.block_rows) if self.by_heads else e.block_rows
        # Probabilities that are wider than the array's activations lie in two halves.
        self.halves = ceil_div(softmax.out.bits, e.config.array.activation_bits)

    def _load_params(self) -> None:
        """A word for each head's scores, and after those each head's columns of the context."""
        e, scores, op = self.e, self.attention.scores, self.attention.context
        width, lanes, space = self.attention.width, e.config.lanes, Space.REQUANT_PARAMS
        by_head = RequantParams.of(scores, e.config).at(np.arange(op.heads))
        self.head_params = ceil_div(width, lanes) * lanes
        e.params_end.clear()
        e.buffers.room(space, words=op.heads * (1 + self.head_params // lanes))
        self.score_params = e.load_params(scores.name, by_head, space, broadcast=True, first=0)
        within = np.minimum(np.arange(self.head_params), width - 1)
        by_column = RequantParams.of(op, e.config).at(
            np.add.outer(width * np.arange(op.heads), within).ravel()
        )
        self.context_params = e.load_params(
            op.name, by_column, space, broadcast=False, first=op.heads
        )

    def _lay_out(self, keys: int) -> None:
        """Give scores and probabilities one or two buffers each, the latter in the upper bank.

        Upper halves of probabilities go to the other bank, so that both are written at once.
        """
        buffers, spaces = self.e.buffers, (Space.VECTORS, Space.OPERANDS)
        scores, weights = (buffers.row_words(space, keys) for space in spaces)
        vectors = buffers.room(Space.VECTORS, words=scores)
        operands = buffers.room(Space.OPERANDS, words=self.halves * weights)
        fitting = len(vectors) // scores, len(operands) // (self.halves * weights)
        rows = min(self.most_rows, *fitting)
        if self.e.kind is Rows.PROMPT and rows >= self.e.config.array.rows:
            # Half as many rows still keep the array busy, and then it works beside the softmax.
            rows = min(rows, min(fitting) // 2) or 1
        self.rows = rows
        score_count, weight_count = (min(each // rows, 2) for each in fitting)
        self.scores = [
            buffers.lay_out(Space.VECTORS, vectors.start + n * rows * scores, rows, keys)
            for n in range(score_count)
        ]
        size = rows * weights
        self.weights, self.upper_halves = (
            [buffers.lay_out(Space.OPERANDS, start, rows, keys) for start in starts[:weight_count]]
            for starts in ((operands.stop - size, operands.stop - 2 * size), operands[::size])
        )

    def _lengths(self) -> list[int]:
        """The most keys of each layout. Early in a prompt, the same room holds more rows."""
        e, longest = self.e, self.keys.layout.tokens
        if e.kind is not Rows.PROMPT or not self.attention.softmax.causal:
            return [longest]
        vectors, operands = (
            len(e.buffers.room(space)) // (2 * self.most_rows)
            for space in (Space.VECTORS, Space.OPERANDS)
        )
        roomy = min(vectors * e.config.lanes, operands // self.halves * e.config.array.rows)
        return [*(n * roomy for n in _LENGTHS if 0 < n * roomy < longest), longest]

    def write(self) -> None:
        lengths = self._lengths()
        for first, keys in pairwise([0, *lengths]):
            self._lay_out(keys)
            if not self.e.buffers.measuring:
                self._write_steps(range(first, keys) if len(lengths) > 1 else None)

    def _write_steps(self, positions: range | None) -> None:
        e, heads = self.e, range(self.attention.context.heads)
        together = self.rows if self.by_heads else 1
        families = (heads[first : first + self.family] for first in heads[:: self.family])
        steps = [each[n : n + together] for each in families for n in range(0, len(each), together)]
        with e.segments(most=self.rows, positions=positions) as segment:
            # The context of the step before comes as late as the second buffers let it.
            order = [self._scores, self._softmax]
            place = 2 if len(self.weights) > 1 else len(self.scores) - 1
            order.insert(place, self._context)
            for turn in range(len(steps) + 1):
                for part, write in enumerate(order):
                    n = turn - 1 if part == place else turn
                    if n in range(len(steps)):
                        write(segment, n, steps[n])

    def _rows(self, segment: Segment, heads: range) -> Fields:
        return {"rows": len(heads), "heads": 1} if self.by_heads else {"rows": segment.rows}

    def _matrix(self, segment: Segment, cache: Cache, heads: range) -> Fields:
        """The keys or values of these heads, as the weights of a product."""
        group = self.attention.context.group
        fields = cache.as_weights(self.e.a, segment.slot(cache), heads[0] // group)
        return fields | {"shared": 1} if self.by_heads and group > 1 else fields

    def _split(self, n: int) -> Fields:
        """Where the upper halves of the probabilities are, if they have any."""
        if self.halves == 1:
            return {}
        lower, upper = (each[n % len(each)] for each in (self.weights, self.upper_halves))
        distance = (upper.address(0) - lower.address(0)) % MAX_ELEMENTS
        return {"split": 1, "second": upper.at()._replace(value=distance)}

    def _scores(self, segment: Segment, n: int, heads: range) -> None:
        e, attention = self.e, self.attention
        place, pitch = self.queries.at(e, segment, heads[0])
        e.a.emit(
            "matmul",
            **self._matrix(segment, self.keys, heads),
            **product_fields(e, attention.scores, e.graph.ops[attention.queries].out),
            **destination(self.scores[n % len(self.scores)]),
            **self._rows(segment, heads),
            source=place,
            source_pitch=pitch,
            columns=segment.keys(self.keys),
            inputs=attention.width,
            params=self.score_params.moved(heads[0] * e.config.lanes),
            broadcast=1,
        )

    def _softmax(self, segment: Segment, n: int, heads: range) -> None:
        op = self.attention.softmax
        position: Value = 0 if self.attention.scores.cross else segment.position()
        fields = source(self.scores[n % len(self.scores)]) | self._rows(segment, heads)
        fields |= destination(self.weights[n % len(self.weights)]) | self.biases.of(heads)
        if split := self._split(n):
            halves = (each[n % len(each)] for each in (self.weights, self.upper_halves))
            fields |= split | {"same_bank": self.e.buffers.share_a_bank(*halves)}
        for key in ("causal", "fraction_bits", "table_shift", "sum_bits"):
            fields[key] = getattr(op, key)
        columns, row_scales = segment.keys(self.keys), self.row_scales[n % 2]
        self.e.a.emit("softmax", **fields, columns=columns, index=position, row_scales=row_scales)

    def _context(self, segment: Segment, n: int, heads: range) -> None:
        e, attention = self.e, self.attention
        place, pitch = self.results.at(e, segment, heads[0])
        e.a.emit(
            "matmul",
            **self._matrix(segment, self.values, heads),
            **self._split(n),
            **product_fields(e, attention.context, attention.softmax.out),
            **source(self.weights[n % len(self.weights)]) | self._rows(segment, heads),
            destination=place,
            pitch=pitch,
            space=self.results.buffer.space,
            columns=attention.width,
            inputs=segment.keys(self.keys),
            params=self.context_params.moved(heads[0] * self.head_params),
            row_scaled=1,
            row_scales=self.row_scales[n % 2],
        )


class _PositionBiases:
    """Loads every head's biases at once, or if only `most_heads` fit, those of each step."""

    def __init__(self, e: Emitter, op: g.Softmax) -> None:
        self._e, self._table, self.most_heads = e, op.position_bias, e.graph.channels[op.name]
        if self._table is None:
            return
        (heads, offsets), lanes = self._table.shape, e.config.lanes
        self._reach = offsets // 2
        # The softmax clamps a beat as a whole, so either end is repeated for the other lanes.
        used = self._table[:, : self._reach + 1] if op.causal else self._table
        padded = used.take(np.arange(1 - lanes, used.shape[1] + lanes - 1), axis=1, mode="clip")
        key = id(self._table), op.causal
        self._region, self._load = e.table(key, "position_bias", [(padded, width_of(padded))])
        self._head_words = ceil_div(padded.shape[1], lanes)
        room = e.buffers.room(Space.VECTOR_PARAMS, words=self._head_words)
        self.most_heads = min(len(room) // self._head_words, heads)
        self._resident = self._bring(range(heads)) if self.most_heads == heads else None

    def _bring(self, heads: range) -> Place:
        assert self._table is not None
        place = Place(0, Space.VECTOR_PARAMS, range(len(heads) * self._head_words))
        address = Place(heads[0] * self._region.size // len(self._table), self._region)
        fields = {**self._load, "address": address, "rows": len(heads), "pitch": self._pitch}
        self._e.a.emit("load", **fields, destination=place, space=Space.VECTOR_PARAMS)
        return place

    @property
    def _pitch(self) -> int:
        return self._head_words * self._e.config.lanes

    def of(self, heads: range) -> Fields:
        """The fields of these heads' `softmax`."""
        if self._table is None:
            return {}
        place = (
            self._resident.moved(heads[0] * self._pitch) if self._resident else self._bring(heads)
        )
        pitch = self._pitch if len(heads) > 1 else 0
        return {"biased": 1, "reach": self._reach, "params": place, "params_pitch": pitch}
