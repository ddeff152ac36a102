"""How far the integer model's predictions are from the float model's."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from hwsim import progress
from hwsim.backends import open_backend
from hwsim.cache import cached_json, fingerprint
from hwsim.ir.checkpoint import Checkpoint
from hwsim.models.forward import Example
from hwsim.models.loading import Model
from hwsim.tasks.registry import TASKS

# Few enough that a large vocabulary's rows stay in the processor's cache.
_ROWS_AT_A_TIME = 8


def token_divergences(
    reference_logits: Tensor, logits: Tensor, banned: Sequence[int] = ()
) -> Tensor:
    """The Kullback-Leibler divergence in nats, row by row, over the tokens that are not banned."""
    if banned:
        allowed = torch.ones(logits.shape[-1], dtype=torch.bool, device=logits.device)
        allowed[list(banned)] = False
        reference_logits, logits = reference_logits[..., allowed], logits[..., allowed]
    reference, other = reference_logits.log_softmax(-1), logits.log_softmax(-1)
    p, q = reference.exp(), other.exp()
    # `q - p` sums to 0, but it cancels the rounding of the two normalizers, so float32 will do.
    return (p * (reference - other) + (q - p)).sum(-1)


def mean_divergence(model: Model, checkpoint: Checkpoint, examples: Iterable[Example]) -> float:
    """The mean KL in nats for each row of logits, with both models fed the same tokens."""
    probe, backend = TASKS[model.task].probe, open_backend(checkpoint)
    nats_per_code = math.log(2) / 2**checkpoint.graph.logit_fraction_bits

    def summed(example: Example) -> tuple[float, int]:
        codes, total, rows = probe.logits(checkpoint, backend, example), 0.0, 0
        for block in probe.float_logits(model, example):
            for expected in block.split(_ROWS_AT_A_TIME):
                logits = torch.tensor(codes[rows : rows + len(expected)]) * nats_per_code
                kls = token_divergences(expected, logits, checkpoint.generation.banned)
                total, rows = total + float(kls.sum()), rows + len(expected)
        return total, rows

    totals, rows = zip(*map(summed, examples), strict=True)
    return float(sum(totals) / sum(rows))


def divergence(model: Model, checkpoint: Checkpoint, sources: Sequence[Any]) -> float:
    """The mean KL on the task's own sample of these sources."""
    task = TASKS[model.task]
    examples = task.probe.sample(model, sources)

    def measure() -> float:
        tracked = progress.track(examples, "KL", task.wording.example)
        return mean_divergence(model, checkpoint, tracked)

    return float(cached_json("kl", fingerprint(model.digest, checkpoint.digest, examples), measure))
