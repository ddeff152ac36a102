"""The parser of the command line. Each module adds its commands with `register(commands)`."""

import argparse
import sys
import textwrap
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, NoReturn

from hwsim import __version__
from hwsim.cli import cache, checkpoints, crosscheck, estimate, exploring, hardware, synth
from hwsim.cli.exit_status import BAD_INPUT
from hwsim.errors import InputError

_MODULES = (exploring, checkpoints, hardware, synth, crosscheck, estimate, cache)


class _Formatter(argparse.HelpFormatter):
    """Keeps paragraphs and indented examples as they are, and never splits an option's name."""

    def _split_lines(self, text: str, width: int) -> list[str]:
        return textwrap.wrap(text, width, break_on_hyphens=False)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        lines = []
        for line in text.split("\n"):
            lines += [line] if not line or line[0] == " " else self._split_lines(line, width)
        return textwrap.indent("\n".join(lines), indent)


class _Parser(argparse.ArgumentParser):
    """Reports bad usage in one line, as all other bad input is reported."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings, allow_abbrev=False, formatter_class=_Formatter)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")

    def refuse(self, word: str) -> NoReturn:
        flags = [flag for action in self._actions for flag in action.option_strings]
        if nearest := get_close_matches(word.partition("=")[0], flags, n=1):
            raise InputError(f"unknown option {word}: did you mean {nearest[0]}?")
        self.error(f"unexpected argument {word!r}")


def build_parser() -> tuple[_Parser, dict[str, _Parser]]:
    """The parser of the whole command line, and that of each command."""
    parser = _Parser(
        prog="hwsim",
        description="Co-design of Transformer accelerators. For each bit width, hwsim gives the "
        "quality (BLEU, perplexity or accuracy), memory and energy, and verified Verilog. Start "
        "with hwsim sweep. Each command has its own --help.",
        epilog="Exit status: 0 done, 1 a check found a mismatch, 2 bad usage or input, "
        "3 a needed program is missing, 4 hwsim or a tool crashed.",
    )
    parser.add_argument("--version", action="version", version=f"hwsim {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command")
    for module in _MODULES:
        module.register(commands)
    return parser, commands.choices


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The arguments. Their `run(arguments)` does the command, and returns its exit status."""
    parser, commands = build_parser()
    arguments, unknown = parser.parse_known_args(argv)
    if unknown:
        commands.get(arguments.command, parser).refuse(unknown[0])
    if arguments.command is None:
        parser.print_help(sys.stderr)
        arguments.run = lambda _: BAD_INPUT
    return arguments
