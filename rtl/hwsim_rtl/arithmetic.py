"""The combinational pieces of the arithmetic in docs/numerics.md."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, overload

from amaranth import Cat, Const, Mux, Value, signed
from amaranth.lib import data

if TYPE_CHECKING:
    from numpy import ndarray

ROUNDINGS = ("half_up", "half_even", "half_away", "floor", "toward_zero")

CODE_BITS = 32
ZERO_BITS = 25
SHIFT_BITS = 6
# The specification keeps every intermediate inside this width, so no datapath is wider.
INTERMEDIATE_BITS = 63


class CodeFormat(data.Struct):
    """The width, signedness and zero point of a result."""

    bits: range(CODE_BITS + 1)  # type: ignore[valid-type]
    signed: 1  # type: ignore[valid-type]
    zero: signed(ZERO_BITS)  # type: ignore[valid-type]


@overload
def ceil_div(a: int, b: int) -> int: ...
@overload
def ceil_div(a: "ndarray", b: "ndarray | int") -> "ndarray": ...
def ceil_div(a: Any, b: Any) -> Any:
    """`a / b`, rounded up, for integers and NumPy arrays of signed integers."""
    return -(-a // b)


def check_range(name: str, value: int, lowest: int, highest: int) -> None:
    if not lowest <= value <= highest:
        raise ValueError(f"{name} must be from {lowest} to {highest}, not {value}")


def check_rounding(rounding: str) -> None:
    if rounding not in ROUNDINGS:
        raise ValueError(f"rounding must be one of {', '.join(ROUNDINGS)}, not {rounding!r}")


def trimmed(x: Value, bits: int = INTERMEDIATE_BITS) -> Value:
    """A signed `x` that is known to fit `bits` bits."""
    return x[:bits].as_signed() if len(x) > bits else x


def total(terms: Sequence[Value]) -> Value:
    """A balanced tree of adders."""
    half = len(terms) // 2
    return total(terms[:half]) + total(terms[half:]) if half else terms[0]


def totals(terms: Sequence[Value], size: int) -> list[Value]:
    """The sum of each `size` terms."""
    return [total(terms[at : at + size]) for at in range(0, len(terms), size)]


def low_ones(count: Value, bits: int) -> Value:
    """A mask of `bits` bits whose lowest `count` are set."""
    digits = (bits - 1).bit_length()
    # Shifting by the count's complement takes no subtractor.
    complement = ~Cat(count, Const(0, digits))[:digits]
    ones = Const(-1, (1 << digits) - 1).as_unsigned() >> complement if digits else Const(0)
    return Mux(count[digits:].any(), Const(-1, bits).as_unsigned(), ones)[:bits]


def extend(x: Value, mask: Value, is_signed: Any) -> Value:
    """The bits of `x` under `mask`, which is `low_ones`, extended to the width of `x`."""
    negative = is_signed & (x & (mask ^ (mask >> 1))).any()
    return Mux(negative, x | ~mask, x & mask)[: len(x)]


def floor_shift(x: Value, shift: Value, rounding: str) -> tuple[Value, Value]:
    """`x / 2^shift` rounded down, and the bit that `rounding` adds to it."""
    doubled = Cat(Const(0, 1), x).as_signed()
    shifted = doubled >> shift
    floor, half = shifted[1:].as_signed(), shifted[0]
    beyond_half = (doubled.as_unsigned() & low_ones(shift, len(doubled))).any()
    return floor, {
        "floor": Const(0, 1),
        "half_up": half,
        "half_even": half & (beyond_half | floor[0]),
        "half_away": half & (beyond_half | ~x[-1]),
        "toward_zero": x[-1] & (half | beyond_half),
    }[rounding]


def round_shift(x: Value, shift: Value, rounding: str) -> Value:
    """`x / 2^shift`, rounded. `x` is signed, and `shift` may exceed its width."""
    floor, up = floor_shift(x, shift, rounding)
    return trimmed(floor + up, len(x))


def significant(x: Value) -> Value:
    """The bits of a signed value that differ from its sign."""
    return Mux(x[-1], ~x[:-1], x[:-1])


def saturate(x: Value, out: Any) -> Value:
    """The code of the `CodeFormat` that is nearest to `x`, which is signed."""
    highest = low_ones((out.bits - out.signed)[: len(out.bits)], CODE_BITS - 1)
    lowest = Mux(out.signed, Cat(~highest, Const(1, 1)), 0).as_signed()
    digits, negative = significant(x), x[-1]
    too_long = (digits[: len(highest)] & ~highest).any() | digits[len(highest) :].any()
    outside = too_long | (negative & ~out.signed)
    return trimmed(Mux(outside, Mux(negative, lowest, highest), x), CODE_BITS)


def nonnegative(x: Value) -> Value:
    """An unsigned value as a signed one."""
    return Cat(x, Const(0, 1)).as_signed()


def bit_length(x: Value) -> Value:
    """The number of binary digits of an unsigned value."""
    return _highest_one(Cat(Const(1, 1), x))


def _highest_one(x: Value) -> Value:
    """The position of the highest bit that is set. There must be one."""
    if len(x) <= 2:
        return x[1] if len(x) == 2 else Const(0)
    half = 1 << (len(x) - 1).bit_length() - 1
    return Mux(x[half:].any(), _highest_one(x[half:]) | half, _highest_one(x[:half]))


def at_most(x: Value, limit: int) -> Value:
    """The smaller of an unsigned value and a constant."""
    return Mux(x > limit, limit, x)[: limit.bit_length()]


def ceil_div_signal(x: Value, divisor: int) -> Value:
    """`x / divisor`, rounded up, by a constant multiplication."""
    raised = x + (divisor - 1)
    if divisor.bit_count() == 1:
        return raised[divisor.bit_length() - 1 :]
    shift = len(raised) + divisor.bit_length()
    return (raised * ceil_div(1 << shift, divisor))[shift:]
