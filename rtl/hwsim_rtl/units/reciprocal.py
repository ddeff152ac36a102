"""`reciprocal` of docs/numerics.md, by restoring division."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import SHIFT_BITS, bit_length
from hwsim_rtl.pipeline import fired, stream_of


class Reciprocal(wiring.Component):
    """One bit a cycle: `o` is valid `bits + 1` cycles after `i` is transferred."""

    def __init__(self, value_bits: int, bits: int) -> None:
        super().__init__(
            {
                "i": In(stream_of(value=value_bits)),
                "o": Out(stream_of(multiplier=bits, shift=SHIFT_BITS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        x, result = self.i.payload.value, self.o.payload
        bits = len(result.multiplier)
        divisor = Signal(len(x), reset_less=True)
        remainder = Signal(len(x), reset_less=True)
        steps_left = Signal(range(bits + 1))
        m.d.comb += self.i.ready.eq((steps_left == 0) & ~self.o.valid)

        # The dividend is all ones. Those that are fewer than the divisor's digits give only zeros.
        with m.If(fired(self.i)):
            m.d.sync += [
                divisor.eq(x),
                remainder.eq(Cat(x[above:].any() for above in range(1, len(x)))),
                result.shift.eq(Mux(x.any(), bit_length(x) + (bits - 1), 0)),
                steps_left.eq(bits),
            ]
        with m.If(steps_left != 0):
            trial = Cat(Const(1, 1), remainder)
            fits = (trial >= divisor) & divisor.any()
            m.d.sync += [
                remainder.eq(Mux(fits, trial - divisor, trial)),
                result.multiplier.eq(Cat(fits, result.multiplier)),
                steps_left.eq(steps_left - 1),
                self.o.valid.eq(steps_left == 1),
            ]
        with m.If(fired(self.o)):
            m.d.sync += self.o.valid.eq(0)
        return m
