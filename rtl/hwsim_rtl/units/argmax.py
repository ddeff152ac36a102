"""The greedy choice of docs/numerics.md."""

from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import CODE_BITS, check_range
from hwsim_rtl.lanes import Lane, check_lanes, per_lane, tree_levels
from hwsim_rtl.pipeline import Pipeline, assign, stream_of
from hwsim_rtl.ram import Ram
from hwsim_rtl.units.rows import can_advance
from hwsim_rtl.verilog import place

TOKEN_BITS = 20
_LEADER = data.StructLayout({"found": 1, "token": TOKEN_BITS, "logit": signed(CODE_BITS)})


@dataclass(frozen=True, kw_only=True)
class ArgmaxConfig:
    block_rows: int = 32
    lanes: int | None = None

    def __post_init__(self) -> None:
        check_range("block_rows", self.block_rows, 2, 1024)
        check_lanes(self.lanes)

    @property
    def latency(self) -> int:
        """The cycles from an element that asks for a report to its result."""
        return 3 + tree_levels(self.lanes)


class Argmax(wiring.Component):
    """Keeps the leading token of each of `block_rows` rows, whose logits may be interleaved.

    It takes an element a cycle. One that is `first` forgets its row's leader, and one that is
    `allowed` replaces it if it is larger, so the earliest of equals wins. One that asks for a
    `report` sends the row's leader to `results`. With lanes, an element has the logits of
    successive tokens, from `token` on.
    """

    def __init__(self, config: ArgmaxConfig) -> None:
        self.config = c = config
        logit, allowed = per_lane(c.lanes, logit=signed(CODE_BITS)), per_lane(c.lanes, allowed=1)
        element = {"row": range(c.block_rows), "token": TOKEN_BITS, **logit, "first": 1, **allowed}
        super().__init__(
            {
                "elements": In(stream_of(**element, report=1)),
                "results": Out(stream_of(token=TOKEN_BITS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c = Module(), self.config
        leaders = Ram(c.block_rows, _LEADER.size, holds="each row's best logit and token so far")
        place(m, "leaders", leaders, platform)
        advance, element = can_advance(m, self.results), self.elements.payload
        m.d.comb += self.elements.ready.eq(advance)
        lanes = [Lane(element, n) for n in range(c.lanes or 1)]
        candidates = [Cat(lane.allowed, lane.logit) for lane in lanes]
        tags = {name: element[name] for name in ("row", "token", "first", "report")}

        # The memory lags two elements behind, so the latest leader is kept aside as well.
        latest = Signal(_LEADER, reset_less=True)
        new = Signal(_LEADER)
        old = Signal(_LEADER)
        with Pipeline(m, self.elements.valid, advance, **tags) as p:
            best = p.reduce(candidates, _better)
            assign(m, leaders, read_enable=p.valid & advance, read_address=p.row)
            newest, overtaken = p.row, Signal()
            token = (p.token + best[1 + CODE_BITS :])[:TOKEN_BITS]
            p.step(found=best[0], logit=_logit(best), token=token, overtaken=overtaken)
            row, follows = p.row, Signal()
            p.step(stored=Mux(p.overtaken, latest, leaders.read_data), follows=follows)
            step = p.valid & advance
            m.d.comb += [
                overtaken.eq(p.valid & (p.row == newest)),
                follows.eq(p.valid & (p.row == row)),
                old.eq(Mux(p.follows, latest, p.stored)),
            ]
            assign(m, new, found=p.found, token=p.token, logit=p.logit)
            leads = p.first | ~old.found | (p.found & (p.logit > old.logit))
            assign(m, leaders, write_enable=step & leads, write_address=p.row, write_data=new)
            with m.If(step):
                m.d.sync += latest.eq(Mux(leads, new, old))
            with m.If(advance):
                m.d.sync += self.results.valid.eq(p.valid & p.report)
        m.d.comb += self.results.payload.token.eq(latest.token)
        return m


def _logit(candidate: Value) -> Value:
    return candidate[1 : 1 + CODE_BITS].as_signed()


def _better(early: Value, late: Value) -> Value:
    """A candidate is `allowed`, `logit` and its lane, which gains a bit at each level."""
    overtakes = late[0] & (~early[0] | (_logit(late) > _logit(early)))
    return Cat(Mux(overtakes, late, early), overtakes)
