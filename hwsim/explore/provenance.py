"""What results.json says about a run's inputs: names and hashes, and never a path or a text."""

import platform
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from hwsim import __version__
from hwsim.cache import fingerprint
from hwsim.files.corpus import read_lines
from hwsim.quantization.qat.options import Learning
from hwsim.results.records import DataRecord, HashedFile, LearningRecord, Recipe
from hwsim.tasks.task import Task, TestSet

_TOOLS = ("amaranth", "cocotb", "numpy", "sacrebleu", "torch", "transformers")


def describe_tools() -> dict[str, str]:
    tools = {tool: version(tool) for tool in _TOOLS}
    return {"hwsim": __version__, "python": platform.python_version(), **tools}


def describe_data(data: TestSet) -> DataRecord:
    return DataRecord(name=data.name, sha256=data.sha256, caveat=data.caveat)


def describe_recipe(path: str | Path | None, learning: Learning | None, task: Task) -> Recipe:
    """`path` is that of the text to calibrate on. Refuses text that cannot be used."""
    calibration = HashedFile(
        name="built-in calibration text" if path is None else Path(path).name,
        sha256=fingerprint(task.calibration_lines(path)),
    )
    if learning is None:
        return Recipe(calibration=calibration, learning=None)
    settings = asdict(learning)
    for key in ("text", "targets"):
        settings[key] = [
            HashedFile(name=Path(file).name, sha256=fingerprint(read_lines(file)))
            for file in settings[key]
        ]
    return Recipe(calibration=calibration, learning=LearningRecord(**settings))
