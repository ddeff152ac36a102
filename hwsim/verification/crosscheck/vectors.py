"""`write_vectors`: what a user's own bench needs, for a real sentence or for corner cases."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from hwsim import __version__, progress
from hwsim.design import Design
from hwsim.errors import InputError, suggestion
from hwsim.files import OutputFolder, output_folder
from hwsim.ir.checkpoint import Checkpoint, as_checkpoint
from hwsim.tasks.translation.translate import translate
from hwsim.verification.crosscheck.vector_files import MANIFEST, write_folder


def write_vectors(
    source: Checkpoint | Design | str | Path,
    out: str | Path,
    *,
    text: str | None = None,
    ops: str | Sequence[str] = (),
    seed: int = 0,
) -> Path:
    """Write inputs, constants and expected results in `out`. Returns the manifest's path.

    A checkpoint gives the tensors with which it translates `text`, and a design gives corner cases.
    Each of `ops` is an operation's name, a layer such as `encoder.0`, or a pattern with `*`.
    Without any, every operation is written.
    """
    patterns = [ops] if isinstance(ops, str) else list(ops)
    if isinstance(source, Design) and text is not None:
        raise InputError("only a checkpoint can translate text: give one, or leave the text out")
    with output_folder(out, "vectors") as folder:
        folder.check([MANIFEST])
        if isinstance(source, Design):
            _write_corners(source, folder, patterns, seed)
        else:
            _write_sentence(as_checkpoint(source), folder, patterns, text)
    return folder.root / MANIFEST


def _write_corners(design: Design, folder: OutputFolder, patterns: list[str], seed: int) -> None:
    if seed < 0:
        raise InputError(f"the seed cannot be {seed}: give a whole number from 0 up")
    # The golden model needs PyTorch, which `compare` should not wait for.
    from hwsim.verification.crosscheck.corners import design_cases

    cases = {case.name: case for case in design_cases(design, seed)}
    chosen = [cases[name] for name in _select(list(cases), patterns)]
    write_folder(folder, chosen, {**_about(design), "seed": seed}, {})


def _write_sentence(
    checkpoint: Checkpoint, folder: OutputFolder, patterns: list[str], text: str | None
) -> None:
    ops = [checkpoint.graph.ops[name] for name in _select(list(checkpoint.graph.ops), patterns)]
    if text is None or not text.strip():
        raise InputError('there is no sentence to translate: give --text "..."')
    [source] = checkpoint.tokenize([text])
    translation = translate(checkpoint, [text])
    output = list(translation.outputs[0].tokens)
    progress.note("tracing the translation on the golden model")
    from hwsim.verification.crosscheck.golden import sentence_cases

    cases = sentence_cases(checkpoint, source, output, ops)
    about = {
        **_about(Design(checkpoint.numerics)),
        "origin": checkpoint.origin,
        "text": text,
        "translation": translation.translations[0],
        "source_tokens": source,
        "output_tokens": output,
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
