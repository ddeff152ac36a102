"""`token_range` of docs/numerics.md."""

from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import SHIFT_BITS, CodeFormat, check_range, check_rounding, low_ones
from hwsim_rtl.lanes import tree_levels
from hwsim_rtl.pipeline import Pipeline, count, fired, stream_of
from hwsim_rtl.units.multipliers import Multipliers
from hwsim_rtl.units.reciprocal import reciprocal
from hwsim_rtl.units.rows import Passes, RowUnitConfig, job_done, maximum

STEP_BITS = 8


@dataclass(frozen=True, kw_only=True)
class TokenRangeConfig(RowUnitConfig):
    """With `max_step_bits`, a job gives its `step_bits`. Otherwise they are 8.

    With `takes_peaks`, a job with `known_peaks` gets them on `peaks`, in place of a first pass.
    """

    code_bits: int = 21
    multiplier_bits: int = 16
    reciprocal_bits: int = 12
    max_step_bits: int | None = None
    takes_peaks: bool | None = None
    rounding: str = "half_up"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("code_bits", self.code_bits, 2, 25)
        check_range("multiplier_bits", self.multiplier_bits, 1, 24)
        check_range("reciprocal_bits", self.reciprocal_bits, 2, 16)
        check_range("max_step_bits", self.step_bits, STEP_BITS, 12)
        check_rounding(self.rounding)

    @property
    def step_bits(self) -> int:
        """The width of a row scale."""
        return self.max_step_bits or STEP_BITS

    @property
    def row_spacing(self) -> int:
        """The least cycles a row in the first pass. Known peaks need a pipelined divider."""
        return 1 if self.takes_peaks else self.reciprocal_bits + 1

    def cycles(self, columns: Any, rows: Any = 1, known_peaks: bool = False) -> Any:
        peaks = self.pass_cycles(columns, rows, self.row_spacing)
        if known_peaks:
            peaks = rows - 1 - tree_levels(self.lanes)
        return peaks + self.turnaround + self.reciprocal_bits + self.pass_cycles(columns, rows) + 10


class TokenRange(wiring.Component):
    """Two passes. After the first, `row_scales` gives a row's step; the second divides by it."""

    def __init__(self, config: TokenRangeConfig, multipliers: Multipliers | None = None) -> None:
        self.config = c = config
        self._multipliers = (multipliers or Multipliers()).reserve()
        job = {"multiplier": c.multiplier_bits, "shift": SHIFT_BITS, "code_shift": SHIFT_BITS}
        peaks = {}
        if c.max_step_bits:
            job["step_bits"] = 4
        if c.takes_peaks:
            job["known_peaks"], peaks["peaks"] = 1, In(stream_of(peak=c.code_bits))
        super().__init__(
            {
                "job": In(c.job_stream(**job, out=CodeFormat)),
                "elements": In(c.element_stream(code=signed(c.code_bits))),
                **peaks,
                "results": Out(c.result_stream()),
                "row_scales": Out(stream_of(multiplier=c.step_bits)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c = Module(), self.config
        scaling = Signal()
        advance = self._multipliers.advance
        skip = self.job.payload.known_peaks if c.takes_peaks else None
        spacing = Mux(scaling, 1, c.row_spacing)
        passes = Passes(m, self, job_done(self.results), advance, spacing, skip)
        valid, peak = self._find_peaks(m, passes, passes.take & ~scaling)
        inverse = self._find_steps(m, passes.job, valid, peak)
        inverse, found = passes.remember(
            "inverse", "inverse scale", fired(self.row_scales), inverse, platform
        )
        m.d.sync += scaling.eq(found | (scaling & ~job_done(self.results)))

        multiplier, shift = inverse[: c.reciprocal_bits], inverse[c.reciprocal_bits :]
        factor = {"multiplier": multiplier, "shift": shift + passes.job.code_shift}
        for lane, take, element in passes.lanes():
            value = element.code
            self._multipliers.scale(m, lane, take & scaling, passes.last, value=value, **factor)
        self._multipliers.connect(m, self, passes.job.out, c.rounding, self.row_scales)
        return m

    def _find_peaks(self, m: Module, passes: Passes, valid: Value) -> tuple[Value, Value]:
        """The first pass. Returns whether a row's peak is ready, and that peak."""
        c, job, advance = self.config, passes.job, self._multipliers.advance
        magnitudes = [Mux(take, abs(element.code), 0) for _, take, element in passes.lanes()]
        with Pipeline(m, valid, advance, **passes.tags) as p:
            p.fold("peak", magnitudes, maximum, Const(0, c.code_bits))
        if not c.takes_peaks:
            return p.valid, p.peak
        given, last = fired(self.peaks), Const(1)
        if c.block_rows:
            last = count(m, Signal(range(c.block_rows), name="peak_row"), job.rows, given)
        awaiting = Signal()
        asked = fired(self.job) & self.job.payload.known_peaks
        m.d.sync += awaiting.eq(asked | (awaiting & ~(given & last)))
        m.d.comb += self.peaks.ready.eq(awaiting & advance)
        return p.valid | given, Mux(job.known_peaks, self.peaks.payload.peak, p.peak)

    def _find_steps(self, m: Module, job: Any, valid: Value, peak: Value) -> Value:
        """Returns the reciprocal of the step that is on `row_scales`."""
        c = self.config
        step_bits = job.step_bits if c.max_step_bits else Const(STEP_BITS)
        largest = low_ones(step_bits, c.step_bits)
        with Pipeline(m, valid, self._multipliers.advance) as p:
            p.step(scaled_peak=peak * job.multiplier)
            below = p.scaled_peak >> job.shift
            p.step(row_step=Mux(below >= largest, largest, below + 1)[: c.step_bits])
            reciprocal(p, p.row_step, c.reciprocal_bits, unrolled=c.row_spacing == 1)
            p.step()
            m.d.comb += self.row_scales.valid.eq(p.valid)
            m.d.comb += self.row_scales.payload.multiplier.eq(p.divisor)
            return Cat(p.multiplier, p.reciprocal_shift)
