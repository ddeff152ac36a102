"""`trace`: every operation's integer inputs and outputs, as a checkpoint runs on one text."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from hwsim import defaults
from hwsim.backends.reference import executor
from hwsim.errors import InputError, suggestion
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint, as_checkpoint
from hwsim.ir.formats import Format, Tensor
from hwsim.tasks.running import run

# What each task calls its answer, in a trace and in a manifest of vectors.
_ANSWERS = {
    "translation": "translation",
    "language_model": "continuation",
    "classification": "label",
}


@dataclass(frozen=True)
class TextRun:
    """A checkpoint's greedy run on one text. `answer` has one entry, such as its `translation`."""

    source: list[int]
    output: list[int]
    answer: dict[str, str]
    # The tokens that each entry point has read by the end, for those that read any.
    read: dict[str, list[int]]

    @staticmethod
    def of(checkpoint: Checkpoint, text: str, max_new_tokens: int | None) -> "TextRun":
        task, entry_points = checkpoint.architecture.task, checkpoint.graph.entry_points
        if task == "language_model" and max_new_tokens is None:
            max_new_tokens = defaults.TRACED_NEW_TOKENS
        answers = run(checkpoint, [text], max_new_tokens=max_new_tokens)
        [source], [output] = checkpoint.tokenize([text]), answers.tokens
        if not source:
            raise InputError(f"the tokenizer makes no tokens of {text[:40]!r}: give another text")
        read = {}
        if g.ENCODE in entry_points:
            read[g.ENCODE] = source
        if g.DECODE_STEP in entry_points:
            read[g.DECODE_STEP] = checkpoint.generation.decoder_input(source, output)
        return TextRun(source, output, {_ANSWERS[task]: answers.outputs[0]}, read)

    def indices(self, graph: g.Graph) -> dict[str, g.Array]:
        """The tokens, positions or segments that each gather and rotary reads, by its name."""
        return {
            op.name: g.indices(op, tokens)
            for entry_point, tokens in self.read.items()
            for op in graph.entry_points[entry_point].ops
            if isinstance(op, g.Gather | g.Rotary)
        }


@dataclass(frozen=True, eq=False)
class TracedTensor:
    """Integer codes: `[tokens, channels]`, or `[heads, queries, keys]` inside attention.

    `scale` and `offset` have one value, or one for each channel. `row_scale` is 1 unless it is
    found at run time, by a softmax or a token range, and `exponents` are 0 unless a block range
    made them. All four broadcast against `codes`.
    """

    name: str
    codes: g.Array
    bits: int
    signed: bool
    zero_point: int
    scale: g.Array
    offset: g.Array
    row_scale: g.Array
    exponents: g.Array

    @staticmethod
    def of(checkpoint: Checkpoint, name: str, tensor: Tensor) -> "TracedTensor":
        scale = np.array(checkpoint.steps.get(name, 1), np.float64)
        offset = np.array(checkpoint.offsets.get(name, 0), np.float64)
        row_scale = np.ones(1)
        if tensor.row_scale:
            multiplier, shift = tensor.row_scale
            row_scale = multiplier / 2.0**shift
            if isinstance(checkpoint.graph.ops[name], g.Softmax):
                row_scale /= scale  # It divides by the sum of the codes, so their scale cancels.
        exponents = np.zeros(1, np.int64) if tensor.exponents is None else tensor.exponents
        of = tensor.format
        return TracedTensor(
            name, tensor.codes, of.bits, of.signed, of.zero, scale, offset, row_scale, exponents
        )

    @property
    def real(self) -> g.Array:
        """The real numbers that the codes stand for."""
        values = np.subtract(self.codes, self.zero_point, dtype=np.float64)
        values *= 2.0**self.exponents * self.row_scale * self.scale
        values += self.offset
        return values

    def __repr__(self) -> str:
        number = "int" if self.signed else "uint"
        return f"<{self.name}: {number}{self.bits} {list(self.codes.shape)}>"


@dataclass(frozen=True, eq=False)
class TracedOperation:
    """`constants` are those that docs/numerics.md gives for its `kind`, such as `weight`."""

    name: str
    kind: str
    inputs: tuple[TracedTensor, ...]
    output: TracedTensor
    constants: dict[str, Any]

    def __repr__(self) -> str:
        inputs, constants = ", ".join(map(repr, self.inputs)), ", ".join(self.constants) or "none"
        return (
            f"{self.kind} {self.name}\n  inputs:    {inputs}\n  output:    {self.output}\n"
            f"  constants: {constants}"
        )


class Trace(dict[str, TracedOperation]):
    """The operations by name, in the order of execution.

    The last rows of `logits` chose `output_tokens`, one each. Of `translation`, `continuation` and
    `label`, the two that belong to other tasks are None.
    """

    def __init__(self, text_run: TextRun) -> None:
        self.source_tokens, self.output_tokens = text_run.source, text_run.output
        self.translation, self.continuation, self.label = map(
            text_run.answer.get, ("translation", "continuation", "label")
        )
        [self._answer] = text_run.answer.values()

    def __missing__(self, name: str) -> NoReturn:
        cure = suggestion(str(name), self, f"list(trace) has the names, such as {next(iter(self))}")
        raise InputError(f"there is no operation {name!r}: {cure}")

    def __repr__(self) -> str:
        return (
            f"<Trace of {len(self)} operations, from {len(self.source_tokens)} tokens "
            f"to {len(self.output_tokens)}: {self._answer!r}>"
        )


def trace(
    checkpoint: Checkpoint | str | Path, text: str, *, max_new_tokens: int | None = None
) -> Trace:
    """Translate, continue or classify one text, and keep what each operation read and wrote.

    A classifier takes a pair of texts with a tab between them.
    """
    if not isinstance(text, str) or not text.strip():
        raise InputError("there is no text to trace: give one, as a string")
    checkpoint = as_checkpoint(checkpoint)
    text_run = TextRun.of(checkpoint, text, max_new_tokens)
    results = executor.trace(checkpoint.graph, *text_run.read.values())
    indices = text_run.indices(checkpoint.graph)

    traced = Trace(text_run)
    for name, op in checkpoint.graph.ops.items():
        inputs = tuple(
            TracedTensor.of(checkpoint, key, results.get(key) or Tensor(indices[name], Format(32)))
            for key in input_names(op)
        )
        result = TracedTensor.of(checkpoint, name, results[name])
        traced[name] = TracedOperation(name, op.kind, inputs, result, _constants(op))
    return traced


def input_names(op: g.Op) -> tuple[str, ...]:
    """A rotary reads the positions, whether or not the graph lists them."""
    return (op.inputs[0], g.POSITIONS) if isinstance(op, g.Rotary) else op.inputs


def _constants(op: g.Op) -> dict[str, Any]:
    """The arrays are read-only, since they are the checkpoint's own."""
    return {
        key: np.broadcast_to(value, value.shape) if isinstance(value, np.ndarray) else value
        for key, value in op.constants.items()
    }
