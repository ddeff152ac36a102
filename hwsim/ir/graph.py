"""The integer network as plain data. docs/numerics.md defines what each operation computes.

Arrays keep the narrow integer type in which they are stored, and a `bias`, `multiplier` or `shift`
of length 1 serves every column. Operations that share a constant hold the same array object.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from hwsim.design.numerics import Rounding
from hwsim.ir.formats import Format

Array = NDArray[Any]

TOKENS = "tokens"
POSITIONS = "positions"
LOGITS = "logits"


@dataclass(frozen=True, eq=False)
class Op:
    """`name` also names the result. `inputs` are names of results, `TOKENS` or `POSITIONS`."""

    name: str
    inputs: tuple[str, ...]
    out: Format


@dataclass(frozen=True, eq=False)
class Requantizing(Op):
    """An operation that ends in the requantizer, with constants for each column."""

    bias: Array
    multiplier: Array
    shift: Array


@dataclass(frozen=True, eq=False)
class Gather(Op):
    table: Array
    table_format: Format
    multiplier: Array
    shift: Array


@dataclass(frozen=True, eq=False)
class Rescale(Requantizing):
    pass


@dataclass(frozen=True, eq=False)
class Linear(Requantizing):
    weight: Array
    weight_format: Format
    accumulator_bits: int


@dataclass(frozen=True, eq=False)
class Append(Op):
    pass


@dataclass(frozen=True, eq=False)
class HeadProduct(Op):
    """A product of two run-time tensors, head by head."""

    heads: int
    accumulator_bits: int
    multiplier: Array
    shift: Array


@dataclass(frozen=True, eq=False)
class Scores(HeadProduct):
    """Reads queries and keys."""


@dataclass(frozen=True, eq=False)
class Context(HeadProduct):
    """Reads probabilities and values."""


@dataclass(frozen=True, eq=False)
class Softmax(Op):
    table: Array
    position_bias: Array | None
    causal: bool
    fraction_bits: int
    table_shift: int
    sum_bits: int
    reciprocal_bits: int


@dataclass(frozen=True, eq=False)
class Add(Op):
    left_shift: int
    right_shift: int
    shift: int


@dataclass(frozen=True, eq=False)
class Multiply(Requantizing):
    pass


@dataclass(frozen=True, eq=False)
class Norm(Op):
    gain: Array
    bias: Array
    shift: Array
    centred: bool
    epsilon: int
    norm_bits: int


@dataclass(frozen=True, eq=False)
class Activation(Requantizing):
    table: Array
    segment_shift: int


@dataclass(frozen=True, eq=False)
class Hadamard(Requantizing):
    block: int


@dataclass(frozen=True, eq=False)
class TokenRange(Op):
    multiplier: int
    shift: int
    code_shift: int
    reciprocal_bits: int


KINDS: dict[str, type[Op]] = {
    "gather": Gather,
    "rescale": Rescale,
    "linear": Linear,
    "append": Append,
    "scores": Scores,
    "softmax": Softmax,
    "context": Context,
    "add": Add,
    "multiply": Multiply,
    "norm": Norm,
    "activation": Activation,
    "rotate": Hadamard,
    "token_range": TokenRange,
}
KIND_OF = {op_class: kind for kind, op_class in KINDS.items()}


@dataclass(frozen=True, eq=False)
class Graph:
    """Two entry points. `decode_step` may read results of `encode`, and it ends in `LOGITS`."""

    encode: tuple[Op, ...]
    decode_step: tuple[Op, ...]
    rounding: Rounding
    logit_fraction_bits: int

    @cached_property
    def ops(self) -> dict[str, Op]:
        """Every operation by name, in the order of execution."""
        return {op.name: op for op in self.encode + self.decode_step}

    @cached_property
    def channels(self) -> dict[str, int]:
        """The channels of each result. For scores and probabilities, the number of heads."""
        channels: dict[str, int] = {}
        for op in self.ops.values():
            match op:
                case Gather():
                    channels[op.name] = op.table.shape[1]
                case Linear():
                    channels[op.name] = op.weight.shape[0]
                case Scores():
                    channels[op.name] = op.heads
                case _:
                    channels[op.name] = channels[op.inputs[-1]]
        return channels

    def input_formats(self, op: Op) -> tuple[Format, ...]:
        """The formats of the results that `op` reads."""
        return tuple(self.ops[name].out for name in op.inputs if name in self.ops)
