"""Everything that changes the bits."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, get_args

from hwsim.design.limits import MAX_TOKENS
from hwsim.design.settings import bounded, check_settings, non_default_tags, tagged
from hwsim.errors import InputError

Rounding = Literal["half_up", "half_even", "half_away", "floor", "toward_zero"]
ROUNDING_MODES: tuple[Rounding, ...] = get_args(Rounding)

MIN_OPERAND_BITS = 2
MAX_OPERAND_BITS = 16


def parse_width(text: str | int) -> tuple[int, int]:
    """Weight and activation bits from `8` or `w4a8`."""
    found = re.fullmatch(r"(\d{1,9})|w(\d{1,9})a(\d{1,9})", str(text).strip().lower(), re.ASCII)
    if not found:
        raise InputError(f"{text!r} is not a width: write it as 8 or w4a8")
    weight_bits, activation_bits = int(found[1] or found[2]), int(found[1] or found[3])
    if not all(MIN_OPERAND_BITS <= n <= MAX_OPERAND_BITS for n in (weight_bits, activation_bits)):
        raise InputError(
            f"width {text} is out of range: give {MIN_OPERAND_BITS} to {MAX_OPERAND_BITS} bits"
        )
    return weight_bits, activation_bits


@dataclass(frozen=True, kw_only=True)
class Numerics:
    """Widths, rounding and table sizes. docs/design.md describes each; None means derived."""

    weight_bits: int = bounded(8, MIN_OPERAND_BITS, MAX_OPERAND_BITS)
    activation_bits: int = bounded(8, MIN_OPERAND_BITS, MAX_OPERAND_BITS)
    probability_bits: int | None = bounded(None, MIN_OPERAND_BITS, MAX_OPERAND_BITS)
    kv_bits: int | None = bounded(None, MIN_OPERAND_BITS, MAX_OPERAND_BITS, "kv")
    scheme: Literal["tuned", "uniform"] = tagged("tuned")
    residual_bits: int = bounded(24, 6, 24, "res")
    accumulator_bits: int | None = bounded(None, 4, 48, "acc")
    multiplier_bits: int = bounded(16, 1, 24, "mul")
    rounding: Rounding = tagged("half_up")
    score_bits: int = bounded(18, 6, 24, "score")
    table_index_bits: int = bounded(8, 1, 12, "index")
    exponential_bits: int = bounded(16, 2, 24, "exp")
    sum_bits: int | None = bounded(None, 2, 32, "sum")
    reciprocal_bits: int = bounded(12, 2, 16, "recip")
    norm_bits: int = bounded(16, 4, 20, "norm")
    activation_table_bits: int = bounded(8, 2, 12, "knots")
    token_ranges: bool = tagged(False, "token")
    runtime_rotation: bool = tagged(False, "rot")
    # Pairs of a pattern over the names of matrix products and a width, or a dict of them. The
    # last match wins.
    widths: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        check_settings(self)
        pairs = self.widths.items() if isinstance(self.widths, Mapping) else self.widths
        spelt = tuple((pattern, "w{}a{}".format(*parse_width(w))) for pattern, w in pairs)
        object.__setattr__(self, "widths", spelt)

    def operand_bits(self, product: str) -> tuple[int, int]:
        """The weight and activation bits of the matrix product with this name."""
        for pattern, width in reversed(self.widths):
            if fnmatchcase(product, pattern):
                return parse_width(width)
        return self.weight_bits, self.activation_bits

    def softmax_sum_bits(self, probability_bits: int) -> int:
        return self.sum_bits or probability_bits + (MAX_TOKENS - 1).bit_length()

    @property
    def name(self) -> str:
        """Such as `w8a8` or `w4a4p8-uniform-res12`: every departure from the default shows."""
        head = f"w{self.weight_bits}a{self.activation_bits}"
        if self.probability_bits is not None:
            head += f"p{self.probability_bits}"
        words = non_default_tags(self, skip=("weight_bits", "activation_bits", "probability_bits"))
        words = ["pow2" if word == "mul1" else word for word in words]
        if self.widths:
            words.append("mixed" + hashlib.sha256(repr(self.widths).encode()).hexdigest()[:6])
        return "-".join([head, *words])
