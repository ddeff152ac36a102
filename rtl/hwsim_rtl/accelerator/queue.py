"""A first-in, first-out queue in a memory."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.pipeline import assign, fired
from hwsim_rtl.ram import Ram
from hwsim_rtl.verilog import place


class Queue(wiring.Component):
    """`depth` is a power of two. A word comes out two cycles after it goes in, at the earliest.

    Amaranth's own FIFOs would do, but their memories have initial values and no wrapper.
    """

    def __init__(self, signature: stream.Signature, depth: int, holds: str) -> None:
        self._depth, self._holds = depth, holds
        super().__init__({"i": In(signature), "o": Out(signature)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        ram = Ram(self._depth, len(self.i.payload.as_value()), holds=f"a queue of {self._holds}")
        place(m, "ram", ram, platform)
        head = Signal(range(self._depth))
        tail = Signal(range(self._depth))
        level = Signal(range(self._depth + 1))
        advance = self.o.ready | ~self.o.valid
        push, pop = fired(self.i), advance & (level != 0)
        assign(m, ram, write_enable=push, write_address=tail, write_data=self.i.payload)
        assign(m, ram, read_enable=pop, read_address=head)
        # `push` and `pop` come late in the cycle, so they choose a sum and do not enter one.
        with m.If(push):
            m.d.sync += tail.eq(tail + 1)
        with m.If(pop):
            m.d.sync += head.eq(head + 1)
        with m.If(push != pop):
            m.d.sync += level.eq(Mux(push, level + 1, level - 1))
        with m.If(advance):
            m.d.sync += self.o.valid.eq(pop)
        m.d.comb += [self.i.ready.eq(level != self._depth), self.o.payload.eq(ram.read_data)]
        return m
