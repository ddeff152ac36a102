"""`hwsim sweep`."""

from hwsim.cli import options
from hwsim.defaults import SWEEP_FOLDER


def register(commands: options.Commands) -> None:
    summary = "measure BLEU, memory and energy at each width, check its RTL, and write a report"
    parser = options.add_command(commands, "sweep", summary, run)
    parser.add_argument(
        "--out",
        type=options.path,
        default=SWEEP_FOLDER,
        metavar="DIR",
        help="the folder for the results (default: %(default)s)",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace another sweep's results in that folder"
    )
    options.add_scheduler_option(parser)
    options.add_json_option(parser)
    options.add_grid_options(parser)
    options.add_beam_option(options.add_testset_options(parser))
    options.add_model_options(parser)
    options.add_cost_options(parser)


def run(arguments: options.Arguments) -> int:
    from hwsim import progress
    from hwsim.exploration import sweep
    from hwsim.report.terminal import print_results

    results = sweep(
        arguments.model,
        arguments.pair,
        **options.grid_from(arguments),
        **options.testset_from(arguments),
        calibration=arguments.calibration,
        learning=options.learning_from(arguments),
        beam=arguments.beam,
        batch=arguments.batch,
        technology=arguments.technology,
        out=arguments.out,
        overwrite=arguments.overwrite,
        scheduler=arguments.scheduler,
    )
    if arguments.json:
        options.print_json(results)
    else:
        print_results(results)
    progress.note(f"The report is {arguments.out / 'report.html'}")
    if results.mismatched:
        progress.note(f"hwsim: the RTL differs from the golden model at {results.mismatched[0]}")
        return options.MISMATCH
    return options.DONE
