"""Where a quantized model loses accuracy, and how many accumulator bits it really needs."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hwsim import progress
from hwsim.backends.reference import executor, operations
from hwsim.cache import cached_json, fingerprint
from hwsim.design.limits import MAX_TOKENS
from hwsim.explore.divergence import sample_examples
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.formats import Format, Tensor, signed_bits
from hwsim.models.baseline import float_examples
from hwsim.models.forward import Example, Forward
from hwsim.models.loading import Model
from hwsim.quantization.calibration.calibrate import calibration_sentences, prepare
from hwsim.tasks.translation.tracing import TracedTensor

SAMPLED_SENTENCES = 8
_MOST_SNR_DB = 200.0


@dataclass(frozen=True)
class TensorHealth:
    """One result of the integer model, against the same result of the float model.

    The noise includes all that earlier operations added. The range is the float model's.
    """

    name: str
    kind: str
    bits: int
    lowest: float
    highest: float
    snr_db: float
    saturated_share: float


@dataclass(frozen=True)
class AccumulatorUse:
    """The bits that one matrix product has, and needs: for any operands, its weights, this text."""

    name: str
    accumulator_bits: int
    worst_case_bits: int
    provable_bits: int
    observed_bits: int
    overflows: int


@dataclass(frozen=True)
class Diagnostics:
    tensors: list[TensorHealth]
    products: list[AccumulatorUse]
    sentences: int


def diagnose(
    model: Model, checkpoint: Checkpoint, sentences: Sequence[str], calibration: str | Path | None
) -> Diagnostics:
    """Trace a seeded sample of the sentences through both models, under teacher forcing.

    `calibration` is the checkpoint's own, since it decided the basis of each attention head.
    """
    examples = sample_examples(model, sentences, SAMPLED_SENTENCES)

    def measure() -> dict[str, Any]:
        text = float_examples(model, calibration_sentences(model, calibration))
        network, _ = prepare(model, checkpoint.numerics, text)
        return asdict(_measure(Forward(network), checkpoint, examples))

    key = fingerprint(model.digest, checkpoint.digest, examples)
    found = cached_json("diagnostics", key, measure)
    return Diagnostics(
        tensors=[TensorHealth(**entry) for entry in found["tensors"]],
        products=[AccumulatorUse(**entry) for entry in found["products"]],
        sentences=found["sentences"],
    )


@torch.no_grad()
def _measure(forward: Forward, checkpoint: Checkpoint, examples: list[Example]) -> Diagnostics:
    graph = checkpoint.graph
    comparisons: dict[str, list[Any]] = defaultdict(list)
    sums: dict[str, list[Any]] = defaultdict(list)
    for example in progress.track(examples, "diagnosing", "sentence"):
        state = executor.trace(graph, *example)
        for node, result in forward.results([example]):
            op, tensor = graph.ops[node.name], state[node.name]
            if not isinstance(op, g.Append):
                true = result.reshape(tensor.codes.shape).numpy()
                comparisons[op.name].append(_compare(checkpoint, op, tensor, true))
            if isinstance(op, g.Product):
                sums[op.name].append(_sums(op, [state[name] for name in op.inputs]))
    return Diagnostics(
        tensors=[_health(graph.ops[name], np.array(rows)) for name, rows in comparisons.items()],
        products=[_use(graph, op, sums[op.name]) for op in graph.products],
        sentences=len(examples),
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


def _health(op: g.Op, rows: g.Array) -> TensorHealth:
    signal, noise, saturated, count = rows[:, 2:].sum(axis=0)
    snr_db = 10 * math.log10(max(signal, 1e-30) / noise) if noise else _MOST_SNR_DB
    lowest, highest = float(rows[:, 0].min()), float(rows[:, 1].max())
    return TensorHealth(op.name, op.kind, op.out.bits, lowest, highest, snr_db, saturated / count)


def _sums(op: g.Linear | g.Scores | g.Context, inputs: list[Tensor]) -> tuple[int, int, int]:
    """The least and greatest true sum, and how many sums the accumulator cannot hold."""
    sums, held = operations.product_sums(op, inputs), Format(op.accumulator_bits)
    overflows = (sums < held.lowest) | (sums > held.highest)
    return int(sums.min()), int(sums.max()), int(overflows.sum())


def _use(graph: g.Graph, op: g.Product, rows: list[tuple[int, int, int]]) -> AccumulatorUse:
    x = graph.operands(op)
    worst, provable = op.worst_case_bits(x, MAX_TOKENS), op.provable_bits(x, MAX_TOKENS)
    least, greatest, overflows = zip(*rows, strict=True)
    observed = signed_bits(min(least), max(greatest))
    return AccumulatorUse(op.name, op.accumulator_bits, worst, provable, observed, sum(overflows))
