"""Processes that draw beside this one. matplotlib is pure Python, so threads would take turns."""

import gc
import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import IO, Any, TypeVar

from hwsim.errors import CrashError

Result = TypeVar("Result")

_COMMAND = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]


def shared_out(
    work: Callable[[str], Result], names: Sequence[str], helpers: int
) -> Iterator[tuple[str, Result]]:
    """`work(name)` for each name, in any order. Whichever process is free takes the next."""
    left, done = deque(names), deque[tuple[str, Result]]()
    busy: set[subprocess.Popen[bytes]] = set()

    def direct(helper: subprocess.Popen[bytes]) -> None:
        assert helper.stdin and helper.stdout and helper.stderr
        try:
            _ask(work, helper.stdin, helper.stdout)
            busy.add(helper)
            for name in _taken(left):
                done.append((name, _ask(name, helper.stdin, helper.stdout)))
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            if helper in busy or left:
                cause = helper.stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise CrashError(
                    f"a process that draws figures ended ({cause or 'it was killed'}): "
                    "run hwsim report on the folder"
                ) from error

    with ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(max(helpers, 1)))
        started = [_start(stack) for _ in range(helpers)]
        directors = [threads.submit(direct, helper) for helper in started]
        for name in _taken(left):
            yield name, work(name)
            yield from _taken(done)
        for helper, director in zip(started, directors, strict=True):
            if helper not in busy:
                helper.kill()  # It is still starting, and nothing is left for it.
            director.result()
        yield from done


def serve() -> None:
    """A helper's life. It is sent the work, and then one name after another."""
    gc.disable()
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    work, answer = pickle.load(requests), None
    while True:
        pickle.dump(answer, answers)
        answers.flush()
        answer = work(pickle.load(requests))


def _start(stack: ExitStack) -> subprocess.Popen[bytes]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    pipe = subprocess.PIPE
    helper = subprocess.Popen(_COMMAND, stdin=pipe, stdout=pipe, stderr=pipe, env=environment)
    stack.callback(_end, helper)
    return helper


def _end(helper: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), helper:
        helper.kill()


def _ask(request: Any, requests: IO[bytes], answers: IO[bytes]) -> Any:
    pickle.dump(request, requests)
    requests.flush()
    return pickle.load(answers)


def _taken(queue: deque[Result]) -> Iterator[Result]:
    """Several threads may take from one queue."""
    with suppress(IndexError):
        while True:
            yield queue.popleft()
