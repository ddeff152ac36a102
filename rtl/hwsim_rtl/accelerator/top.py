"""The accelerator's top level."""

from typing import Any

from amaranth import Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.accelerator import axi
from hwsim_rtl.accelerator.config import AcceleratorConfig
from hwsim_rtl.accelerator.control import Control
from hwsim_rtl.accelerator.datapath import Datapath
from hwsim_rtl.accelerator.dma import Dma
from hwsim_rtl.accelerator.sequencer import Sequencer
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
        m = Module()
        m.submodules.control = control = Control(self._identifier)
        m.submodules.sequencer = sequencer = Sequencer(self.config)
        m.submodules.datapath = datapath = Datapath(self.config)
        m.submodules.dma = dma = Dma(self.config)
        wiring.connect(m, wiring.flipped(self.s_axil), control.axi)
        wiring.connect(m, dma.axi, wiring.flipped(self.m_axi))
        wiring.connect(m, control.command, sequencer.command)
        wiring.connect(m, sequencer.state, control.state)
        wiring.connect(m, sequencer.instruction, datapath.instruction)
        wiring.connect(m, datapath.writes, dma.writes)
        m.d.comb += [self.irq.eq(control.interrupt), dma.base.eq(control.base)]
        busy = datapath.busy | dma.reading
        assign(m, sequencer, writing=dma.writing, bus_error=dma.error, busy=busy)
        assign(m, datapath, settling=sequencer.settling, issue=sequencer.issue)
        m.d.comb += datapath.keep_logits.eq(control.keep_logits)

        # Only one of the two reads at a time, and the DMA is idle whenever either begins.
        for reader, chosen in ((sequencer, sequencer.has_bus), (datapath, ~sequencer.has_bus)):
            assign(m, reader.words, payload=dma.words.payload, valid=dma.words.valid & chosen)
        read = Mux(sequencer.has_bus, sequencer.reads.payload, datapath.reads.payload)
        assign(m, dma.reads, valid=sequencer.reads.valid | datapath.reads.valid, payload=read)
        m.d.comb += dma.words.ready.eq(sequencer.has_bus | datapath.words.ready)

        assign(m, control, cycles=sequencer.state.busy, stalls=dma.reading & ~dma.words.valid)
        assign(m, control, read_bytes=dma.read_bytes, written_bytes=dma.written_bytes)
        return m
