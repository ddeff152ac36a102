"""A window's loss: the mean nats with which a model predicts each of its tokens but the first.

A window takes seconds, so each has an entry of its own in the cache. A run that is stopped then
resumes, and runs with different limits share their work.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hwsim.backends.likelihood import negative_log_likelihoods
from hwsim.cache import cached_file, cached_json, fingerprint
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.graph import Array

if TYPE_CHECKING:
    from torch import Tensor

    from hwsim.models.loading import Model

# The logits of a whole window take hundreds of megabytes.
_ROWS_AT_A_TIME = 128


def integer_loss(checkpoint: Checkpoint, window: list[int], logits: Callable[[], Array]) -> float:
    """`logits` gives the checkpoint's for the window, and is called only if they are needed."""

    def compute() -> float:
        fraction_bits = checkpoint.graph.logit_fraction_bits
        return float(negative_log_likelihoods(logits()[:-1], fraction_bits, window[1:]).mean())

    return float(cached_json("losses", fingerprint(checkpoint.digest, window), compute))


def float_loss(model: Model, window: list[int], keep_states: bool) -> float:
    """`keep_states` is that of `float_logits`."""
    import torch

    def compute() -> float:
        total, next_tokens = 0.0, torch.tensor(window[1:])
        for logits in float_logits(model, window, keep_states):
            wanted, next_tokens = next_tokens[: len(logits)], next_tokens[len(logits) :]
            nats = torch.nn.functional.cross_entropy(
                logits[: len(wanted)], wanted, reduction="none"
            )
            total += float(nats.double().sum())
        return total / (len(window) - 1)

    return float(cached_json("losses", fingerprint(model.digest, window), compute))


def float_logits(model: Model, window: list[int], keep_states: bool) -> Iterator[Tensor]:
    """Hugging Face's logits, some rows at a time.

    With `keep_states`, the input of its last layer is cached. That is most of the work, and about
    a hundredth of the size of the logits.
    """
    import torch

    @torch.no_grad()
    def final_states() -> Tensor:
        output = model.module.base_model(input_ids=torch.tensor([window]), use_cache=False)
        states: Tensor = output.last_hidden_state[0]
        return states

    def write(path: Path) -> None:
        with path.open("wb") as file:
            np.save(file, final_states().numpy())

    if keep_states:
        path = cached_file("final-states", fingerprint(model.digest, window), ".npy", write)
        states = torch.tensor(np.load(path))
    else:
        states = final_states()
    return map(model.module.get_output_embeddings(), states.split(_ROWS_AT_A_TIME))
