"""`rotary` of docs/numerics.md: rotary position embedding."""

import operator
from dataclasses import dataclass
from typing import Any

from amaranth import Array, Const, Module, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import CodeFormat, check_range, trimmed
from hwsim_rtl.pipeline import Pipeline
from hwsim_rtl.requantizer import RequantizerConfig
from hwsim_rtl.units.multipliers import Multipliers
from hwsim_rtl.units.rows import Passes, RowUnitConfig, job_done

ANGLE_BITS = 16

_Fields = dict[str, Value]


@dataclass(frozen=True, kw_only=True)
class RotaryConfig(RowUnitConfig):
    code_bits: int = 20
    requantizer: RequantizerConfig = RequantizerConfig(bias_bits=48)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("code_bits", self.code_bits, 2, 25)

    @property
    def pair_beats(self) -> int:
        """The beats in which a pair of channels arrives."""
        return 1 if (self.lanes or 1) > 1 else 2

    def cycles(self, columns: Any, rows: Any = 1) -> Any:
        return 2 * (self.pass_cycles(columns, rows) + self.pair_beats) + 7


class Rotary(wiring.Component):
    """One beat of results in two cycles, since each takes two products. `columns` must be even.

    An element's `angle` is its column's entry of the table: a pair's cosine, and then its sine.
    """

    def __init__(self, config: RotaryConfig, multipliers: Multipliers | None = None) -> None:
        self.config = c = config
        self._multipliers = (multipliers or Multipliers()).reserve()
        code, angle = signed(c.code_bits), signed(ANGLE_BITS)
        super().__init__(
            {
                "job": In(c.job_stream(zero=code, out=CodeFormat)),
                "elements": In(c.element_stream(code=code, angle=angle, **c.requantizer.fields)),
                "results": Out(c.result_stream()),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c, advance = Module(), self.config, self._multipliers.advance
        resting = Signal()
        passes = Passes(m, self, job_done(self.results), advance & ~resting)
        elements, complete = self._hold_pairs(m, passes)
        turn = Signal(range(2 * c.pair_beats))
        turning = Signal()
        with m.If(advance):
            m.d.sync += [resting.eq(passes.take), turn.eq(turn + turning)]
            m.d.sync += turning.eq(complete | (turning & ~turn.all()))

        terms = []
        for even, odd in zip(elements[::2], elements[1::2], strict=True):
            cos, sin = even["angle"], odd["angle"]
            terms += [even | {"b": cos}, even | {"a": -odd["a"], "b": sin}]
            terms += [odd | {"b": cos}, odd | {"a": even["a"], "b": sin}]
        turns = 2 * c.pair_beats
        for lane in range(c.lanes or 1):
            own = terms[lane * turns :][:turns]
            term = {name: Value.cast(Array(each[name] for each in own)[turn]) for name in own[0]}
            self._add_up(m, lane, turning & term.pop("used"), turn[0], term)
        self._multipliers.connect(m, self, passes.job.out, c.requantizer.rounding)
        return m

    def _hold_pairs(self, m: Module, passes: Passes) -> tuple[list[_Fields], Value]:
        """Whole pairs of elements in registers, and whether new ones enter those in this cycle."""
        elements = [
            {"used": take, "last": passes.last, "a": element.code - passes.job.zero}
            | {name: element[name] for name in ("angle", *self.config.requantizer.fields)}
            for _, take, element in passes.lanes()
        ]
        complete = passes.take
        if self.config.pair_beats == 2:
            is_odd = Signal()
            m.d.sync += is_odd.eq(is_odd ^ passes.take)
            elements.insert(0, _held(m, "even", elements[0], passes.take))
            complete &= is_odd
        return [_held(m, f"held_{n}", each, complete) for n, each in enumerate(elements)], complete

    def _add_up(self, m: Module, lane: int, valid: Value, is_second: Value, term: _Fields) -> None:
        """A result is its bias, and the products of two terms in a row."""
        multipliers = self._multipliers
        product = multipliers.multiply(m, lane, valid, term["a"], term["b"])
        ends = {"row_start": ~is_second, "row_end": is_second}
        with Pipeline(m, valid, multipliers.advance, **ends, **term) as p:
            p.step()
            p.step()
            widened_bias = trimmed(p.bias + Const(0, product.shape()))
            p.fold("turned", [product], operator.add, widened_bias)
            scale = {"multiplier": p.multiplier, "shift": p.shift}
            multipliers.scale(m, lane, p.valid, p.last, value=p.turned, **scale)


def _held(m: Module, name: str, fields: _Fields, when: Value) -> _Fields:
    held: _Fields = {
        key: Signal(value.shape(), name=f"{name}_{key}", reset_less=True)
        for key, value in fields.items()
    }
    with m.If(when):
        m.d.sync += [held[key].eq(value) for key, value in fields.items()]
    return held
