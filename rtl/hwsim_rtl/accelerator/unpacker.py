"""Cuts a stream of bus words into beats of any width."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.pipeline import count, fired, hold_job, stream_of
from hwsim_rtl.units.append import COUNT_BITS

BEATS_BITS = 32


class Unpacker(wiring.Component):
    """A job is `segments` segments, each of `beats` beats of `bits` bits, from a fresh word.

    A beat is in the low bits of `o`. In a cycle at most one word enters and one beat leaves, so
    `k` beats take `max(k, ceil(k * bits / bus_bits))` cycles. Everything stands still while `o` is
    not ready, even if it is not valid: running ahead would gain little, as the DMA has a queue, and
    the cycles would no longer have a closed form.
    """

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
        held = Signal(max(len(word), len(self.o.payload.data)))
        held_bits = Signal(range(len(held)))
        beat = Signal(BEATS_BITS)
        segment = Signal(COUNT_BITS)

        short = held_bits < job.bits
        step = busy & self.o.ready & (~short | self.words.valid)
        m.d.comb += self.words.ready.eq(busy & self.o.ready & short)
        merged = held | (Mux(fired(self.words), word, 0) << held_bits)[: len(held) + len(word)]
        merged_bits = held_bits + Mux(short, len(word), 0)
        emit = step & (merged_bits >= job.bits)
        last_beat = count(m, beat, job.beats, emit)
        last_segment = count(m, segment, job.segments, emit & last_beat)
        m.d.comb += done.eq(emit & last_beat & last_segment)

        with m.If(emit & last_beat):
            m.d.sync += [held.eq(0), held_bits.eq(0)]
        with m.Elif(step):
            used = Mux(emit, job.bits, 0)
            m.d.sync += [held.eq(merged >> used), held_bits.eq(merged_bits - used)]
        with m.If(self.o.ready):
            m.d.sync += self.o.valid.eq(emit)
        with m.If(emit):
            m.d.sync += self.o.payload.data.eq(merged)
        return m
