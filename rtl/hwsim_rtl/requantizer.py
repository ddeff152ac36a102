"""Brings wide values into an output format, rounding once."""

from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Module, Shape, Value, signed
from amaranth.lib import data, stream, wiring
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
from hwsim_rtl.pipeline import Pipeline

RESULT = data.StructLayout({"code": signed(CODE_BITS), "last": 1})
NARROW_LATENCY = 2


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


def narrow(m: Module, p: Pipeline, out: Any, rounding: str, o: Any) -> None:
    """End a pipeline that holds `wide`, `shift` and `last`: round, saturate and send to `o`."""
    floor, up = floor_shift(p.wide, p.shift, rounding)
    p.step(floor=_clipped(floor, p.wide, p.shift), up=up)
    p.step(code=saturate(p.floor + out.zero + p.up, out))
    m.d.comb += [o.valid.eq(p.valid), o.payload.code.eq(p.code), o.payload.last.eq(p.last)]


def _clipped(floor: Value, wide: Value, shift: Value) -> Value:
    """`floor` in two bits more than a code. If it is longer, a value that saturates as it would."""
    if len(floor) <= CODE_BITS + 2:
        return floor
    digits, negative = significant(wide)[CODE_BITS:], wide[-1]
    too_long = (digits & ~low_ones(shift, len(digits))).any()
    return Cat(floor[:CODE_BITS], negative ^ too_long, negative).as_signed()


class Requantizer(wiring.Component):
    """`saturate(round_shift((value * row_multiplier + bias) * multiplier, shift + row_shift))`.

    One result a cycle. `out` must hold still while values are in flight. Without
    `row_multiplier_bits` there is no row scale.
    """

    latency = 2 + NARROW_LATENCY

    def __init__(self, config: RequantizerConfig, value: Shape, row_multiplier_bits: int = 0):
        self.config = config
        fields = {"value": value, **config.fields, "last": 1}
        if row_multiplier_bits:
            fields.update(row_multiplier=row_multiplier_bits, row_shift=SHIFT_BITS)
        super().__init__(
            {
                "out": In(CodeFormat),
                "i": In(stream.Signature(data.StructLayout(fields))),
                "o": Out(stream.Signature(RESULT)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        i = self.i.payload
        value, shift = i.value, i.shift
        if "row_multiplier" in i.shape().members:
            value, shift = value * i.row_multiplier, shift + i.row_shift
        m.d.comb += self.i.ready.eq(self.o.ready | ~self.o.valid)
        with Pipeline(m, self.i.valid, self.i.ready, shift=shift, last=i.last) as p:
            p.step(biased=trimmed(value + i.bias), multiplier=i.multiplier)
            p.step(wide=trimmed(p.biased * p.multiplier))
            narrow(m, p, self.out, self.config.rounding, self.o)
        return m
