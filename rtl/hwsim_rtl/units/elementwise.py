"""`rescale`, `add` and `multiply` of docs/numerics.md."""

from dataclasses import dataclass
from typing import Any

from amaranth import Module, Mux, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import CODE_BITS, SHIFT_BITS, ZERO_BITS, CodeFormat, check_range, trimmed
from hwsim_rtl.pipeline import Pipeline, fired, hold_job, stream_of
from hwsim_rtl.requantizer import RESULT, RequantizerConfig, narrow
from hwsim_rtl.units.rows import COLUMNS_BITS, can_advance, row_done, take_passes

RESCALE, MULTIPLY, ADD, SUBTRACT = range(4)


@dataclass(frozen=True, kw_only=True)
class ElementwiseConfig:
    code_bits: int = 20
    requantizer: RequantizerConfig = RequantizerConfig(bias_bits=48)

    def __post_init__(self) -> None:
        check_range("code_bits", self.code_bits, 2, CODE_BITS)

    def cycles(self, columns: Any) -> Any:
        return columns + 7


class Elementwise(wiring.Component):
    """One result a cycle, from `code` and, unless it is a rescale, from `second`.

    `operation` is one of `RESCALE`, `MULTIPLY`, `ADD` and `SUBTRACT`. The first two use each
    element's constants, and the last two the job's three shifts.
    """

    def __init__(self, config: ElementwiseConfig) -> None:
        self.config = c = config
        code, zero = signed(c.code_bits), signed(min(c.code_bits, ZERO_BITS))
        shifts = dict.fromkeys(("left_shift", "right_shift", "shift"), SHIFT_BITS)
        job = {"operation": 2, "zero": zero, "second_zero": zero, **shifts, "out": CodeFormat}
        super().__init__(
            {
                "job": In(stream_of(columns=COLUMNS_BITS, **job)),
                "elements": In(stream_of(code=code, second=code, **c.requantizer.fields)),
                "results": Out(stream.Signature(RESULT)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        job, _ = hold_job(m, self.job, row_done(self.results))
        advance, element = can_advance(m, self.results), self.elements.payload
        last = take_passes(m, self.elements, job.columns, fired(self.job), advance)
        adding = job.operation >= ADD

        # Each kind of operation has registers of its own, so the other's logic holds still.
        take, a, b = fired(self.elements), element.code - job.zero, element.second - job.second_zero
        constants = {"multiplier": element.multiplier, "bias": element.bias}
        with Pipeline(m, take & ~adding, advance, **constants) as p:
            p.step(a=a, b=Mux(job.operation == RESCALE, 1, b))
            p.step(product=trimmed(p.a * p.b))
            p.step(biased=trimmed(p.product + p.bias))
            scaled = trimmed(p.biased * p.multiplier)
        with Pipeline(m, take & adding, advance) as p:
            p.step(augend=a, addend=b)
            left, right = p.augend << job.left_shift, p.addend << job.right_shift
            p.step(left=trimmed(left), right=trimmed(right))
            subtracting = job.operation == SUBTRACT
            p.step(total=trimmed(p.left + Mux(subtracting, ~p.right, p.right) + subtracting))
            total = p.total
        shift = Mux(adding, job.shift, element.shift)
        with Pipeline(m, take, advance, last=last, shift=shift) as p:
            for _ in range(3):
                p.step()
            p.step(wide=Mux(adding, total, scaled))
            narrow(m, p, job.out, self.config.requantizer.rounding, self.results)
        return m
