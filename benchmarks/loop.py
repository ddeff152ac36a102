"""Time whole commands, as a user waits for them, beside those of another commit. Prints Markdown.

    python benchmarks/loop.py --baseline 97953f5 --cases sweep estimate

Each case starts from an empty cache, with the model already downloaded. The two commits take turns,
with the same libraries. `wmt14` and `search` need newstest2013.en and .de in the current folder.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from measuring import Usage, show_setting, show_table

from hwsim import progress

ROOT = Path(__file__).resolve().parents[1]
SAMPLE_SECONDS = 0.05
WMT14 = "--testset wmt14/full --calibration newstest2013.en"
SEARCH = (
    "--max-bleu-loss 0.5 --dev-source newstest2013.en --dev-reference newstest2013.de "
    "--array 16x16 --set sram_kib=256 --set bus_bits=128"
)
# The commands of one case share a cache and an output folder.
CASES = {
    "estimate": {"Estimating t5-small": "estimate --model google-t5/t5-small --bits 8"},
    "sweep": {"The default sweep": "sweep", "One more width after it": "sweep --bits 7"},
    "wmt14": {"Four widths on all of WMT14": f"sweep {WMT14} --bits 6,8,10,12"},
    "search": {"The published search": f"search {WMT14} {SEARCH}"},
}
# It has the tools fill their own caches, of fonts and of compiled WebAssembly.
WARM_UP = "generate --bits 4 --array 2x2"


def check_out(commit: str, folder: Path) -> None:
    """A copy of the commit, with its kernels built."""
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, folder], check=True)
    for command in (
        ["git", "checkout", "--quiet", commit],
        [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"],
    ):
        subprocess.run(command, cwd=folder, check=True, stdout=sys.stderr)


def packages_of(tree: Path) -> list[Path]:
    return [tree, tree / "rtl", tree / "golden"]


def resident_bytes(process: psutil.Process) -> int:
    """With its children's. Pages that they share count more than once."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        total, command = process.memory_info().rss, process.cmdline()
        for child in process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                # Until a child has loaded its own program, it shows its parent's memory.
                if child.cmdline() != command:
                    total += child.memory_info().rss
    return total


def run(tree: Path, command: str, scratch: Path) -> Usage:
    """`hwsim COMMAND` from the sources in `tree`."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, packages_of(tree))),
        "HWSIM_CACHE": str(scratch / "cache"),
    }
    words = [sys.executable, "-P", "-m", "hwsim", *shlex.split(command)]
    if words[4] != "estimate":
        words += ["--out", str(scratch / "out")]
    started, processor, peak = time.perf_counter(), sum(os.times()[2:4]), 0
    with subprocess.Popen(words, env=environment, stdout=sys.stderr) as child:
        watched = psutil.Process(child.pid)
        while child.poll() is None:
            peak = max(peak, resident_bytes(watched))
            time.sleep(SAMPLE_SECONDS)
    seconds, processor = time.perf_counter() - started, sum(os.times()[2:4]) - processor
    if child.returncode:
        sys.exit(f"hwsim {command} failed in {tree}")
    return Usage(seconds, processor / seconds, peak)


def run_case(tree: Path, commands: dict[str, str]) -> list[Usage]:
    with tempfile.TemporaryDirectory() as scratch:
        return [run(tree, command, Path(scratch)) for command in commands.values()]


def rows(baseline: Path, cases: list[str]) -> Iterator[list[str]]:
    for case in cases:
        before, now = (run_case(tree, CASES[case]) for tree in (baseline, ROOT))
        for title, old, new in zip(CASES[case], before, now, strict=True):
            row = [
                title,
                f"{old.seconds:.1f}",
                f"{new.seconds:.1f}",
                f"{new.seconds / old.seconds:.2f}",
                f"{old.cores_busy:.2f} / {new.cores_busy:.2f}",
                f"{old.peak_bytes / 1e9:.2f} / {new.peak_bytes / 1e9:.2f}",
            ]
            progress.note(" | ".join(row))
            yield row


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--baseline", default="97953f5", help="a commit (default: the release)")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["estimate", "sweep"])
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        baseline = Path(folder)
        check_out(options.baseline, baseline)
        for tree in (baseline, ROOT):
            sources = [tree / "hwsim", tree / "rtl", tree / "golden"]
            subprocess.run([sys.executable, "-m", "compileall", "-q", *sources], check=True)
            run_case(tree, {"": WARM_UP})
        table = list(rows(baseline, options.cases))
    show_setting(f"Wall-clock time on {psutil.cpu_count()} cores", ["torch", "transformers"])
    before = options.baseline
    pairs = (f"{figure}, {before} / now" for figure in ("Cores busy", "Peak GB"))
    headings = ["Work", f"{before}, seconds", "Now, seconds", "Ratio", *pairs]
    show_table(f"Beside {before}", headings, table)


if __name__ == "__main__":
    main()
