"""Real scale factors as an integer multiplier and a right shift."""

from collections.abc import Callable

import torch
from torch import Tensor

from hwsim.ir.formats import MAX_SHIFT


def multiplier_and_shift(
    ratio: Tensor, bits: int, max_shift: Tensor | int = MAX_SHIFT
) -> tuple[Tensor, Tensor]:
    """The `m / 2^s` nearest to each ratio, with `|m| < 2^bits`."""
    ratio = ratio.double()
    _, exponent = torch.frexp(ratio)
    shift = bits - exponent.long()
    # A mantissa just under 2^bits rounds up to it, and needs one shift less.
    rounds_up = (ratio.abs() * 2.0 ** shift.double()).round() >= 1 << bits
    shift = torch.where(rounds_up, shift - 1, shift)
    shift = torch.minimum(shift, torch.as_tensor(max_shift)).clamp(min=0)
    largest = (1 << bits) - 1
    return (ratio * 2.0 ** shift.double()).round().clamp(-largest, largest).long(), shift


def at_least(ratio: Tensor, bits: int) -> Tensor:
    """The nearest ratio from above that a multiplier of `bits` bits gives exactly."""
    return _snap(ratio, bits, lambda mantissa: (mantissa * (1 - 1e-6)).ceil())


def at_most(ratio: Tensor, bits: int) -> Tensor:
    """The nearest ratio from below that a multiplier of `bits` bits gives exactly."""
    snapped = _snap(ratio, bits, lambda mantissa: (mantissa * (1 + 1e-6)).floor())
    return snapped.clamp(max=(1 << bits) - 1)


def power_of_two_at_least(value: Tensor) -> Tensor:
    return at_least(value, 1)


def _snap(ratio: Tensor, bits: int, to_integer: Callable[[Tensor], Tensor]) -> Tensor:
    # Both callers allow for float32's error, so that an exact ratio stays where it is.
    mantissa, exponent = torch.frexp(ratio.double())
    return (to_integer(mantissa * (1 << bits)) * 2.0 ** (exponent - bits).double()).float()
