"""What runs on a Dask worker. It needs nothing of the client's but what a task brings."""

import pickle
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from distributed import get_worker

from hwsim.backends import Backend, open_backend
from hwsim.cache import cache_in, code_digest
from hwsim.checkpoint import Checkpoint
from hwsim.cost.workload import decoded_in
from hwsim.design import Numerics
from hwsim.errors import InputError, MissingProgramError
from hwsim.exploration import packing
from hwsim.exploration.provenance import describe_tools
from hwsim.exploration.runner import Runner
from hwsim.models.baseline import decode_float
from hwsim.translation import translate

# Hundreds of megabytes, which only a machine that quantizes has a use for.
_KEPT_HERE = "statistics"
# The client keeps these, and they would fill a node's scratch disk.
_NOT_KEPT_HERE = "checkpoints"
# Tasks share the model, and PyTorch's global seed. A worker with several threads takes turns.
_ONE_TASK = threading.Lock()


class Outcome(NamedTuple):
    """A task's result, and the files of the cache that it used, by their paths within it."""

    value: Any
    entries: dict[str, bytes]


@dataclass(frozen=True)
class Enclosed:
    """Stands among a task's arguments for a checkpoint, which travels once for all its tasks."""

    index: int


def versions() -> dict[str, str]:
    """What a worker must share with the client, if its results are to stand for the client's."""
    # A build's label, as in 2.13.0+cpu, may differ.
    tools = {tool: version.partition("+")[0] for tool, version in describe_tools().items()}
    del tools["python"]
    return {**tools, "hwsim's code": code_digest()[:12]}


def perform(wanted: dict[str, str], task: bytes, packed: bytes, *checkpoints: bytes) -> Outcome:
    with _ONE_TASK:
        return _perform(wanted, task, packed, *checkpoints)


def _perform(wanted: dict[str, str], task: bytes, packed: bytes, *checkpoints: bytes) -> Outcome:
    worker = get_worker()
    for tool, version in versions().items():
        if wanted.get(tool) != version:
            raise InputError(
                f"the worker {worker.address} has {tool} {version}, and this machine has "
                f"{wanted.get(tool)}: install the same versions everywhere"
            )
    function, arguments, return_entries = pickle.loads(task)
    arguments = [
        _checkpoint(checkpoints[given.index]) if isinstance(given, Enclosed) else given
        for given in arguments
    ]
    folder = Path(worker.local_directory, "hwsim")
    try:
        with cache_in(folder) as used:
            value = function(_unpack(packed, folder / "texts"), *arguments)
        returned = [path for path in used if return_entries and path.parent.name != _KEPT_HERE]
        entries = {path.relative_to(folder).as_posix(): path.read_bytes() for path in returned}
    except MissingProgramError as error:
        raise MissingProgramError(f"on the worker {worker.address}, {error}") from error
    except OSError as error:
        raise InputError(
            f"the worker {worker.address} failed with {error}: check its --local-directory"
        ) from error
    for path in returned:
        if path.parent.name == _NOT_KEPT_HERE:
            path.unlink(missing_ok=True)
    return Outcome(value, entries)


def quantize(runner: Runner, numerics: Numerics) -> None:
    """The checkpoint goes back as a file of the cache."""
    runner.quantize(numerics)


def float_shard(runner: Runner, sources: list[list[int]], beam: int) -> list[list[int]]:
    return decode_float(runner.model, sources, beam)


def integer_shard(
    _: Runner, sentences: Sequence[str], beam: int, checkpoint: Checkpoint
) -> list[Any]:
    """For each sentence: its translation, its steps, and whether it was cut off."""
    result = translate(checkpoint, sentences, backend=_backend(checkpoint), beam=beam)
    capped = (output.capped for output in result.outputs)
    return list(zip(result.translations, decoded_in(result), capped, strict=True))


_unpack = lru_cache(maxsize=1)(packing.unpack)


@lru_cache(maxsize=1)
def _checkpoint(pickled: bytes) -> Checkpoint:
    checkpoint: Checkpoint = pickle.loads(pickled)
    return checkpoint


@lru_cache(maxsize=1)
def _backend(checkpoint: Checkpoint) -> Backend:
    # Other workers may share the node, so OMP_NUM_THREADS governs this as it does PyTorch.
    return open_backend(checkpoint, threads=torch.get_num_threads())
