"""`trace`: every operation's integer inputs and outputs, for one sentence and its translation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from hwsim.backends.reference import executor
from hwsim.errors import InputError, suggestion
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint, as_checkpoint
from hwsim.ir.formats import Format, Tensor
from hwsim.tasks.translation.translate import translate


@dataclass(frozen=True, eq=False)
class TracedTensor:
    """Integer codes: `[tokens, channels]`, or `[heads, queries, keys]` inside attention.

    `scale` and `offset` have one value, or one for each channel. `row_scale` is 1 unless it is
    found at run time, by a softmax or a token range. All three broadcast against `codes`.
    """

    name: str
    codes: g.Array
    bits: int
    signed: bool
    zero_point: int
    scale: g.Array
    offset: g.Array
    row_scale: g.Array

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
        of = tensor.format
        return TracedTensor(
            name, tensor.codes, of.bits, of.signed, of.zero, scale, offset, row_scale
        )

    @property
    def real(self) -> g.Array:
        """The real numbers that the codes stand for."""
        return (self.codes - self.zero_point) * self.row_scale * self.scale + self.offset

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
    """The operations by name, in the order of execution. Decoder row i chose `output_tokens[i]`."""

    def __init__(self, translation: str, source: list[int], output: list[int]) -> None:
        self.translation, self.source_tokens, self.output_tokens = translation, source, output

    def __missing__(self, name: str) -> NoReturn:
        cure = suggestion(str(name), self, f"list(trace) has the names, such as {next(iter(self))}")
        raise InputError(f"there is no operation {name!r}: {cure}")

    def __repr__(self) -> str:
        return (
            f"<Trace of {len(self)} operations, from {len(self.source_tokens)} tokens "
            f"to {len(self.output_tokens)}: {self.translation!r}>"
        )


def trace(checkpoint: Checkpoint | str | Path, text: str) -> Trace:
    """Translate one sentence greedily, and keep what each operation read and wrote."""
    if not isinstance(text, str) or not text.strip():
        raise InputError("there is no sentence to trace: give one, as a string")
    checkpoint = as_checkpoint(checkpoint)
    [source] = checkpoint.tokenize([text])
    translation = translate(checkpoint, [text])
    output = list(translation.outputs[0].tokens)
    read = checkpoint.generation.decoder_input(source, output)
    encoded = executor.run(checkpoint.graph, g.ENCODE, {}, source)
    results = executor.run(checkpoint.graph, g.DECODE_STEP, encoded, read)

    traced = Trace(translation.translations[0], source, output)
    for name, op in checkpoint.graph.ops.items():
        tokens = np.array(source if name in encoded else read)
        indices = {g.TOKENS: tokens, g.POSITIONS: np.arange(len(tokens))}
        inputs = tuple(
            TracedTensor.of(checkpoint, key, results.get(key) or Tensor(indices[key], Format(32)))
            for key in op.inputs
        )
        result = TracedTensor.of(checkpoint, name, results[name])
        traced[name] = TracedOperation(name, op.kind, inputs, result, _constants(op))
    return traced


def _constants(op: g.Op) -> dict[str, Any]:
    """The arrays are read-only, since they are the checkpoint's own."""
    return {
        key: np.broadcast_to(value, value.shape) if isinstance(value, np.ndarray) else value
        for key, value in op.constants.items()
    }
