"""The `hwsim` command. Modules here import nothing heavy at the top, so that `--help` is quick."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from hwsim.cli import exit_status
from hwsim.cli.parser import parse
from hwsim.memory import tune_allocator


def run_program() -> NoReturn:
    """The `hwsim` program. Unlike `main`, it takes charge of the process's exit status."""
    # OpenBLAS and OpenMP call exit(1) when they cannot get memory, and 1 means a mismatch.
    exit_status.end_process_with(exit_status.CRASH)
    # By default, looking for cycles among the libraries' millions of objects takes seconds.
    gc.set_threshold(100_000, 10, 10)
    # Their idle threads would spin, and take the cores from other work. They read this on loading.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    tune_allocator()
    try:
        status = main()
    except SystemExit as request:  # --help and --version
        status = exit_status.CRASH if request.code else exit_status.DONE
    exit_status.end_process_with(status)
    gc.freeze()  # Python would otherwise look once more as it ends.
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        arguments = parse(argv)
        status: int = arguments.run(arguments)
        sys.stdout.flush()
        return status
    except (Exception, KeyboardInterrupt) as error:
        return exit_status.report_failure(error)
