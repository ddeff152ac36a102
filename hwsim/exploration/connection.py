"""The link to a Dask scheduler: sending tasks, waiting for them, and saying what went wrong."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
from distributed import Client, Future, KilledWorker

from hwsim import progress
from hwsim.errors import InputError

CONNECT_SECONDS = 10
_POLL_SECONDS = 0.05
_PATIENCE_SECONDS = 10
_RESUME = "finished work is kept, and the same command resumes"


class Connection:
    """Many threads may use it at once."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._bar = progress.bar("on the cluster", 0, "task")
        self._checked_at = time.monotonic()
        self._idle = False

    def send(self, name: str, content: bytes) -> Future:
        """Put `content` on the cluster, for as long as the future is held.

        Scattered data would die with its worker. The scheduler keeps a task, and runs it again.
        """
        quiet = {"distributed.admin.large-graph-warning-threshold": "1 PB"}
        with self._lock, dask.config.set(quiet):
            return self._submit(name, bytes, content)

    def start(self, name: str, priority: int, *arguments: Any) -> Future:
        """Have a worker call `worker.perform`."""

        # A nested function travels by value, so the scheduler need not import hwsim.
        def perform(*given: Any) -> Any:
            from hwsim.exploration import worker

            return worker.perform(*given)

        with self._lock:
            self._bar.total += 1
            return self._submit(name, perform, *arguments, priority=priority)

    def results(self, futures: Sequence[Future]) -> Iterator[tuple[int, Any]]:
        """Each future's index and result, as soon as it has one."""
        waiting = dict(enumerate(futures))
        while waiting:
            if self._stopped.wait(_POLL_SECONDS):
                raise CancelledError
            self._watch_workers()
            for index in [index for index, future in waiting.items() if future.done()]:
                result = self._result(waiting.pop(index))
                with self._lock:
                    self._bar.update()
                yield index, result

    def stop(self) -> None:
        """End every wait. Dask drops the tasks once their futures are let go."""
        self._stopped.set()
        self._bar.close()

    def _submit(self, name: str, *call: Any, priority: int = 0) -> Future:
        if self._stopped.is_set():
            raise CancelledError
        if self._client.status != "running":
            raise _lost()
        key = f"hwsim-{name}-{uuid.uuid4().hex}"
        return self._client.submit(*call, key=key, priority=priority)

    def _result(self, future: Future) -> Any:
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
            raise _lost() from error

    def _watch_workers(self) -> None:
        """Say so when nothing can happen, as while a batch system has the workers queued."""
        with self._lock:
            if time.monotonic() - self._checked_at < _PATIENCE_SECONDS:
                return
            self._checked_at = time.monotonic()
            if self._client.status != "running":
                raise _lost()
            try:
                idle = not self._client.nthreads()
            except OSError as error:
                raise _lost() from error
            if idle and not self._idle:
                progress.note("The scheduler has no worker: waiting for one to join")
            self._idle = idle


@contextmanager
def connect(scheduler: Any) -> Iterator[Client]:
    """`scheduler` is an address, a Dask cluster, or a `Client`, which is left open."""
    if isinstance(scheduler, Client):
        yield scheduler
        return
    if isinstance(scheduler, str) and not (scheduler := scheduler.strip()):
        # Dask would start a cluster of its own.
        raise InputError("the scheduler's address is empty: give one such as tcp://head:8786")
    with ExitStack() as stack:
        # Dask logs a traceback for each failure that is reported here in one line.
        log = logging.getLogger("distributed")
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.CRITICAL)
        try:
            client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"cannot reach a Dask scheduler at {scheduler} ({error}): "
                "give the address that it printed, such as tcp://head:8786"
            ) from error
        stack.callback(client.close)
        yield client


def _lost() -> InputError:
    return InputError(f"the scheduler has gone, or has cancelled the work: {_RESUME}")
