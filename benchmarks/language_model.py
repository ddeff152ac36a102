"""Time the scoring of a text by hwsim, transformers and llama.cpp, and print a Markdown table.

Each engine goes from a window's token ids to the log-probability of every next token. They take
turns on each window, and each keeps its best time. Libraries are imported only where they are
used, so that each process's peak memory is that of its own engine.
"""

import argparse
import math
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llama_cpp
import numpy as np
from measuring import (
    Usage,
    count,
    limit_peers,
    new_process,
    parse_options,
    show_setting,
    show_table,
    timed,
)

from hwsim import InputError, progress

PACKAGES = ("hwsim", "transformers", "torch")
DESIGNS = ({}, {"weight_bits": 4, "weight_block": 32})
_WARM_UP_TOKENS = 32
# Gives a window's mean negative log-likelihood.
Scorer = Callable[[list[int]], float]


@dataclass(frozen=True)
class Job:
    """What all the engines are given. `folder` has what `prepare` wrote."""

    model: str
    folder: Path
    vocabulary: int
    context: int
    threads: int
    processor_time: bool


@dataclass(frozen=True)
class Engine:
    """hwsim runs a `checkpoint`. llama.cpp may use a BLAS library for its products."""

    name: str
    precision: str
    checkpoint: Path | None = None
    blas: bool = False

    def __str__(self) -> str:
        return f"{self.name}, {self.precision}{', with BLAS' if self.blas else ''}"


# The arrangements of an engine that compete for one line of the table.
Entry = list[Engine]


def prepare(options: argparse.Namespace, folder: Path) -> tuple[Job, list[Entry], list[list[int]]]:
    """Write each engine's model into `folder`. Returns the table's lines too, and the windows."""
    import hwsim

    model = hwsim.load_model(options.model)
    if model.task != "language_model":
        raise InputError(f"{options.model} is not a language model: give one such as GPT-2")
    model.check_context(options.context)
    needed = options.windows * options.context
    tokens = model.tokenizer.encode_text(options.text.read_text(encoding="utf-8"))
    if len(tokens) < needed:
        raise InputError(f"{options.text} has {len(tokens)} tokens: give {needed} or more")
    windows = [tokens[n : n + options.context] for n in range(0, needed, options.context)]

    if options.llama_cpp:
        llama_cpp.prepare(folder, model.module, options.llama_cpp)
    paths = options.checkpoint or [folder / f"{n}.safetensors" for n in range(len(DESIGNS))]
    if not options.checkpoint:
        for path, design in zip(paths, DESIGNS, strict=True):
            hwsim.quantize(model, hwsim.Numerics(**design)).save(path)
    entries = [[Engine("transformers", "float32")]]
    entries += [[Engine("hwsim", _precision(path, model.name), path)] for path in paths]
    if options.llama_cpp:
        precision = llama_cpp.precision(folder)
        entries.append([Engine("llama.cpp", precision, blas=blas) for blas in (False, True)])
    timing = options.context, options.threads, options.processor_time
    return Job(options.model, folder, model.module.config.vocab_size, *timing), entries, windows


def _precision(path: Path, model: str) -> str:
    from hwsim import load_checkpoint

    checkpoint = load_checkpoint(path)
    if checkpoint.origin["model"] != model:
        raise InputError(f"{path} is of {checkpoint.origin['model']}: give that as --model")
    numerics = checkpoint.numerics
    widths = f"w{numerics.weight_bits}a{numerics.activation_bits}"
    blocks = numerics.weight_blocks(numerics.weight_bits)
    if not blocks:
        return widths
    return f"{widths} in {'MX ' if numerics.microscaling else ''}blocks of {blocks.size}"


def measure(job: Job, engine: Engine, window: list[int]) -> tuple[float, Usage]:
    score = _open(job, engine)
    score(window[:_WARM_UP_TOKENS])
    return timed(lambda: score(window), job.processor_time)


@cache
def _open(job: Job, engine: Engine) -> Scorer:
    limit_peers(job.threads)
    openers = {"hwsim": _hwsim, "transformers": _transformers, "llama.cpp": _llama_cpp}
    return openers[engine.name](job, engine)


def _hwsim(job: Job, engine: Engine) -> Scorer:
    from hwsim import load_checkpoint
    from hwsim.backends import open_backend
    from hwsim.backends.likelihood import negative_log_likelihoods

    checkpoint = load_checkpoint(engine.checkpoint)
    backend = open_backend(checkpoint, "fast", job.threads)
    fraction_bits = checkpoint.graph.logit_fraction_bits

    def score(window: list[int]) -> float:
        logits = backend.forced_logits((), window)
        return float(negative_log_likelihoods(logits[:-1], fraction_bits, window[1:]).mean())

    return score


def _transformers(job: Job, engine: Engine) -> Scorer:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    torch.set_num_threads(job.threads)
    module = transformers.AutoModelForCausalLM.from_pretrained(job.model, dtype=torch.float32)

    @torch.inference_mode()
    def score(window: list[int]) -> float:
        ids = torch.tensor(window)
        logits = module(ids[None], use_cache=False).logits[0]
        return float(torch.nn.functional.cross_entropy(logits[:-1], ids[1:]))

    return score


def _llama_cpp(job: Job, engine: Engine) -> Scorer:
    context = llama_cpp.Context(job.folder, job.context, job.threads, engine.blas)

    def score(window: list[int]) -> float:
        losses = []
        for row, token in zip(context.logits(window, job.vocabulary), window[1:], strict=False):
            row -= row.max()
            losses.append(math.log(np.exp(row).sum()) - row[token])
        return float(np.mean(losses))

    return score


Results = dict[Engine, list[tuple[float, Usage]]]


def run(job: Job, entries: list[Entry], windows: Sequence[list[int]]) -> Results:
    """Of the arrangements in one entry, the first window picks the quickest."""
    results: Results = {engine: [] for entry in entries for engine in entry}
    with ExitStack() as stack:
        processes = {engine: stack.enter_context(new_process()) for engine in results}
        for window in windows:
            for entry in entries:
                for engine in entry:
                    loss, usage = processes[engine].submit(measure, job, engine, window).result()
                    progress.note(f"{engine}: {usage.seconds:.2f} s")
                    results[engine].append((loss, usage))
                entry[:] = [min(entry, key=lambda engine: results[engine][0][1].seconds)]
    return {engine: results[engine] for [engine] in entries}


def show(job: Job, results: Results) -> None:
    rows, first_speed = [], None
    for engine, rounds in results.items():
        losses, usages = zip(*rounds, strict=True)
        best = min(usages, key=lambda usage: usage.seconds)
        speed = job.context / best.seconds
        first_speed = first_speed or speed
        figures = f"{speed:.0f}", f"{speed / first_speed:.2f}", f"{usages[-1].peak_bytes / 1e6:.0f}"
        checks = f"{best.cores_busy:.2f}", f"{math.exp(np.mean(losses)):.2f}"
        rows.append([str(engine), str(job.threads), *figures, *checks])
    headings = ["Engine", "Threads", "Tokens/s", "Ratio", "Peak MB", "Cores busy", "Perplexity"]
    show_table(f"{job.model}, in windows of {job.context:,} tokens", headings, rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    option = parser.add_argument
    option("--model", default="openai-community/gpt2", help="a Hugging Face name or a folder")
    option("--text", type=Path, required=True, help="a UTF-8 file, whose first windows are scored")
    option("--checkpoint", type=Path, nargs="+", help="of the model, in place of quantizing it")
    option("--llama-cpp", type=Path, help="the prefix under which llama.cpp is installed")
    option("--context", type=count, default=1024, help="the tokens of a window")
    option("--windows", type=count, default=3, help="how many are scored")
    options = parse_options(parser)
    if options.context < 2:
        parser.error("a window needs a token to predict: give a --context of 2 or more")

    show_setting(f"{options.windows} windows of {options.text.name}", PACKAGES)
    with tempfile.TemporaryDirectory(prefix="hwsim-benchmark-") as scratch:
        with new_process() as process:
            job, entries, windows = process.submit(prepare, options, Path(scratch)).result()
        show(job, run(job, entries, windows))


if __name__ == "__main__":
    try:
        main()
    except (InputError, OSError) as error:
        sys.exit(str(error))
