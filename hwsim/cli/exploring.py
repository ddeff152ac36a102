"""`hwsim sweep`, `hwsim search` and `hwsim report`: the commands that write a folder of results."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import hwsim
from hwsim.cli import exit_status, options
from hwsim.defaults import SEARCH_FOLDER, SWEEP_FOLDER

if TYPE_CHECKING:
    from hwsim.report.notebook import ResultsDict

_METRICS = (
    "The task follows from the model. BLEU scores translations against correct ones, from 0 to "
    "100, and higher is better. A language model has a perplexity, and lower is better. A "
    "classifier has an accuracy, from 0 to 1."
)


def register(commands: options.Commands) -> None:
    summary = "measure quality, memory and energy at each width, check its RTL, and write a report"
    parser = options.add_command(commands, "sweep", summary, run_sweep)
    parser.explain(
        f"{_METRICS} KL (divergence) says how far the predictions are from the float model's, and "
        "0 is no change. A token is a word or a part of one. A point is one design of the sweep. "
        "A sweep that is stopped resumes when it is run again.",
        "--bits 4,w4a8,8 --source test.en --reference test.de",
    )
    _add_run_options(parser, SWEEP_FOLDER)
    options.add_grid_options(parser)
    options.add_testset_options(
        parser,
        "The text on which quality is measured. Without one, a small built-in sample, except for "
        "a classifier.",
    )
    options.add_model_options(parser)
    _add_cost_options(parser)

    summary = "find the cheapest widths and machine within a budget of quality, and write a report"
    parser = options.add_command(commands, "search", summary, run_search)
    parser.explain(
        f"{_METRICS} The search chooses each layer's width, the datapath's inner widths and the "
        "machine. It ranks designs by KL (divergence), which says how far their predictions are "
        "from the float model's, and checks the best by the task's own metric.",
        "--max-bleu-loss 0.5 --devset wmt13 --testset wmt14/full",
    )
    _add_run_options(parser, SEARCH_FOLDER)

    group = parser.group("goal", "Give the budget of your model's task, against the float32 model.")
    for usage, purpose in (
        ("--max-bleu-loss BLEU", "the most BLEU points to lose, such as 0.5"),
        ("--max-perplexity-loss RISE", "the most that perplexity may rise: 0.2 is from 20 to 20.2"),
        ("--max-accuracy-loss FALL", "the most that accuracy may fall: 0.01 is from 0.91 to 0.90"),
    ):
        group.add(usage, f"{purpose} (default: none)", type=float)
    group.add(
        "--minimize energy|onchip-energy|memory|area",
        "energy per token, the same without DRAM, the bytes of the weights and key-value "
        "cache, or the area of logic, SRAM and DRAM interfaces (default: %(default)s)",
        type=str.lower,
        default="energy",
    )
    group.add(
        "--max-area-mm2 AREA",
        "the most logic and SRAM, in square mm (default: that of the 8-bit design)",
        type=float,
    )
    group.add(
        "--max-latency-ms TIME",
        "the longest mean time for a batch, in ms (default: that of the 8-bit design)",
        type=float,
    )
    group.add(
        "--max-power-w POWER",
        "the most mean power of the chip and its DRAM, in watts (default: none)",
        type=float,
    )
    group = options.add_design_options(parser, searched=True)
    group.parser.description += " The search holds fixed whatever you set here."

    group = parser.group(
        "development set",
        "The text that guides the choice. Without one, a search runs on a small built-in sample "
        "and recommends nothing.",
    )
    options.add_dataset_options(group, "--devset", "--dev-", "wmt13")
    options.add_testset_options(
        parser,
        "Only the chosen design and the single-width baselines are scored on it. "
        "--limit cuts both sets.",
    )
    options.add_model_options(parser)
    _add_cost_options(parser)

    summary = "render the tables, figures and page again from the results of sweeps or a search"
    parser = options.add_command(commands, "report", summary, run_report)
    parser.explain(
        "It measures nothing again. Given several runs, it puts their designs side by side.",
        "out/sweep out/search --out out/both",
    )
    parser.positional(
        "RESULTS",
        "a results.json, or its folder; several must share one model and test set, though a "
        "language model's may differ in --limit",
        nargs="+",
    )
    parser.path("--out DIR", "the folder to write", required=True)
    parser.add("--overwrite", "replace other results in that folder")


def run_sweep(arguments: options.Arguments) -> int:
    results = hwsim.sweep(**options.grid_from(arguments), **_common_arguments(arguments))
    return _finish(results, arguments)


def run_search(arguments: options.Arguments) -> int:
    results = hwsim.search(
        **options.picked(arguments, "max_bleu_loss", "max_perplexity_loss", "max_accuracy_loss"),
        **options.picked(arguments, "minimize", "max_area_mm2", "max_latency_ms", "max_power_w"),
        **options.picked(arguments, "design", "devset", "dev_source", "dev_text", "dev_examples"),
        settings=options.typed_settings(arguments, ("bits", "scheme", "array")),
        dev_references=arguments.dev_reference,
        **_common_arguments(arguments),
    )
    return _finish(results, arguments)


def run_report(arguments: options.Arguments) -> int:
    from hwsim import progress
    from hwsim.report.terminal import print_results

    results = hwsim.write_report(arguments.results, arguments.out, overwrite=arguments.overwrite)
    print_results(results.record)
    progress.note(f"The report is {arguments.out / 'report.html'}")
    return exit_status.DONE


def _add_run_options(parser: options.Options, folder: str) -> None:
    parser.path("--out DIR", "the folder for the results (default: %(default)s)", default=folder)
    parser.add("--overwrite", "replace other results in that folder")
    parser.add(
        "--scheduler ADDRESS",
        "a Dask scheduler, such as tcp://head:8786, whose workers do the work "
        "(default: this machine does it)",
    )
    parser.count("--threads N", "CPU threads (default: $OMP_NUM_THREADS, or one for each core)")
    options.add_json_option(parser)


def _add_cost_options(parser: options.Options) -> None:
    group = options.add_cost_options(parser)
    group.count(
        "--source-tokens N",
        "a language model is costed for a prompt of this length (default: half of --context)",
    )
    group.count("--output-tokens N", "and for so many new tokens (default: an eighth of --context)")


def _common_arguments(arguments: options.Arguments) -> dict[str, Any]:
    """Those that `hwsim.sweep` and `hwsim.search` both take."""
    return {
        **options.picked(arguments, "model", "pair", "calibration", "beam", "batch", "technology"),
        **options.picked(arguments, "testset", "source", "text", "examples", "limit", "context"),
        **options.picked(arguments, "source_tokens", "output_tokens"),
        **options.picked(arguments, "out", "overwrite", "scheduler", "threads"),
        "references": arguments.reference,
        "learning": options.learning_from(arguments),
    }


def _finish(results: ResultsDict, arguments: options.Arguments) -> int:
    """Print the results, and return the exit status."""
    from hwsim import progress
    from hwsim.report.terminal import print_results
    from hwsim.results.folder import point_folder

    record = results.record
    if arguments.json:
        options.print_json(results)
    else:
        print_results(record)
    if record.chosen:
        files = arguments.out / point_folder(record.chosen)
        progress.note(f"The design file, the checkpoint and the Verilog are in {files}")
    progress.note(f"The report is {arguments.out / 'report.html'}")
    if results.mismatched:
        progress.note(f"hwsim: the RTL differs from the golden model at {results.mismatched[0]}")
        return exit_status.MISMATCH
    return exit_status.DONE
