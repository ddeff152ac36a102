"""Learns a plan's bounds, and optionally its weights, by imitating the float model."""

import io
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hwsim import cache, progress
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
_IGNORED = -1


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
    optimizer = torch.optim.Adam(_parameter_groups(student), betas=(0.9, 0.98))
    learned = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    if not learned:
        return plan
    done = _restore(saved, learned, optimizer) if cache.is_intact(saved) else 0
    last_save = time.monotonic()
    with progress.bar(f"learning {numerics.name}", learning.steps, "step", initial=done) as bar:
        for step in range(done, learning.steps):
            for group in optimizer.param_groups:
                group["lr"] = group["peak_rate"] * _schedule(step, learning.steps)
            batch = batch_of(examples, EXAMPLES_PER_STEP[model.task], step, learning.seed)
            loss = _loss(model, teacher, student, batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if time.monotonic() - last_save >= _SECONDS_BETWEEN_SAVES:
                _save(saved, (step + 1, learned, optimizer.state_dict()))
                last_save = time.monotonic()
            bar.set_postfix(loss=f"{loss.item():.4f}", refresh=False)
            bar.update()
    return student.plan()


def _loss(
    model: Model, teacher: Forward, student: Emulation, batch: list[TrainingExample]
) -> Tensor:
    examples = [example.tokens for example in batch]
    banned = model.generation.banned
    with torch.no_grad():
        wanted = without_banned(teacher.logits(examples), banned).log_softmax(-1).clamp_(min=-60)
    given = without_banned(student.logits(examples), banned).log_softmax(-1)
    loss = functional.kl_div(given, wanted, reduction="batchmean", log_target=True)
    given_tokens = [token for example in batch for token in example.reference]
    if not given_tokens:
        return loss
    # A translation may hold a banned token, such as <unk>, which nothing could learn to give.
    tokens = [_IGNORED if token in banned else token for token in given_tokens]
    references = torch.tensor(tokens, device=given.device)
    cross_entropy = functional.nll_loss(given, references, ignore_index=_IGNORED)
    return torch.lerp(loss, cross_entropy, _REFERENCE_SHARE)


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
