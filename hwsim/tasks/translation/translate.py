"""Translating text through any backend."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from hwsim.backends import Backend
from hwsim.backends.decoding import Output
from hwsim.design import Machine
from hwsim.errors import InputError
from hwsim.ir.checkpoint import Checkpoint, as_checkpoint
from hwsim.tasks.running import run
from hwsim.tasks.task import Decoded

if TYPE_CHECKING:
    from hwsim.circuit.hardware import Hardware


@dataclass(frozen=True)
class Translation:
    """The lists have one entry for each line. A blank line has no tokens and takes no steps."""

    translations: list[str]
    source_lengths: list[int] = field(repr=False)
    outputs: list[Output] = field(repr=False)
    # From token ids to token ids: loading, packing the weights and the tokenizer are left out.
    decode_seconds: float
    logits_sha256: str | None
    # How many of each line's tokens stand for text that the vocabulary cannot spell.
    unknown_counts: list[int] = field(repr=False)
    # The accelerator's own count, on the rtl backend.
    cycles: int | None = None

    @property
    def capped(self) -> int:
        """How many translations were cut off at the length limit."""
        return sum(output.capped for output in self.outputs)

    @property
    def unknown_tokens(self) -> int:
        return sum(self.unknown_counts)

    @property
    def decoded(self) -> list[Decoded]:
        return list(map(Decoded.of, self.source_lengths, self.outputs))


def check_translates(checkpoint: Checkpoint) -> None:
    if (task := checkpoint.architecture.task) != "translation":
        raise InputError(
            f"this checkpoint's task is {task.replace('_', ' ')}, not translation: use hwsim run"
        )


def translate(
    checkpoint: Checkpoint | str | Path,
    sentences: Sequence[str],
    *,
    backend: str | Backend = "fast",
    beam: int = 1,
    threads: int | None = None,
    hash_logits: bool = False,
    machine: "Machine | Hardware | None" = None,
) -> Translation:
    """Translate each sentence. `backend` is a name, or one that `open_backend` has opened.

    `machine` is the hardware that the `rtl` backend simulates.
    """
    checkpoint = as_checkpoint(checkpoint)
    check_translates(checkpoint)
    answers = run(
        checkpoint,
        sentences,
        backend=backend,
        beam=beam,
        threads=threads,
        hash_logits=hash_logits,
        machine=machine,
    )
    return Translation(
        translations=answers.outputs,
        source_lengths=answers.source_lengths,
        outputs=answers.searches,
        decode_seconds=answers.decode_seconds,
        logits_sha256=answers.logits_sha256,
        unknown_counts=checkpoint.tokenizer.count_unknown(sentences),
        cycles=answers.cycles,
    )
