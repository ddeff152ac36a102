"""`activation` of docs/numerics.md: GELU and swish, from a table."""

from dataclasses import dataclass
from typing import Any

from amaranth import Module, Mux, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import CodeFormat, check_range, floor_shift, low_ones, trimmed
from hwsim_rtl.lanes import Lane, LaneResult, pack
from hwsim_rtl.pipeline import Pipeline, assign, stream_of
from hwsim_rtl.ram import Ram
from hwsim_rtl.requantizer import RequantizerConfig, requantize
from hwsim_rtl.units.rows import Passes, RowUnitConfig, can_advance, job_done
from hwsim_rtl.verilog import place


@dataclass(frozen=True, kw_only=True)
class ActivationConfig(RowUnitConfig):
    code_bits: int = 20
    index_bits: int = 8
    knot_bits: int = 22
    requantizer: RequantizerConfig = RequantizerConfig(bias_bits=48)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("code_bits", self.code_bits, 2, 25)
        check_range("index_bits", self.index_bits, 1, 12)
        check_range("knot_bits", self.knot_bits, 2, 36)

    @property
    def segment(self) -> dict[str, Any]:
        """An entry of the table: the knots at either end of a segment."""
        return {"start": signed(self.knot_bits), "end": signed(self.knot_bits)}

    def cycles(self, columns: Any, rows: Any = 1) -> Any:
        return self.pass_cycles(columns, rows) + 11


class Activation(wiring.Component):
    """One beat of results a cycle. `table` writes one segment: fill it before the first job."""

    def __init__(self, config: ActivationConfig) -> None:
        self.config = c = config
        code = signed(c.code_bits)
        job = {"zero": code, "segments": c.index_bits + 1, "segment_shift": 5, "out": CodeFormat}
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
        advance = can_advance(m, self.results)
        passes = Passes(m, self, job_done(self.results), advance)
        layout, entry, lanes = data.StructLayout(c.segment), self.table.payload, []
        for n, (take, element) in enumerate(passes.lanes()):
            table = place(m, f"segments_{n}", Ram(1 << c.index_bits, layout.size), platform)
            assign(m, table, write_enable=self.table.valid, write_address=entry.index)
            assign(m, layout(table.write_data), start=entry.start, end=entry.end)
            lanes.append(self._lane(m, passes, advance, take, element, table))
        m.d.comb += self.table.ready.eq(1)
        m.d.comb += self.results.valid.eq(pack(m, self.results.payload, lanes))
        return m

    def _lane(
        self, m: Module, passes: Passes, advance: Value, take: Value, element: Lane, table: Ram
    ) -> LaneResult:
        c, job = self.config, passes.job
        segment = data.StructLayout(c.segment)(table.read_data)
        value_bits, rounding = max(c.code_bits, c.knot_bits) + 2, c.requantizer.rounding
        constants = {name: element[name] for name in c.requantizer.fields}
        with Pipeline(m, take, advance, last=passes.last, **constants) as p:
            p.step(x=element.code - job.zero)
            p.step(magnitude=abs(p.x), positive=Mux(p.x < 0, 0, p.x))
            index = p.magnitude >> job.segment_shift
            assign(m, table, read_enable=p.valid & advance, read_address=index)
            fraction = p.magnitude & low_ones(job.segment_shift, len(p.magnitude))
            p.step(fraction=fraction, beyond=index >= job.segments)
            # Beyond the table nothing is subtracted, and the multiplier sees a zero.
            start, slope = (
                Mux(p.beyond, 0, x) for x in (segment.start, segment.end - segment.start)
            )
            p.step(start=start, slope=slope)
            base = trimmed(p.positive - p.start, value_bits)
            p.step(base=base, rise=trimmed(p.slope * p.fraction))
            floor, up = floor_shift(p.rise, job.segment_shift, rounding)
            p.step(value=trimmed(p.base - floor - up, value_bits))
            return requantize(p, p.value, job.out, rounding)
