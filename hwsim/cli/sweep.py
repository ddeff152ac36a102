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
    options.add_json_option(parser)
    options.add_grid_options(parser)

    group = parser.add_argument_group("test set (default: a small built-in sample)")
    group.add_argument("--testset", metavar="NAME", help="a sacreBLEU set, such as wmt14/full")
    group.add_argument("--source", type=options.path, metavar="FILE", help="one sentence a line")
    group.add_argument(
        "--reference",
        type=options.path,
        action="append",
        default=[],
        metavar="FILE",
        help="their translations; may be repeated",
    )
    group.add_argument("--limit", type=options.positive, metavar="N", help="the first N only")
    options.add_beam_option(group)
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
        testset=arguments.testset,
        source=arguments.source,
        references=arguments.reference,
        limit=arguments.limit,
        calibration=arguments.calibration,
        learning=options.learning_from(arguments),
        beam=arguments.beam,
        batch=arguments.batch,
        technology=arguments.technology,
        out=arguments.out,
        overwrite=arguments.overwrite,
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
