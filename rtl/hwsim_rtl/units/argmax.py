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
    `report`, the row's leader is on `results` three cycles later.
    """

    latency = 3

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

        # The memory lags two elements behind, so the latest leader is kept aside as well.
        latest = Signal(_LEADER, reset_less=True)
        new = Signal(_LEADER)
        old = Signal(_LEADER)
        with Pipeline(m, self.elements.valid, advance, element=element) as p:
            overtaken = Signal()
            p.step(overtaken=overtaken)
            row, follows = p.element.row, Signal()
            p.step(stored=Mux(p.overtaken, latest, leaders.read_data), follows=follows)
            e, step = p.element, p.valid & advance
            m.d.comb += [
                overtaken.eq(p.valid & (e.row == element.row)),
                follows.eq(p.valid & (e.row == row)),
                old.eq(Mux(p.follows, latest, p.stored)),
            ]
            assign(m, new, found=e.allowed, token=e.token, logit=e.logit)
            leads = e.first | ~old.found | (e.allowed & (e.logit > old.logit))
            assign(m, leaders, write_enable=step & leads, write_address=e.row, write_data=new)
            with m.If(step):
                m.d.sync += latest.eq(Mux(leads, new, old))
            with m.If(advance):
                m.d.sync += self.results.valid.eq(p.valid & e.report)
        m.d.comb += self.results.payload.token.eq(latest.token)
        return m
