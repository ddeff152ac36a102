"""`write_vectors`: what a user's own bench needs, for a real text or for corner cases."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from hwsim import __version__, progress
from hwsim.design import Design
from hwsim.errors import InputError, suggestion
from hwsim.files import OutputFolder, output_folder
from hwsim.ir.checkpoint import Checkpoint, as_checkpoint
from hwsim.tasks.tracing import TextRun
from hwsim.verification.crosscheck.vector_files import MANIFEST, write_folder


def write_vectors(
    source: Checkpoint | Design | str | Path,
    out: str | Path,
    *,
    text: str | None = None,
    max_new_tokens: int | None = None,
    ops: str | Sequence[str] = (),
    seed: int = 0,
) -> Path:
    """Write inputs, constants and expected results in `out`. Returns the manifest's path.

    A checkpoint gives the tensors with which it translates, classifies or continues `text`, the
    last by up to `max_new_tokens`. A design gives corner cases.
    Each of `ops` is an operation's name, a layer such as `encoder.0`, or a pattern with `*`.
    Without any, every operation is written.
    """
    patterns = [ops] if isinstance(ops, str) else list(ops)
    if isinstance(source, Design) and (text, max_new_tokens) != (None, None):
        raise InputError(
            "only a checkpoint can run on a text: give one, or drop --text and --max-new-tokens"
        )
    with output_folder(out, "vectors") as folder:
        folder.check([MANIFEST])
        if isinstance(source, Design):
            _write_corners(source, folder, patterns, seed)
        else:
            _write_text(as_checkpoint(source), folder, patterns, text, max_new_tokens)
    return folder.root / MANIFEST


def _write_corners(design: Design, folder: OutputFolder, patterns: list[str], seed: int) -> None:
    if seed < 0:
        raise InputError(f"the seed cannot be {seed}: give a whole number from 0 up")
    # The golden model needs PyTorch, which `compare` should not wait for.
    from hwsim.verification.crosscheck.corners import design_cases, model_unit_cases

    cases = {case.name: case for case in design_cases(design, seed)}
    if patterns:
        cases |= {case.name: case for case in model_unit_cases(design, seed)}
    chosen = [cases[name] for name in _select(list(cases), patterns)]
    write_folder(folder, chosen, {**_about(design), "seed": seed}, {})


def _write_text(
    checkpoint: Checkpoint,
    folder: OutputFolder,
    patterns: list[str],
    text: str | None,
    max_new_tokens: int | None,
) -> None:
    ops = [checkpoint.graph.ops[name] for name in _select(list(checkpoint.graph.ops), patterns)]
    if text is None or not text.strip():
        raise InputError('there is no text to run the checkpoint on: give --text "..."')
    text_run = TextRun.of(checkpoint, text, max_new_tokens)
    progress.note("tracing the text on the golden model")
    from hwsim.verification.crosscheck.golden import text_cases

    cases = text_cases(checkpoint, text_run, ops)
    about = {
        **_about(Design(checkpoint.numerics)),
        "origin": checkpoint.origin,
        "text": text,
        **text_run.answer,
        "source_tokens": text_run.source,
        "output_tokens": text_run.output,
    }
    scales = {
        name: {"step": step, "offset": checkpoint.offsets[name]}
        for name, step in checkpoint.steps.items()
    }
    write_folder(folder, cases, about, scales)


def _about(design: Design) -> dict[str, Any]:
    return {"hwsim": __version__, "numerics": design.to_dict()["numerics"]}


def _select(names: list[str], patterns: list[str]) -> list[str]:
    chosen = set() if patterns else set(names)
    for pattern in patterns:
        found = {n for n in names if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")}
        if not found:
            forms = f"give a name such as {names[0]}, its beginning up to a dot, or one with *"
            cure = suggestion(pattern, names, forms)
            raise InputError(f"no operation matches {pattern!r}: {cure}")
        chosen |= found
    return [name for name in names if name in chosen]
