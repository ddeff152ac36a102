"""Cuts a stream of words into beats of any width."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.accelerator.dma import LENGTH_BITS, SEGMENTS
from hwsim_rtl.accelerator.loops import Loops
from hwsim_rtl.arithmetic import ceil_div, trimmed
from hwsim_rtl.pipeline import Pipeline, assign, count, fired, skid, stream_of


def unpacking_cycles(beats: Any, beat_bits: int, word_bits: int) -> Any:
    """The cycles for the first `beats` of a segment. In each, a word may enter and a beat leave."""
    return ceil_div(beats * beat_bits, word_bits) if beat_bits > word_bits else beats


class Unpacker(wiring.Component):
    """The lengths of `segments` count beats of `bits` bits. All hold still from `start` on.

    A word is `bus_bits` wide, unless it is `wide`. A beat is in the low bits of `o`, and `last`
    marks the end of a segment. Everything stands still while `o` is not ready, even if it is not
    valid: running ahead would gain little, and the cycles would no longer have a closed form.
    """

    # From the last word of a beat to the beat.
    latency = 2

    def __init__(self, bus_bits: int, wide_bits: int, beat_bits: int) -> None:
        self._bus_bits = bus_bits
        super().__init__(
            {
                "start": In(1),
                "segments": In(SEGMENTS),
                "bits": In(range(beat_bits + 1)),
                "wide": In(1),
                "words": In(stream_of(data=wide_bits)),
                "o": Out(stream_of(data=beat_bits, last=1)),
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

        with m.If(self.start):
            m.d.sync += spare.eq(-self.bits)
        with m.Elif(step):
            after_beat = Mux(last_beat, -self.bits, refilled - self.bits)
            m.d.sync += spare.eq(Mux(refilled[-1], refilled, after_beat))
        with Pipeline(m, emit, moving, last=last_beat) as p:
            p.step(start=(len(window) - self.bits - refilled)[: (len(window) - 1).bit_length()])
            p.step(data=(window >> p.start)[:beat_bits])
            valid, payload = skid(m, moving, self.o.ready, p.valid, Cat(p.data, p.last))
        assign(m, self.o, valid=valid, payload=payload)
        return m
