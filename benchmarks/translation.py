"""Time hwsim beside CTranslate2, Hugging Face and Brevitas, and print Markdown tables.

Within a table the engines take turns on the same sentences, and each keeps its best round.
Each uses all that the processor has, unless --avx2 holds them all to that.
The peers come with `pip install -e '.[bench]'`.
"""

import argparse
import random
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from engines import LIBRARIES, Engine, Measurement, Sources, measure, prepare
from measuring import count, new_process, parse_options, show_setting, show_table

from hwsim import InputError, defaults, progress
from hwsim.backends.fast.binding import INSTRUCTION_SETS
from hwsim.tasks.translation.testset import load_testset

PACKAGES = ("hwsim", "ctranslate2", "transformers", "torch")
TABLES = ("greedy", "beam", "float", "length")
BEAM = 4
SCALE = 10
# MKL is ten times slower on AMD's processors, so a few short sentences weed such a library out.
LIBRARY_TRIAL_SENTENCES = 4
HOPELESSLY_SLOWER = 3


@dataclass(frozen=True)
class Entry:
    """A line of a table. The first round tries each of `changes`, and keeps those that help."""

    engine: Engine
    sentences: int
    beam: int = 1
    changes: Sequence[dict[str, Any]] = ()


@dataclass(frozen=True)
class Table:
    """Speeds are given as ratios to the first entry."""

    title: str
    entries: Sequence[Entry]
    rounds: int


def plan(options: argparse.Namespace) -> dict[str, Table]:
    threads, many, few = options.threads, options.sentences, options.slow_sentences

    def engine(name: str, precision: str, threads: int = threads) -> Engine:
        return Engine(name, precision, threads, options.avx2)

    def ours(width: str, count: int, beam: int = 1, threads: int = threads) -> Entry:
        return Entry(engine("hwsim", width, threads), count, beam)

    def ctranslate2(precision: str, count: int, beam: int = 1) -> Entry:
        changes: list[dict[str, Any]] = [{"batch": 64 if beam == 1 else 16}]
        changes += [{"workers": n} for n in range(1, threads) if threads % n == 0]
        if "avx512" in INSTRUCTION_SETS and not options.avx2:
            changes.append({"own_avx512": True})
        return Entry(
            replace(engine("CTranslate2", precision), workers=threads), count, beam, changes
        )

    greedy = [ctranslate2("int8", many), *(ours(width, many) for width in options.bits)]
    if threads > 1:
        greedy.append(ours("8", many, threads=1))
    floats = [
        Entry(engine("Hugging Face", "float32"), few),
        Entry(engine("Brevitas", "int8"), few),
        ctranslate2("float32", few),
        ours("16", few),
        ours("8", few),
    ]
    beam = [ctranslate2("int8", few, BEAM), ours("8", few, BEAM)]
    return {
        "greedy": Table("Greedy search", greedy, options.rounds),
        "beam": Table(f"Beam {BEAM}", beam, options.rounds),
        "float": Table("Greedy search, beside float engines", floats, 1),
        "length": Table("Ten times the sentences", [ours("8", many), ours("8", SCALE * many)], 1),
    }


def promising_libraries(engine: Engine, folder: Path, sources: Sources) -> Sequence[str | None]:
    if engine.name != "CTranslate2" or "avx2" not in INSTRUCTION_SETS:
        return [None]
    shortest = sorted(sources, key=len)[:LIBRARY_TRIAL_SENTENCES]

    def seconds(library: str) -> float:
        alone = replace(engine, threads=1, workers=1, library=library)
        with new_process() as process:
            usage = process.submit(measure, folder, alone, shortest, 1, True).result().usage
        progress.note(f"CTranslate2, {engine.precision}, {library}: {usage.seconds:.2f} s")
        return usage.seconds

    times = {library: seconds(library) for library in LIBRARIES}
    return [name for name in times if times[name] <= HOPELESSLY_SLOWER * min(times.values())]


def run(
    table: Table, folder: Path, sources: Sources, processor_time: bool
) -> list[tuple[Engine, Measurement]]:
    best: dict[int, tuple[Engine, Measurement]] = {}
    with ExitStack() as stack:
        processes: dict[tuple[int, Engine], Executor]
        processes = defaultdict(lambda: stack.enter_context(new_process()))

        def take_turn(n: int, engine: Engine) -> None:
            entry = table.entries[n]
            job = (folder, engine, sources[: entry.sentences], entry.beam, processor_time)
            result = processes[n, engine].submit(measure, *job).result()
            progress.note(f"{table.title}: {engine}: {result.usage.seconds:.2f} s")
            if n not in best or result.usage.seconds < best[n][1].usage.seconds:
                best[n] = engine, result

        for n, entry in enumerate(table.entries):
            for library in promising_libraries(entry.engine, folder, sources):
                take_turn(n, replace(entry.engine, library=library))
            for change in entry.changes:
                take_turn(n, replace(best[n][0], **change))
        for _ in range(table.rounds - 1):
            for n in range(len(table.entries)):
                take_turn(n, best[n][0])
    return list(best.values())


def show(table: Table, results: Sequence[tuple[Engine, Measurement]]) -> None:
    speeds = [
        e.sentences / m.usage.seconds for e, (_, m) in zip(table.entries, results, strict=True)
    ]
    headings = ["Engine", "Threads", "Sentences", "Tokens", "Sentences/s", "Ratio"]
    headings += ["Peak MB", "Cores busy", "Share of peak"]
    lines = []
    for entry, (engine, m), speed in zip(table.entries, results, speeds, strict=True):
        share = m.macs and m.macs / m.usage.seconds / (m.kernel_macs_per_second * engine.threads)
        lines.append(
            [
                f"{engine.name}, {engine.precision}{' bits' * engine.precision.isdigit()}",
                f"{engine.workers} x {engine.threads // engine.workers}".removeprefix("1 x "),
                str(entry.sentences),
                str(m.tokens),
                f"{speed:.1f}",
                f"{speed / speeds[0]:.2f}",
                f"{m.usage.peak_bytes / 1e6:.0f}",
                f"{m.usage.cores_busy:.2f}",
                f"{share:.0%}" if share else "",
            ]
        )
    show_table(table.title, headings, lines)
    for engine, _ in results:
        if engine.name == "CTranslate2":
            library = engine.library or "its default library"
            own = ", and AVX-512 in its own kernels too" if engine.own_avx512 else ""
            print(f"\nCTranslate2 was quickest with {library}, batches of {engine.batch}{own}.")


def words(choices: Sequence[str] = ()) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if choices and not set(text.split(",")) <= set(choices):
            raise argparse.ArgumentTypeError(f"choose from {','.join(choices)}")
        return text.split(",")

    return parse


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    option = parser.add_argument
    option("--model", default=defaults.MODEL, help="a Hugging Face name or a folder")
    option("--pair", default=defaults.PAIR, help="the languages")
    option(
        "--testset", default="wmt14/full", help="a sacreBLEU test set, of which a sample is used"
    )
    option("--bits", type=words(), default="4,6,8,10,12", help="the widths of the greedy table")
    option("--sentences", type=count, default=300, help="for the greedy table")
    option("--slow-sentences", type=count, default=128, help="for the beam and float tables")
    option("--rounds", type=count, default=2, help="of the greedy and beam tables")
    option("--tables", type=words(TABLES), default=",".join(TABLES), help="which to make")
    option("--avx2", action="store_true", help="hold every engine to AVX2")
    options = parse_options(parser)
    if options.avx2 and "avx2" not in INSTRUCTION_SETS:
        parser.error("this processor has no AVX2: leave out --avx2")

    tables = [plan(options)[name] for name in options.tables]
    entries = [entry for table in tables for entry in table.entries]
    engines = [entry.engine for entry in entries]
    widths = sorted({engine.precision for engine in engines if engine.name == "hwsim"})
    needed = max(entry.sentences for entry in entries)
    lines = [s for s in load_testset(options.pair, name=options.testset).sources if s.strip()]
    random.Random(0).shuffle(lines)
    sentences = [lines[n % len(lines)] for n in range(needed)]

    instructions = (
        "all held to AVX2" if options.avx2 else f"hwsim with {next(iter(INSTRUCTION_SETS))}"
    )
    packages = [*PACKAGES, "brevitas"] if "float" in options.tables else PACKAGES
    show_setting(f"{options.model} on {options.testset} {options.pair}, {instructions}", packages)
    with tempfile.TemporaryDirectory(prefix="hwsim-benchmark-") as scratch:
        with new_process() as process:
            job = (Path(scratch), options.model, options.pair, widths, sentences)
            sources = process.submit(prepare, *job).result()
        for table in tables:
            show(table, run(table, Path(scratch), sources, options.processor_time))


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))
