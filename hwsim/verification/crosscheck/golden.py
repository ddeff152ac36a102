"""Cases whose answers come from the golden model: a real text, or operands of our choosing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

import hwsim_golden
from hwsim.design.numerics import Rounding
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.formats import Format, Tensor
from hwsim.tasks.tracing import TextRun, input_names
from hwsim.verification.crosscheck.cases import INDICES, Case, spread
from hwsim.verification.stimulus.real_tensors import golden_model
from hwsim.verification.stimulus.vectors import golden_format, golden_function


def text_cases(checkpoint: Checkpoint, text_run: TextRun, ops: Sequence[g.Op]) -> list[Case]:
    """`ops` on all the tokens of the run at once, a row for each."""
    graph, model, tokens = checkpoint.graph, golden_model(checkpoint), text_run.read.values()
    blocks = {name: result.block for name, result in graph.results.items() if result.block}
    scales, exponents = model.row_scales(*tokens), model.exponents(*tokens) if blocks else {}
    results = {}
    for name, codes in model.trace(*tokens).items():
        results[name] = _tensor(codes, graph.ops[name].out, scales.get(name))
        if name in blocks:
            results[name] = _with_exponents(results[name], exponents[name], blocks[name])
    indices, cases = text_run.indices(graph), []
    for op in ops:
        if isinstance(op, g.Rotary):
            op = replace(op, inputs=input_names(op), table=op.table[: len(indices[op.name])])
        inputs = tuple(results.get(name) or Tensor(indices[op.name], INDICES) for name in op.inputs)
        block = blocks.get(op.name) or blocks.get(op.inputs[0])
        sums = _accumulators(op, inputs, block)
        cases.append(Case(op, inputs, graph.rounding, results[op.name], sums, block))
    return cases


def solved(
    op: g.Op, inputs: Sequence[Tensor], rounding: Rounding, exponent_block: int | None = None
) -> Case:
    """Any operation but an append, a first or a context, on these operands."""
    constants = {key: _golden(value) for key, value in {**op.constants, "out": op.out}.items()}
    operands = [_golden(part) for x in inputs for part in (x.codes, x.format)]
    if isinstance(op, g.Softmax | g.Gather | g.Rotary):
        del operands[-1]  # The golden model takes no format for scores or indices.
    if row_scale := inputs[0].row_scale:
        constants["row_scale"] = tuple(_golden(part[..., 0]) for part in row_scale)
    constants |= _exponents_of(inputs[0], exponent_block)
    answer = golden_function(op)(*operands, **constants, rounding=rounding)
    codes, more = answer if isinstance(answer, tuple) else (answer, None)
    if isinstance(op, g.BlockRange):
        expected = _with_exponents(_tensor(codes, op.out, None), more, op.block)
        return Case(op, tuple(inputs), rounding, expected, exponent_block=op.block)
    sums = _accumulators(op, inputs, exponent_block)
    return Case(op, tuple(inputs), rounding, _tensor(codes, op.out, more), sums, exponent_block)


def _accumulators(op: g.Op, inputs: Sequence[Tensor], exponent_block: int | None) -> g.Array | None:
    if not isinstance(op, g.Linear | g.HeadProduct):
        return None
    x, *others = inputs
    w = Tensor(op.weight, op.weight_format) if isinstance(op, g.Linear) else others[0]

    def sums(left: g.Array, right: g.Array, **blocks: Any) -> g.Array:
        operands = map(_golden, (left, x.format, right, w.format, op.accumulator_bits))
        return hwsim_golden.accumulators(*operands, **blocks).numpy()

    if isinstance(op, g.Linear):
        scales = {k: _golden(getattr(op, k)) for k in ("block_scales", "block", "block_scaling")}
        return sums(x.codes, w.codes, **scales, **_exponents_of(x, exponent_block))
    shared = np.split(w.codes, op.kv_heads, axis=1)
    heads = [shared[head // op.group] for head in range(op.heads)]
    if isinstance(op, g.Scores):
        return np.stack(list(map(sums, np.split(x.codes, op.heads, axis=1), heads)))
    return np.hstack([sums(p, v.T) for p, v in zip(x.codes, heads, strict=True)])


def _exponents_of(x: Tensor, block: int | None) -> dict[str, Any]:
    """As the golden model takes them: one for each block."""
    if x.exponents is None:
        return {}
    return {"exponents": _golden(x.exponents[:, ::block]), "exponent_block": block}


def _with_exponents(x: Tensor, by_block: Any, block: int) -> Tensor:
    return replace(x, exponents=spread(by_block.numpy(), block, x.codes.shape[1]))


def _golden(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return torch.tensor(np.ascontiguousarray(value))
    return golden_format(value) if isinstance(value, Format) else value


def _tensor(codes: torch.Tensor, of: Format, scale: hwsim_golden.RowScale | None) -> Tensor:
    row_scale = (scale.r.numpy()[..., None], scale.e.numpy()[..., None]) if scale else None
    return Tensor(codes.numpy().astype(np.int64), of, row_scale)
