"""`softmax` of docs/numerics.md."""

import operator
from dataclasses import dataclass
from typing import Any

from amaranth import Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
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
from hwsim_rtl.lanes import Lane, LaneResult, pack, tree_levels
from hwsim_rtl.pipeline import Pipeline, assign, fired, offer, stream_of
from hwsim_rtl.ram import Ram
from hwsim_rtl.units.reciprocal import reciprocal
from hwsim_rtl.units.rows import COLUMNS_BITS, Passes, RowUnitConfig, maximum
from hwsim_rtl.verilog import place


@dataclass(frozen=True, kw_only=True)
class SoftmaxConfig(RowUnitConfig):
    score_bits: int = 18
    index_bits: int = 8
    exponential_bits: int = 16
    probability_bits: int = 8
    reciprocal_bits: int = 12
    rounding: str = "half_up"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("score_bits", self.score_bits, 2, 24)
        check_range("index_bits", self.index_bits, 1, 12)
        check_range("exponential_bits", self.exponential_bits, 2, 24)
        check_range("probability_bits", self.probability_bits, 2, 16)
        check_range("reciprocal_bits", self.reciprocal_bits, 2, 16)
        check_rounding(self.rounding)

    @property
    def row_spacing(self) -> int:
        """The least cycles a row in the second pass. Several lanes get a pipelined divider."""
        return 1 if (self.lanes or 1) > 1 else self.reciprocal_bits + 1

    def cycles(self, columns: Any, rows: Any = 1) -> Any:
        passes = self.pass_cycles(columns, rows) + self.pass_cycles(columns, rows, self.row_spacing)
        return passes + self.turnaround + tree_levels(self.lanes) + self.reciprocal_bits + 9


class Softmax(wiring.Component):
    """Two passes: one finds a row's largest score, and one gives the exponentials.

    * `table`: writes one entry of the table. Fill it before the first job.
    * `elements`: each score with its position bias and its mask, twice over.
    * `results`: the exponentials, and after each row on `row_scales` the reciprocal of their sum.
    """

    def __init__(self, config: SoftmaxConfig) -> None:
        self.config = c = config
        score = signed(c.score_bits)
        super().__init__(
            {
                "table": In(stream_of(index=c.index_bits, entry=c.exponential_bits)),
                "job": In(c.job_stream(fraction_bits=4, table_shift=5, sum_bits=6)),
                "elements": In(c.element_stream(code=score, bias=score, masked=1)),
                "results": Out(c.result_stream()),
                "row_scales": Out(stream_of(multiplier=c.reciprocal_bits, shift=SHIFT_BITS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c = Module(), self.config
        advance = Signal()
        done = Signal()
        second_pass = Signal()
        passes = Passes(m, self, done, advance, Mux(second_pass, c.row_spacing, 1))
        m.d.sync += second_pass.eq(second_pass ^ (passes.take & passes.last))

        lowest = Const(-(1 << c.score_bits), signed(c.score_bits + 1))
        scores = [Mux(take & ~e.masked, e.code + e.bias, lowest) for _, take, e in passes.lanes()]
        with Pipeline(m, passes.take & ~second_pass, **passes.tags) as p:
            p.fold("running_largest", scores, maximum, lowest)
            largest, _ = passes.remember(
                "largest", "largest score", p.valid, p.running_largest, platform
            )

        entry, lanes = self.table.payload, []
        for lane, take, element in passes.lanes():
            table = Ram(1 << c.index_bits, c.exponential_bits, holds="the table of exponentials")
            place(m, f"exponentials_{lane}", table, platform)
            assign(m, table, write_enable=self.table.valid, write_address=entry.index)
            assign(m, table, write_data=entry.entry)
            with Pipeline(m, take & second_pass, advance, last=passes.last) as p:
                lanes.append(self._exponential(m, p, passes.job, advance, element, largest, table))
        m.d.comb += self.table.ready.eq(1)
        results_free = offer(m, self.results, pack(m, self.results.payload, lanes), advance)

        codes = [Lane(self.results.payload, n).code for n in range(len(lanes))]
        with Pipeline(m, passes.take & second_pass, advance, **passes.tags) as p:
            for _ in range(4):
                p.step()
            self._invert_sum(p, passes.job, [code[: c.probability_bits] for code in codes])
            assign(m, self.row_scales.payload, multiplier=p.multiplier, shift=p.reciprocal_shift)
            m.d.comb += advance.eq(results_free & offer(m, self.row_scales, p.valid, advance))
            m.d.comb += done.eq(fired(self.row_scales) & p.last)
        return m

    def _exponential(
        self,
        m: Module,
        p: Pipeline,
        job: Any,
        advance: Value,
        element: Lane,
        largest: Value,
        table: Ram,
    ) -> LaneResult:
        """One lane of the second pass, in four stages."""
        c = self.config
        distance = largest - (element.code + element.bias)
        p.step(distance=distance[: c.score_bits + 1], masked=element.masked)
        index = (p.distance << c.index_bits) >> job.fraction_bits
        assign(m, table, read_enable=p.valid & advance, read_address=index[: c.index_bits])
        octaves = (p.distance >> job.fraction_bits) + job.table_shift
        p.step(shift=at_most(octaves, c.exponential_bits + 1))
        p.step(entry=table.read_data)
        exponential = round_shift(nonnegative(p.entry), p.shift, c.rounding)
        p.step(code=Mux(p.masked, 0, exponential[: c.probability_bits]))
        return LaneResult(p.valid, p.code, p.last)

    def _invert_sum(self, p: Pipeline, job: Any, codes: list[Value]) -> None:
        c = self.config
        p.fold("total", codes, operator.add, Const(0, c.probability_bits + COLUMNS_BITS))
        limit = low_ones(job.sum_bits, len(p.total))
        p.step(total=Mux((p.total & ~limit).any(), limit, p.total))
        reciprocal(p, p.total, c.reciprocal_bits, unrolled=c.row_spacing == 1)
