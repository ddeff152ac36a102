"""`activation` of docs/numerics.md: GELU and swish, from a table."""

from dataclasses import dataclass
from typing import Any

from amaranth import Module, Mux, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import CodeFormat, check_range, floor_shift, low_ones, trimmed
from hwsim_rtl.pipeline import Pipeline, assign, fired, hold_job, stream_of
from hwsim_rtl.ram import Ram
from hwsim_rtl.requantizer import RESULT, Requantizer, RequantizerConfig
from hwsim_rtl.units.rows import COLUMNS_BITS, row_done, take_passes
from hwsim_rtl.verilog import place


@dataclass(frozen=True, kw_only=True)
class ActivationConfig:
    code_bits: int = 20
    index_bits: int = 8
    knot_bits: int = 22
    requantizer: RequantizerConfig = RequantizerConfig(bias_bits=48)

    def __post_init__(self) -> None:
        check_range("code_bits", self.code_bits, 2, 25)
        check_range("index_bits", self.index_bits, 1, 12)
        check_range("knot_bits", self.knot_bits, 2, 36)

    @property
    def segment(self) -> dict[str, Any]:
        """An entry of the table: the knots at either end of a segment."""
        return {"start": signed(self.knot_bits), "end": signed(self.knot_bits)}

    def cycles(self, columns: Any) -> Any:
        return columns + 7 + Requantizer.latency


class Activation(wiring.Component):
    """One result a cycle. `table` writes one segment: fill it before the first job."""

    def __init__(self, config: ActivationConfig) -> None:
        self.config = c = config
        code = signed(c.code_bits)
        job = {"zero": code, "segments": c.index_bits + 1, "segment_shift": 5, "out": CodeFormat}
        super().__init__(
            {
                "table": In(stream_of(index=c.index_bits, **c.segment)),
                "job": In(stream_of(columns=COLUMNS_BITS, **job)),
                "elements": In(stream_of(code=code, **c.requantizer.fields)),
                "results": Out(stream.Signature(RESULT)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c = Module(), self.config
        layout, value_bits = data.StructLayout(c.segment), max(c.code_bits, c.knot_bits) + 2
        table = place(m, "segments", Ram(1 << c.index_bits, layout.size), platform)
        m.submodules.requantizer = requantizer = Requantizer(c.requantizer, signed(value_bits))
        wiring.connect(m, requantizer.o, wiring.flipped(self.results))
        entry, segment = self.table.payload, layout(table.read_data)
        assign(m, table, write_enable=self.table.valid, write_address=entry.index)
        assign(m, layout(table.write_data), start=entry.start, end=entry.end)
        m.d.comb += self.table.ready.eq(1)

        job, _ = hold_job(m, self.job, row_done(self.results))
        advance, element = requantizer.i.ready, self.elements.payload
        last = take_passes(m, self.elements, job.columns, fired(self.job), advance)
        constants = {name: element[name] for name in c.requantizer.fields}
        with Pipeline(m, fired(self.elements), advance, last=last, **constants) as p:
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
            floor, up = floor_shift(p.rise, job.segment_shift, c.requantizer.rounding)
            p.step(value=trimmed(p.base - floor - up, value_bits))
            fields = {name: getattr(p, name) for name in (*constants, "value", "last")}
            assign(m, requantizer.i.payload, **fields)
            m.d.comb += [requantizer.i.valid.eq(p.valid), requantizer.out.eq(job.out)]
        return m
