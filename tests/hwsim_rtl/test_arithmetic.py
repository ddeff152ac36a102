"""The combinational pieces, exhaustively at small widths, against exact fractions."""

import math
from fractions import Fraction
from itertools import product

import pytest
from amaranth import Const, Module, signed
from amaranth.sim import Simulator

from hwsim_rtl.arithmetic import ROUNDINGS, CodeFormat, extend, low_ones, round_shift, saturate

RULES = {
    "half_up": lambda x: math.floor(x + Fraction(1, 2)),
    "half_even": round,
    "half_away": lambda x: int(x + Fraction(1 if x > 0 else -1, 2)),
    "floor": math.floor,
    "toward_zero": math.trunc,
}


def evaluate(expressions):
    values = []

    async def bench(context):
        values.extend(context.get(expression) for expression in expressions)

    simulator = Simulator(Module())
    simulator.add_testbench(bench)
    simulator.run()
    return values


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_round_shift_at_every_value_and_shifts_beyond_the_width(rounding):
    cases = list(product(range(-16, 16), [*range(9), 126]))
    got = evaluate(round_shift(Const(x, signed(5)), Const(s, 7), rounding) for x, s in cases)
    assert got == [RULES[rounding](Fraction(x, 2**s)) for x, s in cases]


@pytest.mark.parametrize(
    ("bits", "is_signed", "lowest", "highest"),
    [(2, 1, -2, 1), (2, 0, 0, 3), (31, 0, 0, 2**31 - 1), (32, 1, -(2**31), 2**31 - 1)],
)
def test_saturate(bits, is_signed, lowest, highest):
    out = CodeFormat.const({"bits": bits, "signed": is_signed})
    out = CodeFormat(Const(out.as_bits(), CodeFormat.as_shape().size))
    values = [-(2**40), lowest - 1, lowest, highest, highest + 1, 2**40]
    got = evaluate(saturate(Const(x, signed(42)), out) for x in values)
    assert got == [lowest] * 3 + [highest] * 3


def test_extend():
    cases = [(0b1110_0101, 3, 1), (0b1110_0101, 3, 0), (0b1110_0101, 4, 1), (0x85, 8, 1)]
    got = evaluate(extend(Const(x, 8), low_ones(Const(n, 4), 8), s) for x, n, s in cases)
    assert got == [0xFD, 0x05, 0x05, 0x85]
