"""Runs the commands that the pages of reports/ give, and puts their results in place.

    python scripts/publish/regenerate.py --data FOLDER [STEP...]

With no step named, it runs those that have not run on the present code. So after a stop, or on
another computer, the same command goes on. Within a step, hwsim's cache keeps the finished work.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import runs
import summaries
from filelock import FileLock
from pages import ROOT, Step, fill, steps

from hwsim import progress

WORK = ROOT / "out" / "regenerate"
CHECKOUT_FOLDERS = ("benchmarks", "examples", "hwsim", "reports", "scripts", "tests")


def link_into(folder: Path, targets: Iterable[Path]) -> None:
    for name, target in {target.name: target for target in targets}.items():
        (folder / name).symlink_to(target)


def run(step: Step, data: Path) -> None:
    """In a new folder, where the data and the checkout have the names that the pages use."""
    inputs = [path for path in sorted(data.rglob("*")) if path.is_file()]
    if step.needs:
        if not (WORK / step.needs / "finished").exists():
            run(steps()[step.needs], data)
        inputs += (WORK / step.needs / "out").iterdir()
    folder = WORK / step.name
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "out").mkdir(parents=True)
    link_into(folder, [*inputs, *(ROOT / name for name in CHECKOUT_FOLDERS)])

    progress.note(f"== {step.name}, from {step.page.relative_to(ROOT)}")
    shell = ["bash", "-e", "-u", "-o", "pipefail", "-c", step.commands]
    started = sum(os.times()[2:4])
    with (folder / "printed.md").open("wb") as printed:
        status = subprocess.run(shell, cwd=folder, stdout=printed, check=False).returncode
    if status:
        sys.exit(f"{step.name} failed with status {status}; its files are in {folder}")
    cpu_seconds = sum(os.times()[2:4]) - started
    (folder / "finished").touch()

    # Two of these scripts may run side by side, on different steps.
    with FileLock(WORK / "lock"):
        fill(step.page, f"output: {step.name}", (folder / "printed.md").read_text(encoding="utf-8"))
        runs.record(step, cpu_seconds)
        summaries.write_all()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("steps", nargs="*", metavar="STEP", help="run these, even if current")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument(
        "--data", type=Path, metavar="FOLDER", help="reports/README.md lists its files"
    )
    what.add_argument("--list", action="store_true", help="say which steps are current, and stop")
    options = parser.parse_args()

    known = steps()
    if unknown := [name for name in options.steps if name not in known]:
        parser.error(f"there is no step {unknown[0]}: choose from {', '.join(known)}")
    if options.data and not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    for name in options.steps or known:
        if options.list:
            print(f"{name:24} {'current' if runs.is_current(known[name]) else 'to run'}")
        elif options.steps or not runs.is_current(known[name]):
            run(known[name], options.data.resolve())


if __name__ == "__main__":
    main()
