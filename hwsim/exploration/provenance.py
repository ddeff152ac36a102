"""What results.json says about a sweep's inputs: names and hashes, and never a path or a text."""

import platform
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from sys import maxsize
from typing import TYPE_CHECKING, Any

from hwsim import __version__
from hwsim.data import TestSet, calibration_text, read_lines
from hwsim.storage import fingerprint

if TYPE_CHECKING:
    from hwsim.quantization import Learning

_TOOLS = ("amaranth", "cocotb", "numpy", "sacrebleu", "torch", "transformers")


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
