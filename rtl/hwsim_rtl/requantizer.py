"""Brings wide values into an output format, rounding once."""

from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Module, Shape, Value, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import (
    CODE_BITS,
    INTERMEDIATE_BITS,
    SHIFT_BITS,
    CodeFormat,
    check_range,
    check_rounding,
    floor_shift,
    low_ones,
    saturate,
    significant,
    trimmed,
)
from hwsim_rtl.lanes import Lane, LaneResult, pack, per_lane, results_layout
from hwsim_rtl.pipeline import Pipeline, stream_of


@dataclass(frozen=True, kw_only=True)
class RequantizerConfig:
    """The widths of a column's constants, and the rounding mode."""

    bias_bits: int = 32
    multiplier_bits: int = 16
    rounding: str = "half_up"

    def __post_init__(self) -> None:
        check_range("bias_bits", self.bias_bits, 1, INTERMEDIATE_BITS)
        check_range("multiplier_bits", self.multiplier_bits, 1, 24)
        check_rounding(self.rounding)

    @property
    def fields(self) -> dict[str, Any]:
        """The constants of one column."""
        return {
            "shift": SHIFT_BITS,
            "multiplier": self.multiplier_bits,
            "bias": signed(self.bias_bits),
        }


def narrow(p: Pipeline, out: Any, rounding: str) -> LaneResult:
    """End a pipeline that holds `wide`, `shift` and `last`: round and saturate, in two stages."""
    floor, up = floor_shift(p.wide, p.shift, rounding)
    p.step(floor=_clipped(floor, p.wide, p.shift), up=up)
    p.step(code=saturate(p.floor + out.zero + p.up, out))
    return LaneResult(p.valid, p.code, p.last)


def _clipped(floor: Value, wide: Value, shift: Value) -> Value:
    """`floor` in two bits more than a code. If it is longer, a value that saturates as it would."""
    if len(floor) <= CODE_BITS + 2:
        return floor
    digits, negative = significant(wide)[CODE_BITS:], wide[-1]
    too_long = (digits & ~low_ones(shift, len(digits))).any()
    return Cat(floor[:CODE_BITS], negative ^ too_long, negative).as_signed()


class Requantizer(wiring.Component):
    """`saturate(round_shift((value * row_multiplier + bias) * multiplier, shift + row_shift))`.

    One beat a cycle, with a result in each lane that is `used`. `out` must hold still while values
    are in flight.
    """

    latency = 4

    def __init__(
        self, config: RequantizerConfig, value: Shape, row_multiplier_bits: int, lanes: int | None
    ) -> None:
        self.config, self._lanes = config, lanes or 1
        fields = per_lane(lanes, used=1, value=value, **config.fields)
        row_scale = {"row_multiplier": row_multiplier_bits, "row_shift": SHIFT_BITS}
        super().__init__(
            {
                "out": In(CodeFormat),
                "i": In(stream_of(**fields, **row_scale, last=1)),
                "o": Out(stream.Signature(results_layout(lanes))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        lanes = [self._lane(m, Lane(self.i.payload, n)) for n in range(self._lanes)]
        m.d.comb += [
            self.i.ready.eq(self.o.ready | ~self.o.valid),
            self.o.valid.eq(pack(m, self.o.payload, lanes)),
        ]
        return m

    def _lane(self, m: Module, i: Lane) -> LaneResult:
        constants = {"bias": i.bias, "multiplier": i.multiplier, "shift": i.shift + i.row_shift}
        with Pipeline(m, self.i.valid & i.used, self.i.ready, last=i.last, **constants) as p:
            p.step(biased=trimmed(i.value * i.row_multiplier + p.bias))
            p.step(wide=trimmed(p.biased * p.multiplier))
            return narrow(p, self.out, self.config.rounding)
