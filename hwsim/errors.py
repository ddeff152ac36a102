"""The failures that a user is told of in one line: the cause, then the cure if there is one."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class InputError(ValueError):
    """A file, option or model that cannot be used. The command line exits with 2."""


class MissingProgramError(RuntimeError):
    """A program that the job needs is not installed. The command line exits with 3."""


class AcceleratorError(RuntimeError):
    """The simulated accelerator stopped with an error status. The command line exits with 1."""


class CrashError(RuntimeError):
    """A simulator or another tool died, so there is no verdict. The command line exits with 4."""


def suggestion(word: str, options: Iterable[str], otherwise: str) -> str:
    """The cure for an unknown `word`: an option that it may be a slip for, or else `otherwise`."""
    word, known = word.lower(), list(options)
    # A name without its unit comes first: `sram` is nearer to `dram` than to `sram_kib`.
    longer = [option for option in known if option.startswith(f"{word}_")]
    near = get_close_matches(word, longer or known, n=1, cutoff=0 if longer else 0.65)
    return f"did you mean {near[0]}?" if near else otherwise


def require_extra(module: str, extra: str) -> None:
    """Name the optional part of hwsim that brings `module`, if it is not installed."""
    if find_spec(module.partition(".")[0]) is None:
        raise MissingProgramError(
            f"this needs {module}, which comes with hwsim's {extra} extra: "
            f"in a checkout of hwsim, run pip install '.[{extra}]'"
        )
