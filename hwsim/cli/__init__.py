"""The `hwsim` command. Each module here adds its commands with `register(commands)`."""

import argparse
import ctypes
import errno
import io
import os
import select
import signal
import sys
import traceback
from collections.abc import Sequence
from difflib import get_close_matches
from typing import NoReturn

from hwsim import __version__
from hwsim.cli import (
    cache,
    crosscheck,
    estimate,
    hardware,
    options,
    quantize,
    report,
    search,
    sweep,
    synth,
    translate,
)
from hwsim.errors import AcceleratorError, CrashError, InputError, MissingProgramError

BAD_INPUT, MISSING_PROGRAM, CRASH = 2, 3, 4
INTERRUPTED, BROKEN_PIPE = 128 + signal.SIGINT, 141

_MODULES = (
    sweep,
    search,
    quantize,
    translate,
    hardware,
    synth,
    crosscheck,
    estimate,
    report,
    cache,
)
# How PyTorch, the system, the loader, Python's threads and WebAssembly each say it.
_OUT_OF_MEMORY = (
    "can't allocate memory",
    "Cannot allocate memory",
    "failed to map segment",
    "can't start new thread",
    "mmap failed",
)


class _Parser(argparse.ArgumentParser):
    """Reports bad usage in one line, as all other bad input is reported."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")

    def refuse(self, word: str) -> NoReturn:
        flags = [flag for action in self._actions for flag in action.option_strings]
        if nearest := get_close_matches(word.partition("=")[0], flags, n=1):
            raise InputError(f"unknown option {word}: did you mean {nearest[0]}?")
        self.error(f"unexpected argument {word!r}")


def run_program() -> NoReturn:
    """The `hwsim` program. Unlike `main`, it takes charge of the process's exit status."""
    # OpenBLAS and OpenMP call exit(1) when they cannot get memory, and 1 means a mismatch.
    _at_exit_end_with(CRASH)
    try:
        status = main()
    except SystemExit as request:  # --help and --version
        status = CRASH if request.code else options.DONE
    _at_exit_end_with(status)
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        status = _run(argv)
        sys.stdout.flush()
        return status
    except InputError as error:
        return _fail(str(error), BAD_INPUT)
    except MissingProgramError as error:
        return _fail(str(error), MISSING_PROGRAM)
    except AcceleratorError as error:
        return _fail(str(error), options.MISMATCH)
    except CrashError as error:
        return _fail(str(error), CRASH)
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED)
    except Exception as error:
        return _explain(error)


def build_parser() -> tuple[_Parser, dict[str, _Parser]]:
    """The parser of the whole command line, and that of each command."""
    parser = _Parser(
        prog="hwsim",
        description="Co-design of Transformer accelerators: BLEU, memory, energy and verified "
        "Verilog for each bit width. Start with: hwsim sweep",
        epilog="Exit status: 0 done, 1 a check found a mismatch, 2 bad usage or input, "
        "3 a needed program is missing, 4 hwsim or a tool crashed.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"hwsim {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command")
    for module in _MODULES:
        module.register(commands)
    return parser, commands.choices


def _run(argv: Sequence[str] | None) -> int:
    parser, commands = build_parser()
    arguments, unknown = parser.parse_known_args(argv)
    if unknown:
        commands.get(arguments.command, parser).refuse(unknown[0])
    if arguments.command is None:
        parser.print_help(sys.stderr)
        return BAD_INPUT
    status: int = arguments.run(arguments)
    return status


def _explain(error: Exception) -> int:
    """Report an error that came from Python, a library or the system."""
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


def _at_exit_end_with(status: int) -> None:
    """C runs its exit handlers last to first, after Python's own, so the latest status wins."""
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(status), None)


def _fail(message: str, status: int) -> int:
    print("hwsim:", *message.splitlines(), file=sys.stderr)
    return status
