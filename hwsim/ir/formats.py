"""Integer formats, tensors of codes, and the widths that every operation keeps to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# NumPy and PyTorch wrap silently at 64 bits, and rounding needs one bit of room.
MAX_INTERMEDIATE_BITS = 63
MAX_SHIFT = 63
LOGIT_BITS = 32


@dataclass(frozen=True)
class Format:
    """The width, signedness and zero point of a tensor's codes."""

    bits: int
    signed: bool = True
    zero: int = 0

    @property
    def lowest(self) -> int:
        return -(1 << (self.bits - 1)) if self.signed else 0

    @property
    def highest(self) -> int:
        return self.lowest + (1 << self.bits) - 1

    @property
    def span(self) -> tuple[int, int]:
        """The least and greatest code, less the zero point."""
        return self.lowest - self.zero, self.highest - self.zero

    @property
    def peak(self) -> int:
        """The greatest magnitude of a code less the zero point."""
        return max(abs(end) for end in self.span)


@dataclass(frozen=True)
class Tensor:
    """Codes, with the row scale `(r, e)` that a softmax or a token range leaves for a product.

    A block range leaves `exponents` instead, one for each code: that of its block.
    """

    codes: Array
    format: Format
    row_scale: tuple[Array, Array] | None = None
    exponents: Array | None = None

    @property
    def centred(self) -> Array:
        """The specification's `x'`."""
        centred = np.asarray(self.codes, np.int64) - self.format.zero
        return centred if self.exponents is None else centred << self.exponents


def signed_bits(lowest: int, highest: int) -> int:
    """The width of the narrowest signed integer that holds both values."""
    return max((value if value >= 0 else ~value).bit_length() for value in (lowest, highest)) + 1


def width_of(values: Array) -> int:
    """The width of the narrowest signed integer that holds them all."""
    return signed_bits(int(values.min()), int(values.max()))


def peak_of(values: Array) -> int:
    """The greatest magnitude among them."""
    return max(-int(values.min()), int(values.max()))


def dot_product_bits(left: Format, right: Format, length: int) -> int:
    """The accumulator width that no dot product of this length can overflow."""
    corners = [a * b * length for a in left.span for b in right.span]
    return signed_bits(min(corners), max(corners))
