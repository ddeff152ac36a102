"""Everything that changes the bits."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from fnmatch import fnmatchcase
from typing import Any, Literal, get_args

from hwsim.design.blocks import MX_BLOCK, MX_MAX_BITS, SCALED_CODE_BITS, Blocks
from hwsim.design.limits import DEFAULT_CONTEXT, MAX_CONTEXT, MAX_TOKENS
from hwsim.design.settings import bounded, check_settings, non_default_tags, tagged
from hwsim.errors import InputError

Rounding = Literal["half_up", "half_even", "half_away", "floor", "toward_zero"]
ROUNDING_MODES: tuple[Rounding, ...] = get_args(Rounding)

MIN_OPERAND_BITS = 2
MAX_OPERAND_BITS = 16
# Two passes give probabilities at most this width by default. A 16th bit would gain nothing.
_MOST_BITS_IN_PASSES = 15
# The settings that a model's family may turn on, each with its value when off.
FAMILY_SETTINGS: dict[str, bool | int] = {
    "token_ranges": False,
    "token_step_bits": 8,
    "runtime_rotation": False,
    "hidden_rotation": False,
    "probability_passes": 1,
}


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


def parse_bits(text: str | int) -> dict[str, Any]:
    """The settings that `--bits` stands for: a width, or a microscaling format such as `mxint8`."""
    found = re.fullmatch(r"mxint(\d+)|mx(w\d+a\d+)", str(text).strip().lower(), re.ASCII)
    if not found and str(text).strip().lower().startswith("mx"):
        raise InputError(f"{text!r} is not a format that hwsim has: give mxint8, mxint6 or mxint4")
    weight_bits, activation_bits = parse_width(found[1] or found[2] if found else text)
    return {
        "weight_bits": weight_bits,
        "activation_bits": activation_bits,
        "microscaling": bool(found),
    }


@dataclass(frozen=True, kw_only=True)
class Numerics:
    """Widths, rounding and table sizes. docs/design.md describes each.

    None means derived: from other settings or, for the `FAMILY_SETTINGS`, from the model.
    """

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
    weight_block: int | None = bounded(None, 4, 1024, "b")
    microscaling: bool = tagged(False)
    max_context: int | None = bounded(None, 1, MAX_CONTEXT, "context")
    token_ranges: bool | None = tagged(None, "token")
    token_step_bits: int | None = bounded(None, 8, 12, "step")
    runtime_rotation: bool | None = tagged(None, "rot")
    hidden_rotation: bool | None = tagged(None, "hidden")
    probability_passes: int | None = bounded(None, 1, 2, "passes")
    # Pairs of a pattern over the names of matrix products and a width, or a dict of them. The
    # last match wins.
    widths: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        check_settings(self)
        pairs = self.widths.items() if isinstance(self.widths, Mapping) else self.widths
        spelt = tuple((pattern, "w{}a{}".format(*parse_width(w))) for pattern, w in pairs)
        object.__setattr__(self, "widths", spelt)
        self._check_blocks()

    def _check_blocks(self) -> None:
        if self.weight_block and self.weight_block.bit_count() != 1:
            raise InputError(f"weight_block cannot be {self.weight_block}: give a power of two")
        if self.scheme == "uniform" and (self.weight_block or self.microscaling):
            raise InputError(
                "the uniform scheme has one scale per tensor: blocks need scheme=tuned"
            )
        if not self.microscaling:
            return
        if max(max(pair) for pair in self.linear_widths) > MX_MAX_BITS:
            raise InputError(f"an MX element has at most {MX_MAX_BITS} bits: give a narrower width")
        if self.token_ranges:
            raise InputError("MX gives each block an exponent, so it cannot have token_ranges too")
        if self.weight_block not in (None, MX_BLOCK):
            raise InputError(f"MX has blocks of {MX_BLOCK}, so weight_block cannot change them")
        object.__setattr__(self, "weight_block", None)

    def with_defaults(self, **defaults: Any) -> "Numerics":
        """A copy with these values for the settings that are None."""
        return replace(self, **{k: v for k, v in defaults.items() if getattr(self, k) is None})

    @property
    def linear_widths(self) -> list[tuple[int, int]]:
        """The weight and activation bits that a linear layer may have."""
        by_pattern = [parse_width(width) for _, width in self.widths]
        return [(self.weight_bits, self.activation_bits), *by_pattern]

    @property
    def attention_widths(self) -> tuple[int, int]:
        """Those of attention's two products, unless a pattern matches."""
        return (MX_MAX_BITS, MX_MAX_BITS) if self.microscaling else self.linear_widths[0]

    def operand_bits(self, product: str) -> tuple[int, int]:
        """The weight and activation bits of the matrix product with this name."""
        for pattern, width in reversed(self.widths):
            if fnmatchcase(product, pattern):
                return parse_width(width)
        if product.endswith((".scores", ".context")):
            return self.attention_widths
        return self.weight_bits, self.activation_bits

    def weight_blocks(self, weight_bits: int) -> Blocks | None:
        """The blocks of a matrix of this width. A very wide one keeps whole rows."""
        if self.microscaling:
            return Blocks(MX_BLOCK, "exponent")
        if self.weight_block is None:
            return None
        blocks = Blocks(self.weight_block, "multiplier")
        return blocks if weight_bits + blocks.factor_bits <= SCALED_CODE_BITS else None

    @property
    def passes(self) -> int:
        """How many parts of a probability the array takes in turn."""
        return self.probability_passes or 1

    @property
    def step_bits(self) -> int:
        """The width of a token's step."""
        return self.token_step_bits or FAMILY_SETTINGS["token_step_bits"]

    def probability_width(self, activation_bits: int) -> int:
        """The whole width of probabilities, in a product whose activations have these bits."""
        in_passes = min(self.passes * activation_bits, _MOST_BITS_IN_PASSES)
        return self.probability_bits or max(in_passes, activation_bits)

    def context(self, model_limit: int) -> int:
        """The most tokens of a sequence, for a model that can read `model_limit`."""
        return min(model_limit, self.max_context or DEFAULT_CONTEXT)

    def holding(self, tokens: int) -> "Numerics":
        """These numerics, with `max_context` raised if its default is too short for `tokens`."""
        if tokens <= (self.max_context or DEFAULT_CONTEXT):
            return self
        if self.max_context:
            raise InputError(
                f"max_context is {self.max_context}, and a sequence has {tokens:,} tokens: "
                "raise it, or give fewer tokens"
            )
        return replace(self, max_context=tokens)

    def softmax_sum_bits(self, probability_bits: int, keys: int = MAX_TOKENS) -> int:
        return self.sum_bits or probability_bits + (keys - 1).bit_length()

    @property
    def name(self) -> str:
        """Such as `w8a8` or `w4a4p8-uniform-res12`: every departure from the default shows."""
        return self.name_beside(Numerics())

    def name_beside(self, family: "Numerics") -> str:
        """`name`, which also shows each setting that is turned off although `family` has it on."""
        head = f"w{self.weight_bits}a{self.activation_bits}"
        if self.microscaling:
            same = self.weight_bits == self.activation_bits
            head = f"mxint{self.weight_bits}" if same else f"mx{head}"
        if self.probability_bits is not None:
            head += f"p{self.probability_bits}"
        in_head = ("weight_bits", "activation_bits", "probability_bits", "microscaling")
        off = {key for key, value in FAMILY_SETTINGS.items() if getattr(self, key) == value}
        words = non_default_tags(self, skip={*in_head, *off})
        words = ["pow2" if word == "mul1" else word for word in words]
        for setting in fields(self):
            key = setting.name
            if key in off and getattr(family, key) not in (None, FAMILY_SETTINGS[key]):
                words.append("no" + setting.metadata["tag"])
        if self.widths:
            words.append("mixed" + hashlib.sha256(repr(self.widths).encode()).hexdigest()[:6])
        return "-".join([head, *words])
