"""A window's loss: the mean nats with which a model predicts each of its tokens but the first.

A window takes seconds, so each has an entry of its own in the cache. A run that is stopped then
resumes, and runs with different limits share their work.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hwsim import parallel
from hwsim.backends.likelihood import negative_log_likelihoods
from hwsim.cache import cached_file, cached_json, fingerprint
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.graph import Array

if TYPE_CHECKING:
    from torch import Tensor

    from hwsim.models.loading import Model
    from hwsim.models.packed import PackedLinear

# The logits of a whole window take hundreds of megabytes.
_ROWS_AT_A_TIME = 128


def integer_loss(checkpoint: Checkpoint, window: list[int], logits: Callable[[], Array]) -> float:
    """`logits` gives the checkpoint's for the window, and is called only if they are needed."""

    def compute() -> float:
        fraction_bits = checkpoint.graph.logit_fraction_bits
        return float(negative_log_likelihoods(logits()[:-1], fraction_bits, window[1:]).mean())

    return float(cached_json("losses", fingerprint(checkpoint.digest, window), compute))


class FloatScorer:
    """Hugging Face's model on whole windows. Threads may share it.

    With `keep_states`, the input of the last layer is cached. That is most of the work, and about
    a hundredth of the size of the logits.
    """

    def __init__(self, model: Model) -> None:
        self._model = model

    def loss(self, window: list[int], keep_states: bool) -> float:
        import torch

        def compute() -> float:
            total, next_tokens = 0.0, torch.tensor(window[1:])
            for logits in self.logits(window, keep_states):
                wanted, next_tokens = next_tokens[: len(logits)], next_tokens[len(logits) :]
                nats = torch.nn.functional.cross_entropy(
                    logits[: len(wanted)], wanted, reduction="none"
                )
                total += float(nats.double().sum())
            return total / (len(window) - 1)

        return float(cached_json("losses", fingerprint(self._model.digest, window), compute))

    def logits(self, window: list[int], keep_states: bool) -> Iterator[Tensor]:
        """Some rows at a time."""
        import torch

        def write(path: Path) -> None:
            with path.open("wb") as file:
                np.save(file, self._final_states(window).numpy())

        if keep_states:
            key = fingerprint(self._model.digest, window)
            states = torch.from_numpy(np.load(cached_file("final-states", key, ".npy", write)))
        else:
            states = self._final_states(window)
        return map(self._last_layer, states.split(_ROWS_AT_A_TIME))

    @parallel.shared_property
    def _last_layer(self) -> PackedLinear:
        from hwsim.models.baseline import last_layer

        return last_layer(self._model)

    def _final_states(self, window: list[int]) -> Tensor:
        import torch

        from hwsim.models.packed import OneDnnProducts

        with torch.no_grad(), OneDnnProducts():
            output = self._model.module.base_model(torch.tensor([window]), use_cache=False)
        states: Tensor = output.last_hidden_state[0]
        return states
