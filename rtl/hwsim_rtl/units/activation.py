"""`activation` of docs/numerics.md: GELU, swish and tanh, from a table."""

from dataclasses import dataclass
from typing import Any

from amaranth import Module, Mux, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import CodeFormat, check_range, floor_shift, low_ones, trimmed
from hwsim_rtl.lanes import Lane
from hwsim_rtl.pipeline import Pipeline, assign, stream_of
from hwsim_rtl.ram import Ram
from hwsim_rtl.requantizer import RequantizerConfig
from hwsim_rtl.units.multipliers import Multipliers
from hwsim_rtl.units.rows import Passes, RowUnitConfig, job_done
from hwsim_rtl.verilog import place


@dataclass(frozen=True, kw_only=True)
class ActivationConfig(RowUnitConfig):
    """With `height_bits`, a job can ask for an `odd` function that tends to its `height`."""

    code_bits: int = 20
    index_bits: int = 8
    knot_bits: int = 22
    height_bits: int | None = None
    requantizer: RequantizerConfig = RequantizerConfig(bias_bits=48)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("code_bits", self.code_bits, 2, 25)
        check_range("index_bits", self.index_bits, 1, 12)
        check_range("knot_bits", self.knot_bits, 2, 36)
        if self.height_bits is not None:
            check_range("height_bits", self.height_bits, 2, 36)

    @property
    def segment(self) -> dict[str, Any]:
        """An entry of the table: the knots at either end of a segment."""
        return {"start": signed(self.knot_bits), "end": signed(self.knot_bits)}

    def cycles(self, columns: Any, rows: Any = 1) -> Any:
        return self.pass_cycles(columns, rows) + 11


class Activation(wiring.Component):
    """One beat of results a cycle. `table` writes one segment: fill it before the first job."""

    def __init__(self, config: ActivationConfig, multipliers: Multipliers | None = None) -> None:
        self.config = c = config
        self._multipliers = (multipliers or Multipliers()).reserve()
        code = signed(c.code_bits)
        job = {"zero": code, "segments": c.index_bits + 1, "segment_shift": 5, "out": CodeFormat}
        if c.height_bits:
            job |= {"odd": 1, "height": signed(c.height_bits)}
        super().__init__(
            {
                "table": In(stream_of(index=c.index_bits, **c.segment)),
                "job": In(c.job_stream(**job)),
                "elements": In(c.element_stream(code=code, **c.requantizer.fields)),
                "results": Out(c.result_stream()),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c = Module(), self.config
        passes = Passes(m, self, job_done(self.results), self._multipliers.advance)
        layout, entry = data.StructLayout(c.segment), self.table.payload
        for lane, take, element in passes.lanes():
            table = Ram(1 << c.index_bits, layout.size, holds="the activation function's table")
            place(m, f"segments_{lane}", table, platform)
            assign(m, table, write_enable=self.table.valid, write_address=entry.index)
            assign(m, layout(table.write_data), start=entry.start, end=entry.end)
            self._interpolate(m, passes, lane, take, element, table)
        m.d.comb += self.table.ready.eq(1)
        self._multipliers.connect(m, self, passes.job.out, c.requantizer.rounding)
        return m

    def _interpolate(
        self, m: Module, passes: Passes, lane: int, take: Value, element: Lane, table: Ram
    ) -> None:
        c, job, multipliers = self.config, passes.job, self._multipliers
        segment = data.StructLayout(c.segment)(table.read_data)
        value_bits = max(c.code_bits, c.knot_bits, c.height_bits or 0) + 2
        constants = {name: element[name] for name in c.requantizer.fields}
        with Pipeline(m, take, multipliers.advance, last=passes.last, **constants) as p:
            p.step(x=element.code - job.zero)
            p.step(magnitude=abs(p.x), positive=Mux(p.x < 0, 0, p.x), negative=p.x < 0)
            index = p.magnitude >> job.segment_shift
            assign(m, table, read_enable=p.valid & multipliers.advance, read_address=index)
            fraction = p.magnitude & low_ones(job.segment_shift, len(p.magnitude))
            p.step(fraction=fraction, beyond=index >= job.segments)
            # Beyond the table nothing is subtracted, and the multiplier sees a zero.
            start, slope = (
                Mux(p.beyond, 0, x) for x in (segment.start, segment.end - segment.start)
            )
            rise = multipliers.multiply(m, lane, p.valid, slope, p.fraction)
            p.step(start=start)
            asymptote = Mux(job.odd, job.height, p.positive) if c.height_bits else p.positive
            p.step(base=trimmed(asymptote - p.start, value_bits))
            floor, up = floor_shift(rise, job.segment_shift, c.requantizer.rounding)
            p.step(value=trimmed(p.base - floor - up, value_bits))
            biased = p.value + p.bias
            if c.height_bits:
                negated = job.odd & p.negative
                biased = Mux(negated, ~p.value, p.value) + p.bias + negated
            scale = {"multiplier": p.multiplier, "shift": p.shift}
            multipliers.scale(m, lane, p.valid, p.last, value=trimmed(biased), **scale)
