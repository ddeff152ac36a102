"""Reads bus words from main memory or the weight SRAM."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.accelerator import axi
from hwsim_rtl.accelerator.config import BURST_WORDS, AcceleratorConfig
from hwsim_rtl.accelerator.loops import Loops
from hwsim_rtl.accelerator.queue import Queue
from hwsim_rtl.accelerator.weight_sram import read_port
from hwsim_rtl.array import GROUPS_BITS, TILES_BITS
from hwsim_rtl.pipeline import assign, fired, stream_of
from hwsim_rtl.units.append import COUNT_BITS

LENGTH_BITS = 30
# For each group, each strip and each tile there is a segment, which begins on a word. Those of a
# group's last strip have a length of their own.
SEGMENTS = data.StructLayout(
    {
        "groups": GROUPS_BITS,
        "strips": COUNT_BITS,
        "tiles": TILES_BITS,
        "length": LENGTH_BITS,
        "last_length": LENGTH_BITS,
    }
)
# The lengths count bus words, or with `wide` words of all the weight SRAM's banks.
READ = data.StructLayout(
    {
        "segments": SEGMENTS,
        **dict.fromkeys(("address", "group_stride", "stride", "tile_stride"), axi.ADDRESS_BITS),
        "from_sram": 1,
        "wide": 1,
    }
)


def first_word_cycles(config: AcceleratorConfig, from_sram: bool = False) -> int:
    """From `start` to the first word. After it, a word comes in every cycle."""
    return 3 if from_sram else 4 + config.latency_cycles


def read_counts(
    config: AcceleratorConfig, read_bytes: Any, from_sram: bool = False, runs: Any = 1
) -> dict[str, Any]:
    """What one read, of so many `runs` of successive bytes, adds to the counts."""
    stalls = first_word_cycles(config, from_sram) - 1
    if from_sram:
        return {"stalls": stalls, "weight_sram_reads": read_bytes}
    return {"stalls": stalls, "read_bytes": read_bytes, "dram_runs": runs}


class Dma(wiring.Component):
    """`read` must hold still from `start` until its last word has left.

    Over AXI4 it runs ahead of its consumer in bursts that never cross 16 words, and only as far as
    its queue has room, so the read channel is never held up.
    """

    def __init__(self, config: AcceleratorConfig) -> None:
        self.config = c = config
        super().__init__(
            {
                "base": In(axi.ADDRESS_BITS),
                "start": In(1),
                "read": In(READ),
                "words": Out(stream_of(data=8 * c.wide_bytes)),
                "axi": Out(axi.reading(c.bus_bits)),
                "sram": Out(read_port(c)),
                "stalled": Out(1),
                "error": Out(1),
                "read_bytes": Out(range(c.bus_bytes + 1)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c, bus, read, segments = Module(), self.config, self.axi, self.read, self.read.segments
        byte_bits = (c.bus_bytes - 1).bit_length()
        next_segment = Signal()
        lengths = {"group": segments.groups, "strip": segments.strips, "tile": segments.tiles}
        loops = Loops(m, "segment", self.start, next_segment, **lengths)
        # From here on, addresses count words.
        strides = {"group": read.group_stride, "strip": read.stride, "tile": read.tile_stride}
        segment_start = loops.address(
            "start",
            axi.ADDRESS_BITS - byte_bits,
            read.address[byte_bits:],
            **{level: stride[byte_bits:] for level, stride in strides.items()},
        )

        # A segment is asked for in bursts, or from the weight SRAM word by word.
        asking = Signal()
        granted = Signal()
        word = Signal.like(segment_start, name="word", reset_less=True)
        words_left = Signal(LENGTH_BITS, reset_less=True)
        # The next burst's limit, and whether it ends the segment, are worked out a burst ahead.
        longest = Signal(range(BURST_WORDS + 1), reset_less=True)
        last_burst = Signal(reset_less=True)
        length = Mux(last_burst, words_left[: len(longest)], longest)
        m.d.comb += next_segment.eq(~asking | (granted & last_burst))
        with m.If(next_segment):
            m.d.sync += asking.eq(loops.active)
        with m.If(loops.step):
            words = Mux(loops.last["strip"], segments.last_length, segments.length)
            to_boundary = BURST_WORDS - segment_start[: (BURST_WORDS - 1).bit_length()]
            first = Mux(read.from_sram, 1, to_boundary)[: len(longest)]
            m.d.sync += [word.eq(segment_start), words_left.eq(words)]
            m.d.sync += [longest.eq(first), last_burst.eq(words <= first)]
        with m.Elif(granted):
            whole = Mux(read.from_sram, 1, BURST_WORDS)
            m.d.sync += word.eq(word + Mux(read.wide, c.weight_banks, longest))
            m.d.sync += words_left.eq(words_left - longest)
            m.d.sync += [longest.eq(whole), last_burst.eq(words_left <= longest + whole)]

        queue = Queue(stream_of(data=c.bus_bits), c.queue_words, "AXI read data")
        m.submodules.read_queue = queue
        promised = Signal(range(c.queue_words + 1))
        has_room = promised <= c.queue_words - BURST_WORDS
        assign(m, bus, **axi.burst_constants("ar", c.bus_bytes), rready=1, arlen=length - 1)
        assign(m, bus, arvalid=asking & ~read.from_sram & has_room)
        assign(m, bus, araddr=self.base + word * c.bus_bytes)
        assign(m, queue.i, valid=bus.rvalid, payload=bus.rdata)
        requested = bus.arvalid & bus.arready
        m.d.sync += promised.eq(promised + Mux(requested, length, 0) - fired(queue.o))

        sram_valid = Signal()
        sram_free = ~sram_valid | self.words.ready
        assign(
            m, self.sram, enable=asking & read.from_sram & sram_free, address=word, wide=read.wide
        )
        m.d.sync += sram_valid.eq(self.sram.enable | ~sram_free)

        low = Mux(sram_valid, self.sram.data[: c.bus_bits], queue.o.payload.data)
        m.d.comb += [
            granted.eq(requested | self.sram.enable),
            self.words.valid.eq(sram_valid | queue.o.valid),
            self.words.payload.data.eq(self.sram.data),
            self.words.payload.data[: c.bus_bits].eq(low),
            queue.o.ready.eq(self.words.ready),
        ]
        m.d.sync += [
            self.stalled.eq((loops.active | asking | (promised != 0)) & ~self.words.valid),
            self.error.eq(Mux(bus.rvalid, bus.rresp[1], 0)),
            self.read_bytes.eq(Mux(bus.rvalid, c.bus_bytes, 0)),
        ]
        return m
