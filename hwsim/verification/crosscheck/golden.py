"""Cases whose answers come from the golden model: a real sentence, or operands of our choosing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

import hwsim_golden
from hwsim.design.numerics import Rounding
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.formats import Format, Tensor
from hwsim.verification.crosscheck.cases import INDICES, Case
from hwsim.verification.stimulus.real_tensors import golden_model
from hwsim.verification.stimulus.vectors import golden_format, golden_function


def sentence_cases(
    checkpoint: Checkpoint, source: Sequence[int], output: Sequence[int], ops: Sequence[g.Op]
) -> list[Case]:
    """`ops` as they translate `source` into `output`. A decoder row is one step."""
    graph, model = checkpoint.graph, golden_model(checkpoint)
    read = checkpoint.generation.decoder_input(source, output)
    scales = model.row_scales(list(source), read)
    results = {
        name: _tensor(codes, graph.ops[name].out, scales.get(name))
        for name, codes in model.trace(list(source), read).items()
    }
    cases = []
    for op in ops:
        tokens = source if op in graph.entry_points[g.ENCODE].ops else read
        indices = {g.TOKENS: np.array(tokens), g.POSITIONS: np.arange(len(tokens))}
        inputs = tuple(results.get(name) or Tensor(indices[name], INDICES) for name in op.inputs)
        cases.append(Case(op, inputs, graph.rounding, results[op.name], _accumulators(op, inputs)))
    return cases


def solved(op: g.Op, inputs: Sequence[Tensor], rounding: Rounding) -> Case:
    """Any operation but a gather, an append or a context, on these operands."""
    constants = {key: _golden(value) for key, value in {**op.constants, "out": op.out}.items()}
    operands = [_golden(part) for x in inputs for part in (x.codes, x.format)]
    if isinstance(op, g.Softmax):
        del operands[1]
    if row_scale := inputs[0].row_scale:
        constants["row_scale"] = tuple(_golden(part[..., 0]) for part in row_scale)
    answer = golden_function(op)(*operands, **constants, rounding=rounding)
    codes, scale = answer if isinstance(answer, tuple) else (answer, None)
    expected = _tensor(codes, op.out, scale)
    return Case(op, tuple(inputs), rounding, expected, _accumulators(op, inputs))


def _accumulators(op: g.Op, inputs: Sequence[Tensor]) -> g.Array | None:
    if not isinstance(op, g.Linear | g.HeadProduct):
        return None
    x, *others = inputs
    w = Tensor(op.weight, op.weight_format) if isinstance(op, g.Linear) else others[0]

    def sums(left: g.Array, right: g.Array) -> g.Array:
        operands = map(_golden, (left, x.format, right, w.format))
        return hwsim_golden.accumulators(*operands, op.accumulator_bits).numpy()  # type: ignore[call-arg]

    if isinstance(op, g.Linear):
        return sums(x.codes, w.codes)
    heads = np.split(w.codes, op.heads, axis=1)
    if isinstance(op, g.Scores):
        return np.stack(list(map(sums, np.split(x.codes, op.heads, axis=1), heads)))
    return np.hstack([sums(p, v.T) for p, v in zip(x.codes, heads, strict=True)])


def _golden(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return torch.tensor(np.ascontiguousarray(value))
    return golden_format(value) if isinstance(value, Format) else value


def _tensor(codes: torch.Tensor, of: Format, scale: hwsim_golden.RowScale | None) -> Tensor:
    row_scale = (scale.r.numpy()[..., None], scale.e.numpy()[..., None]) if scale else None
    return Tensor(codes.numpy().astype(np.int64), of, row_scale)
