import signal
import threading
import time
import weakref
from contextvars import ContextVar

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from hwsim import InputError, parallel
from hwsim.cache import cached_json

# How long a test waits for what should come at once.
PATIENCE = 120


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_nested_jobs_keep_their_order_and_the_limit(threads):
    lock, running, most = threading.Lock(), 0, 0

    def leaf(number):
        nonlocal running, most
        with lock:
            running += 1
            most = max(most, running)
        time.sleep(0.001 * (number % 3))
        with lock:
            running -= 1
        return number

    def branch(start):
        return list(parallel.map(leaf, range(start, start + 10)))

    with parallel.cores(threads):
        found = list(parallel.map(branch, range(0, 60, 10)))
    assert [number for numbers in found for number in numbers] == list(range(60))
    assert most <= threads


def test_a_result_is_freed_while_the_other_core_has_one_long_job():
    finish = threading.Event()
    with parallel.cores(2):
        long_job = parallel.start(lambda: finish.wait(PATIENCE))
        results = [weakref.ref(result) for result in parallel.map(torch.ones, range(5))]
        kept = [result for result in results if result() is not None]
        finish.set()
        long_job.result()
    assert (len(results), kept) == (5, [])


def test_the_jobs_of_a_job_get_every_core():
    together = threading.Barrier(3, timeout=PATIENCE)

    def branch(_):
        return sorted(parallel.map(lambda _: together.wait(), range(3)))

    with parallel.cores(3):
        assert list(parallel.map(branch, range(3), ahead=1)) == [[0, 1, 2]] * 3


def test_no_more_than_so_many_jobs_are_ahead_of_their_reader():
    begun = []
    with parallel.cores(4):
        for number, _ in enumerate(parallel.map(begun.append, range(8), ahead=2)):
            time.sleep(0.002)
            assert len(begun) <= number + 2


def test_a_job_sees_its_caller_s_context_and_has_one_thread():
    variable, together = ContextVar("variable"), threading.Barrier(2, timeout=PATIENCE)
    variable.set("the caller's")

    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def job(_):
        together.wait()
        return variable.get(), torch.get_num_threads(), blas_threads()

    with parallel.torch_threads(2), threadpool_limits(2, "blas"):
        with parallel.cores(2):
            assert list(parallel.map(job, range(2))) == [("the caller's", 1, {1})] * 2
        assert (torch.get_num_threads(), blas_threads()) == (2, {2})


def test_a_job_that_waits_for_the_cache_gives_up_its_core(tmp_path, monkeypatch):
    monkeypatch.setenv("HWSIM_CACHE", str(tmp_path))
    third_ran = threading.Event()

    def entry():
        return cached_json("test", "key", lambda: third_ran.wait(PATIENCE))

    with parallel.cores(2):
        found = list(parallel.map(lambda job: job(), [entry, entry, third_ran.set]))
    assert found == [True, True, None]


@pytest.fixture
def ctrl_c_interrupts():
    """A test run that was started in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("failure", [InputError, KeyboardInterrupt])
def test_a_failure_or_ctrl_c_ends_the_other_jobs(failure, ctrl_c_interrupts):
    began, ended = threading.Event(), []

    def endless():
        try:
            began.set()
            for _ in range(1000 * PATIENCE):
                time.sleep(0.001)
            ended.append("by itself")
        finally:
            ended.append("cleaned up")

    def failing():
        began.wait(PATIENCE)
        if failure is KeyboardInterrupt:
            signal.raise_signal(signal.SIGINT)
        raise InputError("bad")

    with pytest.raises(failure), parallel.cores(2):
        others = [parallel.start(endless), parallel.start(lambda: ended.append("a later job"))]
        failing()
        others[0].result()
    assert ended == ["cleaned up"]


def test_a_job_s_failure_comes_in_its_turn():
    with parallel.cores(3):
        results = parallel.map(lambda number: 6 // number, [3, 0, 2])
        assert next(results) == 2
        with pytest.raises(ZeroDivisionError):
            next(results)


def test_the_threads_follow_the_argument_and_then_the_environment(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3,2")
    assert parallel.threads() == 3
    with parallel.cores(2), parallel.cores(7):
        assert parallel.threads() == 2
    with pytest.raises(InputError, match="give 1 or more"), parallel.cores(0):
        pass


def test_a_job_that_is_ended_while_it_waits_for_a_lock_leaves_it_free():
    lock, one_holds, one_waits = threading.Lock(), threading.Event(), threading.Event()

    def endless():
        with parallel.holding(lock):
            one_holds.set()
            for _ in range(1000 * PATIENCE):
                time.sleep(0.001)

    with parallel.cores(3):
        parallel.start(endless)
        assert one_holds.wait(PATIENCE)
        parallel.start(endless)
        parallel.start(one_waits.set)  # It gets the core of the job that waits.
        assert one_waits.wait(PATIENCE)
    assert not lock.locked()
