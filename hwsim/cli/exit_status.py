"""How a command ends: its exit status and, after a failure, one line that says why."""

import ctypes
import errno
import os
import select
import signal
import sys
import traceback

from hwsim.errors import AcceleratorError, CrashError, InputError, MissingProgramError

DONE, MISMATCH, BAD_INPUT, MISSING_PROGRAM, CRASH = range(5)
INTERRUPTED, BROKEN_PIPE = 128 + signal.SIGINT, 128 + signal.SIGPIPE

_STATUS_OF = {
    AcceleratorError: MISMATCH,
    InputError: BAD_INPUT,
    MissingProgramError: MISSING_PROGRAM,
    CrashError: CRASH,
}
# How PyTorch, the system, the loader, Python's threads and WebAssembly each say it.
_OUT_OF_MEMORY = (
    "can't allocate memory",
    "Cannot allocate memory",
    "failed to map segment",
    "can't start new thread",
    "mmap failed",
)


def report_failure(error: BaseException) -> int:
    """Tell the user of `error`, and return its exit status."""
    for error_type, status in _STATUS_OF.items():
        if isinstance(error, error_type):
            return _fail(str(error), status)
    if isinstance(error, KeyboardInterrupt):
        return _fail("interrupted", INTERRUPTED)
    if isinstance(error, BrokenPipeError) and _reader_has_gone():
        # As after `| head`. Python would fail again flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    if isinstance(error, MemoryError) or any(sign in str(error) for sign in _OUT_OF_MEMORY):
        return _fail("out of memory: allow more, or try a smaller model, array or batch", CRASH)
    if isinstance(error, OSError) and error.strerror and error.errno != errno.EPIPE:
        place = f"{error.filename}: " if error.filename else ""
        return _fail(f"{place}{error.strerror}: check the path, its rights and the disk", BAD_INPUT)
    traceback.print_exception(error)
    return _fail(f"crashed with {type(error).__name__}: please report the lines above", CRASH)


def _reader_has_gone() -> bool:
    poll = select.poll()
    poll.register(1, select.POLLERR)
    return bool(poll.poll(0))


def end_process_with(status: int) -> None:
    """C runs its exit handlers last to first, after Python's own, so the latest status wins."""
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(status), None)


def _fail(message: str, status: int) -> int:
    print("hwsim:", *message.splitlines(), file=sys.stderr)
    return status
