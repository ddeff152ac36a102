"""Cuts a stream of bus words into beats of any width."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import trimmed
from hwsim_rtl.pipeline import Pipeline, assign, count, fired, hold_job, skid, stream_of
from hwsim_rtl.units.append import COUNT_BITS

BEATS_BITS = 32


class Unpacker(wiring.Component):
    """A job is `segments` segments, each of `beats` beats of `bits` bits, from a fresh word.

    A beat is in the low bits of `o`. In a cycle at most one word enters and one beat leaves, so
    `k` beats take `max(k, ceil(k * bits / bus_bits))` cycles. Everything stands still while `o` is
    not ready, even if it is not valid: running ahead would gain little, as the DMA has a queue, and
    the cycles would no longer have a closed form.
    """

    # From the last word of a beat to the beat.
    latency = 2

    def __init__(self, bus_bits: int, beat_bits: int) -> None:
        job = stream_of(segments=COUNT_BITS, beats=BEATS_BITS, bits=range(beat_bits + 1))
        super().__init__(
            {
                "job": In(job),
                "words": In(stream_of(data=bus_bits)),
                "o": Out(stream_of(data=beat_bits)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        word = self.words.payload.data
        done = Signal()
        job, busy = hold_job(m, self.job, done)
        # The latest words, the newest at the top. A beat is cut out of them a cycle later.
        window = Signal(len(word) + len(self.o.payload.data) - 1, reset_less=True)
        # The window's unused bits, less those of the next beat.
        spare = Signal(range(-len(self.o.payload.data), len(word)), reset_less=True)
        beat = Signal(BEATS_BITS)
        segment = Signal(COUNT_BITS)
        moving = Signal()

        short = spare[-1]
        m.d.comb += self.words.ready.eq(busy & moving & short)
        with m.If(fired(self.words)):
            m.d.sync += window.eq(Cat(window[len(word) :], word))
        refilled = trimmed(spare + Mux(short, len(word), 0), len(spare))
        step = busy & moving & (~short | self.words.valid)
        emit = step & ~refilled[-1]
        last_beat = count(m, beat, job.beats, emit)
        last_segment = count(m, segment, job.segments, emit & last_beat)
        m.d.comb += done.eq(emit & last_beat & last_segment)

        with m.If(fired(self.job)):
            m.d.sync += spare.eq(-self.job.payload.bits)
        with m.Elif(step):
            after_beat = Mux(last_beat, -job.bits, refilled - job.bits)
            m.d.sync += spare.eq(Mux(refilled[-1], refilled, after_beat))
        with Pipeline(m, emit, moving) as p:
            p.step(start=(len(window) - job.bits - refilled)[: (len(window) - 1).bit_length()])
            p.step(data=(window >> p.start)[: len(self.o.payload.data)])
            valid, payload = skid(m, moving, self.o.ready, p.valid, p.data)
        assign(m, self.o, valid=valid, payload=payload)
        return m
