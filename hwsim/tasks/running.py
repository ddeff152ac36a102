"""Text in, text out: any checkpoint's task, through any backend."""

import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hwsim import defaults, progress
from hwsim.backends import Backend, open_backend
from hwsim.backends.decoding import Output, logits_digest
from hwsim.design import Machine
from hwsim.design.limits import MAX_CONTEXT, check_beam, check_count
from hwsim.errors import InputError
from hwsim.ir.checkpoint import Checkpoint, as_checkpoint
from hwsim.tasks.task import Decoded

if TYPE_CHECKING:
    from hwsim.circuit.hardware import Hardware


@dataclass(frozen=True)
class Answers:
    """The lists have one entry for each line. A blank line has no tokens and takes no steps."""

    # Translations, continuations without their prompts, or the names of labels.
    outputs: list[str]
    source_lengths: list[int] = field(repr=False)
    searches: list[Output] = field(repr=False)
    # How many translations were cut off at the length limit.
    capped: int = field(repr=False)
    # From token ids to token ids: loading, packing the weights and the tokenizer are left out.
    decode_seconds: float
    logits_sha256: str | None
    # The accelerator's own count, on the rtl backend.
    cycles: int | None

    @property
    def tokens(self) -> list[list[int]]:
        """The ids of each output's tokens. A classifier's one token is the number of its label."""
        return [list(search.tokens) for search in self.searches]

    @property
    def decoded(self) -> list[Decoded]:
        return list(map(Decoded.of, self.source_lengths, self.searches))


def run(
    checkpoint: Checkpoint | str | Path,
    lines: Sequence[str],
    *,
    backend: str | Backend = "fast",
    max_new_tokens: int | None = None,
    beam: int = 1,
    threads: int | None = None,
    hash_logits: bool = False,
    machine: "Machine | Hardware | None" = None,
) -> Answers:
    """Continue each line greedily, give it a label, or translate it, as the checkpoint's task is.

    A classifier takes a pair of texts with a tab between them. `backend` is a name, or one that
    `open_backend` has opened. `machine` is the hardware that the `rtl` backend simulates, which
    may be one that `load_hardware` has opened.
    """
    check_beam(beam)
    checkpoint = as_checkpoint(checkpoint)
    task = checkpoint.architecture.task
    if beam > 1 and task != "translation":
        raise InputError("--beam is for a translation model, and this checkpoint is not: drop it")
    if max_new_tokens is None:
        max_new_tokens = defaults.NEW_TOKENS
    elif task != "language_model":
        raise InputError(
            "--max-new-tokens is for a language model, and this checkpoint is not: drop it"
        )
    check_count("--max-new-tokens", max_new_tokens, MAX_CONTEXT)
    sources = checkpoint.tokenize(lines)
    if isinstance(backend, str):
        backend = open_backend(checkpoint, backend, threads, machine)
    searchers: dict[str, Callable[..., list[Output]]] = {
        "translation": partial(backend.decode, beam=beam),
        "language_model": partial(backend.continue_prompts, max_new_tokens=max_new_tokens),
        "classification": partial(_classify, backend),
    }

    work = [source for source in sources if source]
    started = time.perf_counter()
    with progress.bar(f"running at {checkpoint.numerics.name}", len(work), "line") as bar:
        found = iter(searchers[task](work, hash_logits=hash_logits, advance=bar.update))
    decode_seconds = time.perf_counter() - started

    blank_digest = hashlib.sha256().digest() if hash_logits else None
    searches = [next(found) if s else Output([], False, blank_digest, []) for s in sources]
    digests = b"".join(search.digest or b"" for search in searches)
    return Answers(
        outputs=[_text(checkpoint, search.tokens) for search in searches],
        source_lengths=[len(source) for source in sources],
        searches=searches,
        capped=sum(search.capped for search in searches) if task == "translation" else 0,
        decode_seconds=decode_seconds,
        logits_sha256=hashlib.sha256(digests).hexdigest() if hash_logits else None,
        cycles=getattr(backend, "cycles", None),
    )


def _classify(
    backend: Backend,
    sequences: Sequence[Sequence[int]],
    hash_logits: bool,
    advance: Callable[[int], object],
) -> list[Output]:
    """A search of one step for each sequence, whose token is its label."""
    outputs = []
    for logits in backend.classify(sequences, advance=advance) if sequences else ():
        digest = logits_digest(logits) if hash_logits else None
        outputs.append(Output([int(logits.argmax())], False, digest, [(0,)]))
    return outputs


def _text(checkpoint: Checkpoint, tokens: Sequence[int]) -> str:
    tokenizer, task = checkpoint.tokenizer, checkpoint.architecture.task
    if task == "translation":
        return tokenizer.decode([tokens])[0]
    if task == "classification":
        return checkpoint.labels[tokens[0]] if tokens else ""
    return tokenizer.decode_text(tokens)
