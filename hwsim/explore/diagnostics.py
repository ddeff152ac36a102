"""Where a quantized model loses accuracy, and how many accumulator bits it really needs."""

import math
from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from hwsim import progress
from hwsim.backends.reference import executor, operations
from hwsim.cache import cached_json, fingerprint
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.formats import Format, Tensor, signed_bits
from hwsim.models.forward import Example, Forward
from hwsim.models.loading import Model
from hwsim.quantization.calibration.calibrate import prepare
from hwsim.quantization.calibration.examples import calibration_examples
from hwsim.results.records import DiagnosticsRecord, Products, Tensors
from hwsim.tasks.registry import TASKS
from hwsim.tasks.tracing import TracedTensor

SAMPLED_SENTENCES = 8
_MOST_SNR_DB = 200.0


def diagnose(
    model: Model, checkpoint: Checkpoint, sources: Sequence[Any], calibration: str | Path | None
) -> DiagnosticsRecord:
    """Trace a few hundred tokens of the sources through both models, under teacher forcing.

    `calibration` is the checkpoint's own, since it decided the basis of each attention head.
    """
    examples = TASKS[model.task].probe.excerpts(model, sources, SAMPLED_SENTENCES)

    def measure() -> dict[str, Any]:
        text = calibration_examples(model, calibration)
        network = prepare(model, checkpoint.numerics, text)[0]
        return _measure(Forward(network), checkpoint, examples).to_dict()

    key = fingerprint(model.digest, checkpoint.digest, examples)
    return DiagnosticsRecord(**cached_json("diagnostics", key, measure))


@torch.no_grad()
def _measure(
    forward: Forward, checkpoint: Checkpoint, examples: list[Example]
) -> DiagnosticsRecord:
    # The reference backend keeps wide copies of an operation's weights for as long as it lives.
    graph = checkpoint.graph.mapped(copy)
    comparisons: dict[str, list[Any]] = defaultdict(list)
    sums: dict[str, list[Any]] = defaultdict(list)
    for example in progress.track(examples, "diagnosing", "example"):
        state = executor.trace(graph, *example)
        for node, result in forward.results([example]):
            op, tensor = graph.ops[node.name], state[node.name]
            if not isinstance(op, g.Append | g.First):
                true = result.reshape(tensor.codes.shape).numpy()
                comparisons[op.name].append(_compare(checkpoint, op, tensor, true))
            if isinstance(op, g.Product):
                sums[op.name].append(_sums(op, [state[name] for name in op.inputs]))
    tensors = [_health(graph.ops[name], np.array(rows)) for name, rows in comparisons.items()]
    products = [_use(graph, op, sums[op.name]) for op in graph.products]
    return DiagnosticsRecord(
        examples=len(examples), products=Products.of(products), tensors=Tensors.of(tensors)
    )


def _compare(checkpoint: Checkpoint, op: g.Op, tensor: Tensor, true: g.Array) -> list[float]:
    if isinstance(op, g.Softmax):  # The float model's result is not yet divided by its sum.
        tensor = Tensor(tensor.codes, tensor.format)
    real = TracedTensor.of(checkpoint, op.name, tensor).real
    signal, noise = true.astype(np.float64), real - true
    if op.name == g.LOGITS or isinstance(op, g.Scores):
        # Softmax ignores what a whole row has in common.
        signal, noise = (x - x.mean(-1, keepdims=True) for x in (signal, noise))
    at_limit = (tensor.codes == op.out.highest) | (op.out.signed & (tensor.codes == op.out.lowest))
    # A row's largest probability takes the top code by design.
    saturated = 0 if isinstance(op, g.Softmax) else at_limit.sum()
    powers = [np.square(x).sum() for x in (signal, noise)]
    return [true.min(), true.max(), *powers, saturated, true.size]


def _health(op: g.Op, rows: g.Array) -> SimpleNamespace:
    signal, noise, saturated, count = rows[:, 2:].sum(axis=0)
    return SimpleNamespace(
        name=op.name,
        kind=op.kind,
        bits=op.out.bits,
        lowest=rows[:, 0].min(),
        highest=rows[:, 1].max(),
        snr_db=10 * math.log10(max(signal, 1e-30) / noise) if noise else _MOST_SNR_DB,
        saturated_share=saturated / count,
    )


def _sums(op: g.Linear | g.Scores | g.Context, inputs: list[Tensor]) -> tuple[int, int, int]:
    """The least and greatest true sum, and how many sums the accumulator cannot hold."""
    sums, held = operations.product_sums(op, inputs), Format(op.accumulator_bits)
    overflows = (sums < held.lowest) | (sums > held.highest)
    return int(sums.min()), int(sums.max()), int(overflows.sum())


def _use(graph: g.Graph, op: g.Product, rows: list[tuple[int, int, int]]) -> SimpleNamespace:
    x = graph.operands(op)
    least, greatest, overflows = zip(*rows, strict=True)
    return SimpleNamespace(
        name=op.name,
        accumulator_bits=op.accumulator_bits,
        worst_case_bits=op.worst_case_bits(x, graph.max_tokens),
        provable_bits=op.provable_bits(x, graph.max_tokens),
        observed_bits=signed_bits(min(least), max(greatest)),
        overflows=sum(overflows),
    )
