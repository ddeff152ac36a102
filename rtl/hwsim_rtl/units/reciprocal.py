"""`reciprocal` of docs/numerics.md, by restoring division."""

from amaranth import Cat, Const, Mux, Value

from hwsim_rtl.arithmetic import SHIFT_BITS, bit_length
from hwsim_rtl.pipeline import Pipeline


def reciprocal(p: Pipeline, x: Value, bits: int, unrolled: bool = False) -> None:
    """Add `bits + 1` cycles to a pipeline, which then holds `multiplier` and `reciprocal_shift`."""
    # The dividend is all ones. Those that are fewer than the divisor's digits give only zeros.
    state = {
        "divisor": x,
        "remainder": Cat(*(x[above:].any() for above in range(1, len(x))), Const(0, 1)),
        "multiplier": Const(0, bits),
        "reciprocal_shift": Mux(x.any(), bit_length(x) + (bits - 1), 0)[:SHIFT_BITS],
    }
    p.iterate(bits, _next_bit, unrolled, **state)


def _next_bit(divisor: Value, remainder: Value, multiplier: Value, **_: Value) -> dict[str, Value]:
    trial = Cat(Const(1, 1), remainder)
    fits = (trial >= divisor) & divisor.any()
    return {"remainder": Mux(fits, trial - divisor, trial), "multiplier": Cat(fits, multiplier)}
