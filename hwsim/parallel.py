"""Keeps the cores busy with jobs of one thread each.

    with parallel.cores():
        results = list(parallel.map(job, items))

Inside `cores`, PyTorch and BLAS never split an operation. So no float sum depends on the number of
threads, and no thread spins while it waits for another. A job may start jobs of its own.
"""

import ctypes
import heapq
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cached_property, partial
from itertools import count, islice
from queue import SimpleQueue
from typing import Any, Generic, NamedTuple, TypeVar

from threadpoolctl import threadpool_limits

from hwsim.errors import InputError
from hwsim.memory import release_memory

Item = TypeVar("Item")
Result = TypeVar("Result")

# A job that comes back from NumPy or PyTorch waits this long for one that is running Python. The
# usual 5 ms is ten times as long as most of their operations.
_SWITCH_SECONDS = 2e-4


class _Stopped(BaseException):
    """Ends a job whose result is no longer wanted, as Ctrl-C ends the main thread."""


class Job(Generic[Result]):
    """Work that an idle core may take. Only the thread that started it may ask for its result."""

    def __init__(self, work: Callable[[], Result], pool: "_Pool | None", rank: tuple[int, ...]):
        self._work: Callable[[], Result] | None = work
        self._pool, self._context = pool, copy_context()
        self._value: Result
        self._error: BaseException | None = None
        self.rank = rank
        self.is_taken = self.is_done = False

    def result(self) -> Result:
        """Do the work here, unless another thread has begun it."""
        if not self.is_done and (self._pool is None or self._pool.take_or_await(self)):
            self.run()
            self.is_done = True
        if self._error:
            raise self._error
        return self._value

    def cancel(self) -> None:
        """Drop the work, unless it has begun."""
        self.is_taken = True

    def run(self) -> None:
        work, self._work = self._work, None
        assert work
        if self._pool:
            self._context.run(_place.set, _Place(self._pool, self.rank))
        try:
            self._value = self._context.run(work)
        except BaseException as error:
            self._error = error


class _Pool:
    """Gives each free core to the earliest job. A job's own jobs come before its later siblings.

    A thread that goes on after a wait never asks for a core, so locks cannot cause a deadlock.
    """

    def __init__(self, threads: int) -> None:
        self.threads, self.numbers = threads, count()
        self._lock = threading.Lock()
        self._free = threads - 1
        # A job leaves `_queued` when it is taken, or its result would stay until a core came free.
        self._ranks: list[tuple[int, ...]] = []
        self._queued: dict[tuple[int, ...], Job[Any]] = {}
        self._wakers: dict[Job[Any], SimpleQueue[None]] = {}
        self._workers: set[threading.Thread] = set()
        self._is_stopped = False

    def add(self, job: Job[Any]) -> None:
        with self._lock:
            if self.threads > 1:
                heapq.heappush(self._ranks, job.rank)
                self._queued[job.rank] = job
                self._dispatch()

    def take_or_await(self, job: Job[Any]) -> bool:
        """Whether the caller is to run `job`. If not, another job has its core until that ends."""
        waker: SimpleQueue[None] = SimpleQueue()
        with self._lock:
            if self._is_stopped:
                raise _Stopped
            if not job.is_taken:
                job.is_taken = True
                self._queued.pop(job.rank, None)
                return True
            if job.is_done:
                return False
            self._wakers[job] = waker
            self._free += 1
            self._dispatch()
        waker.get()
        if self._is_stopped:
            raise _Stopped
        return False

    def lend(self, cores: int) -> None:
        with self._lock:
            self._free += cores
            self._dispatch()

    def stop(self) -> None:
        """End the jobs that are left, and wait until they have cleaned up."""
        with self._lock:
            self._is_stopped, workers = True, list(self._workers)
            for worker in workers:
                thread = ctypes.c_ulong(worker.ident or 0)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_Stopped))
            for waker in self._wakers.values():
                waker.put(None)
        for worker in workers:
            worker.join()

    def _dispatch(self) -> None:
        while job := self._next():
            worker = threading.Thread(target=self._work, args=([job],), name="hwsim", daemon=True)
            worker.start()
            self._workers.add(worker)

    def _next(self) -> Job[Any] | None:
        while self._ranks and self._free > 0 and not self._is_stopped:
            job = self._queued.pop(heapq.heappop(self._ranks), None)
            if job and not job.is_taken:
                job.is_taken = True
                self._free -= 1
                return job
        return None

    def _work(self, first: list[Job[Any]]) -> None:
        """The first job comes in a list, so that the thread does not keep its result alive."""
        with suppress(_Stopped):
            _set_torch_threads(1)
            job: Job[Any] | None = first.pop()
            while job:
                job.run()
                job = self._finish(job)

    def _finish(self, job: Job[Any]) -> Job[Any] | None:
        """The core goes to the thread that waits for `job`, or else to the job that is returned."""
        with self._lock:
            job.is_done = True
            if waker := self._wakers.pop(job, None):
                waker.put(None)
            else:
                self._free += 1
            if not (following := self._next()):
                self._workers.discard(threading.current_thread())
            return following


class _ProcessSettings:
    """They hold while any thread is inside `cores`, and the last to leave puts them back."""

    def __init__(self) -> None:
        self._lock, self._users, self._restore = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._restore.enter_context(threadpool_limits(1, user_api="blas"))
                self._restore.callback(sys.setswitchinterval, sys.getswitchinterval())
                sys.setswitchinterval(_SWITCH_SECONDS)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._restore.close()


_process_settings = _ProcessSettings()
_large_step = threading.Lock()


class _Place(NamedTuple):
    pool: _Pool
    rank: tuple[int, ...]


_place: ContextVar[_Place | None] = ContextVar("place", default=None)


class shared_property(cached_property[Result]):
    """A cached property that one thread computes, while any others wait and need no core."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        known, name = vars(instance), self.attrname or ""
        with holding(known.setdefault(f"{name} lock", threading.Lock())):
            if name not in known:
                known[name] = self.func(instance)
        return known[name]


def is_active() -> bool:
    """Whether this thread is inside `cores`."""
    return _place.get() is not None


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_threads(threads: int | None) -> None:
    if threads is not None and threads < 1:
        raise InputError(f"{threads} threads cannot do any work: give 1 or more")


def threads() -> int:
    """Those of `cores`. Outside it, `$OMP_NUM_THREADS`, or else one for each core."""
    if place := _place.get():
        return place.pool.threads
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(asked) if asked.isdecimal() and int(asked) > 0 else usable_cores()


@contextmanager
def cores(number: int | None = None) -> Iterator[None]:
    """Let jobs run on this many threads meanwhile. Inside another `cores`, it changes nothing.

    Import PyTorch first if the jobs use it. The process's settings are put back afterwards.
    """
    check_threads(number)
    if _place.get():
        yield
        return
    pool = _Pool(number or threads())
    with ExitStack() as restore:
        restore.callback(_place.reset, _place.set(_Place(pool, ())))
        restore.enter_context(_process_settings)
        restore.enter_context(torch_threads(1))
        restore.callback(pool.stop)
        yield


def start(work: Callable[[], Result]) -> Job[Result]:
    """Outside `cores`, or with one thread, the work waits until its result is asked for."""
    if not (place := _place.get()):
        return Job(work, None, ())
    job = Job(work, place.pool, (*place.rank, next(place.pool.numbers)))
    place.pool.add(job)
    return job


def map(
    job: Callable[[Item], Result], items: Iterable[Item], ahead: int | None = None
) -> Iterator[Result]:
    """`job(item)` for each item, in order. They begin at once, at most `ahead` of their reader.

    `torch.no_grad` holds for one thread only, so a job that needs it must set it itself.
    """
    remaining = (start(partial(job, item)) for item in items)
    return _results(deque(islice(remaining, ahead)), remaining)


def _results(pending: deque[Job[Result]], remaining: Iterator[Job[Result]]) -> Iterator[Result]:
    try:
        while pending:
            yield pending.popleft().result()
            pending.extend(islice(remaining, 1))
    finally:
        for unwanted in pending:
            unwanted.cancel()


@contextmanager
def waiting() -> Iterator[None]:
    """This thread needs no core meanwhile, so another job may have it."""
    if not (place := _place.get()):
        yield
        return
    place.pool.lend(1)
    try:
        yield
    finally:
        place.pool.lend(-1)


@contextmanager
def holding(lock: "threading.Lock") -> Iterator[None]:
    """Hold `lock` meanwhile. While another thread has it, this one needs no core."""
    with ExitStack() as wait:
        if lock.locked():
            wait.enter_context(waiting())
        # A job that is stopped meanwhile learns so as it gets the lock. Only `with` frees it then.
        with lock:
            wait.close()
            yield


@contextmanager
def large_step() -> Iterator[None]:
    """Steps that each make a wide copy of the model take turns. One must not start another."""
    with holding(_large_step):
        yield
        release_memory()


@contextmanager
def torch_threads(number: int) -> Iterator[None]:
    """Let PyTorch split this thread's operations meanwhile, for work that cannot be made jobs."""
    before = _set_torch_threads(number)
    try:
        yield
    finally:
        if before:
            _set_torch_threads(before)


def _set_torch_threads(number: int) -> int | None:
    """Returns the number before. Work that does without PyTorch does not wait for its import."""
    if not (torch := sys.modules.get("torch")):
        return None
    before: int = torch.get_num_threads()
    if before != number:
        torch.set_num_threads(number)
    return before
