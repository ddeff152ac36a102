"""Where a quantized model loses accuracy, and how many accumulator bits it really needs."""

import math
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from hwsim import parallel, progress
from hwsim.backends.reference.lockstep import trace_together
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


@parallel.cores()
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
    graph, comparisons, sums = checkpoint.graph, {}, {}
    both = zip(trace_together(graph, examples), forward.results(examples), strict=True)
    with progress.bar(f"diagnosing {checkpoint.numerics.name}", len(graph.ops), "operation") as bar:
        for (op, traced), (node, result) in both:
            assert op.name == node.name
            if not isinstance(op, g.Append | g.First):
                tensors = [each.result for each in traced]
                pairs = zip(tensors, _by_example(result.numpy(), tensors), strict=True)
                comparisons[op.name] = [_compare(checkpoint, op, *pair) for pair in pairs]
            if isinstance(op, g.Product):
                sums[op.name] = [_extent(op, each.sums) for each in traced if each.sums is not None]
            bar.update()
    health = [_health(graph.ops[name], np.array(rows)) for name, rows in comparisons.items()]
    products = [_use(graph, op, sums[op.name]) for op in graph.products]
    return DiagnosticsRecord(
        examples=len(examples), products=Products.of(products), tensors=Tensors.of(health)
    )


def _by_example(batch: g.Array, tensors: list[Tensor]) -> list[g.Array]:
    """The float result in the shapes of `tensors`. Inside attention it is padded."""
    shapes = [tensor.codes.shape for tensor in tensors]
    if batch.ndim == 2:
        return np.split(batch, np.cumsum([shape[0] for shape in shapes])[:-1])
    return [each[:, :rows, :keys] for each, (_, rows, keys) in zip(batch, shapes, strict=True)]


def _compare(checkpoint: Checkpoint, op: g.Op, tensor: Tensor, true: g.Array) -> list[float]:
    if isinstance(op, g.Softmax):  # The float model's result is not yet divided by its sum.
        tensor = Tensor(tensor.codes, tensor.format)
    noise, signal = TracedTensor.of(checkpoint, op.name, tensor).real, true.astype(np.float64)
    noise -= signal
    if op.name == g.LOGITS or isinstance(op, g.Scores):
        # Softmax ignores what a whole row has in common.
        signal -= signal.mean(-1, keepdims=True)
        noise -= noise.mean(-1, keepdims=True)
    limits = [op.out.highest, op.out.lowest] if op.out.signed else [op.out.highest]
    # A row's largest probability takes the top code by design.
    saturated = 0
    if not isinstance(op, g.Softmax):
        saturated = sum(int(np.count_nonzero(tensor.codes == limit)) for limit in limits)
    powers = [float(np.vdot(x, x)) for x in (signal, noise)]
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


def _extent(op: g.Product, sums: g.Array) -> tuple[int, int, int]:
    """The least and greatest true sum, and how many sums the accumulator cannot hold."""
    least, greatest, held = int(sums.min()), int(sums.max()), Format(op.accumulator_bits)
    if held.lowest <= least and greatest <= held.highest:
        return least, greatest, 0
    return least, greatest, int(np.count_nonzero((sums < held.lowest) | (sums > held.highest)))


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
