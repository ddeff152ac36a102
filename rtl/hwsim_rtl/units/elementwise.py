"""`rescale`, `add` and `multiply` of docs/numerics.md."""

from dataclasses import dataclass
from typing import Any

from amaranth import Module, Mux, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import CODE_BITS, SHIFT_BITS, ZERO_BITS, CodeFormat, check_range, trimmed
from hwsim_rtl.lanes import Lane, LaneResult, pack
from hwsim_rtl.pipeline import Pipeline
from hwsim_rtl.requantizer import RequantizerConfig, narrow
from hwsim_rtl.units.rows import Passes, RowUnitConfig, can_advance, job_done

RESCALE, MULTIPLY, ADD, SUBTRACT = range(4)


@dataclass(frozen=True, kw_only=True)
class ElementwiseConfig(RowUnitConfig):
    code_bits: int = 20
    requantizer: RequantizerConfig = RequantizerConfig(bias_bits=48)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("code_bits", self.code_bits, 2, CODE_BITS)

    def cycles(self, columns: Any, rows: Any = 1) -> Any:
        return self.pass_cycles(columns, rows) + 7


class Elementwise(wiring.Component):
    """One beat of results a cycle, from `code` and, unless it is a rescale, from `second`.

    `operation` is one of `RESCALE`, `MULTIPLY`, `ADD` and `SUBTRACT`. The first two use each
    element's constants, and the last two the job's three shifts. With lanes, an element of an `ADD`
    can ask to `subtract`, so that one job does both halves of a Hadamard butterfly.
    """

    def __init__(self, config: ElementwiseConfig) -> None:
        self.config = c = config
        code, zero = signed(c.code_bits), signed(min(c.code_bits, ZERO_BITS))
        shifts = dict.fromkeys(("left_shift", "right_shift", "shift"), SHIFT_BITS)
        job = {"operation": 2, "zero": zero, "second_zero": zero, **shifts, "out": CodeFormat}
        element = {"code": code, "second": code, **c.requantizer.fields}
        if c.lanes:
            element["subtract"] = 1
        super().__init__(
            {
                "job": In(c.job_stream(**job)),
                "elements": In(c.element_stream(**element)),
                "results": Out(c.result_stream()),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        advance = can_advance(m, self.results)
        passes = Passes(m, self, job_done(self.results), advance)
        lanes = [self._lane(m, passes, advance, *lane) for lane in passes.lanes()]
        m.d.comb += self.results.valid.eq(pack(m, self.results.payload, lanes))
        return m

    def _lane(
        self, m: Module, passes: Passes, advance: Value, take: Value, element: Lane
    ) -> LaneResult:
        job = passes.job
        adding, subtract = job.operation >= ADD, job.operation == SUBTRACT
        if self.config.lanes:
            subtract |= element.subtract

        # Each kind of operation has registers of its own, so the other's logic holds still.
        a, b = element.code - job.zero, element.second - job.second_zero
        constants = {"multiplier": element.multiplier, "bias": element.bias}
        with Pipeline(m, take & ~adding, advance, **constants) as p:
            p.step(a=a, b=Mux(job.operation == RESCALE, 1, b))
            p.step(product=trimmed(p.a * p.b))
            p.step(biased=trimmed(p.product + p.bias))
            scaled = trimmed(p.biased * p.multiplier)
        with Pipeline(m, take & adding, advance, subtract=subtract) as p:
            p.step(augend=a, addend=b)
            left, right = p.augend << job.left_shift, p.addend << job.right_shift
            p.step(left=trimmed(left), right=trimmed(right))
            p.step(total=trimmed(p.left + Mux(p.subtract, ~p.right, p.right) + p.subtract))
            total = p.total
        shift = Mux(adding, job.shift, element.shift)
        with Pipeline(m, take, advance, last=passes.last, shift=shift) as p:
            for _ in range(3):
                p.step()
            p.step(wide=Mux(adding, total, scaled))
            return narrow(p, job.out, self.config.requantizer.rounding)
