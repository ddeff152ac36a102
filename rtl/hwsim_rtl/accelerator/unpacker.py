"""Cuts a stream of words into beats of any width."""

from collections import Counter
from functools import cache
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.accelerator.dma import LENGTH_BITS, SEGMENTS
from hwsim_rtl.accelerator.loops import Loops
from hwsim_rtl.arithmetic import ceil_div, trimmed
from hwsim_rtl.pipeline import Pipeline, assign, count, fired, skid, stream_of

# The largest array has 2^16 weights in a tile.
TILE_BEATS_BITS = 17


def unpacking_cycles(beats: Any, beat_bits: int, word_bits: int) -> Any:
    """The cycles for the first `beats` of a segment. In each, a word may enter and a beat leave."""
    return ceil_div(beats * beat_bits, word_bits) if beat_bits > word_bits else beats


@cache
def tile_cycles(
    tiles: int, beats: int, code_bits: int, scale_bits: int, period: int, word_bits: int
) -> Counter[int]:
    """How many of a segment's `tiles` take each number of cycles.

    Each has so many `beats` and `code_bits`. The first of every `period` has `scale_bits` too.
    """
    cycles, end = Counter[int](), 0
    for tile in range(tiles):
        start, end = end, end + code_bits + (0 if tile % period else scale_bits)
        cycles[max(beats, ceil_div(end, word_bits) - ceil_div(start, word_bits))] += 1
    return cycles


class Unpacker(wiring.Component):
    """The lengths of `segments` count beats of `bits` bits. All hold still from `start` on.

    A word is `bus_bits` wide, unless it is `wide`. A beat is in the low bits of `o`, and `last`
    marks the end of a segment. Everything stands still while `o` is not ready, even if it is not
    valid: running ahead would gain little, and the cycles would no longer have a closed form.

    With a `period`, a segment is tiles of `tile_beats` beats. The first tile of every `period`
    `has_scales`, and its beats have `scaled_bits` bits instead.
    """

    # From the last word of a beat to the beat.
    latency = 2

    def __init__(self, bus_bits: int, wide_bits: int, beat_bits: int, period: int | None) -> None:
        self._bus_bits, self._period = bus_bits, period
        flags = {"last": 1, "has_scales": 1} if period else {"last": 1}
        tiles = {"scaled_bits": In(range(beat_bits + 1)), "tile_beats": In(TILE_BEATS_BITS)}
        super().__init__(
            {
                "start": In(1),
                "segments": In(SEGMENTS),
                "bits": In(range(beat_bits + 1)),
                **(tiles if period else {}),
                "wide": In(1),
                "words": In(stream_of(data=wide_bits)),
                "o": Out(stream_of(data=beat_bits, **flags)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, segments, beat_bits = Module(), self.segments, len(self.o.payload.data)
        wide_word, word = self.words.payload.data, self.words.payload.data[: self._bus_bits]
        # The latest words, the newest at the top. A beat is cut out of them a cycle later.
        window = Signal(len(wide_word) + beat_bits - 1, reset_less=True)
        # The window's unused bits, less those of the next beat.
        spare = Signal(range(-beat_bits, len(wide_word)), reset_less=True)
        beat = Signal(LENGTH_BITS)
        moving = Signal()
        segment_done = Signal()
        lengths = {"group": segments.groups, "strip": segments.strips, "tile": segments.tiles}
        loops = Loops(m, "segment", self.start, segment_done, **lengths)

        short = spare[-1]
        m.d.comb += self.words.ready.eq(loops.active & moving & short)
        with m.If(fired(self.words)):
            shifted = (Cat(window[len(each) :], each) for each in (wide_word, word))
            m.d.sync += window.eq(Mux(self.wide, *shifted))
        word_bits = Mux(self.wide, len(wide_word), len(word))
        refilled = trimmed(spare + Mux(short, word_bits, 0), len(spare))
        step = loops.active & moving & (~short | self.words.valid)
        emit = step & ~refilled[-1]
        beats = Mux(loops.last["strip"], segments.last_length, segments.length)
        last_beat = count(m, beat, beats, emit)
        m.d.comb += segment_done.eq(emit & last_beat)

        # The widths of a segment's first beat, of this one and of the next.
        first_bits = bits = next_bits = self.bits
        tags = last_beat
        if self._period:
            has_scales, next_has_scales = self._find_scales(m, self._period, emit, last_beat)
            first_bits, tags = self.scaled_bits, Cat(last_beat, has_scales)
            bits, next_bits = (Mux(x, first_bits, self.bits) for x in (has_scales, next_has_scales))

        with m.If(self.start):
            m.d.sync += spare.eq(-first_bits)
        with m.Elif(step):
            after_beat = Mux(last_beat, -first_bits, refilled - next_bits)
            m.d.sync += spare.eq(Mux(refilled[-1], refilled, after_beat))
        with Pipeline(m, emit, moving, tags=tags) as p:
            p.step(start=(len(window) - bits - refilled)[: (len(window) - 1).bit_length()])
            p.step(data=(window >> p.start)[:beat_bits])
            valid, payload = skid(m, moving, self.o.ready, p.valid, Cat(p.data, p.tags))
        assign(m, self.o, valid=valid, payload=payload)
        return m

    def _find_scales(
        self, m: Module, period: int, emit: Value, last_beat: Value
    ) -> tuple[Value, Value]:
        """Whether this beat has scales, and whether the next one of its segment has."""
        beat, tile = Signal(TILE_BEATS_BITS, name="tile_beat"), Signal(range(period))
        ends_tile = count(m, beat, self.tile_beats, emit)
        ends_period = count(m, tile, period, emit & ends_tile)
        with m.If(emit & last_beat):
            m.d.sync += [beat.eq(0), tile.eq(0)]
        return tile == 0, Mux(ends_tile, ends_period, tile == 0)
