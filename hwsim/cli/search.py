"""`hwsim search`."""

from hwsim.cli import exploring, options
from hwsim.defaults import SEARCH_FOLDER


def register(commands: options.Commands) -> None:
    summary = "find the cheapest widths and machine within a BLEU budget, and write a report"
    parser = options.add_command(commands, "search", summary, run)
    options.explain(
        parser,
        "BLEU scores translations against correct ones, from 0 to 100, and higher is better. The "
        "search chooses each layer's width, the datapath's inner widths and the machine. It ranks "
        "designs by KL (divergence), which says how far their predictions are from the float "
        "model's, and checks the best by BLEU.",
        "--max-bleu-loss 0.5 --devset wmt13 --testset wmt14/full",
    )
    exploring.add_run_options(parser, SEARCH_FOLDER)

    group = parser.add_argument_group("goal")
    group.add_argument(
        "--max-bleu-loss",
        type=float,
        required=True,
        metavar="BLEU",
        help="the most BLEU points to lose against the float32 model, such as 0.5",
    )
    group.add_argument(
        "--minimize",
        type=str.lower,
        default="energy",
        metavar="energy|onchip-energy|memory|area",
        help="energy per token, the same without DRAM, the bytes of the weights and key-value "
        "cache, or the area of logic and SRAM (default: %(default)s)",
    )
    group.add_argument(
        "--max-area-mm2",
        type=float,
        metavar="AREA",
        help="the most logic and SRAM, in square mm (default: that of the 8-bit design)",
    )
    group.add_argument(
        "--max-latency-ms",
        type=float,
        metavar="TIME",
        help="the longest mean time for a batch, in ms (default: that of the 8-bit design)",
    )
    group = options.add_design_options(parser)
    group.description = f"{group.description} The search holds fixed whatever you set here."

    group = parser.add_argument_group(
        "development set",
        "The text that guides the choice. Without one, a search runs on a small built-in sample "
        "and recommends nothing.",
    )
    options.add_dataset_options(group, "--devset", "--dev-", "wmt13")
    group = options.add_testset_options(parser)
    group.title = "test set"
    group.description = (
        "Only the chosen design and the single-width baselines are scored on it. "
        "--limit cuts both sets."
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
