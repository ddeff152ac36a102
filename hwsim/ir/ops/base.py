"""The facts that every operation states, and those that several share.

Arrays keep the narrow integer type in which they are stored, and a `bias`, `multiplier` or `shift`
of length 1 serves every column. Operations that share a constant hold the same array object.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hwsim.design import Numerics
from hwsim.ir.formats import MAX_SHIFT, Array, Format, dot_product_bits, peak_of, width_of
from hwsim.ir.matrix import Matrix
from hwsim.ir.ops.counts import Arithmetic, addition, multiplication

SHIFT_BITS = MAX_SHIFT.bit_length()


class Result(NamedTuple):
    """What is known of a result before it is computed. Scores have a channel for each head."""

    format: Format
    channels: int
    # A bound on the multiplier of the row scale that comes with it.
    row_scale_peak: int = 1
    # The channels that share an exponent, if any do, and a bound on that exponent.
    block: int | None = None
    max_exponent: int = 0

    @property
    def scaled_format(self) -> Format:
        """One that holds each code shifted by its block's exponent."""
        return Format(self.format.bits + self.max_exponent) if self.block else self.format


# The results that an operation reads, in order. The model's own inputs are not among them.
Operands = Sequence[Result]


@dataclass(frozen=True, eq=False)
class Operation:
    """`name` also names the result. `inputs` are names of results, or of the model's own inputs.

    The constants of the arithmetic follow `out`. A keyword-only field describes the model instead.
    A field that is added later needs a default, which older checkpoints then take.

    mypy enforces the abstract methods. As an `ABC`, it would slow every `isinstance` and `match`.
    """

    # Its name in checkpoints and in docs/numerics.md.
    kind: ClassVar[str]
    # Whether the result is `[heads, rows, keys]`, and not `[rows, channels]`.
    by_key: ClassVar[bool] = False

    name: str
    inputs: tuple[str, ...]
    out: Format

    @property
    def constants(self) -> dict[str, Any]:
        """By their names in docs/numerics.md. One that is at its default is left out."""
        _name, _inputs, _out, *own = (each for each in fields(self) if not each.kw_only)
        values = ((each, getattr(self, each.name)) for each in own)
        return {
            each.name: value
            for each, value in values
            if isinstance(value, np.ndarray) or value != each.default
        }

    @property
    def matrix(self) -> Matrix | None:
        """Its weights or its embedding table."""
        return None

    def result(self, x: Operands) -> Result:
        return Result(self.out, x[-1].channels)

    def fits(self, x: Operands) -> bool:
        """Whether the shapes of its constants and operands agree."""
        return len({operand.channels for operand in x}) == 1

    def columns(self, x: Operands) -> int:
        """The length of a `bias`, `multiplier`, `shift` or `gain` that is not shared."""
        return self.result(x).channels

    @abstractmethod
    def largest_intermediate(self, x: Operands) -> int:
        """A bound on the magnitude of all that it computes."""

    @abstractmethod
    def stored_bits(self, x: Operands, numerics: Numerics) -> dict[str, int]:
        """The packed width of each array but those of its `matrix`."""

    @abstractmethod
    def element_arithmetic(self, x: Operands, numerics: Numerics) -> Arithmetic:
        """For each element of the result, outside the array."""

    def row_arithmetic(self, x: Operands) -> Arithmetic:
        """For each row. A reciprocal or a root takes a subtraction for each bit of its result."""
        return Arithmetic()

    @abstractmethod
    def float_arithmetic(self) -> Arithmetic | None:
        """For each element, outside the array. None if the float model has no such operation."""

    def float_vectors(self) -> int:
        """The float model's parameters for each channel, apart from its `matrix`."""
        return 0


class Moving(Operation):
    """An operation that copies rows, and computes nothing."""

    def largest_intermediate(self, x: Operands) -> int:
        return x[0].format.peak

    def stored_bits(self, x: Operands, numerics: Numerics) -> dict[str, int]:
        return {}

    def element_arithmetic(self, x: Operands, numerics: Numerics) -> Arithmetic:
        return Arithmetic()

    def float_arithmetic(self) -> Arithmetic:
        return Arithmetic()


class Scaling(Operation):
    """An operation that ends in the requantizer."""

    multiplier: Array
    shift: Array

    @abstractmethod
    def value_peak(self, x: Operands) -> int:
        """A bound on the magnitude that it hands to the requantizer, row scale included."""

    def largest_intermediate(self, x: Operands) -> int:
        return self.value_peak(x) * peak_of(self.multiplier)

    def stored_bits(self, x: Operands, numerics: Numerics) -> dict[str, int]:
        return {"multiplier": _scale_bits(numerics), "shift": SHIFT_BITS}

    def requantizer_arithmetic(self, bits: int, numerics: Numerics) -> Arithmetic:
        scale_bits = _scale_bits(numerics)
        return multiplication(bits, scale_bits) + addition(bits + scale_bits)


@dataclass(frozen=True, eq=False)
class Requantizing(Scaling):
    """An operation whose requantizer also has a bias."""

    bias: Array
    multiplier: Array
    shift: Array

    def largest_intermediate(self, x: Operands) -> int:
        return (self.value_peak(x) + peak_of(self.bias)) * peak_of(self.multiplier)

    def stored_bits(self, x: Operands, numerics: Numerics) -> dict[str, int]:
        # A bias may outgrow the value that it is added to.
        bias_bits = max((self.value_peak(x) - 1).bit_length() + 1, width_of(self.bias))
        return super().stored_bits(x, numerics) | {"bias": bias_bits}

    def requantizer_arithmetic(self, bits: int, numerics: Numerics) -> Arithmetic:
        return addition(bits) + super().requantizer_arithmetic(bits, numerics)


class Product(Scaling):
    """A matrix product, which runs on the array. `keys` is the most that an attention reads."""

    accumulator_bits: int

    @abstractmethod
    def operand_formats(self, x: Operands) -> tuple[Format, Format]:
        """Those of the codes that are multiplied."""

    def scaled_formats(self, x: Operands) -> tuple[Format, Format]:
        """Those of the codes with their blocks' scales."""
        return self.operand_formats(x)

    @abstractmethod
    def dot_length(self, x: Operands, keys: int) -> int: ...

    @abstractmethod
    def macs(self, x: Operands) -> int:
        """The multiply-accumulates for each row, or in an attention for each query and key."""

    def worst_case_bits(self, x: Operands, keys: int) -> int:
        """The accumulator width that no operands of these formats can overflow."""
        return dot_product_bits(*self.scaled_formats(x), self.dot_length(x, keys))

    def provable_bits(self, x: Operands, keys: int) -> int:
        """The accumulator width that no input can overflow, given the constants."""
        return self.worst_case_bits(x, keys)

    def element_arithmetic(self, x: Operands, numerics: Numerics) -> Arithmetic:
        bits, row_scale_bits = self.accumulator_bits, (x[0].row_scale_peak - 1).bit_length()
        row_scaling = multiplication(bits, row_scale_bits)
        return row_scaling + self.requantizer_arithmetic(bits + row_scale_bits, numerics)


@dataclass(frozen=True, eq=False)
class HeadProduct(Product):
    """A product of two run-time tensors, head by head."""

    heads: int
    accumulator_bits: int
    multiplier: Array
    shift: Array
    # The query heads that share one head of keys and values.
    group: int = 1
    # Whether the keys or values are the source's, from an earlier entry point, or the rows' own.
    cross: bool = field(default=False, kw_only=True)

    def operand_formats(self, x: Operands) -> tuple[Format, Format]:
        return x[0].format, x[1].format

    @property
    def kv_heads(self) -> int:
        return self.heads // self.group

    def fits(self, x: Operands) -> bool:
        if self.group < 1 or self.heads < 1 or self.heads % self.group:
            return False
        return x[1].channels % self.kv_heads == 0


def _scale_bits(numerics: Numerics) -> int:
    """With one bit, every multiplier is 1: none is stored, and nothing is multiplied."""
    return numerics.multiplier_bits if numerics.multiplier_bits > 1 else 0
