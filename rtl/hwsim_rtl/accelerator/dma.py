"""Moves bus words to and from main memory and the weight SRAM."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.accelerator import axi
from hwsim_rtl.accelerator.config import BURST_WORDS, AcceleratorConfig
from hwsim_rtl.accelerator.queue import Queue
from hwsim_rtl.arithmetic import total
from hwsim_rtl.pipeline import Pipeline, assign, fired, hold_job, stream_of, with_registered_ready
from hwsim_rtl.ram import Ram
from hwsim_rtl.units.append import ADDRESS_BITS, COUNT_BITS, write_stream
from hwsim_rtl.verilog import place

WORDS_BITS = 30
# Cycles from a read's job to its first word, beyond the memory's latency. The weight SRAM's is 1.
READ_OVERHEAD = 3


def read_stream() -> stream.Signature:
    """`segments` stretches of `words` words, `stride` bytes apart."""
    return stream_of(
        address=ADDRESS_BITS, stride=ADDRESS_BITS, segments=COUNT_BITS, words=WORDS_BITS
    )


class Dma(wiring.Component):
    """An AXI4 master. An address with its top bit set goes to the weight SRAM instead.

    Reads run ahead of their consumer in bursts that never cross 16 words, and only as far as the
    queue has room, so the read channel is never held up. Writes are single words, and are posted.
    """

    def __init__(self, config: AcceleratorConfig) -> None:
        self.config = c = config
        super().__init__(
            {
                "base": In(axi.ADDRESS_BITS),
                "reads": In(read_stream()),
                "words": Out(stream_of(data=c.bus_bits)),
                "writes": In(write_stream(c.bus_bits)),
                "axi": Out(axi.full(c.bus_bits)),
                "reading": Out(1),
                "writing": Out(1),
                "error": Out(1),
                "read_bytes": Out(range(c.bus_bytes + 1)),
                "written_bytes": Out(range(c.bus_bytes + 1)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c, bus = Module(), self.config, self.axi
        weight_sram = place(m, "weight_sram", Ram(c.store_depth, c.bus_bits, c.bus_bytes), platform)
        constants = {"size": self._byte_bits, "burst": axi.INCREMENTING, "cache": axi.NORMAL_MEMORY}
        for channel in ("ar", "aw"):
            assign(m, bus, **{channel + name: value for name, value in constants.items()})
        assign(m, bus, rready=1, bready=1, wlast=1)
        self._read(m, weight_sram)
        self._write(m, weight_sram)
        m.d.sync += [
            self.error.eq(Mux(bus.rvalid, bus.rresp[1], 0) | Mux(bus.bvalid, bus.bresp[1], 0)),
            self.read_bytes.eq(Mux(bus.rvalid, c.bus_bytes, 0)),
        ]
        return m

    @property
    def _byte_bits(self) -> int:
        return (self.config.bus_bytes - 1).bit_length()

    def _read(self, m: Module, weight_sram: Ram) -> None:
        c, bus = self.config, self.axi
        m.submodules.read_queue = queue = Queue(self.words.signature, c.queue_words)
        wiring.connect(m, queue.o, wiring.flipped(self.words))
        done = Signal()
        job, busy = hold_job(m, self.reads, done)
        # These count words, not bytes.
        segment_start = Signal(ADDRESS_BITS - self._byte_bits, reset_less=True)
        word = Signal.like(segment_start, reset_less=True)
        words_left = Signal(WORDS_BITS, reset_less=True)
        segments_left = Signal(COUNT_BITS, reset_less=True)
        promised = Signal(range(c.queue_words + 1))

        on_chip = job.address[-1]
        to_boundary = BURST_WORDS - word[: (BURST_WORDS - 1).bit_length()]
        longest = Signal(range(BURST_WORDS + 1))
        m.d.comb += longest.eq(Mux(on_chip, 1, to_boundary))
        few_left = words_left[: len(longest)]
        last_burst = ~words_left[len(longest) :].any() & (few_left <= longest)
        length = Mux(last_burst, few_left, longest)
        asking = busy & (promised <= c.queue_words - BURST_WORDS)
        granted = asking & (on_chip | bus.arready)
        address = self.base + word * c.bus_bytes
        assign(m, bus, arvalid=asking & ~on_chip, araddr=address, arlen=length - 1)
        assign(m, weight_sram, read_enable=asking & on_chip, read_address=word)
        m.d.sync += promised.eq(promised + Mux(granted, length, 0) - fired(self.words))

        def begin_segment(start: Value, segments: Value, words: Value) -> None:
            m.d.sync += [segment_start.eq(start), word.eq(start)]
            m.d.sync += [segments_left.eq(segments), words_left.eq(words)]

        with m.If(fired(self.reads)):
            new = self.reads.payload
            begin_segment(new.address[self._byte_bits :], new.segments, new.words)
        with m.Elif(granted & last_burst):
            start = segment_start + job.stride[self._byte_bits :]
            begin_segment(start, segments_left - 1, job.words)
            m.d.comb += done.eq(segments_left == 1)
        with m.Elif(granted):
            m.d.sync += [word.eq(word + longest), words_left.eq(words_left - longest)]

        from_sram = Signal()
        m.d.sync += from_sram.eq(weight_sram.read_enable)
        m.d.comb += [
            queue.i.valid.eq(from_sram | bus.rvalid),
            queue.i.payload.data.eq(Mux(from_sram, weight_sram.read_data, bus.rdata)),
            self.reading.eq(busy | (promised != 0)),
        ]

    def _write(self, m: Module, weight_sram: Ram) -> None:
        bus = self.axi
        advance = Signal(name="write_advance")
        waiting = with_registered_ready(m, self.writes, "waiting")
        m.d.comb += waiting.ready.eq(advance)
        with Pipeline(m, waiting.valid, advance) as p:
            p.step(write=Value.cast(waiting.payload))
            valid, write = p.valid, waiting.payload.shape()(p.write)
        on_chip = write.address[-1]
        sram_strobes = Mux(valid & on_chip, write.strobes, 0)
        assign(m, weight_sram, write_enable=sram_strobes, write_data=write.data)
        m.d.comb += weight_sram.write_address.eq(write.address[self._byte_bits :])

        address_sent = Signal()
        data_sent = Signal()
        unanswered = Signal((self.config.latency_cycles + 4).bit_length() + 1)
        offering = valid & ~on_chip & ~unanswered[-1]
        assign(m, bus, awvalid=offering & ~address_sent, awaddr=self.base + write.address)
        assign(m, bus, wvalid=offering & ~data_sent, wdata=write.data, wstrb=write.strobes)
        address_done = offering & (address_sent | bus.awready)
        data_done = offering & (data_sent | bus.wready)
        sent = address_done & data_done
        m.d.sync += [
            address_sent.eq(address_done & ~sent),
            data_sent.eq(data_done & ~sent),
            unanswered.eq(unanswered + sent - bus.bvalid),
            self.written_bytes.eq(Mux(sent, total(list(write.strobes)), 0)),
        ]
        m.d.comb += [
            advance.eq(~valid | sent | on_chip),
            self.writing.eq(valid | (unanswered != 0)),
        ]
