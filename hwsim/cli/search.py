"""`hwsim search`."""

from hwsim.cli import options
from hwsim.defaults import SEARCH_FOLDER


def register(commands: options.Commands) -> None:
    summary = "find the cheapest widths and machine within a BLEU budget, and write a report"
    parser = options.add_command(commands, "search", summary, run)
    parser.add_argument(
        "--out",
        type=options.path,
        default=SEARCH_FOLDER,
        metavar="DIR",
        help="the folder for the results (default: %(default)s)",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace other results in that folder"
    )
    options.add_scheduler_option(parser)
    options.add_json_option(parser)

    group = parser.add_argument_group("goal")
    group.add_argument(
        "--max-bleu-loss",
        type=float,
        required=True,
        metavar="BLEU",
        help="the most BLEU to give up against float32, such as 0.5",
    )
    group.add_argument(
        "--minimize",
        type=str.lower,
        default="energy",
        metavar="energy|onchip-energy|memory|area",
        help="the cost (default: %(default)s)",
    )
    group.add_argument("--max-area-mm2", type=float, metavar="AREA", help="of logic and SRAM")
    group.add_argument(
        "--max-latency-ms", type=float, metavar="TIME", help="the mean time that a batch takes"
    )
    options.add_design_options(parser).description = "Whatever is set here is held fixed."

    group = parser.add_argument_group(
        "development set",
        "The choice is made on it. Without one, a search runs on a small built-in sample and "
        "recommends nothing.",
    )
    group.add_argument("--devset", metavar="NAME", help="a sacreBLEU set, such as wmt13")
    group.add_argument(
        "--dev-source", type=options.path, metavar="FILE", help="one sentence a line"
    )
    group.add_argument(
        "--dev-reference",
        type=options.path,
        action="append",
        default=[],
        metavar="FILE",
        help="their translations; may be repeated",
    )
    group = options.add_testset_options(parser)
    group.title = "test set"
    group.description = (
        "Only the choice and the baselines are scored on it. --limit cuts both sets."
    )
    options.add_beam_option(group)
    options.add_model_options(parser)
    options.add_cost_options(parser)


def run(arguments: options.Arguments) -> int:
    from hwsim import progress
    from hwsim.optimisation import search
    from hwsim.report.terminal import print_results

    results = search(
        arguments.model,
        arguments.pair,
        max_bleu_loss=arguments.max_bleu_loss,
        minimize=arguments.minimize,
        max_area_mm2=arguments.max_area_mm2,
        max_latency_ms=arguments.max_latency_ms,
        design=arguments.design,
        settings=options.typed_settings(arguments, ("bits", "scheme", "array")),
        devset=arguments.devset,
        dev_source=arguments.dev_source,
        dev_references=arguments.dev_reference,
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
    if results["chosen"]:
        files = (arguments.out / results["points"][0]["checkpoint"]).parent
        progress.note(f"The design file, the checkpoint and the Verilog are in {files}")
    progress.note(f"The report is {arguments.out / 'report.html'}")
    if results.mismatched:
        progress.note(f"hwsim: the RTL differs from the golden model at {results.mismatched[0]}")
        return options.MISMATCH
    return options.DONE
