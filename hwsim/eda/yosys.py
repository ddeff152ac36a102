"""Runs a Yosys script, in a process of its own because a failed assertion ends the process."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from hwsim.errors import InputError, require_extra

_RUNNER = "from pyosys import libyosys as ys; ys.run_pass('script script.ys', ys.Design())"


class YosysError(InputError):
    """Yosys stopped. The message is its own last word, and `log` is all that it printed."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class YosysTimeout(YosysError):
    """Yosys ran past its time limit, and was ended."""


@dataclass(frozen=True)
class YosysRun:
    log: str
    # The text of each output that was asked for and that the script wrote.
    outputs: dict[str, str]


def require_yosys() -> str:
    """The version of Yosys that `run_yosys` will use."""
    require_extra("pyosys", "synth")
    return version("pyosys")


def run_yosys(
    script: str,
    inputs: Mapping[str, str] | None = None,
    outputs: Sequence[str] = (),
    *,
    seconds: float | None = None,
) -> YosysRun:
    """Run `script` in an empty folder that holds `inputs`, a text for each file name.

    The script names files by those plain names alone, so no user's path is ever parsed by Yosys.
    """
    require_yosys()
    with tempfile.TemporaryDirectory(prefix="hwsim-yosys-") as name:
        folder = Path(name)
        for file, text in {**(inputs or {}), "script.ys": script + "\n"}.items():
            (folder / file).write_text(text, encoding="utf-8")
        status = _wait_for_yosys(folder, seconds)
        log, errors = _text(folder / "yosys.log"), _text(folder / "yosys.err")
        if status is None:
            raise YosysTimeout(f"Yosys did not finish within {seconds:g} s", log)
        if status:
            raise YosysError(f"Yosys stopped: {_cause(errors, status)}", log + errors)
        written = [file for file in outputs if (folder / file).exists()]
        return YosysRun(log, {file: _text(folder / file) for file in written})


def _wait_for_yosys(folder: Path, seconds: float | None) -> int | None:
    """The exit status, or None if the time ran out."""
    with (folder / "yosys.log").open("wb") as log, (folder / "yosys.err").open("wb") as errors:
        process = subprocess.Popen(
            [sys.executable, "-c", _RUNNER],
            cwd=folder,
            # ABC's scratch files go with the folder, under names that need no quoting.
            env={**os.environ, "TMPDIR": "."},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=errors,
            process_group=0,
        )
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.returncode is None:
            # The whole group, so that ABC does not outlive Yosys.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def _cause(errors: str, status: int) -> str:
    if status == -signal.SIGKILL:
        return "it was killed, perhaps for lack of memory"
    lines = errors.strip().splitlines() or [f"exit status {status}"]
    line = next((line for line in lines if "ERROR" in line), lines[-1])
    return " ".join(line.replace("ERROR:", "").split())
