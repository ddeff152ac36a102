"""The "Formats" and "Scalar functions" of docs/numerics.md, applied to whole tensors."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from hwsim_golden.exact import Integers, extremes, integers, plus, shift_right, times

ROUNDINGS = ("half_up", "half_even", "half_away", "floor", "toward_zero")


@dataclass(frozen=True)
class Format:
    """The width, signedness and zero point of a tensor's codes."""

    bits: int
    signed: bool
    zero: int = 0

    def __post_init__(self) -> None:
        if not 1 <= self.bits <= 63:
            raise ValueError(f"a format has 1 to 63 bits, not {self.bits}")
        if not self.lowest <= self.zero <= self.highest:
            raise ValueError(f"the zero point of {self} is not one of its codes")

    @property
    def lowest(self) -> int:
        return -(1 << (self.bits - 1)) if self.signed else 0

    @property
    def highest(self) -> int:
        return self.lowest + (1 << self.bits) - 1

    def checked(self, codes: Integers) -> Tensor:
        """The codes as int64, provided that this format holds them."""
        codes = integers(codes)
        for code in extremes(codes):
            if not self.lowest <= code <= self.highest:
                raise ValueError(f"{code} is not a code of {self}")
        return codes

    def less_zero(self, codes: Integers) -> Tensor:
        """The page's x'."""
        return self.checked(codes) - self.zero


class RowScale(NamedTuple):
    """The factor r / 2^e of each row."""

    r: Tensor
    e: Tensor


def round_shift(x: Integers, shift: Integers, rounding: str) -> Tensor:
    """x / 2^shift, rounded. The shift is any size, and broadcasts against x."""
    if rounding not in ROUNDINGS:
        raise ValueError(f"unknown rounding {rounding!r}: use one of {', '.join(ROUNDINGS)}")
    x, shift = integers(x), integers(shift)
    floor = shift_right(x, shift)
    if rounding == "floor":
        return floor

    # Decide from the dropped bits, since adding a half first could overflow.
    guard_place = (shift - 1).clamp(0, 63)
    halves = x >> guard_place
    guard = ((halves & 1) == 1) & (shift > 0)
    if rounding == "half_up":
        return floor + guard
    sticky = torch.where(shift > 64, x != 0, (halves << guard_place) != x)
    if rounding == "half_even":
        return floor + (guard & (sticky | ((floor & 1) == 1)))
    if rounding == "half_away":
        return floor + (guard & (sticky | (x > 0)))
    return floor + ((guard | sticky) & (x < 0))


def saturate(x: Integers, out: Format) -> Tensor:
    """The code of `out` nearest to x. The zero point is not added."""
    return integers(x).clamp(out.lowest, out.highest)


def wrap(x: Integers, bits: int) -> Tensor:
    """The signed integer of `bits` bits that equals x modulo 2^bits."""
    if bits < 1:
        raise ValueError(f"cannot wrap to {bits} bits")
    x = integers(x)
    if bits >= 64:
        return x
    sign_weight = 1 << (bits - 1)
    return (x & (sign_weight - 1)) - (x & sign_weight)


def reciprocal(x: Integers, bits: int) -> RowScale:
    """(r, e), each shaped like x, with r / 2^e just under 1 / x; (0, 0) where x is 0."""
    if not 1 <= bits <= 63:
        raise ValueError(f"a reciprocal has 1 to 63 bits, not {bits}")
    x = integers(x)
    if (x < 0).any():
        raise ValueError(f"a reciprocal needs x >= 0, not {int(x.min())}")
    # Python integers, because 2^e need not fit int64 although r does.
    divisors = x.flatten().tolist()
    e = [n.bit_length() + bits - 1 if n else 0 for n in divisors]
    r = [(2**power - 1) // n if n else 0 for n, power in zip(divisors, e, strict=True)]
    return RowScale(integers(r).reshape(x.shape), integers(e).reshape(x.shape))


def one_each(values: Integers, count: int, what: str) -> Tensor:
    """A vector of `count` constants, given either all of them or one that serves for all."""
    vector = integers(values)
    if vector.shape == (count,):
        return vector
    if vector.shape not in ((), (1,)):
        raise ValueError(f"{what} has shape {list(vector.shape)}, but needs length 1 or {count}")
    return vector.expand(count)


def narrow(wide: Tensor, shift: Integers, out: Format, rounding: str) -> Tensor:
    """The last step of most operations: round, add the zero point, saturate."""
    # Clamping before the zero point is added gives the same code, and cannot overflow.
    rounded = round_shift(wide, shift, rounding)
    return rounded.clamp(out.lowest - out.zero, out.highest - out.zero) + out.zero


def requantize(
    v: Integers,
    *,
    bias: Integers = 0,
    multiplier: Integers,
    shift: Integers,
    out: Format,
    rounding: str,
    row_scale: tuple[Integers, Integers] | None = None,
) -> Tensor:
    """Bring wide values [rows, columns] into `out`, rounding once."""
    v = integers(v)
    if v.dim() != 2:
        raise ValueError(f"expected [rows, columns], but the shape is {list(v.shape)}")
    rows, columns = v.shape
    shift = one_each(shift, columns, "shift")
    if row_scale is not None:
        r, e = (one_each(part, rows, "the row scale")[:, None] for part in row_scale)
        v, shift = times(v, r), plus(shift, e)
    biased = plus(v, one_each(bias, columns, "bias"))
    return narrow(times(biased, one_each(multiplier, columns, "multiplier")), shift, out, rounding)
