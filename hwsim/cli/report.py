"""`hwsim report`."""

from hwsim.cli import options


def register(commands: options.Commands) -> None:
    summary = "render the tables, figures and page again from the results of sweeps or a search"
    parser = options.add_command(commands, "report", summary, run)
    options.explain(
        parser,
        "It measures nothing again. Given several runs, it puts their designs side by side.",
        "out/sweep out/search --out out/both",
    )
    parser.add_argument(
        "results",
        type=options.path,
        nargs="+",
        metavar="RESULTS",
        help="a results.json, or its folder; several must share one model and test set",
    )
    parser.add_argument(
        "--out", type=options.path, required=True, metavar="DIR", help="the folder to write"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace other results in that folder"
    )


def run(arguments: options.Arguments) -> int:
    from hwsim import progress
    from hwsim.report.rendering import write_report
    from hwsim.report.terminal import print_results

    results = write_report(arguments.results, arguments.out, overwrite=arguments.overwrite)
    print_results(results.record)
    progress.note(f"The report is {arguments.out / 'report.html'}")
    return options.DONE
