"""Runs an outside program as one step of a build."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import hwsim


class Failure(Exception):
    """A build failed, or the system did not do what it should."""


def run_step(command: Sequence[str | Path], folder: Path, log_name: str) -> None:
    """Run `command` in `folder`, and keep all that it prints there."""
    if shutil.which(command[0]) is None:
        raise hwsim.MissingProgramError(f"{command[0]} is not on the PATH: see docs/soc.md")
    log = folder / log_name
    with log.open("wb") as output:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT
        )
    if done.returncode:
        last_lines = log.read_text(encoding="utf-8", errors="replace").splitlines()[-10:]
        raise Failure("\n".join([f"{command[0]} failed. {log} ends with:", *last_lines]))


@contextmanager
def printing_to_stderr() -> Iterator[None]:
    """For a library that starts programs itself, so that stdout holds only our results."""
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
