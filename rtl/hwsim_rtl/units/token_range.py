"""`token_range` of docs/numerics.md."""

from dataclasses import dataclass
from typing import Any

from amaranth import Module, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import SHIFT_BITS, CodeFormat, at_most, check_range, check_rounding
from hwsim_rtl.pipeline import Pipeline, fired, hold_job, stream_of
from hwsim_rtl.requantizer import RESULT, narrow
from hwsim_rtl.units.reciprocal import Reciprocal
from hwsim_rtl.units.rows import COLUMNS_BITS, can_advance, row_done, take_passes

STEP_BITS = 8


@dataclass(frozen=True, kw_only=True)
class TokenRangeConfig:
    code_bits: int = 21
    multiplier_bits: int = 16
    reciprocal_bits: int = 12
    rounding: str = "half_up"

    def __post_init__(self) -> None:
        check_range("code_bits", self.code_bits, 2, 25)
        check_range("multiplier_bits", self.multiplier_bits, 1, 24)
        check_range("reciprocal_bits", self.reciprocal_bits, 2, 16)
        check_rounding(self.rounding)

    def cycles(self, columns: Any) -> Any:
        return 2 * columns + self.reciprocal_bits + 10


class TokenRange(wiring.Component):
    """Two passes. After the first, `row_scales` gives the row's step; the second divides by it."""

    def __init__(self, config: TokenRangeConfig) -> None:
        self.config = c = config
        job = {"multiplier": c.multiplier_bits, "shift": SHIFT_BITS, "code_shift": SHIFT_BITS}
        super().__init__(
            {
                "job": In(stream_of(columns=COLUMNS_BITS, **job, out=CodeFormat)),
                "elements": In(stream_of(code=signed(c.code_bits))),
                "results": Out(stream.Signature(RESULT)),
                "row_scales": Out(stream_of(multiplier=STEP_BITS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c = Module(), self.config
        m.submodules.reciprocal = reciprocal = Reciprocal(STEP_BITS, c.reciprocal_bits)
        job, _ = hold_job(m, self.job, row_done(self.results))
        advance = can_advance(m, self.results)
        code = self.elements.payload.code
        begin = Signal()
        last = take_passes(m, self.elements, job.columns, begin, advance)
        peak = Signal(c.code_bits, reset_less=True)
        scaled_peak = Signal(c.code_bits + c.multiplier_bits, reset_less=True)
        step = self.row_scales.payload.multiplier

        with m.FSM() as fsm:
            with m.State("idle"), m.If(fired(self.job)):
                m.d.comb += begin.eq(1)
                m.d.sync += peak.eq(0)
                m.next = "peak"
            with m.State("peak"), m.If(fired(self.elements)):
                with m.If(abs(code) > peak):
                    m.d.sync += peak.eq(abs(code))
                with m.If(last):
                    m.next = "multiply"
            with m.State("multiply"):
                m.d.sync += scaled_peak.eq(peak * job.multiplier)
                m.next = "step"
            with m.State("step"):
                m.d.sync += step.eq(at_most(scaled_peak >> job.shift, (1 << STEP_BITS) - 2) + 1)
                m.next = "invert"
            with m.State("invert"), m.If(reciprocal.o.valid):
                m.next = "report"
            with m.State("report"), m.If(self.row_scales.ready):
                m.d.comb += begin.eq(1)
                m.next = "scale"
            with m.State("scale"), m.If(row_done(self.results)):
                m.next = "idle"
        m.d.comb += [
            reciprocal.i.payload.value.eq(step),
            reciprocal.i.valid.eq(fsm.ongoing("invert")),
            reciprocal.o.ready.eq(row_done(self.results)),
            self.row_scales.valid.eq(fsm.ongoing("report")),
        ]

        inverse = reciprocal.o.payload
        with Pipeline(m, fired(self.elements) & fsm.ongoing("scale"), advance, last=last) as p:
            # Behind a register, the multiplier holds still during the first pass.
            p.step(code=code)
            p.step(wide=p.code * inverse.multiplier, shift=inverse.shift + job.code_shift)
            narrow(m, p, job.out, c.rounding, self.results)
        return m
