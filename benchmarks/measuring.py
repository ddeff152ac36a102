"""What the benchmarks beside other engines share. Each engine lives in a process of its own."""

import argparse
import os
import platform
import resource
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Usage:
    """`peak_bytes` is that of the whole process so far."""

    seconds: float
    cores_busy: float
    peak_bytes: int


def timed(work: Callable[[], T], processor_time: bool) -> tuple[T, Usage]:
    wall, processor = time.perf_counter(), time.process_time()
    result = work()
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_bytes = peak if sys.platform == "darwin" else peak * 1024
    return result, Usage(processor if processor_time else wall, processor / wall, peak_bytes)


def new_process() -> ProcessPoolExecutor:
    """It inherits this process's peak memory, so even preparation is done in one."""
    return ProcessPoolExecutor(1, get_context("spawn"))


def limit_peers(threads: int, avx2_only: bool = False) -> None:
    """Call it before a peer is imported."""
    if avx2_only:
        for cap in ("CT2_FORCE_CPU_ISA", "ONEDNN_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS"):
            os.environ[cap] = "AVX2"
        os.environ["ATEN_CPU_CAPABILITY"] = "avx2"
    os.environ["OMP_NUM_THREADS"] = str(threads)


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("give 1 or more")
    return int(text)


def parse_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Add the options for timing, and read the command line."""
    parser.add_argument("--threads", type=count, default=2, help="for every engine")
    parser.add_argument(
        "--processor-time", action="store_true", help="for a busy machine; needs --threads 1"
    )
    options = parser.parse_args()
    if options.processor_time and options.threads > 1:
        parser.error("processor time would hide threads that wait: add --threads 1")
    return options


def show_setting(work: str, packages: Iterable[str]) -> None:
    print(f"{work}; {_processor()}")
    print(", ".join(f"{package} {version(package)}" for package in packages), flush=True)


def show_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """In Markdown. All columns but the first are numbers."""
    lines = [headings, ["---", *["---:"] * (len(headings) - 1)], *rows]
    print(
        f"\n### {title}\n", *(f"| {' | '.join(cells)} |" for cells in lines), sep="\n", flush=True
    )


def _processor() -> str:
    details = Path("/proc/cpuinfo")
    lines = details.read_text().splitlines() if details.exists() else []
    found = dict(tuple(map(str.strip, line.split(":", 1))) for line in lines if ":" in line)
    if "model name" not in found:
        return platform.machine()
    return f"{found['model name']} (family {found.get('cpu family')}, model {found.get('model')})"
