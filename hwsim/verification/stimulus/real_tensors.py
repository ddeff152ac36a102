"""A real sentence through the golden model, and tiles of its matrix products."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import hwsim_golden
from hwsim import parallel
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint
from hwsim.verification.stimulus.products import Product
from hwsim_rtl import ArrayConfig
from hwsim_rtl.arithmetic import ceil_div

SENTENCE = "The house is wonderful."
DECODER_TOKENS = 3
TILE_ROWS = 3


@dataclass(frozen=True)
class Trace:
    """The codes of every result, the row scales and the blocks' exponents, by name."""

    graph: g.Graph
    codes: dict[str, g.Array]
    row_scales: dict[str, tuple[g.Array, ...]]
    exponents: dict[str, g.Array]


def golden_model(checkpoint: Checkpoint) -> hwsim_golden.Model:
    manifest, arrays = checkpoint.contents()
    # The golden model only reads them, so it shares those that PyTorch can.
    tensors = {
        name: torch.from_numpy(np.require(a, None, ["C", "W"])) for name, a in arrays.items()
    }
    return hwsim_golden.Model(manifest, tensors)


def source_tokens(checkpoint: Checkpoint, text: str = SENTENCE) -> list[int]:
    """A source, a prompt or a text to classify, cut to what the model can read."""
    tokenizer, limit = checkpoint.tokenizer, checkpoint.generation.max_length
    if checkpoint.architecture.task == "language_model":
        return tokenizer.encode_text(text)[:limit]
    return tokenizer.encode([text])[0][:limit]


def golden_trace(checkpoint: Checkpoint) -> Trace:
    """`SENTENCE`, and in a translation model the first tokens of its translation."""
    # The golden model holds each weight in 8 bytes, so designs that run side by side take turns.
    with parallel.large_step():
        return _trace(checkpoint)


def _trace(checkpoint: Checkpoint) -> Trace:
    model, source, tokens = golden_model(checkpoint), source_tokens(checkpoint), None
    if checkpoint.architecture.task == "translation":
        state, tokens = model.encode(source), list(checkpoint.generation.opening(source))
        while len(tokens) < min(DECODER_TOKENS, checkpoint.generation.max_length):
            logits, state = model.decode_step(state, tokens[-1])
            tokens.append(hwsim_golden.argmax(logits[0]))
    has_blocks = any(isinstance(op, g.BlockRange) for op in checkpoint.graph.ops.values())
    exponents = model.exponents(source, tokens) if has_blocks else {}
    scales = model.row_scales(source, tokens)
    return Trace(
        checkpoint.graph,
        {name: codes.numpy() for name, codes in model.trace(source, tokens).items()},
        {name: tuple(part.numpy() for part in scale) for name, scale in scales.items()},
        {name: each.numpy() for name, each in exponents.items()},
    )


def one_of_each_kind(
    graph: g.Graph, classes: Any, rng: np.random.Generator, size: Any = lambda op: None
) -> list[Any]:
    """An operation, chosen at random, for each mix of kind, formats, sources and `size`."""
    kinds: dict[Any, list[g.Op]] = {}
    for op in graph.ops.values():
        if isinstance(op, classes):
            formats = (*graph.input_formats(op), op.out, getattr(op, "weight_format", op.out))
            special = [isinstance(graph.ops.get(n), g.TokenRange | g.Append) for n in op.inputs]
            key = type(op), *((f.bits, f.signed) for f in formats), *special, size(op)
            kinds.setdefault(key, []).append(op)
    return [ops[rng.integers(len(ops))] for ops in kinds.values()]


def real_products(trace: Trace, config: ArrayConfig, rng: np.random.Generator) -> list[Product]:
    """A strip of each kind of product: a few rows, and its dot products at their full length."""

    def inputs(op: g.Op) -> int | None:
        return op.weight.shape[1] if isinstance(op, g.Linear) else None

    ops = one_of_each_kind(trace.graph, g.Linear | g.HeadProduct, rng, inputs)
    return [_strip(trace, op, config, rng) for op in ops]


def _strip(
    trace: Trace, op: g.Linear | g.HeadProduct, config: ArrayConfig, rng: np.random.Generator
) -> Product:
    x, *others = (trace.codes[name] for name in op.inputs)
    x_format, *other_formats = trace.graph.input_formats(op)
    expected, name, bias = trace.codes[op.name], op.name, np.zeros(1, np.int64)
    multiplier, shift = op.multiplier, op.shift
    row_scale, exponents = trace.row_scales.get(op.inputs[0]), trace.exponents.get(op.inputs[0])
    block_scales = op.block_scales if isinstance(op, g.Linear) else None
    if isinstance(op, g.Linear):
        weight, weight_format, bias = op.weight, op.weight_format, op.bias
    else:
        head, weight_format = int(rng.integers(op.heads)), other_formats[0]
        width = others[0].shape[1] * op.group // op.heads
        shared = others[0][:, head // op.group * width :][:, :width]
        name, channels = f"{name}, head {head}", slice(head * width, (head + 1) * width)
        if isinstance(op, g.Scores):
            x, weight, expected = x[:, channels], shared, expected[head]
            multiplier, shift = (_part(a, slice(head, head + 1)) for a in (multiplier, shift))
        else:
            x, weight, expected = x[head], shared.T, expected[:, channels]
            multiplier, shift = (_part(a, channels) for a in (multiplier, shift))
            row_scale = tuple(part[head] for part in trace.row_scales[op.inputs[0]])

    first_row = max(len(x) - min(TILE_ROWS, config.block_rows), 0)
    first_column = int(rng.integers(ceil_div(len(weight), config.columns))) * config.columns
    rows, columns = slice(first_row, None), slice(first_column, first_column + config.columns)
    return Product(
        name=f"{name}, tile at row {first_row} and column {first_column}",
        x=x[rows],
        x_format=x_format,
        weight=weight[columns],
        weight_format=weight_format,
        accumulator_bits=op.accumulator_bits,
        out=op.out,
        bias=_part(bias, columns),
        multiplier=_part(multiplier, columns),
        shift=_part(shift, columns),
        row_scale=(row_scale[0][rows], row_scale[1][rows]) if row_scale else (1, 0),
        transposed=isinstance(op, g.Context),
        expected=expected[rows, columns],
        block_scales=None if block_scales is None else block_scales[columns],
        exponents=None if exponents is None else exponents[rows],
    )


def _part(constants: g.Array, columns: slice) -> g.Array:
    return constants if len(constants) == 1 else constants[columns]
