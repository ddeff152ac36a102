"""The greedy choice of docs/numerics.md."""

from dataclasses import dataclass
from typing import Any

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import CODE_BITS, check_range
from hwsim_rtl.pipeline import Pipeline, assign, fired, stream_of
from hwsim_rtl.ram import Ram
from hwsim_rtl.units.rows import can_advance
from hwsim_rtl.verilog import place

TOKEN_BITS = 20
_LEADER = data.StructLayout({"found": 1, "token": TOKEN_BITS, "logit": signed(CODE_BITS)})


@dataclass(frozen=True, kw_only=True)
class ArgmaxConfig:
    block_rows: int = 32

    def __post_init__(self) -> None:
        check_range("block_rows", self.block_rows, 2, 1024)


class Argmax(wiring.Component):
    """Keeps the leading token of each of `block_rows` rows, whose logits may be interleaved.

    It takes an element a cycle. One that is `first` forgets its row's leader, and one that is
    `allowed` replaces it if it is larger, so the earliest of equals wins. For one that asks for a
    `report`, the row's leader is on `results` two cycles later.
    """

    latency = 2

    def __init__(self, config: ArgmaxConfig) -> None:
        self.config = config
        element = {"row": range(config.block_rows), "token": TOKEN_BITS, "logit": signed(CODE_BITS)}
        super().__init__(
            {
                "elements": In(stream_of(**element, first=1, allowed=1, report=1)),
                "results": Out(stream_of(token=TOKEN_BITS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        leaders = place(m, "leaders", Ram(self.config.block_rows, _LEADER.size), platform)
        advance, element = can_advance(m, self.results), self.elements.payload
        m.d.comb += self.elements.ready.eq(advance)
        assign(m, leaders, read_enable=fired(self.elements), read_address=element.row)

        # A memory cannot return what was written in the cycle of the read, so that is kept aside.
        written = Signal(_LEADER, reset_less=True)
        new = Signal(_LEADER)
        old = Signal(_LEADER)
        just_written = leaders.write_enable & (leaders.write_address == element.row)
        with Pipeline(m, self.elements.valid, advance, element=element) as p:
            p.step(bypass=just_written)
            e = p.element
            m.d.comb += old.eq(Mux(p.bypass, written, leaders.read_data))
            contested = ~e.first & old.found
            with m.If(contested & ~(e.allowed & (e.logit > old.logit))):
                m.d.comb += new.eq(old)
            with m.Else():
                assign(m, new, found=e.allowed, token=e.token, logit=e.logit)
            assign(m, leaders, write_enable=p.valid & advance, write_address=e.row, write_data=new)
            with m.If(leaders.write_enable):
                m.d.sync += written.eq(new)
            with m.If(advance):
                m.d.sync += self.results.valid.eq(p.valid & e.report)
        m.d.comb += self.results.payload.token.eq(written.token)
        return m
