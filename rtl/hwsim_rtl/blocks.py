"""Block scales, as the array and the gather unit apply them."""

import math
from dataclasses import dataclass
from typing import Any

from amaranth import Value

from hwsim_rtl.arithmetic import check_range

_SCALE_BITS = {"multiplier": 4, "exponent": 3}


@dataclass(frozen=True, kw_only=True)
class BlockConfig:
    """Each `size` inputs of an output share a `multiplier`, or an `exponent`.

    A multiplier is carried less one, so a scale of 0 always stands for a factor of 1. With
    exponents, the activations' blocks may have them too, of `exponent_bits` bits.
    """

    size: int = 32
    scaling: str = "multiplier"
    exponent_bits: int = 0

    def __post_init__(self) -> None:
        if self.size < 1 or self.size.bit_count() != 1:
            raise ValueError(f"a block's size must be a power of two, not {self.size}")
        if self.scaling not in _SCALE_BITS:
            raise ValueError(f"scaling must be multiplier or exponent, not {self.scaling!r}")
        check_range("exponent_bits", self.exponent_bits, 0, 5 if self.scaling == "exponent" else 0)

    @property
    def scale_bits(self) -> int:
        return _SCALE_BITS[self.scaling]

    @property
    def max_activation_exponent(self) -> int:
        return (1 << self.exponent_bits) - 1

    @property
    def factor_bits(self) -> int:
        """The bits by which the largest scales widen a product."""
        return 4 if self.scaling == "multiplier" else 7 + self.max_activation_exponent

    def segment(self, rows: int) -> int:
        """The longest run of an array's `rows` inputs that never spans two blocks."""
        return math.gcd(rows, self.size)

    def period(self, rows: int) -> int:
        """So many tiles in a row have the same scales, which only the first one brings."""
        return self.size // rows if self.size % rows == 0 else 1

    def fields(self, rows: int, lanes: int) -> dict[str, Any]:
        """What a beat of `lanes` weights has beside its codes."""
        return {"block_scales": lanes // self.segment(rows) * self.scale_bits, "has_scales": 1}

    def check_lanes(self, rows: int, lanes: int) -> None:
        if lanes % self.segment(rows):
            raise ValueError(f"a segment's {self.segment(rows)} inputs do not divide {lanes} lanes")

    def apply(self, value: Value, scale: Value) -> Value:
        """A signed value times the factor that `scale` stands for."""
        return value * scale + value if self.scaling == "multiplier" else value << scale
