"""`hwsim vectors` and `hwsim compare`."""

from hwsim.cli import exit_status, options


def register(commands: options.Commands) -> None:
    summary = "write inputs, constants and expected results for your own testbench"
    parser = options.add_command(commands, "vectors", summary, run_vectors)
    options.explain(
        parser,
        "Each operation of the model gets hex files for $readmemh. The expected results come from "
        "the golden model, an independent bit-exact model. hwsim compare then checks your "
        "output.",
        "w8a8.safetensors --text 'Rain fell.' --op encoder.0 --out vectors",
    )
    parser.add_argument(
        "checkpoint",
        type=options.path,
        nargs="?",
        metavar="CHECKPOINT",
        help="from hwsim quantize (default: none, which gives corner cases for the design)",
    )
    parser.add_argument(
        "--text",
        metavar="SENTENCE",
        help="the sentence to translate; a checkpoint needs one, and has no default",
    )
    parser.add_argument(
        "--op",
        action="append",
        default=[],
        metavar="NAME",
        help="an operation, a layer such as encoder.0, or a pattern with *; may be repeated "
        "(default: all)",
    )
    parser.add_argument(
        "--out", type=options.path, required=True, metavar="DIR", help="the folder to write"
    )
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        help="the random seed of the corner cases (default: 0)",
    )
    options.add_design_options(parser)

    summary = "compare your hardware's dump with the vectors, and explain any difference"
    parser = options.add_command(commands, "compare", summary, run_compare)
    options.explain(
        parser,
        "A dump is the integer values (codes) that your testbench wrote for an operation's "
        "output. The exit status is 1 if any differs.",
        "vectors dump.hex --op encoder.0.ffn.up",
    )
    parser.add_argument(
        "vectors",
        type=options.path,
        metavar="VECTORS_DIR",
        help="the folder that hwsim vectors wrote",
    )
    parser.add_argument(
        "dump",
        type=options.path,
        metavar="DUMP",
        help="hex, decimal text, CSV, .npy or .npz, or a folder of files named after operations",
    )
    parser.add_argument(
        "--op",
        metavar="NAME",
        help="the operation that the dump holds (default: from the file's name)",
    )
    parser.add_argument(
        "--accumulators",
        action="store_true",
        help="the dump holds a matrix product's raw sums, before they are scaled and rounded",
    )
    options.add_json_option(parser)
    group = parser.add_argument_group("how to read the dump")
    group.add_argument(
        "--radix",
        metavar="hex|decimal|binary",
        help="the base of its numbers (default: from the file, if that is clear)",
    )
    group.add_argument(
        "--column",
        metavar="NAME|N",
        help="a table's column, by name or counted from 1, or the NAME of a log's NAME=VALUE "
        "(default: all values)",
    )
    group.add_argument(
        "--word-bits",
        type=options.positive,
        metavar="N",
        help="the bits of each code, where one word packs several, the first lowest (default: "
        "one code a word)",
    )
    group.add_argument(
        "--skip",
        type=int,
        default=0,
        metavar="N",
        help="leave out the first N values, such as a pipeline's latency (default: 0)",
    )
    group.add_argument(
        "--transposed", action="store_true", help="the values go column by column, not row by row"
    )


def run_vectors(arguments: options.Arguments) -> int:
    from hwsim.verification.crosscheck.vectors import write_vectors

    checkpoint = options.checkpoint_from(arguments)
    design = options.design_from(arguments, checkpoint)
    manifest = write_vectors(
        checkpoint or design,
        arguments.out,
        text=arguments.text,
        ops=arguments.op,
        seed=arguments.seed,
    )
    print(manifest)
    return exit_status.DONE


def run_compare(arguments: options.Arguments) -> int:
    from hwsim.verification.crosscheck.comparison import compare

    keys = ("op", "accumulators", "radix", "column", "word_bits", "skip", "transposed")
    comparison = compare(
        arguments.vectors, arguments.dump, **{key: getattr(arguments, key) for key in keys}
    )
    return options.verdict(comparison, arguments)
