"""`softmax` of docs/numerics.md."""

from dataclasses import dataclass
from typing import Any

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import (
    SHIFT_BITS,
    at_most,
    check_range,
    check_rounding,
    low_ones,
    nonnegative,
    round_shift,
)
from hwsim_rtl.pipeline import Pipeline, assign, fired, hold_job, stream_of
from hwsim_rtl.ram import Ram
from hwsim_rtl.requantizer import RESULT
from hwsim_rtl.units.reciprocal import Reciprocal
from hwsim_rtl.units.rows import COLUMNS_BITS, can_advance, row_done, take_passes
from hwsim_rtl.verilog import place


@dataclass(frozen=True, kw_only=True)
class SoftmaxConfig:
    score_bits: int = 18
    index_bits: int = 8
    exponential_bits: int = 16
    probability_bits: int = 8
    reciprocal_bits: int = 12
    rounding: str = "half_up"

    def __post_init__(self) -> None:
        check_range("score_bits", self.score_bits, 2, 24)
        check_range("index_bits", self.index_bits, 1, 12)
        check_range("exponential_bits", self.exponential_bits, 2, 24)
        check_range("probability_bits", self.probability_bits, 2, 16)
        check_range("reciprocal_bits", self.reciprocal_bits, 2, 16)
        check_rounding(self.rounding)

    def cycles(self, columns: Any) -> Any:
        return 2 * columns + self.reciprocal_bits + 9


class Softmax(wiring.Component):
    """Two passes: one finds the largest score, and one gives the exponentials.

    * `table`: writes one entry of the table. Fill it before the first job.
    * `elements`: each score with its position bias and its mask, twice over.
    * `results`: the exponentials, and then on `row_scales` the reciprocal of their sum.
    """

    def __init__(self, config: SoftmaxConfig) -> None:
        self.config = c = config
        job = {"columns": COLUMNS_BITS, "fraction_bits": 4, "table_shift": 5, "sum_bits": 6}
        score = signed(c.score_bits)
        super().__init__(
            {
                "table": In(stream_of(index=c.index_bits, entry=c.exponential_bits)),
                "job": In(stream_of(**job)),
                "elements": In(stream_of(code=score, bias=score, masked=1)),
                "results": Out(stream.Signature(RESULT)),
                "row_scales": Out(stream_of(multiplier=c.reciprocal_bits, shift=SHIFT_BITS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c = Module(), self.config
        table = place(m, "exponentials", Ram(1 << c.index_bits, c.exponential_bits), platform)
        entry = self.table.payload
        assign(m, table, write_address=entry.index, write_data=entry.entry)
        m.d.comb += [table.write_enable.eq(self.table.valid), self.table.ready.eq(1)]

        job, _ = hold_job(m, self.job, fired(self.row_scales))
        advance, element = can_advance(m, self.results), self.elements.payload
        second_pass = Signal()
        begin = Signal()
        last = take_passes(m, self.elements, job.columns, begin, advance)
        pass_done = fired(self.elements) & last
        m.d.comb += begin.eq(fired(self.job) | (pass_done & ~second_pass))
        m.d.sync += second_pass.eq(second_pass ^ pass_done)

        largest = Signal(signed(c.score_bits + 1), reset_less=True)
        tags = {"masked": element.masked, "last": last}
        with Pipeline(m, fired(self.elements), advance, second=second_pass, **tags) as p:
            p.step(score=element.code + element.bias)
            with m.If(fired(self.job)):
                m.d.sync += largest.eq(-(1 << c.score_bits))
            with m.Elif(p.valid & ~p.second & ~p.masked & (p.score > largest)):
                m.d.sync += largest.eq(p.score)
            valid, distance = p.valid & p.second, (largest - p.score)[: c.score_bits + 1]
            tags = {"masked": p.masked, "last": p.last}
        with Pipeline(m, valid, advance, **tags) as p:
            p.step(distance=distance)
            index = (p.distance << c.index_bits) >> job.fraction_bits
            assign(m, table, read_enable=p.valid & advance, read_address=index[: c.index_bits])
            octaves = (p.distance >> job.fraction_bits) + job.table_shift
            p.step(shift=at_most(octaves, c.exponential_bits + 1))
            p.step(entry=table.read_data)
            exponential = round_shift(nonnegative(p.entry), p.shift, c.rounding)
            p.step(code=Mux(p.masked, 0, exponential[: c.probability_bits]))
            assign(m, self.results.payload, code=p.code, last=p.last)
            m.d.comb += self.results.valid.eq(p.valid)

        total = Signal(c.probability_bits + COLUMNS_BITS, reset_less=True)
        m.submodules.reciprocal = reciprocal = Reciprocal(len(total), c.reciprocal_bits)
        with m.If(fired(self.job)):
            m.d.sync += total.eq(0)
        with m.Elif(fired(self.results)):
            m.d.sync += total.eq(total + self.results.payload.code[: c.probability_bits])
        limit = low_ones(job.sum_bits, len(total))
        summed = Signal()
        m.d.sync += summed.eq(row_done(self.results))
        with Pipeline(m, summed) as p:
            p.step(total=Mux((total & ~limit).any(), limit, total))
            assign(m, reciprocal.i, valid=p.valid, payload=p.total)
        wiring.connect(m, reciprocal.o, wiring.flipped(self.row_scales))
        return m
