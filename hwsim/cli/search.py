"""`hwsim search`."""

from hwsim.cli import exploring, options
from hwsim.defaults import SEARCH_FOLDER


def register(commands: options.Commands) -> None:
    summary = "find the cheapest widths and machine within a BLEU budget, and write a report"
    parser = options.add_command(commands, "search", summary, run)
    exploring.add_run_options(parser, SEARCH_FOLDER)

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
    from hwsim.explore.search.search import search

    results = search(
        max_bleu_loss=arguments.max_bleu_loss,
        minimize=arguments.minimize,
        max_area_mm2=arguments.max_area_mm2,
        max_latency_ms=arguments.max_latency_ms,
        design=arguments.design,
        settings=options.typed_settings(arguments, ("bits", "scheme", "array")),
        devset=arguments.devset,
        dev_source=arguments.dev_source,
        dev_references=arguments.dev_reference,
        **exploring.common_arguments(arguments),
    )
    return exploring.finish(results, arguments)
