"""How far the integer model's predictions are from the float model's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hwsim import parallel, progress
from hwsim.backends import open_backend
from hwsim.cache import cached_json, fingerprint
from hwsim.ir.checkpoint import Checkpoint
from hwsim.models.loading import Model
from hwsim.tasks.registry import TASKS
from hwsim.tasks.task import Reference

# Few enough to stay in the processor's cache.
_LOGITS_AT_A_TIME = 1 << 16
_BANNED_LOGIT = -1e30
# It keeps out denormal numbers, which are slow.
_LOWEST_EXPONENT = -60


def token_divergences(
    reference_logits: Tensor, logits: Tensor, banned: Sequence[int] = ()
) -> Tensor:
    """The Kullback-Leibler divergence in nats, row by row, over the tokens that are not banned."""
    if banned:
        tokens = torch.tensor(banned, device=logits.device)
        reference_logits = reference_logits.index_fill(-1, tokens, _BANNED_LOGIT)
        logits = logits.index_fill(-1, tokens, _BANNED_LOGIT)
    reference, other = reference_logits.log_softmax(-1), logits.log_softmax(-1)
    gap = reference - other
    p, q = (x.clamp_(min=_LOWEST_EXPONENT).exp_() for x in (reference, other))
    # `q - p` sums to 0, but it cancels the rounding of the two normalizers, so float32 will do.
    return q.sub_(p).addcmul_(p, gap).sum(-1)


@parallel.cores()
def mean_divergence(model: Model, checkpoint: Checkpoint, references: Sequence[Reference]) -> float:
    """The mean KL in nats for each row of logits, with both models fed the same tokens."""
    task, backend = TASKS[model.task], open_backend(checkpoint)
    nats_per_code = math.log(2) / 2**checkpoint.graph.logit_fraction_bits

    def summed(reference: Reference) -> tuple[float, int]:
        codes, total, rows = task.probe.logits(checkpoint, backend, reference.examples), 0.0, 0
        for block in reference.logits():
            for expected in block.split(max(_LOGITS_AT_A_TIME // block.shape[1], 1)):
                logits = torch.from_numpy(codes[rows : rows + len(expected)].astype(np.float32))
                kls = token_divergences(
                    expected, logits.mul_(nats_per_code), checkpoint.generation.banned
                )
                total, rows = total + float(kls.sum()), rows + len(expected)
        bar.update(len(reference.examples))
        return total, rows

    examples = sum(len(reference.examples) for reference in references)
    with progress.bar(f"KL at {checkpoint.numerics.name}", examples, task.wording.example) as bar:
        totals, rows = zip(*parallel.map(summed, references), strict=True)
    return float(sum(totals) / sum(rows))


@parallel.cores()
def divergence(model: Model, checkpoint: Checkpoint, sources: Sequence[Any]) -> float:
    """The mean KL on the task's own sample of these sources."""
    probe = TASKS[model.task].probe

    def measure() -> float:
        return mean_divergence(model, checkpoint, probe.sample_references(model, sources))

    key = fingerprint(model.digest, checkpoint.digest, probe.sample(model, sources))
    return float(cached_json("kl", key, measure))
