"""Text in, text out, through any backend."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hwsim import progress
from hwsim.backends import Backend, open_backend
from hwsim.backends.decoding import Output
from hwsim.design import Machine
from hwsim.design.limits import check_beam
from hwsim.ir.checkpoint import Checkpoint, as_checkpoint
from hwsim.tasks.task import Decoded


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
        return list(map(decoded_as, self.source_lengths, self.outputs))


def decoded_as(source_tokens: int, output: Output) -> Decoded:
    forks = [len(parents) - len(set(parents)) for parents in output.parents]
    return Decoded(source_tokens, len(output.tokens), output.live, forks)


def translate(
    checkpoint: Checkpoint | str | Path,
    sentences: Sequence[str],
    *,
    backend: str | Backend = "fast",
    beam: int = 1,
    threads: int | None = None,
    hash_logits: bool = False,
    machine: Machine | None = None,
) -> Translation:
    """Translate each sentence. `backend` is a name, or one that `open_backend` has opened.

    `machine` is the hardware that the `rtl` backend simulates.
    """
    check_beam(beam)
    checkpoint = as_checkpoint(checkpoint)
    sources = checkpoint.tokenize(sentences)
    if isinstance(backend, str):
        backend = open_backend(checkpoint, backend, threads, machine)

    work = [source for source in sources if source]
    started = time.perf_counter()
    with progress.bar(f"translating at {checkpoint.numerics.name}", len(work), "sentence") as bar:
        decoded = iter(backend.decode(work, beam=beam, hash_logits=hash_logits, advance=bar.update))
    decode_seconds = time.perf_counter() - started

    blank_digest = hashlib.sha256().digest() if hash_logits else None
    outputs = [next(decoded) if s else Output([], False, blank_digest, []) for s in sources]
    digests = b"".join(output.digest or b"" for output in outputs)
    return Translation(
        translations=checkpoint.tokenizer.decode([output.tokens for output in outputs]),
        source_lengths=[len(source) for source in sources],
        outputs=outputs,
        decode_seconds=decode_seconds,
        logits_sha256=hashlib.sha256(digests).hexdigest() if hash_logits else None,
        unknown_counts=checkpoint.tokenizer.count_unknown(sentences),
        cycles=getattr(backend, "cycles", None),
    )
