"""The golden model as a backend."""

from collections.abc import Sequence
from typing import Any

import torch

import hwsim_golden
from hwsim.backends.stepwise import StepwiseBackend
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.graph import Array


class GoldenBackend(StepwiseBackend[Any]):
    def __init__(self, checkpoint: Checkpoint, threads: int | None = None) -> None:
        super().__init__(checkpoint)
        manifest, arrays = checkpoint.contents()
        tensors = {name: torch.tensor(array) for name, array in arrays.items()}
        self.model = hwsim_golden.Model(manifest, tensors)

    def encode(self, source: Sequence[int]) -> Any:
        return self.model.encode(source) if len(source) else self.model.start()

    def decode_step(self, state: Any, tokens: Sequence[int]) -> tuple[Any, Array]:
        logits, state = self.model.decode_step(state, tokens)
        return state, logits.numpy()

    def class_logits(self, tokens: Sequence[int]) -> Array:
        return self.model.classify(tokens).numpy()
