"""Keeps calibration statistics in the cache."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file

from hwsim.cache import cached_file
from hwsim.quantization.calibration.statistics import Statistics, Summary


def cached_statistics(key: str, gather: Callable[[], Statistics]) -> Statistics:
    """The result of `gather`, as it reads back. Its covariances stay in the file, which is open."""

    def write(path: Path) -> None:
        tensors = {
            f"{name}/{part}": tensor
            for name, summary in gather().items()
            for part, tensor in (vars(summary) | {"covariance": summary.covariance()}).items()
        }
        save_file(tensors, path)

    file = safe_open(cached_file("statistics", key, ".safetensors", write), "pt", backend="pread")
    parts: dict[str, dict[str, Any]] = defaultdict(dict)
    for label in file.keys():  # noqa: SIM118
        name, _, part = label.partition("/")
        read = partial(file.get_tensor, label)
        parts[name][part] = read if part == "covariance" else read()
    return {name: Summary(**summary) for name, summary in parts.items()}
