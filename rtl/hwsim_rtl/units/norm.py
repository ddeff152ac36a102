"""`norm` of docs/numerics.md: RMSNorm and LayerNorm."""

import operator
from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import (
    INTERMEDIATE_BITS,
    SHIFT_BITS,
    CodeFormat,
    bit_length,
    check_range,
    check_rounding,
    round_shift,
    trimmed,
)
from hwsim_rtl.pipeline import Pipeline, fired
from hwsim_rtl.units.multipliers import Multipliers
from hwsim_rtl.units.reciprocal import reciprocal
from hwsim_rtl.units.rows import COLUMNS_BITS, Passes, RowUnitConfig, job_done

MEAN_SHIFT = 30
EPSILON_BITS = 62
_SUMMING, _SQUARING, _SCALING = range(3)


def mean_factor(columns: int) -> int:
    """What a job's `factor` must be: `2^30 / columns`, to the nearest integer."""
    return ((2 << MEAN_SHIFT) + columns) // (2 * columns)


@dataclass(frozen=True, kw_only=True)
class NormConfig(RowUnitConfig):
    code_bits: int = 20
    norm_bits: int = 16
    bias_bits: int = 48
    rounding: str = "half_up"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("code_bits", self.code_bits, 2, 25)
        check_range("norm_bits", self.norm_bits, 4, 20)
        check_range("bias_bits", self.bias_bits, 1, INTERMEDIATE_BITS)
        check_rounding(self.rounding)

    @property
    def fields(self) -> dict[str, Any]:
        """The constants of one column."""
        gain = signed(self.norm_bits + 1)
        return {"shift": SHIFT_BITS, "gain": gain, "bias": signed(self.bias_bits)}

    @property
    def row_spacings(self) -> tuple[int, int, int]:
        """The least cycles a row in each pass: a bit a cycle of the mean, and of the root."""
        return MEAN_SHIFT + 1, self.norm_bits + 1, 1

    def cycles(self, columns: Any, centred: Any, rows: Any = 1) -> Any:
        sums, squares, results = (self.pass_cycles(columns, rows, n) for n in self.row_spacings)
        means = sums + self.turnaround + MEAN_SHIFT + 4
        return centred * means + squares + self.turnaround + 2 * self.norm_bits + results + 13


class Norm(wiring.Component):
    """A pass for the mean if `centred`, one for the squares, and one for the results.

    Only the last pass reads an element's constants. The mean, the square root and its reciprocal
    each take a cycle a bit, while the next row passes.
    """

    def __init__(self, config: NormConfig, multipliers: Multipliers | None = None) -> None:
        self.config = c = config
        self._multipliers = (multipliers or Multipliers()).reserve()
        code = signed(c.code_bits)
        job = {"centred": 1, "factor": MEAN_SHIFT + 1, "epsilon": EPSILON_BITS, "out": CodeFormat}
        super().__init__(
            {
                "job": In(c.job_stream(zero=code, **job)),
                "elements": In(c.element_stream(code=code, **c.fields)),
                "results": Out(c.result_stream()),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c, n = Module(), self.config, self.config.norm_bits
        phase = Signal(range(3), reset_less=True)
        summing, squaring, scaling = (phase == each for each in (_SUMMING, _SQUARING, _SCALING))
        spacing = Mux(summing, c.row_spacings[0], Mux(squaring, *c.row_spacings[1:]))
        passes = Passes(m, self, job_done(self.results), self._multipliers.advance, spacing)
        job = passes.job

        # One multiplier a lane serves all passes: by one, by itself, and by the inverse root.
        offset = Signal(signed(c.code_bits + 2))
        inverse_root = Signal(n)
        k = Signal(range(32))
        terms = []
        for lane, take, element in passes.lanes():
            centred = trimmed(element.code - offset, len(offset))
            factor = Mux(squaring, centred, Mux(summing, 1, inverse_root))
            product = self._multipliers.multiply(m, lane, take, centred, factor)
            tags = {"last": passes.last, "k": k, **{name: element[name] for name in c.fields}}
            with Pipeline(m, take & scaling, self._multipliers.advance, **tags) as p:
                p.step()
                p.step()
                normalized = trimmed(round_shift(product << 5, p.k, c.rounding), n + 6)
                gain = {"multiplier": p.gain, "addend": p.bias, "shift": p.shift}
                self._multipliers.scale(m, lane, p.valid, p.last, value=normalized, **gain)
            with Pipeline(m, take & ~scaling) as p:
                p.step()
                p.step()
                terms.append(Mux(p.valid, product, 0))

        # No result is in flight during the first two passes, so their pipelines never stall.
        with Pipeline(m, passes.take & ~scaling, **passes.tags) as p:
            p.step()
            p.step()
            p.fold("total", terms, operator.add, Mux(summing, 0, job.epsilon))
            summed, total = p.valid, p.total
        with Pipeline(m, summed & summing) as p:
            mean = _mean(p, total[: len(offset) + COLUMNS_BITS], job.factor, c.rounding)
            centre = trimmed(job.zero + mean, len(offset))
            centre, means_found = passes.remember("centre", "mean", p.valid, centre, platform)
        with Pipeline(m, summed & squaring) as p:
            reciprocal(p, _square_root(p, total, n), n)
            root, roots_found = passes.remember(
                "root", "reciprocal root", p.valid, Cat(p.multiplier, p.k), platform
            )
        m.d.comb += [
            offset.eq(Mux(job.centred & ~summing, centre, job.zero)),
            Cat(inverse_root, k).eq(root),
        ]

        with m.If(fired(self.job)):
            m.d.sync += phase.eq(Mux(self.job.payload.centred, _SUMMING, _SQUARING))
        with m.Elif(means_found | roots_found):
            m.d.sync += phase.eq(phase + 1)
        self._multipliers.connect(m, self, job.out, c.rounding)
        return m


def _mean(p: Pipeline, total: Value, factor: Value, rounding: str) -> Value:
    """`total * factor / 2^30`, by shifts and adds. The product's low bits displace the factor's."""

    def next_bit(multiplicand: Value, high: Value, low: Value) -> dict[str, Value]:
        added = high.as_signed() + Mux(low[0], multiplicand.as_signed(), 0)
        return {"high": added[1:], "low": Cat(low[1:], added[0])}

    first = next_bit(total, Const(0, len(total)), factor)
    p.iterate(MEAN_SHIFT, next_bit, unrolled=False, multiplicand=total, **first)
    return round_shift(Cat(p.low, p.high).as_signed(), Const(MEAN_SHIFT), rounding)


def _square_root(p: Pipeline, total: Value, bits: int) -> Value:
    """The leading `bits` bits of the root. The pipeline then holds `k`, the root's whole length."""

    def next_bit(digits: Value, root: Value, rest: Value) -> dict[str, Value]:
        trial, cost = Cat(digits[-2:], rest), Cat(Const(1, 2), root)
        rest = Mux(trial >= cost, trial - cost, trial)
        return {"digits": digits << 2, "root": Cat(trial >= cost, root), "rest": rest}

    p.step(squares=total, k=((bit_length(total) + 1) >> 1)[:5])
    pairs_above = (len(total) // 2 - p.k)[:5]
    digits = (p.squares << (pairs_above << 1))[len(total) - 2 * bits : len(total)]
    zeros = {"root": Const(0, bits), "rest": Const(0, bits + 1)}
    p.iterate(bits, next_bit, unrolled=False, digits=digits, **zeros)
    return p.root
