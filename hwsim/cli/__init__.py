"""The `hwsim` command. Each module here adds its commands with `register(commands)`."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from difflib import get_close_matches
from typing import NoReturn

from hwsim import __version__
from hwsim.cli import (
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
from hwsim.errors import AcceleratorError, InputError, MissingProgramError

BAD_INPUT, MISSING_PROGRAM = 2, 3
INTERRUPTED, BROKEN_PIPE = 128 + signal.SIGINT, 141

_MODULES = (sweep, search, quantize, translate, hardware, synth, crosscheck, estimate, report)


class _Parser(argparse.ArgumentParser):
    """Reports bad usage in one line, as all other bad input is reported."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")

    def refuse(self, word: str) -> NoReturn:
        flags = [flag for action in self._actions for flag in action.option_strings]
        if nearest := get_close_matches(word.partition("=")[0], flags, n=1):
            raise InputError(f"unknown option {word}: did you mean {nearest[0]}?")
        self.error(f"unexpected argument {word!r}")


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
    except MemoryError:
        return _fail("out of memory: try a smaller model, array, batch or beam", BAD_INPUT)
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED)
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Python would fail again flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except OSError as error:
        if error.strerror is None:
            raise
        place = f"{error.filename}: " if error.filename else ""
        return _fail(f"{place}{error.strerror}: check the path, its rights and the disk", BAD_INPUT)


def build_parser() -> tuple[_Parser, dict[str, _Parser]]:
    """The parser of the whole command line, and that of each command."""
    parser = _Parser(
        prog="hwsim",
        description="Co-design of Transformer accelerators: BLEU, memory, energy and verified "
        "Verilog for each bit width. Start with: hwsim sweep",
        epilog="Exit status: 0 done, 1 a check found a mismatch, 2 bad usage or input, "
        "3 a needed program is missing.",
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


def _fail(message: str, status: int) -> int:
    print("hwsim:", *message.splitlines(), file=sys.stderr)
    return status
