"""Runs work on several threads, so that it can be watched and stopped."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait

from hwsim import parallel

_PROGRESS_SECONDS = 0.1


def in_threads(
    work: Callable[[int], Iterator[int]],
    threads: int,
    advance: Callable[[int], object] | None = None,
) -> None:
    """Run `work(n)` on each thread `n`. It often yields how many more items it has finished.

    `advance` is told of those on the calling thread. After Ctrl-C or a failure, each thread stops
    when it next yields. Inside `parallel.cores` each is a job, which begins when a core is free.
    """
    if parallel.is_active():
        list(parallel.map(lambda thread: _finish(work(thread), advance), range(threads)))
        return
    finished, stop = [0] * threads, threading.Event()

    def run(thread: int) -> None:
        for more in work(thread):
            finished[thread] += more
            if stop.is_set():
                return

    with ThreadPoolExecutor(threads, "hwsim") as pool:
        try:
            running, reported = {pool.submit(run, thread) for thread in range(threads)}, 0
            while running:
                ended, running = wait(running, _PROGRESS_SECONDS)
                for future in ended:
                    future.result()
                if advance and (more := sum(finished) - reported):
                    advance(more)
                    reported += more
        finally:
            stop.set()


def _finish(work: Iterator[int], advance: Callable[[int], object] | None) -> None:
    for more in work:
        if advance and more:
            advance(more)
