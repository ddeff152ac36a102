"""What results.json says about a sweep's inputs: names and hashes, and never a path or a text."""

import platform
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from sys import maxsize
from typing import TYPE_CHECKING, Any

from hwsim import __version__, defaults
from hwsim.cache import fingerprint
from hwsim.files.corpus import read_lines
from hwsim.quantization.calibration.text import calibration_text
from hwsim.results.records import FORMAT, Results
from hwsim.tasks.translation.testset import TestSet

if TYPE_CHECKING:
    from hwsim.cost.technologies.loading import Technology
    from hwsim.models.loading import Model
    from hwsim.quantization.qat.options import Learning
    from hwsim.tasks.translation.bleu import Scorer

_TOOLS = ("amaranth", "cocotb", "numpy", "sacrebleu", "torch", "transformers")


def language_pair(model: str | Path, pair: str | None) -> str:
    """The given pair, or else the model's own, which takes PyTorch and its config to find."""
    if pair is None and model != defaults.MODEL:
        from hwsim.models.loading import resolve_pair

        return resolve_pair(model, None)
    return defaults.PAIR if pair is None else pair.strip().lower()


def describe_run(
    model: "Model",
    testset: TestSet,
    scorer: "Scorer",
    technology: "Technology",
    beam: int,
    batch: int,
) -> Results:
    """The keys that are known before anything is measured."""
    return Results(
        format=FORMAT,
        model=model.name,
        model_revision=model.revision,
        model_sha256=model.digest,
        parameters=model.parameters,
        pair=model.pair,
        testset=describe_testset(testset),
        sentences=len(testset.sources),
        unknown_tokens=sum(model.tokenizer.count_unknown(testset.sources)),
        beam=beam,
        batch=batch,
        bleu_signature=scorer.bleu_signature,
        chrf_signature=scorer.chrf_signature,
        technology=technology.to_dict(),
        tools=describe_tools(),
    )


def describe_recipe(
    calibration: str | Path | None, learning: "Learning | None", source_language: str
) -> dict[str, Any]:
    """How a point was quantized. Refuses text that cannot be used."""
    return {
        "calibration": describe_calibration(calibration, source_language),
        "learning": describe_learning(learning),
    }


def describe_tools() -> dict[str, str]:
    tools = {tool: version(tool) for tool in _TOOLS}
    return {"hwsim": __version__, "python": platform.python_version(), **tools}


def describe_testset(testset: TestSet) -> dict[str, Any]:
    return {
        "name": testset.name,
        "sha256": fingerprint(testset.sources, testset.references),
        "caveat": testset.caveat,
    }


def describe_calibration(path: str | Path | None, source_language: str) -> dict[str, Any]:
    """Refuses text that cannot be used."""
    sentences = calibration_text(path, source_language, maxsize)
    name = "built-in calibration text" if path is None else Path(path).name
    return {"name": name, "sha256": fingerprint(sentences)}


def describe_learning(learning: "Learning | None") -> dict[str, Any] | None:
    """Refuses files that cannot be read."""
    if learning is None:
        return None
    settings = asdict(learning)
    for key in ("text", "targets"):
        settings[key] = [
            {"name": Path(path).name, "sha256": fingerprint(read_lines(path))}
            for path in settings[key]
        ]
    return settings
