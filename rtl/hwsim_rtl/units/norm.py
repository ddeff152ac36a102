"""`norm` of docs/numerics.md: RMSNorm and LayerNorm."""

from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import stream, wiring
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
from hwsim_rtl.pipeline import Pipeline, count, fired, hold_job, stream_of
from hwsim_rtl.requantizer import RESULT, narrow
from hwsim_rtl.units.reciprocal import Reciprocal
from hwsim_rtl.units.rows import COLUMNS_BITS, can_advance, row_done, take_passes

MEAN_SHIFT = 30
EPSILON_BITS = 62


def mean_factor(columns: int) -> int:
    """What a job's `factor` must be: `2^30 / columns`, to the nearest integer."""
    return ((2 << MEAN_SHIFT) + columns) // (2 * columns)


@dataclass(frozen=True, kw_only=True)
class NormConfig:
    code_bits: int = 20
    norm_bits: int = 16
    bias_bits: int = 48
    rounding: str = "half_up"

    def __post_init__(self) -> None:
        check_range("code_bits", self.code_bits, 2, 25)
        check_range("norm_bits", self.norm_bits, 4, 20)
        check_range("bias_bits", self.bias_bits, 1, INTERMEDIATE_BITS)
        check_rounding(self.rounding)

    @property
    def fields(self) -> dict[str, Any]:
        """The constants of one column."""
        gain = signed(self.norm_bits + 1)
        return {"shift": SHIFT_BITS, "gain": gain, "bias": signed(self.bias_bits)}

    def cycles(self, columns: Any, centred: int) -> Any:
        return 2 * columns + 2 * self.norm_bits + 13 + centred * (columns + MEAN_SHIFT + 4)


class Norm(wiring.Component):
    """A pass for the mean if `centred`, one for the squares, and one for the results.

    Only the last pass reads an element's constants. The mean, the square root and its reciprocal
    each take a cycle a bit.
    """

    def __init__(self, config: NormConfig) -> None:
        self.config = c = config
        code = signed(c.code_bits)
        job = {"centred": 1, "factor": MEAN_SHIFT + 1, "epsilon": EPSILON_BITS, "out": CodeFormat}
        super().__init__(
            {
                "job": In(stream_of(columns=COLUMNS_BITS, zero=code, **job)),
                "elements": In(stream_of(code=code, **c.fields)),
                "results": Out(stream.Signature(RESULT)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c, n = Module(), self.config, self.config.norm_bits
        m.submodules.reciprocal = reciprocal = Reciprocal(n, n)
        job, _ = hold_job(m, self.job, row_done(self.results))
        advance = can_advance(m, self.results)
        element = self.elements.payload
        begin = Signal()
        last = take_passes(m, self.elements, job.columns, begin, advance)

        mean = Signal(signed(c.code_bits + 2), reset_less=True)
        total = Signal(signed(INTERMEDIATE_BITS), reset_less=True)
        # First the sum times `factor`, and later the sum of squares as it is shifted into the root.
        serial = Signal(INTERMEDIATE_BITS - 1, reset_less=True)
        k = Signal(range(32), reset_less=True)
        root = Signal(n, reset_less=True)
        remainder = Signal(n + 1, reset_less=True)
        summing = Signal()
        squaring = Signal()
        scaling = Signal()

        take = fired(self.elements)
        with Pipeline(m, take, advance, last=last) as p:
            centred = trimmed(element.code - job.zero - mean, c.code_bits + 2)
            inverse_root = reciprocal.o.payload.multiplier
            p.step(centred=centred, factor=Mux(squaring, centred, Mux(summing, 1, inverse_root)))
            p.step(product=p.centred * p.factor)
            valid, product, pass_done = p.valid, p.product, p.valid & p.last
        constants = {name: element[name] for name in c.fields}
        with Pipeline(m, take & scaling, advance, last=last, **constants) as p:
            p.step()
            p.step()
            p.step(normalized=trimmed(round_shift(product << 5, k, c.rounding), n + 6))
            p.step(wide=trimmed(p.normalized * p.gain + p.bias))
            narrow(m, p, job.out, c.rounding, self.results)
        with m.If(valid & ~scaling):
            m.d.sync += total.eq(total + product)

        step = Signal(range(MEAN_SHIFT + 1))
        stepping = Signal()
        with m.FSM() as fsm:
            with m.State("idle"), m.If(fired(self.job)):
                centred = self.job.payload.centred
                m.d.comb += begin.eq(1)
                m.d.sync += [mean.eq(0), total.eq(Mux(centred, 0, self.job.payload.epsilon))]
                with m.If(centred):
                    m.next = "sum"
                with m.Else():
                    m.next = "squares"
            with m.State("sum"), m.If(pass_done):
                m.d.sync += serial.eq(0)
                m.next = "multiply"
            with m.State("multiply"):
                bit = job.factor[::-1].bit_select(step, 1)
                m.d.sync += serial.eq((serial << 1) + Mux(bit, total, 0))
                with m.If(step == MEAN_SHIFT):
                    m.next = "mean"
            with m.State("mean"):
                rounded = round_shift(serial.as_signed(), Const(MEAN_SHIFT), c.rounding)
                m.d.comb += begin.eq(1)
                m.d.sync += [mean.eq(rounded), total.eq(job.epsilon)]
                m.next = "squares"
            with m.State("squares"), m.If(pass_done):
                m.next = "measure"
            with m.State("measure"):
                m.d.sync += k.eq((bit_length(total[: len(serial)]) + 1) >> 1)
                m.next = "align"
            with m.State("align"):
                pairs_above = (len(serial) // 2 - k)[: len(k)]
                m.d.sync += [serial.eq(total << (pairs_above << 1)), root.eq(0), remainder.eq(0)]
                m.next = "root"
            with m.State("root"):
                trial, cost = Cat(serial[-2:], remainder), Cat(Const(1, 2), root)
                m.d.sync += [
                    remainder.eq(Mux(trial >= cost, trial - cost, trial)),
                    root.eq(Cat(trial >= cost, root)),
                    serial.eq(serial << 2),
                ]
                with m.If(step == n - 1):
                    m.next = "invert"
            with m.State("invert"), m.If(reciprocal.o.valid):
                m.d.comb += begin.eq(1)
                m.next = "scale"
            with m.State("scale"), m.If(row_done(self.results)):
                m.next = "idle"

        count(m, step, Mux(fsm.ongoing("root"), n, MEAN_SHIFT + 1), stepping)
        m.d.comb += [
            stepping.eq(fsm.ongoing("multiply") | fsm.ongoing("root")),
            summing.eq(fsm.ongoing("sum")),
            squaring.eq(fsm.ongoing("squares")),
            scaling.eq(fsm.ongoing("scale")),
            reciprocal.i.payload.value.eq(root),
            reciprocal.i.valid.eq(fsm.ongoing("invert")),
            reciprocal.o.ready.eq(row_done(self.results)),
        ]
        return m
