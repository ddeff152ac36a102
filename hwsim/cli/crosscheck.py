"""`hwsim vectors` and `hwsim compare`."""

import hwsim
from hwsim.cli import exit_status, options
from hwsim.defaults import TRACED_NEW_TOKENS


def register(commands: options.Commands) -> None:
    summary = "write inputs, constants and expected results for your own testbench"
    parser = options.add_command(commands, "vectors", summary, run_vectors)
    parser.explain(
        "Each operation of the model gets hex files for $readmemh. The expected results come from "
        "the golden model, an independent bit-exact model. hwsim compare then checks your "
        "output.",
        "w8a8.safetensors --text 'Rain fell.' --op encoder.0 --out vectors",
    )
    parser.positional(
        "CHECKPOINT",
        "from hwsim quantize (default: none, which gives corner cases for the design)",
        nargs="?",
    )
    parser.add(
        "--text TEXT",
        "the sentence to translate, the prompt to continue, or the text to classify, with a tab "
        "between the two of a pair; a checkpoint needs one, and has no default",
    )
    parser.count(
        "--max-new-tokens N",
        f"the most tokens that a language model adds to the prompt (default: {TRACED_NEW_TOKENS})",
    )
    parser.add(
        "--op NAME",
        "an operation, a layer such as encoder.0, or a pattern with *; may be repeated "
        "(default: all)",
        action="append",
        default=[],
    )
    parser.path("--out DIR", "the folder to write", required=True)
    parser.add("--seed N", "the random seed of the corner cases (default: 0)", type=int, default=0)
    options.add_design_options(parser)

    summary = "compare your hardware's dump with the vectors, and explain any difference"
    parser = options.add_command(commands, "compare", summary, run_compare)
    parser.explain(
        "A dump is the integer values (codes) that your testbench wrote for an operation's "
        "output. The exit status is 1 if any differs.",
        "vectors dump.hex --op encoder.0.ffn.up",
    )
    parser.positional("VECTORS_DIR", "the folder that hwsim vectors wrote")
    parser.positional(
        "DUMP", "hex, decimal text, CSV, .npy or .npz, or a folder of files named after operations"
    )
    parser.add("--op NAME", "the operation that the dump holds (default: from the file's name)")
    parser.add(
        "--accumulators",
        "the dump holds a matrix product's raw sums, before they are scaled and rounded",
    )
    options.add_json_option(parser)
    group = parser.group("how to read the dump")
    group.add(
        "--radix hex|decimal|binary",
        "the base of its numbers (default: from the file, if that is clear)",
    )
    group.add(
        "--column NAME|N",
        "a table's column, by name or counted from 1, or the NAME of a log's NAME=VALUE "
        "(default: all values)",
    )
    group.count(
        "--word-bits N",
        "the bits of each code, where one word packs several, the first lowest (default: "
        "one code a word)",
    )
    group.add(
        "--skip N",
        "leave out the first N values, such as a pipeline's latency (default: 0)",
        type=int,
        default=0,
    )
    group.add("--transposed", "the values go column by column, not row by row")


def run_vectors(arguments: options.Arguments) -> int:
    checkpoint = options.checkpoint_from(arguments)
    design = options.design_from(arguments, checkpoint)
    chosen = options.picked(arguments, "out", "text", "max_new_tokens", "seed")
    print(hwsim.write_vectors(checkpoint or design, ops=arguments.op, **chosen))
    return exit_status.DONE


def run_compare(arguments: options.Arguments) -> int:
    keys = ("op", "accumulators", "radix", "column", "word_bits", "skip", "transposed")
    chosen = options.picked(arguments, *keys)
    return options.verdict(
        hwsim.compare(arguments.vectors_dir, arguments.dump, **chosen), arguments
    )
