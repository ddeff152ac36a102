"""The integer network as plain data: named entry points, each a list of operations."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Protocol, TypeVar, get_args

import numpy as np

from hwsim.design.limits import MAX_TOKENS
from hwsim.design.numerics import Rounding
from hwsim.ir.formats import Array, Format
from hwsim.ir.ops.activation import Activation
from hwsim.ir.ops.add import Add
from hwsim.ir.ops.append import Append
from hwsim.ir.ops.base import (
    HeadProduct,
    Operands,
    Operation,
    Product,
    Requantizing,
    Result,
    Scaling,
)
from hwsim.ir.ops.block_range import BlockRange
from hwsim.ir.ops.context import Context
from hwsim.ir.ops.first import First
from hwsim.ir.ops.gather import Gather
from hwsim.ir.ops.hadamard import Hadamard
from hwsim.ir.ops.linear import Linear
from hwsim.ir.ops.multiply import Multiply
from hwsim.ir.ops.norm import Norm
from hwsim.ir.ops.rescale import Rescale
from hwsim.ir.ops.rotary import Rotary
from hwsim.ir.ops.scores import Scores
from hwsim.ir.ops.softmax import Softmax
from hwsim.ir.ops.token_range import TokenRange

# Other modules take the operations from here, with these.
__all__ = ["Array", "HeadProduct", "Operation", "Product", "Requantizing", "Scaling"]

# A `match` on this type ends in `assert_never`, so that mypy finds one that misses an operation.
Op = (
    Gather
    | Rescale
    | Linear
    | Append
    | First
    | Rotary
    | Scores
    | Softmax
    | Context
    | Add
    | Multiply
    | Norm
    | Activation
    | Hadamard
    | TokenRange
    | BlockRange
)
KINDS: dict[str, type[Op]] = {op.kind: op for op in get_args(Op)}

TOKENS = "tokens"
POSITIONS = "positions"
SEGMENTS = "segments"
MODEL_INPUTS = frozenset({TOKENS, POSITIONS, SEGMENTS})
LOGITS = "logits"
# The entry points. A translation model has the first two, a language model the second alone, and
# a classifier the first and the last.
ENCODE = "encode"
DECODE_STEP = "decode_step"
CLASSIFY = "classify"


def segments(tokens: Sequence[int], separator: int) -> Array:
    """0 for each token up to the first separator, and 1 for each after it."""
    seen = np.logical_or.accumulate(np.asarray(tokens) == separator)
    return np.concatenate([[False], seen[:-1]]).astype(np.int64)


def indices(op: Gather | Rotary, tokens: Sequence[int], past: int = 0) -> Array:
    """The rows of its table that `op` reads, for tokens that follow `past` earlier ones."""
    if isinstance(op, Gather) and op.separator is not None:
        return segments(tokens, op.separator)
    return np.array(tokens) if TOKENS in op.inputs else past + np.arange(len(tokens))


class _Wired(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def inputs(self) -> tuple[str, ...]: ...


# An integer operation, or a node of the float network.
T = TypeVar("T", bound=_Wired)
U = TypeVar("U", bound=_Wired)


@dataclass(frozen=True, eq=False)
class EntryPoint(Generic[T]):
    """Operations that a host runs together, on some rows.

    The rows are the tokens of `one_sequence`, or else the next token of each of several.
    """

    ops: tuple[T, ...]
    output: str
    one_sequence: bool

    @cached_property
    def inputs(self) -> frozenset[str]:
        """The `MODEL_INPUTS`, and the results of earlier entry points, that it reads."""
        read = frozenset(name for op in self.ops for name in op.inputs)
        return read - {op.name for op in self.ops}

    def with_ops(self, ops: Iterable[U]) -> "EntryPoint[U]":
        return EntryPoint(tuple(ops), self.output, self.one_sequence)


@dataclass(frozen=True, eq=False)
class Graph:
    """The entry points are in the order in which they first run. The last yields `LOGITS`."""

    entry_points: dict[str, EntryPoint[Op]]
    rounding: Rounding
    logit_fraction_bits: int

    @cached_property
    def ops(self) -> dict[str, Op]:
        """Every operation by name, in the order of execution."""
        return {op.name: op for entry in self.entry_points.values() for op in entry.ops}

    @cached_property
    def results(self) -> dict[str, Result]:
        results: dict[str, Result] = {}
        for op in self.ops.values():
            results[op.name] = op.result([results[name] for name in op.inputs if name in self.ops])
        return results

    @cached_property
    def channels(self) -> dict[str, int]:
        """The channels of each result. For scores and probabilities, the number of heads."""
        return {name: result.channels for name, result in self.results.items()}

    @cached_property
    def max_tokens(self) -> int:
        """The longest sequence that the model can take."""
        limits = [op.max_keys for op in self.ops.values() if isinstance(op, Context)]
        tables = (op for op in self.ops.values() if isinstance(op, Gather | Rotary))
        positions = [len(op.table) for op in tables if not {TOKENS, SEGMENTS} & {*op.inputs}]
        return min([min(limits, default=MAX_TOKENS), *positions])

    def vocabulary(self, entry_point: str) -> int:
        """How many token ids it has embeddings for, or 0 if the graph has no such entry point."""
        ops = self.entry_points[entry_point].ops if entry_point in self.entry_points else ()
        tables = (op.table for op in ops if isinstance(op, Gather) and op.inputs[0] == TOKENS)
        return min(map(len, tables), default=0)

    @property
    def products(self) -> list[Product]:
        return [op for op in self.ops.values() if isinstance(op, Product)]

    def operands(self, op: Operation) -> Operands:
        return [self.results[name] for name in op.inputs if name in self.ops]

    def input_formats(self, op: Operation) -> tuple[Format, ...]:
        return tuple(operand.format for operand in self.operands(op))

    def mapped(self, change: Callable[[Op], Op]) -> "Graph":
        """A copy with `change(op)` in place of each operation."""
        changed = {name: e.with_ops(map(change, e.ops)) for name, e in self.entry_points.items()}
        return replace(self, entry_points=changed)
