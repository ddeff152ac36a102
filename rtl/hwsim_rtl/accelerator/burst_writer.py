"""Writes bus words to main memory, in bursts, or to the weight SRAM."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.accelerator import axi
from hwsim_rtl.accelerator.config import BURST_WORDS, AcceleratorConfig
from hwsim_rtl.accelerator.queue import Queue
from hwsim_rtl.accelerator.weight_sram import write_port
from hwsim_rtl.arithmetic import total
from hwsim_rtl.pipeline import Pipeline, assign, fired, stream_of, with_registered_ready
from hwsim_rtl.units.append import write_stream

# Room for a burst that is being gathered, behind one that is being sent.
QUEUE_WORDS = 2 * BURST_WORDS


def flush_cycles(config: AcceleratorConfig, to_sram: bool) -> int:
    """How long `busy` outlasts `open`: as long as the last burst could need for its answer."""
    return 1 if to_sram else BURST_WORDS + config.latency_cycles + 6


class BurstWriter(wiring.Component):
    """Takes words while it is `open`. Those at successive addresses go as one burst.

    A burst never crosses 16 words, so where the last one ends depends on the address. The time
    must not, and so `busy` always waits for the longest, and for every answer if memory is slower.
    """

    def __init__(self, config: AcceleratorConfig) -> None:
        self.config = c = config
        super().__init__(
            {
                "base": In(axi.ADDRESS_BITS),
                "open": In(1),
                "to_sram": In(1),
                "words": In(write_stream(c.bus_bits)),
                "axi": Out(axi.writing(c.bus_bits)),
                "sram": Out(write_port(c)),
                "busy": Out(1),
                "error": Out(1),
                "written_bytes": Out(range(c.bus_bytes + 1)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c = Module(), self.config
        byte_bits = (c.bus_bytes - 1).bit_length()
        burst = stream_of(address=axi.ADDRESS_BITS, more_words=range(BURST_WORDS))
        m.submodules.burst_queue = bursts = Queue(burst, QUEUE_WORDS, "AXI write addresses")
        m.submodules.write_queue = beats = Queue(
            stream_of(data=c.bus_bits, strobes=c.bus_bytes), QUEUE_WORDS, "AXI write data"
        )
        # The top bit is set once memory is too far behind with its answers.
        unanswered = Signal((QUEUE_WORDS + c.latency_cycles).bit_length() + 1)
        has_room = bursts.i.ready & beats.i.ready & ~unanswered[-1]

        waiting = with_registered_ready(m, self.words, "waiting")
        m.d.comb += waiting.ready.eq(has_room)
        with Pipeline(m, waiting.valid, has_room) as p:
            p.step(word=Value.cast(waiting.payload))
            valid, word = p.valid, waiting.payload.shape()(p.word)
        number = word.address[byte_bits:]
        strobes = Mux(valid & self.to_sram, word.strobes, 0)
        assign(m, self.sram, strobes=strobes, address=number, data=word.data)

        # A burst is complete when a word comes that cannot join it, or when no more will come.
        gathering = Signal()
        gathered = Signal.like(bursts.i.payload, name="gathered", reset_less=True)
        expected = Signal.like(number, name="expected", reset_less=True)
        taking = valid & has_room & ~self.to_sram
        joins = gathering & (number == expected) & number[: (BURST_WORDS - 1).bit_length()].any()
        finishing = ~self.open & ~waiting.valid & ~valid & has_room
        assign(m, bursts.i, valid=gathering & Mux(taking, ~joins, finishing), payload=gathered)
        assign(m, beats.i.payload, data=word.data, strobes=word.strobes)
        m.d.comb += beats.i.valid.eq(taking)
        m.d.sync += gathering.eq(taking | (gathering & ~finishing))
        with m.If(taking):
            m.d.sync += [expected.eq(number + 1), gathered.more_words.eq(gathered.more_words + 1)]
            with m.If(~joins):
                m.d.sync += [
                    gathered.address.eq(self.base + word.address),
                    gathered.more_words.eq(0),
                ]

        self._send(m, bursts.o, beats.o)
        timer = Signal(range(flush_cycles(c, False) + 1))
        m.d.sync += unanswered.eq(unanswered + fired(bursts.i) - self.axi.bvalid)
        with m.If(self.open):
            m.d.sync += timer.eq(Mux(self.to_sram, flush_cycles(c, True), flush_cycles(c, False)))
        with m.Elif(timer != 0):
            m.d.sync += timer.eq(timer - 1)
        m.d.comb += self.busy.eq(self.open | (timer != 0) | valid | gathering | (unanswered != 0))
        return m

    def _send(self, m: Module, burst: Any, beat: Any) -> None:
        """Offer a burst's address and its first word together. Either may be taken first."""
        bus = self.axi
        address_sent = Signal()
        data_sent = Signal()
        words_sent = Signal(range(BURST_WORDS))
        assign(m, bus, **axi.burst_constants("aw", self.config.bus_bytes), bready=1)
        assign(m, bus, awaddr=burst.payload.address, awlen=burst.payload.more_words)
        assign(m, bus, wdata=beat.payload.data, wstrb=beat.payload.strobes)
        assign(m, bus, awvalid=burst.valid & ~address_sent, wlast=words_sent == bus.awlen)
        assign(m, bus, wvalid=burst.valid & beat.valid & ~data_sent)
        moving = bus.wvalid & bus.wready
        address_done = address_sent | (bus.awvalid & bus.awready)
        data_done = data_sent | (moving & bus.wlast)
        m.d.comb += [beat.ready.eq(moving), burst.ready.eq(address_done & data_done)]
        with m.If(moving):
            m.d.sync += words_sent.eq(Mux(bus.wlast, 0, words_sent + 1))
        m.d.sync += [
            address_sent.eq(address_done & ~burst.ready),
            data_sent.eq(data_done & ~burst.ready),
            self.error.eq(Mux(bus.bvalid, bus.bresp[1], 0)),
            self.written_bytes.eq(Mux(moving, total(list(bus.wstrb)), 0)),
        ]
