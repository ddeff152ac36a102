"""A runner whose heavy work is done by Dask workers. docs/cluster.md describes its use.

The cache on this machine stays the one store. Work that it holds is never sent, and whatever a
worker finishes is put into it, under the key that a local run would use.
"""

import operator
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from hwsim.cache import NotCachedError, add_to_cache, cached_json, fingerprint, reading_only
from hwsim.design import Design, Numerics
from hwsim.errors import require_extra
from hwsim.explore.cluster import serialization, worker
from hwsim.explore.rtl_check import CheckedVerilog
from hwsim.explore.runner import Item, Result, Runner
from hwsim.ir.checkpoint import Checkpoint
from hwsim.models.loading import Model
from hwsim.quantization.qat.options import Learning
from hwsim.results.records import DiagnosticsRecord
from hwsim.tasks.task import Run, Task

if TYPE_CHECKING:
    from distributed import Future

    from hwsim.explore.cluster.connection import Connection

# Each may hold a checkpoint in this process.
_MAX_JOBS = 32


@contextmanager
def open_runner(
    scheduler: Any,
    model: Model,
    *,
    calibration: str | Path | None = None,
    learning: Learning | None = None,
) -> Iterator[Runner]:
    """A runner on this machine if `scheduler` is None, or else on that Dask scheduler's workers."""
    local = Runner(model, calibration, learning)
    if scheduler is None:
        yield local
        return
    require_extra("distributed", "cluster")
    from hwsim.explore.cluster.connection import connect

    with connect(scheduler) as connection, closing(ClusterRunner(connection, local)) as runner:
        yield runner


class ClusterRunner(Runner):
    def __init__(self, connection: "Connection", local: Runner) -> None:
        super().__init__(local.model, local.calibration, local.learning)
        self._local = local
        self._connection = connection
        self._pools: list[ThreadPoolExecutor] = []
        self._ranks = count(1)
        self._job = threading.local()
        self._sending = threading.Lock()
        self._task_locks: dict[str, threading.Lock] = {}
        self._sent: WeakKeyDictionary[Runner | Checkpoint, Future] = WeakKeyDictionary()

    def close(self) -> None:
        """Give up what is unfinished. No job writes anything afterwards."""
        self._connection.stop()
        for pool in self._pools:
            pool.shutdown(cancel_futures=True)
        self._sent.clear()

    @property
    def has_room(self) -> bool:
        return True

    def map(self, job: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        def ranked(rank: int, item: Item) -> Result:
            self._job.rank = rank
            return job(item)

        pool = ThreadPoolExecutor(_MAX_JOBS, "hwsim-job")
        self._pools.append(pool)
        # The tasks of earlier jobs go first, so that points finish one by one and free memory.
        jobs = [pool.submit(ranked, self._rank or next(self._ranks), item) for item in items]
        pool.shutdown(wait=False)
        # A job is let go once it is read, and its result with it.
        return (jobs.pop(0).result() for _ in range(len(jobs)))

    def together(self, *steps: Callable[[], Any]) -> list[Any]:
        return list(self.map(operator.call, steps))

    def in_turn(self, *steps: Callable[[], Any]) -> list[Any]:
        """The workers share no cache, so waiting would gain nothing."""
        return self.together(*steps)

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        value: Result = self._run(function, arguments).value
        return value

    def quantize(self, numerics: Numerics) -> Checkpoint:
        self._cached(worker.quantize, numerics)
        return self._local.quantize(numerics)

    def run_float(self, task: Task, sources: Sequence[Any]) -> Run:
        # Float sums depend on the batch, so a shard is one of a local run's batches.
        remote = partial(self._shards, worker.float_shard, task, self.model.digest)
        return task.run_float(self.model, sources, remote)

    def divergence(self, checkpoint: Checkpoint, sources: Sequence[Any]) -> float:
        return self._cached(Runner.divergence, checkpoint, sources)

    def diagnose(self, checkpoint: Checkpoint, sources: Sequence[Any]) -> DiagnosticsRecord:
        return self._cached(Runner.diagnose, checkpoint, sources)

    def check_rtl(self, checkpoint: Checkpoint, design: Design) -> CheckedVerilog:
        return self._cached(Runner.check_rtl, checkpoint, design)

    def _runs(self, task: Task, checkpoint: Checkpoint, sources: Sequence[Any]) -> list[Run]:
        size = task.examples_per_shard
        shards = [sources[start : start + size] for start in range(0, len(sources), size)]
        return self._shards(worker.integer_shard, task, checkpoint.digest, shards, checkpoint)

    def _cached(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call a function whose heavy work is all cached: here if it is, or else on a worker."""
        key = fingerprint(function.__name__, *(getattr(a, "digest", repr(a)) for a in arguments))
        # Points that differ only in their machine want the same work, and one does it for all.
        with self._task_locks.setdefault(key, threading.Lock()):
            with suppress(NotCachedError), reading_only():
                return function(self._local, *arguments)
            outcome = self._run(function, arguments, return_entries=True)
            for name, content in outcome.entries.items():
                add_to_cache(name, content)
        value: Result = outcome.value
        return value

    def _shards(
        self, function: Callable[..., Any], task: Task, digest: str, shards: list[Any], *more: Any
    ) -> list[Any]:
        """The outputs for each shard of the model with this `digest`, kept as it arrives."""
        keys = (fingerprint(digest, shard, repr(task)) for shard in shards)
        entries = [partial(cached_json, "shards", key) for key in keys]
        done = {}
        for index, entry in enumerate(entries):
            with suppress(NotCachedError), reading_only():
                done[index] = entry(list)
        missing = [index for index in range(len(shards)) if index not in done]
        futures = [self._start(function, (task, shards[index], *more)) for index in missing]
        for position, outcome in self._connection.results(futures):
            index = missing[position]
            done[index] = entries[index](partial(list, outcome.value))
        return [done[index] for index in range(len(shards))]

    def _run(
        self, function: Callable[..., Any], arguments: Sequence[Any], return_entries: bool = False
    ) -> worker.Outcome:
        [(_, outcome)] = self._connection.results(
            [self._start(function, arguments, return_entries)]
        )
        return outcome

    def _start(
        self, function: Callable[..., Any], arguments: Sequence[Any], return_entries: bool = False
    ) -> "Future":
        checkpoints = [a for a in arguments if isinstance(a, Checkpoint)]
        arguments = [
            worker.CheckpointRef(checkpoints.index(a)) if isinstance(a, Checkpoint) else a
            for a in arguments
        ]
        task = pickle.dumps((function, arguments, return_entries))
        shared = [self._send(self._local), *map(self._send, checkpoints)]
        return self._connection.start(function.__name__, -self._rank, task, *shared)

    def _send(self, content: Runner | Checkpoint) -> "Future":
        """It travels once, and stays on the cluster for as long as it is in use here."""
        with self._sending:
            if content not in self._sent:
                self._sent[content] = (
                    self._connection.send("model", serialization.pack(content))
                    if isinstance(content, Runner)
                    else self._connection.send("checkpoint", pickle.dumps(content))
                )
            return self._sent[content]

    @property
    def _rank(self) -> int:
        """That of the outermost job which this thread works for, or 0."""
        return getattr(self._job, "rank", 0)
