"""Learns a plan's bounds, and optionally its weights, by imitating the float model."""

import io
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hwsim import cache, parallel, progress
from hwsim.design import Numerics
from hwsim.models.forward import Forward
from hwsim.models.loading import Model
from hwsim.quantization.plan import Plan
from hwsim.quantization.qat.fake_quant import Emulation
from hwsim.quantization.qat.options import Learning
from hwsim.quantization.qat.training_text import EXAMPLES_PER_STEP, TrainingExample, batch_of
from hwsim.quantization.transforms.vocabulary import without_banned

_SECONDS_BETWEEN_SAVES = 30.0
# Adam's rates. Bounds, gains and biases are scaled so that 1 is a large move, and weights so
# that it is one code.
_BOUND_RATE = 0.015
_CHANNEL_RATE = 0.004
_WEIGHT_RATE = 0.003
# With parallel text, this share of the loss is the cross-entropy of the given translations.
_REFERENCE_SHARE = 0.1
# It keeps denormal numbers, which are slow, out of the gradients.
_LEAST_LOG_PROBABILITY = -30
# Few enough that a large vocabulary's rows stay in the processor's cache.
_ROWS_AT_A_TIME = 4


@parallel.cores()
def learn(
    model: Model,
    plan: Plan,
    numerics: Numerics,
    learning: Learning,
    examples: Sequence[TrainingExample],
    saved: Path,
) -> Plan:
    """Progress is kept in the file `saved`, from which an interrupted run goes on."""
    teacher = Forward(model.network.to(learning.device), learning.device)
    student = Emulation(plan, numerics, learning.fine_tune, learning.device)
    optimizer = torch.optim.Adam(_parameter_groups(student), betas=(0.9, 0.98), fused=True)
    learned = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    if not learned:
        return plan
    done = _restore(saved, learned, optimizer) if cache.is_intact(saved) else 0

    def taught(step: int) -> tuple[list[TrainingExample], Tensor]:
        batch = batch_of(examples, EXAMPLES_PER_STEP[model.task], step, learning.seed)
        return batch, teacher.logits([example.tokens for example in batch])

    last_save = time.monotonic()
    with progress.bar(f"learning {numerics.name}", learning.steps, "step", initial=done) as bar:
        # The teacher works a step ahead, on another core.
        batches = parallel.map(taught, range(done, learning.steps), ahead=2)
        for step, (batch, wanted) in enumerate(batches, done):
            for group in optimizer.param_groups:
                group["lr"] = group["peak_rate"] * _schedule(step, learning.steps)
            optimizer.zero_grad()
            divergence = _backpropagate(student, batch, wanted, model.generation.banned)
            optimizer.step()
            if time.monotonic() - last_save >= _SECONDS_BETWEEN_SAVES:
                _save(saved, (step + 1, learned, optimizer.state_dict()))
                last_save = time.monotonic()
            bar.set_postfix(kl=f"{divergence:.4f}", refresh=False)
            bar.update()
    return student.plan()


def _backpropagate(
    student: Emulation, batch: list[TrainingExample], wanted: Tensor, banned: Sequence[int]
) -> float:
    """Give the student the loss's gradients, and return its KL from the logits `wanted`."""
    logits = student.logits([example.tokens for example in batch])
    references = [token for example in batch for token in example.reference]
    slope, divergence = loss_slope(logits.detach(), wanted, references, banned)
    logits.backward(slope)
    return divergence


def loss_slope(
    logits: Tensor, wanted: Tensor, references: Sequence[int], banned: Sequence[int]
) -> tuple[Tensor, float]:
    """The loss's gradient at the logits, which takes the place of `wanted`, and the mean KL.

    The gradient of a KL or a cross-entropy is the difference between the two distributions.
    """
    # A translation may hold a banned token, such as <unk>, which nothing could learn to give.
    known = [row for row, token in enumerate(references) if token not in banned]
    kl_weight = (1 - _REFERENCE_SHARE if references else 1) / len(logits)
    reference_weights = logits.new_zeros(len(logits), 1)
    reference_weights[known] = _REFERENCE_SHARE / max(len(known), 1)
    total = logits.new_zeros(())
    parts = (x.split(_ROWS_AT_A_TIME) for x in (logits, wanted, reference_weights))
    for given, slope, reference_weight in zip(*parts, strict=True):
        log_p, log_q = (_log_probabilities(x, banned) for x in (slope, given))
        p, q = log_p.exp(), log_q.exp()
        total += p.flatten() @ log_p.sub_(log_q).flatten()
        torch.sub(q.mul_(reference_weight + kl_weight), p, alpha=kl_weight, out=slope)
    wanted[known, [references[row] for row in known]] -= reference_weights[known, 0]
    wanted[:, list(banned)] = 0
    return wanted, float(total) / len(logits)


def _log_probabilities(logits: Tensor, banned: Sequence[int]) -> Tensor:
    return without_banned(logits, banned).log_softmax(-1).clamp_(min=_LEAST_LOG_PROBABILITY)


def _parameter_groups(student: Emulation) -> list[dict[str, Any]]:
    """A tensor's bounds are scalars, what goes by channel is a vector, and weights are matrices."""
    learned = [p for p in student.state.parameters() if p.requires_grad]
    return [
        {"params": [p for p in learned if p.dim() == dimensions], "peak_rate": rate}
        for dimensions, rate in enumerate((_BOUND_RATE, _CHANNEL_RATE, _WEIGHT_RATE))
    ]


def _schedule(step: int, steps: int) -> float:
    """A short warm-up, and then a cosine down to nothing."""
    warm_up = min((step + 1) / (1 + steps / 20), 1)
    return warm_up * (1 + math.cos(math.pi * step / steps)) / 2


def _save(saved: Path, state: object) -> None:
    # Through memory, because PyTorch would report a full disk as a RuntimeError.
    content = io.BytesIO()
    torch.save(state, content)
    cache.store(saved, lambda draft: draft.write_bytes(content.getbuffer()))


@torch.no_grad()
def _restore(saved: Path, learned: list[Tensor], optimizer: torch.optim.Optimizer) -> int:
    done, values, optimizer_state = torch.load(saved, map_location="cpu", weights_only=True)
    for parameter, value in zip(learned, values, strict=True):
        parameter.copy_(value)
    optimizer.load_state_dict(optimizer_state)
    progress.note(f"resuming learning after step {done}")
    return int(done)
