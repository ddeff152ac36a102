"""`rescale`, `add` and `multiply` of docs/numerics.md."""

from dataclasses import dataclass
from typing import Any

from amaranth import Module, Mux, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import CODE_BITS, SHIFT_BITS, ZERO_BITS, CodeFormat, check_range, trimmed
from hwsim_rtl.lanes import Lane
from hwsim_rtl.pipeline import Pipeline
from hwsim_rtl.requantizer import RequantizerConfig
from hwsim_rtl.units.multipliers import Multipliers
from hwsim_rtl.units.rows import Passes, RowUnitConfig, job_done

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

    def __init__(self, config: ElementwiseConfig, multipliers: Multipliers | None = None) -> None:
        self.config = c = config
        self._multipliers = (multipliers or Multipliers()).reserve()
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
        m, multipliers = Module(), self._multipliers
        passes = Passes(m, self, job_done(self.results), multipliers.advance)
        # Each kind of operation has registers of its own, so the other's logic holds still.
        adding = passes.job.operation >= ADD
        for lane, take, element in passes.lanes():
            self._multiply(m, passes, lane, take & ~adding, element)
            self._add(m, passes, lane, take & adding, element)
        multipliers.connect(m, self, passes.job.out, self.config.requantizer.rounding)
        return m

    def _multiply(self, m: Module, passes: Passes, lane: int, take: Value, element: Lane) -> None:
        job, multipliers = passes.job, self._multipliers
        second = Mux(job.operation == RESCALE, 1, element.second - job.second_zero)
        product = multipliers.multiply(m, lane, take, element.code - job.zero, second)
        constants = {name: element[name] for name in self.config.requantizer.fields}
        with Pipeline(m, take, multipliers.advance, last=passes.last, **constants) as p:
            p.step()
            p.step()
            biased = trimmed(product + p.bias)
            scale = {"multiplier": p.multiplier, "shift": p.shift}
            multipliers.scale(m, lane, p.valid, p.last, value=biased, **scale)

    def _add(self, m: Module, passes: Passes, lane: int, take: Value, element: Lane) -> None:
        job, multipliers = passes.job, self._multipliers
        subtract = job.operation == SUBTRACT
        if self.config.lanes:
            subtract |= element.subtract
        with Pipeline(m, take, multipliers.advance, last=passes.last, subtract=subtract) as p:
            p.step(augend=element.code - job.zero, addend=element.second - job.second_zero)
            left, right = p.augend << job.left_shift, p.addend << job.right_shift
            p.step(left=trimmed(left), right=trimmed(right))
            total = trimmed(p.left + Mux(p.subtract, ~p.right, p.right) + p.subtract)
            multipliers.scale(m, lane, p.valid, p.last, addend=total, shift=job.shift)
