"""What `hwsim sweep` and `hwsim search` share: a folder of results, and how they end."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from hwsim.cli import options

if TYPE_CHECKING:
    from hwsim.report.notebook import ResultsDict


def add_run_options(parser: argparse.ArgumentParser, folder: str) -> None:
    parser.add_argument(
        "--out",
        type=options.path,
        default=folder,
        metavar="DIR",
        help="the folder for the results (default: %(default)s)",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace other results in that folder"
    )
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="a Dask scheduler, such as tcp://head:8786, whose workers do the work "
        "(default: this machine does it)",
    )
    options.add_json_option(parser)


def common_arguments(arguments: options.Arguments) -> dict[str, Any]:
    """Those that `hwsim.sweep` and `hwsim.search` both take."""
    same = ("model", "pair", "calibration", "beam", "batch", "technology")
    return {
        **{key: getattr(arguments, key) for key in (*same, "out", "overwrite", "scheduler")},
        **options.testset_from(arguments),
        "learning": options.learning_from(arguments),
    }


def finish(results: ResultsDict, arguments: options.Arguments) -> int:
    """Print the results, and return the exit status."""
    from hwsim import progress
    from hwsim.report.terminal import print_results
    from hwsim.results.folder import point_folder

    if arguments.json:
        options.print_json(results)
    else:
        print_results(results.record)
    if results.record.chosen:
        files = arguments.out / point_folder(results.record.chosen)
        progress.note(f"The design file, the checkpoint and the Verilog are in {files}")
    progress.note(f"The report is {arguments.out / 'report.html'}")
    if results.mismatched:
        progress.note(f"hwsim: the RTL differs from the golden model at {results.mismatched[0]}")
        return options.MISMATCH
    return options.DONE
