"""What runs on a Dask worker. It needs nothing of the client's but what a task brings."""

import pickle
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from hwsim import parallel
from hwsim.backends import Backend, open_backend
from hwsim.cache import cache_in, code_digest
from hwsim.design import Numerics
from hwsim.errors import InputError, MissingProgramError
from hwsim.explore.cluster import serialization
from hwsim.explore.provenance import describe_tools
from hwsim.explore.runner import Runner
from hwsim.ir.checkpoint import Checkpoint
from hwsim.tasks.task import Run, Task

# Hundreds of megabytes, which only a machine that quantizes has a use for.
_WORKER_ONLY = "statistics"
# The client keeps these, and they would fill a node's scratch disk.
_CLIENT_ONLY = "checkpoints"
# Tasks share the model, and PyTorch's global seed. A worker with several threads takes turns.
_ONE_TASK = threading.Lock()


class Outcome(NamedTuple):
    """A task's result, and the files of the cache that it used, by their paths within it."""

    value: Any
    entries: dict[str, bytes]


@dataclass(frozen=True)
class CheckpointRef:
    """Stands among a task's arguments for a checkpoint, which travels once for all its tasks."""

    index: int


# What a worker must share with the client, if its results are to stand for the client's. It is read
# at import, since a worker goes on running the code that it has loaded after the files change.
VERSIONS = {
    **describe_tools(),
    **{tool: version(tool) for tool in ("sentencepiece", "tokenizers")},
    "python": f"{sys.version_info.major}.{sys.version_info.minor}",
    "hwsim code": code_digest()[:12],
}


def require_same_versions(who: str, theirs: dict[str, str], ours: dict[str, str]) -> None:
    for name, number in theirs.items():
        if ours.get(name) != number:
            raise InputError(
                f"{who} has {name} {number}, and this machine has {ours.get(name)}: "
                "install the same everywhere, and start it again"
            )


def perform(wanted: dict[str, str], task: bytes, packed: bytes, *checkpoints: bytes) -> Outcome:
    """Nothing is unpickled until the versions are known to be the `wanted` ones."""
    # A run without a cluster imports this module too, and may have no Dask.
    from distributed import get_worker

    worker = get_worker()
    who = f"the worker {worker.address}"
    require_same_versions(who, VERSIONS, wanted)
    try:
        with _ONE_TASK, parallel.cores():
            return _perform(Path(worker.local_directory, "hwsim"), task, packed, checkpoints)
    except MissingProgramError as error:
        raise MissingProgramError(f"on {who}, {error}") from error
    except OSError as error:
        raise InputError(f"{who} failed with {error}: check its --local-directory") from error


def _perform(folder: Path, task: bytes, packed: bytes, checkpoints: Sequence[bytes]) -> Outcome:
    function, arguments, return_entries = pickle.loads(task)
    arguments = [
        _checkpoint(checkpoints[given.index]) if isinstance(given, CheckpointRef) else given
        for given in arguments
    ]
    with cache_in(folder) as used:
        value = function(_unpack(packed, folder / "texts"), *arguments)
    entries = {}
    for path in used:
        if return_entries and path.parent.name != _WORKER_ONLY:
            entries[path.relative_to(folder).as_posix()] = path.read_bytes()
            if path.parent.name == _CLIENT_ONLY:
                path.unlink()
    return Outcome(value, entries)


def quantize(runner: Runner, numerics: Numerics) -> None:
    """The checkpoint goes back as a file of the cache."""
    runner.quantize(numerics)


def float_shard(runner: Runner, task: Task, batch: Any) -> list[Any]:
    return task.run_float_batch(runner.model, batch)


def integer_shard(_: Runner, task: Task, sources: Sequence[Any], checkpoint: Checkpoint) -> Run:
    return task.run(checkpoint, sources, _backend(checkpoint))


_unpack = lru_cache(maxsize=1)(serialization.unpack)


@lru_cache(maxsize=1)
def _checkpoint(pickled: bytes) -> Checkpoint:
    checkpoint: Checkpoint = pickle.loads(pickled)
    return checkpoint


@lru_cache(maxsize=1)
def _backend(checkpoint: Checkpoint) -> Backend:
    return open_backend(checkpoint)
