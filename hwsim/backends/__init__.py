"""Interchangeable ways to run a checkpoint. All give the same bits."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Protocol

from hwsim.backends.decoding import Output
from hwsim.design import Machine
from hwsim.errors import InputError
from hwsim.ir.checkpoint import Checkpoint
from hwsim.ir.graph import Array

if TYPE_CHECKING:
    from hwsim.circuit.hardware import Hardware

# Each is a class that takes a checkpoint and a thread count. Only the one in use is imported,
# because some need PyTorch or a simulator.
BACKENDS = {
    "fast": "hwsim.backends.fast.backend:FastBackend",
    "reference": "hwsim.backends.reference.executor:ReferenceBackend",
    "golden": "hwsim.backends.golden:GoldenBackend",
    "rtl": "hwsim.backends.rtl.backend:RtlBackend",
}


class Backend(Protocol):
    """Runs one checkpoint on token ids."""

    def decode(
        self,
        sources: Sequence[Sequence[int]],
        *,
        beam: int = 1,
        hash_logits: bool = False,
        advance: Callable[[int], object] | None = None,
    ) -> list[Output]:
        """Search for each source's translation. `advance` is told how many more are done."""

    def continue_prompts(
        self,
        prompts: Sequence[Sequence[int]],
        *,
        max_new_tokens: int,
        hash_logits: bool = False,
        advance: Callable[[int], object] | None = None,
    ) -> list[Output]:
        """Let a language model continue each prompt, by greedy search."""

    def classify(
        self, sequences: Sequence[Sequence[int]], *, advance: Callable[[int], object] | None = None
    ) -> Array:
        """A classifier's int32 logits, `[sequences, labels]`."""

    def forced_logits(self, source: Sequence[int], decoder_tokens: Sequence[int]) -> Array:
        """The int32 logits `[rows, vocabulary]` after each of the decoder's tokens.

        A language model's `source` is empty.
        """

    def forced_logits_batch(
        self, examples: Sequence[tuple[Sequence[int], Sequence[int]]]
    ) -> list[Array]:
        """`forced_logits` of each source and its decoder's tokens. Short ones go quicker so."""


def open_backend(
    checkpoint: Checkpoint,
    name: str = "fast",
    threads: int | None = None,
    machine: "Machine | Hardware | None" = None,
) -> Backend:
    """Make `checkpoint` ready to run. By default every core that we may use is used.

    `machine` is the hardware that `rtl` simulates. It changes no bit, and the others have none.
    """
    if name not in BACKENDS:
        raise InputError(f"there is no backend {name!r}: choose from {', '.join(BACKENDS)}")
    if threads is not None and threads < 1:
        raise InputError(f"{threads} threads cannot do any work: give 1 or more")
    module, backend_class = BACKENDS[name].split(":")
    hardware = {"machine": machine} if name == "rtl" else {}
    return getattr(import_module(module), backend_class)(checkpoint, threads, **hardware)
