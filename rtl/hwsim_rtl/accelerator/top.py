"""The accelerator's top level."""

from typing import Any

from amaranth import Cat, Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl import isa
from hwsim_rtl.accelerator import axi
from hwsim_rtl.accelerator.burst_writer import BurstWriter
from hwsim_rtl.accelerator.config import AcceleratorConfig
from hwsim_rtl.accelerator.control import Control
from hwsim_rtl.accelerator.dma import Dma
from hwsim_rtl.accelerator.engine import is_one_of
from hwsim_rtl.accelerator.registers import MEMORIES
from hwsim_rtl.accelerator.scratchpad import Scratchpad, Shapes
from hwsim_rtl.accelerator.sequencer import Sequencer
from hwsim_rtl.accelerator.store_engine import StoreEngine
from hwsim_rtl.accelerator.stream_engine import StreamEngine
from hwsim_rtl.accelerator.vector_engine import VectorEngine
from hwsim_rtl.accelerator.weight_sram import WeightSram
from hwsim_rtl.arithmetic import total
from hwsim_rtl.pipeline import assign


class Accelerator(wiring.Component):
    """Runs programs from main memory on `m_axi`, under the control of a host on `s_axil`.

    The host can read `identifier`, a 64-bit number, to see that its image is for this hardware.
    """

    def __init__(self, config: AcceleratorConfig, identifier: int = 0) -> None:
        self.config, self._identifier = config, identifier
        ports = {"s_axil": In(axi.lite()), "m_axi": Out(axi.full(config.bus_bits))}
        super().__init__({**ports, "irq": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m, c = Module(), self.config
        m.submodules.control = control = Control(self._identifier)
        m.submodules.sequencer = sequencer = Sequencer(c)
        m.submodules.stream_engine = stream = StreamEngine(c)
        m.submodules.vector_engine = vector = VectorEngine(c)
        m.submodules.store_engine = store = StoreEngine(c)
        m.submodules.scratchpad = scratchpad = Scratchpad(c)
        m.submodules.weight_sram = sram = WeightSram(c)
        m.submodules.dma = dma = Dma(c)
        m.submodules.burst_writer = writer = BurstWriter(c)
        engines: list[Any] = [stream, vector, store]

        wiring.connect(m, wiring.flipped(self.s_axil), control.axi)
        wiring.connect(m, control.command, sequencer.command)
        wiring.connect(m, sequencer.state, control.state)
        wiring.connect(m, sequencer.instruction, *(engine.instruction for engine in engines))
        m.d.comb += [
            self.irq.eq(control.interrupt),
            Cat(engine.issue for engine in engines).eq(sequencer.issue),
            sequencer.busy.eq(Cat(engine.busy for engine in engines)),
            sequencer.bus_error.eq(dma.error | writer.error),
        ]
        wiring.connect(m, stream.table, vector.table)
        wiring.connect(m, stream.copied, store.copied)
        m.d.comb += stream.storing.eq(store.busy)
        for name in (
            f"{memory}_{side}" for memory in Shapes(c).ports for side in ("readers", "writers")
        ):
            users = [port for engine in engines for port in getattr(engine, name, ())]
            for user, port in zip(users, getattr(scratchpad, name), strict=True):
                wiring.connect(m, user, port)

        # The sequencer reads only while the stream engine is idle.
        for reader, chosen in ((sequencer, sequencer.has_bus), (stream, ~sequencer.has_bus)):
            assign(m, reader.words, payload=dma.words.payload, valid=dma.words.valid & chosen)
        m.d.comb += dma.words.ready.eq(sequencer.has_bus | stream.words.ready)
        assign(m, dma, base=control.base, start=sequencer.start_read | stream.start_read)
        assign(m, dma, read=Mux(sequencer.has_bus, sequencer.read, stream.read))
        wiring.connect(m, dma.sram, sram.reader)

        wiring.connect(m, store.words, writer.words)
        wiring.connect(m, writer.sram, sram.writer)
        assign(m, writer, base=control.base, open=store.packing, to_sram=store.to_sram)
        assign(m, store, writing=writer.busy, keep_logits=control.keep_logits)
        for half in (dma.axi, writer.axi):
            for name, member in half.signature.members.items():
                inner, outer = getattr(half, name), getattr(self.m_axi, name)
                m.d.comb += outer.eq(inner) if member.flow == Out else inner.eq(outer)

        assign(m, control, cycles=sequencer.state.busy, stalls=dma.stalled)
        assign(m, control, read_bytes=dma.read_bytes, written_bytes=writer.written_bytes)
        for name in (f"{memory}_{access}" for memory in MEMORIES for access in ("reads", "writes")):
            counted = sram if name.startswith("weight_sram") else scratchpad
            m.d.comb += getattr(control, name).eq(getattr(counted, name))
        for unit in isa.UNITS:
            names = [name for name in c.opcodes if isa.OPCODES[name].unit == unit]
            working = [engine.busy & is_one_of(engine, *names) for engine in engines]
            m.d.sync += getattr(control, f"{unit}_busy").eq(total(working))
        return m
