"""`block_range` of docs/numerics.md: an exponent for each block of a row, as in MX."""

from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import (
    CodeFormat,
    bit_length,
    ceil_div,
    check_range,
    check_rounding,
    round_shift,
    saturate,
)
from hwsim_rtl.lanes import Lane, results_layout
from hwsim_rtl.pipeline import Pipeline, assign
from hwsim_rtl.units.rows import Passes, RowUnitConfig, can_advance, job_done


@dataclass(frozen=True, kw_only=True)
class BlockRangeConfig(RowUnitConfig):
    code_bits: int = 21
    block: int = 32
    exponent_bits: int = 3
    rounding: str = "half_up"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("code_bits", self.code_bits, 2, 25)
        check_range("block", self.block, 2, 256)
        if self.block.bit_count() != 1:
            raise ValueError(f"block must be a power of two, not {self.block}")
        check_range("exponent_bits", self.exponent_bits, 1, 5)
        check_rounding(self.rounding)

    @property
    def block_beats(self) -> int:
        return ceil_div(self.block, self.lanes or 1)

    @property
    def beat_blocks(self) -> int:
        return ceil_div(self.lanes or 1, self.block)

    def cycles(self, columns: Any, rows: Any = 1) -> Any:
        return self.pass_cycles(columns, rows) + self.block_beats + 5


class BlockRange(wiring.Component):
    """One beat of results a cycle, a block after its elements. `out` is signed, with zero point 0.

    Each beat of `results` has the `exponent` of its block, or of each of its blocks side by side.
    """

    def __init__(self, config: BlockRangeConfig) -> None:
        self.config = c = config
        exponents = c.beat_blocks * c.exponent_bits
        results = data.StructLayout({**results_layout(c.lanes).members, "exponent": exponents})
        super().__init__(
            {
                "job": In(c.job_stream(max_exponent=c.exponent_bits, out=CodeFormat)),
                "elements": In(c.element_stream(code=signed(c.code_bits))),
                "results": Out(stream.Signature(results)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c = Module(), self.config
        advance = can_advance(m, self.results)
        passes = Passes(m, self, job_done(self.results), advance)
        step = passes.in_step(advance)
        beat = Signal(range(c.block_beats), name="beat_of_block")
        block_end = passes.row_end | (beat == c.block_beats - 1)
        with m.If(passes.take):
            m.d.sync += beat.eq(Mux(block_end, 0, beat + 1))

        codes = {f"code_{n}": Mux(take, element.code, 0) for n, take, element in passes.lanes()}
        blocks = [list(codes)[at : at + c.block] for at in range(0, len(codes), c.block)]
        exponents = [f"exponent_{n}" for n in range(len(blocks))]
        with Pipeline(m, passes.take, step, closed=block_end, last=passes.last, **codes) as p:
            digits = [
                _digits(m, [codes[n] for n in each], passes.take, beat == 0) for each in blocks
            ]
            p.step()
            p.step_all("exponent", [_exponent(each, passes.job) for each in digits])
            _await_end_of_block(p, c.block_beats)
            valid = p.valid & step
            waited = {name: getattr(p, name) for name in ("last", *codes, *exponents)}

        with Pipeline(m, valid, advance, **waited) as p:
            shifts = [getattr(p, name) for name in exponents for _ in range(c.block)]
            shifted = zip((getattr(p, name) for name in codes), shifts, strict=False)
            rounded = p.step_all("rounded", [round_shift(*each, c.rounding) for each in shifted])
            results = p.step_all("result", [saturate(each, passes.job.out) for each in rounded])
            payload = self.results.payload
            m.d.comb += [Lane(payload, n).code.eq(code) for n, code in enumerate(results)]
            assign(m, payload, last=p.last, exponent=Cat(getattr(p, name) for name in exponents))
            m.d.comb += self.results.valid.eq(p.valid)
        return m


def _digits(m: Module, codes: list[Value], take: Value, block_start: Value) -> Value:
    """The OR of a block's magnitudes so far, which is as long as their peak, and much cheaper."""
    digits = Signal(len(codes[0]), reset_less=True)
    with m.If(take):
        m.d.sync += digits.eq(reduce(or_, map(abs, codes), Mux(block_start, 0, digits)))
    return digits


def _exponent(digits: Value, job: Any) -> Value:
    excess = bit_length(digits) - (job.out.bits - 1)
    exponent = Mux(excess < 0, 0, Mux(excess > job.max_exponent, job.max_exponent, excess))
    return exponent[: len(job.max_exponent)]


def _await_end_of_block(p: Pipeline, beats: int) -> None:
    """Until the beat that has `closed` its block comes, a beat takes each later one's exponent."""
    newest, newest_closes = p.exponent_0, p.closed
    p.step()
    for _ in range(beats - 1):
        p.step(exponent_0=Mux(p.closed, p.exponent_0, newest), closed=p.closed | newest_closes)
