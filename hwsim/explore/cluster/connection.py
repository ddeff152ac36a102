"""The link to a Dask scheduler: sending tasks, waiting for them, and saying what went wrong."""

import logging
import threading
import time
import uuid
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from pkgutil import resolve_name
from typing import Any

import dask
from dask.task_spec import Task
from dask.utils import apply, format_bytes
from distributed import Client, Future, KilledWorker
from distributed.versions import VersionMismatchWarning, get_versions

from hwsim import progress
from hwsim.errors import InputError
from hwsim.explore.cluster import worker

CONNECT_SECONDS = 10
_POLL_SECONDS = 0.05
_CHECK_SECONDS = 2
_REMIND_SECONDS = 300
# A minute of checks that find a worker paused and none at work.
_MAX_STALLED_CHECKS = 30
_RESUME = "finished work is kept, and the same command resumes"
_LOST = f"the scheduler has gone, or has cancelled the work: {_RESUME}"


class Connection:
    """Many threads may use it at once."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._monitor = _Monitor(client)
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._bar = progress.bar("on the cluster", 0, "task")

    def send(self, name: str, content: bytes) -> Future:
        """Put `content` on the cluster, for as long as the future is held.

        Scattered data would die with its worker. The scheduler keeps a task, and runs it again.
        """
        quiet = {"distributed.admin.large-graph-warning-threshold": "1 PB"}
        with self._lock, dask.config.set(quiet):
            return self._submit(name, bytes, content)

    def start(self, name: str, priority: int, *arguments: Any) -> Future:
        """Have a worker call `worker.perform`."""
        # Only its name travels: the scheduler has no hwsim, and bytecode crashes another Python.
        perform = Task(None, resolve_name, f"{worker.__name__}:perform")
        with self._lock:
            self._bar.total += 1
            return self._submit(
                name, apply, perform, [worker.VERSIONS, *arguments], priority=priority
            )

    def results(self, futures: Sequence[Future]) -> Iterator[tuple[int, worker.Outcome]]:
        """Each future's index and result, as soon as it has one."""
        waiting = dict(enumerate(futures))
        while waiting:
            if self._stopped.wait(_POLL_SECONDS):
                raise CancelledError
            done = [index for index, future in waiting.items() if future.done()]
            # The workers' state may explain a failure better than its exception does.
            self._monitor.check(now=any(waiting[index].status == "error" for index in done))
            for index in done:
                result = _result(waiting.pop(index))
                with self._lock:
                    self._bar.update()
                    self._monitor.stalled_checks = 0
                yield index, result

    def stop(self) -> None:
        """End every wait. Dask drops the tasks once their futures are let go."""
        self._stopped.set()
        self._bar.close()

    def _submit(self, name: str, *call: Any, priority: int = 0) -> Future:
        if self._stopped.is_set():
            raise CancelledError
        if self._client.status != "running":
            raise InputError(_LOST)
        key = f"hwsim-{name}-{uuid.uuid4().hex}"
        return self._client.submit(*call, key=key, priority=priority)


class _Monitor:
    """Refuses processes that cannot share our pickles, and says why a run is waiting.

    Dask tells a client nothing when workers pause, restart or leave. These requests hold no pickle.
    """

    def __init__(self, client: Client) -> None:
        self.stalled_checks = 0
        self._client = client
        self._lock = threading.Lock()
        self._checked_at = time.monotonic()
        self._noted_at: dict[str, float] = {}
        self._workers: set[str] = set()
        try:
            _require_same_dask("the scheduler", self._ask("versions"))
            self._killed = self._killed_for_memory()
        except TimeoutError as error:
            raise InputError(_LOST) from error
        self.check(now=True)

    def check(self, now: bool) -> None:
        with self._lock:
            if not now and time.monotonic() - self._checked_at < _CHECK_SECONDS:
                return
            try:
                workers = self._ask("identity", n_workers=-1)["workers"]
                self._follow(set(workers))
                delays = self._delays(workers)
            except TimeoutError:
                delays = ["The scheduler or a new worker does not answer: waiting for it"]
            self._checked_at = time.monotonic()
            self._noted_at = {d: at for d, at in self._noted_at.items() if d in delays}
            for delay in delays:
                noted_at = self._noted_at.get(delay)
                if noted_at is None or self._checked_at - noted_at > _REMIND_SECONDS:
                    progress.note(delay)
                    self._noted_at[delay] = self._checked_at

    def _follow(self, workers: set[str]) -> None:
        """Report the workers that have gone, and check those that have come."""
        killed = self._killed_for_memory()
        for address in sorted(killed - self._killed):
            progress.note(f"The worker {address} passed its memory limit, and Dask restarts it")
        for address in sorted(self._workers - workers - killed):
            progress.note(f"The worker {address} has gone: its tasks will run again")
        joined = sorted(workers - self._workers)
        self._workers, self._killed = self._workers & workers, killed
        answers = self._ask("broadcast", msg={"op": "versions"}, workers=joined, on_error="ignore")
        for address, versions in answers.items():
            _require_same_dask(f"the worker {address}", versions)
        self._workers = workers

    def _delays(self, workers: dict[str, Any]) -> list[str]:
        paused = [
            f"{address} is paused near its memory limit of {format_bytes(state['memory_limit'])}"
            for address, state in workers.items()
            if state["status"] == "paused"
        ]
        counts = [state["metrics"].get("task_counts", {}) for state in workers.values()]
        if paused and not any(count.get("executing") or count.get("flight") for count in counts):
            self.stalled_checks += 1
        else:
            self.stalled_checks = 0
        # An idle worker frees no memory, and Dask may leave a task with it for ever.
        if self.stalled_checks > _MAX_STALLED_CHECKS:
            raise InputError(
                f"no task is running, and the worker {paused[0]}: "
                f"give each worker more memory; {_RESUME}"
            )
        if not workers:
            return ["The scheduler has no worker: waiting for one to join"]
        return [f"The worker {pause}" for pause in paused]

    def _killed_for_memory(self) -> set[str]:
        return {event["worker"] for _, event in self._ask("events", topic="worker-restart-memory")}

    def _ask(self, request: str, **arguments: Any) -> Any:
        # The client's own methods would wait for ever on a process that is frozen.
        if self._client.status != "running":
            raise InputError(_LOST)
        handler = getattr(self._client.scheduler, request)
        try:
            return self._client.sync(handler, callback_timeout=CONNECT_SECONDS, **arguments)
        except TimeoutError:
            raise
        except OSError as error:
            raise InputError(_LOST) from error


class _TimedClient(Client):
    def start(self, **options: Any) -> None:
        # Dask waits for ever on a port that accepts and says nothing, such as the dashboard's.
        try:
            super().start(callback_timeout=2 * CONNECT_SECONDS, **options)
        except BaseException:
            # Left half open, it would hold up Python's exit and print a traceback.
            self.close()
            raise


@contextmanager
def connect(scheduler: Any) -> Iterator[Connection]:
    """`scheduler` is an address, a Dask cluster, or a `Client`, which is left open."""
    if isinstance(scheduler, Client):
        yield Connection(scheduler)
        return
    if isinstance(scheduler, str):
        scheduler = scheduler.strip()
    if scheduler == "":
        # Dask would start a cluster of its own.
        raise InputError("the scheduler's address is empty: give one such as tcp://head:8786")
    with ExitStack() as stack:
        # Dask logs a traceback for each failure that is reported here in one line.
        log = logging.getLogger("distributed")
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.CRITICAL)
        try:
            with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
                client = _TimedClient(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"cannot reach a Dask scheduler at {scheduler} ({error}): give the address that "
                "it printed, such as tcp://head:8786; a tls:// address also needs the scheduler's "
                "certificate in Dask's settings (docs/cluster.md)"
            ) from error
        stack.callback(client.close)
        yield Connection(client)


def _require_same_dask(who: str, versions: dict[str, Any]) -> None:
    def essentials(packages: dict[str, str]) -> dict[str, str]:
        python = ".".join(packages["python"].split(".")[:2])
        return {"Python": python, "dask": packages["dask"], "distributed": packages["distributed"]}

    ours = get_versions()["packages"]
    worker.require_same_versions(who, essentials(versions["packages"]), essentials(ours))


def _result(future: Future) -> Any:
    try:
        return future.result()
    except KilledWorker as error:
        raise InputError(
            f"a task ended every worker that took it, last {error.last_worker.address}: "
            f"give each worker more memory or more time; {_RESUME}"
        ) from error
    except ImportError as error:
        raise InputError(
            f"a worker cannot run hwsim ({error}): install the same release on every node"
        ) from error
    except (CancelledError, OSError) as error:
        raise InputError(_LOST) from error
