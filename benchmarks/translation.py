"""Time hwsim beside CTranslate2, Hugging Face and Brevitas, and print Markdown tables.

Within a table the engines take turns on the same sentences, and each keeps its best round.
The peers come with `pip install -e '.[bench]'`.
"""

import argparse
import random
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from engines import Engine, Measurement, Sources, measure, prepare
from measuring import count, new_process, parse_options, show_setting, show_table

from hwsim import InputError, defaults, progress
from hwsim.tasks.translation.testset import load_testset

PACKAGES = ("hwsim", "ctranslate2", "transformers", "torch", "brevitas")
TABLES = ("greedy", "beam", "float", "length")
BEAM = 4
SCALE = 10


@dataclass(frozen=True)
class Entry:
    """A line of a table. Of several thread arrangements, the first round picks the best."""

    arrangements: Sequence[Engine]
    sentences: int
    beam: int = 1


@dataclass(frozen=True)
class Table:
    """Speeds are given as ratios to the first entry."""

    title: str
    entries: Sequence[Entry]
    rounds: int


def plan(options: argparse.Namespace) -> dict[str, Table]:
    threads, many, few = options.threads, options.sentences, options.slow_sentences

    def ours(width: str, count: int, beam: int = 1, threads: int = threads) -> Entry:
        return Entry([Engine("hwsim", width, threads)], count, beam)

    def ctranslate2(precision: str, count: int, beam: int = 1) -> Entry:
        workers = [n for n in range(threads, 0, -1) if threads % n == 0]
        return Entry([Engine("CTranslate2", precision, threads, n) for n in workers], count, beam)

    greedy = [ctranslate2("int8", many), *(ours(width, many) for width in options.bits)]
    if threads > 1:
        greedy.append(ours("8", many, threads=1))
    floats = [
        Entry([Engine("Hugging Face", "float32", threads)], few),
        Entry([Engine("Brevitas", "int8", threads)], few),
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


def run(
    table: Table, folder: Path, sources: Sources, processor_time: bool
) -> list[tuple[Engine, Measurement]]:
    candidates = [list(entry.arrangements) for entry in table.entries]
    best: dict[int, tuple[Engine, Measurement]] = {}
    with ExitStack() as stack:
        processes = {
            (n, engine): stack.enter_context(new_process())
            for n, engines in enumerate(candidates)
            for engine in engines
        }
        for _ in range(table.rounds):
            for n, entry in enumerate(table.entries):
                for engine in candidates[n]:
                    job = (folder, engine, sources[: entry.sentences], entry.beam, processor_time)
                    result = processes[n, engine].submit(measure, *job).result()
                    progress.note(f"{table.title}: {engine}: {result.usage.seconds:.2f} s")
                    if n not in best or result.usage.seconds < best[n][1].usage.seconds:
                        best[n] = engine, result
                candidates[n] = [best[n][0]]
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
    options = parse_options(parser)

    tables = [plan(options)[name] for name in options.tables]
    entries = [entry for table in tables for entry in table.entries]
    engines = [engine for entry in entries for engine in entry.arrangements]
    widths = sorted({engine.precision for engine in engines if engine.name == "hwsim"})
    needed = max(entry.sentences for entry in entries)
    lines = [s for s in load_testset(options.pair, name=options.testset).sources if s.strip()]
    random.Random(0).shuffle(lines)
    sentences = [lines[n % len(lines)] for n in range(needed)]

    show_setting(f"{options.model} on {options.testset} {options.pair}", PACKAGES)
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
