"""What to learn, from which text, and where."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from pathlib import Path

from hwsim.errors import InputError
from hwsim.files.corpus import read_lines, read_parallel


@dataclass(frozen=True, kw_only=True)
class Learning:
    """Learn the quantizers' bounds by distillation from the float model.

    `text` is files to learn from, in place of the calibration text and of the same kind.
    `fine_tune` moves the weights too. For fine-tuning a translation model, `targets` may hold a
    translation of each `text` file.
    """

    steps: int = 100
    seed: int = 0
    device: str = "cpu"
    fine_tune: bool = False
    text: tuple[str | Path, ...] = ()
    targets: tuple[str | Path, ...] = ()

    def __post_init__(self) -> None:
        for key in ("text", "targets"):
            object.__setattr__(self, key, _paths(key, getattr(self, key)))
        for key in ("steps", "seed"):
            value = getattr(self, key)
            if not isinstance(value, Integral):
                raise InputError(f"{key} cannot be {value!r}: give a whole number")
            object.__setattr__(self, key, int(value))
        object.__setattr__(self, "device", str(self.device))  # It may be a torch.device.
        if self.steps < 1:
            raise InputError(f"cannot learn in {self.steps} steps: give at least 1")
        if self.targets and not self.fine_tune:
            raise InputError("translations are used only to fine-tune: add --fine-tune")
        if self.targets and len(self.targets) != len(self.text):
            raise InputError("give one --learn-targets file for each --learn-text file")
        if self.text and not self.pairs():
            raise InputError("the text to learn from is empty: give one sentence a line")
        if self.device != "cpu":
            _check_device(self.device)

    @property
    def suffix(self) -> str:
        """What it adds to the name of a point."""
        return "-finetuned" if self.fine_tune else "-learned"

    def pairs(self) -> list[tuple[str, str | None]]:
        """Each sentence of `text`, with its translation where `targets` gives one."""
        if not self.targets:
            return [(line, None) for path in self.text for line in read_lines(path) if line.strip()]
        files = (read_parallel(paths) for paths in zip(self.text, self.targets, strict=True))
        pairs = (pair for sides in files for pair in zip(*sides, strict=True))
        return [(source, target) for source, target in pairs if source.strip() and target.strip()]


def _paths(key: str, given: object) -> tuple[object, ...]:
    paths = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    for path in paths:
        if not isinstance(path, str | PathLike):
            kind = type(path).__name__
            raise InputError(f"{key} cannot be of type {kind}: give a path, or a list of paths")
    return paths


def _check_device(device: str) -> None:
    import torch

    kind, _, index = device.partition(":")
    if kind != "cuda" or (index and not index.isdecimal()):
        raise InputError(f"{device!r} is not a device: give cpu, cuda or cuda:N")
    if int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"PyTorch finds no GPU at {device}: use --device cpu, or its CUDA build")
