"""`hwsim vectors` and `hwsim compare`."""

from typing import Any

from hwsim.cli import options


def register(commands: options.Commands) -> None:
    summary = "write inputs, constants and expected results for your own bench"
    parser = options.add_command(commands, "vectors", summary, run_vectors)
    parser.add_argument(
        "checkpoint",
        type=options.path,
        nargs="?",
        metavar="CHECKPOINT",
        help="without one, corner cases are written for the design",
    )
    parser.add_argument("--text", metavar="SENTENCE", help="what the checkpoint translates")
    parser.add_argument(
        "--op",
        action="append",
        default=[],
        metavar="NAME",
        help="an operation, a layer such as encoder.0, or a pattern with *; may be repeated "
        "(default: all)",
    )
    parser.add_argument("--out", type=options.path, required=True, metavar="DIR")
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="of the corner cases (default: 0)"
    )
    options.add_design_options(parser)

    summary = "compare your hardware's dump with the vectors, and explain any difference"
    parser = options.add_command(commands, "compare", summary, run_compare)
    parser.add_argument("vectors", type=options.path, metavar="VECTORS_DIR")
    parser.add_argument(
        "dump",
        type=options.path,
        metavar="DUMP",
        help="hex, decimal text, CSV, .npy or .npz, or a folder of files named after operations",
    )
    parser.add_argument("--op", metavar="NAME", help="the operation that the dump holds")
    parser.add_argument(
        "--accumulators", action="store_true", help="it holds a product's sums, not requantized"
    )
    options.add_json_option(parser)
    group = parser.add_argument_group("how to read the dump")
    group.add_argument("--radix", metavar="hex|decimal|binary", help="(default: as the file shows)")
    group.add_argument(
        "--column", metavar="NAME|N", help="a table's column, or the NAME of a log's NAME=VALUE"
    )
    group.add_argument(
        "--word-bits",
        type=options.positive,
        metavar="N",
        help="the bits of each code; a wider word packs several, the first lowest",
    )
    group.add_argument("--skip", type=int, default=0, metavar="N", help="leave out N values first")
    group.add_argument("--transposed", action="store_true", help="it goes column by column")


def run_vectors(arguments: options.Arguments) -> int:
    from hwsim.ir.checkpoint import load_checkpoint
    from hwsim.verification.crosscheck.vectors import write_vectors

    checkpoint = load_checkpoint(arguments.checkpoint) if arguments.checkpoint else None
    design = options.design_from(arguments, checkpoint)
    manifest = write_vectors(
        checkpoint or design,
        arguments.out,
        text=arguments.text,
        ops=arguments.op,
        seed=arguments.seed,
    )
    print(manifest)
    return options.DONE


def run_compare(arguments: options.Arguments) -> int:
    from hwsim.verification.crosscheck.comparison import compare

    keys = ("op", "accumulators", "radix", "column", "word_bits", "skip", "transposed")
    comparison = compare(
        arguments.vectors, arguments.dump, **{key: getattr(arguments, key) for key in keys}
    )
    return verdict(comparison, arguments)


def verdict(check: Any, arguments: options.Arguments) -> int:
    """Print the outcome of any check, and return its exit status."""
    if arguments.json:
        options.print_json(check.to_dict())
    else:
        print(check)
    return options.DONE if check.passed else options.MISMATCH
