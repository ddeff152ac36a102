"""`token_range` of docs/numerics.md."""

from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import SHIFT_BITS, CodeFormat, at_most, check_range, check_rounding
from hwsim_rtl.pipeline import Pipeline, fired, stream_of
from hwsim_rtl.units.multipliers import Multipliers
from hwsim_rtl.units.reciprocal import reciprocal
from hwsim_rtl.units.rows import Passes, RowUnitConfig, job_done, maximum

STEP_BITS = 8


@dataclass(frozen=True, kw_only=True)
class TokenRangeConfig(RowUnitConfig):
    code_bits: int = 21
    multiplier_bits: int = 16
    reciprocal_bits: int = 12
    rounding: str = "half_up"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("code_bits", self.code_bits, 2, 25)
        check_range("multiplier_bits", self.multiplier_bits, 1, 24)
        check_range("reciprocal_bits", self.reciprocal_bits, 2, 16)
        check_rounding(self.rounding)

    @property
    def row_spacing(self) -> int:
        """The least cycles a row in the first pass, which the reciprocal sets."""
        return self.reciprocal_bits + 1

    def cycles(self, columns: Any, rows: Any = 1) -> Any:
        passes = self.pass_cycles(columns, rows, self.row_spacing) + self.pass_cycles(columns, rows)
        return passes + self.turnaround + self.reciprocal_bits + 10


class TokenRange(wiring.Component):
    """Two passes. After the first, `row_scales` gives a row's step; the second divides by it."""

    def __init__(self, config: TokenRangeConfig, multipliers: Multipliers | None = None) -> None:
        self.config = c = config
        self._multipliers = (multipliers or Multipliers()).reserve()
        job = {"multiplier": c.multiplier_bits, "shift": SHIFT_BITS, "code_shift": SHIFT_BITS}
        super().__init__(
            {
                "job": In(c.job_stream(**job, out=CodeFormat)),
                "elements": In(c.element_stream(code=signed(c.code_bits))),
                "results": Out(c.result_stream()),
                "row_scales": Out(stream_of(multiplier=STEP_BITS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c = Module(), self.config
        scaling = Signal()
        advance = self._multipliers.advance
        passes = Passes(m, self, job_done(self.results), advance, Mux(scaling, 1, c.row_spacing))
        inverse = self._find_steps(m, passes, passes.take & ~scaling, advance)
        inverse, found = passes.remember("inverse", fired(self.row_scales), inverse, platform)
        m.d.sync += scaling.eq(found | (scaling & ~job_done(self.results)))

        multiplier, shift = inverse[: c.reciprocal_bits], inverse[c.reciprocal_bits :]
        factor = {"multiplier": multiplier, "shift": shift + passes.job.code_shift}
        for lane, take, element in passes.lanes():
            value = element.code
            self._multipliers.scale(m, lane, take & scaling, passes.last, value=value, **factor)
        self._multipliers.connect(m, self, passes.job.out, c.rounding, self.row_scales)
        return m

    def _find_steps(self, m: Module, passes: Passes, valid: Value, advance: Value) -> Value:
        """The first pass. Returns the reciprocal of the step that is on `row_scales`."""
        c, job = self.config, passes.job
        magnitudes = [Mux(take, abs(element.code), 0) for _, take, element in passes.lanes()]
        with Pipeline(m, valid, advance, **passes.tags) as p:
            p.fold("peak", magnitudes, maximum, Const(0, c.code_bits))
            p.step(scaled_peak=p.peak * job.multiplier)
            below = at_most(p.scaled_peak >> job.shift, (1 << STEP_BITS) - 2)
            p.step(row_step=(below + 1)[:STEP_BITS])
            reciprocal(p, p.row_step, c.reciprocal_bits)
            p.step()
            m.d.comb += self.row_scales.valid.eq(p.valid)
            m.d.comb += self.row_scales.payload.multiplier.eq(p.divisor)
            return Cat(p.multiplier, p.reciprocal_shift)
