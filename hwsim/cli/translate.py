"""`hwsim translate`."""

from hwsim.cli import options


def register(commands: options.Commands) -> None:
    summary = "translate standard input on the integer datapath"
    parser = options.add_command(commands, "translate", summary, run)
    parser.add_argument("checkpoint", type=options.path, metavar="CHECKPOINT")
    parser.add_argument(
        "--backend",
        default="fast",
        metavar="fast|reference|golden|rtl",
        help="all give the same bits (default: fast)",
    )
    options.add_beam_option(parser)
    parser.add_argument(
        "--threads", type=options.positive, metavar="N", help="threads (default: every core)"
    )
    parser.add_argument("--hash", action="store_true", help="also give the SHA-256 of all logits")
    options.add_json_option(parser)
    options.add_design_options(parser)


def run(arguments: options.Arguments) -> int:
    from hwsim import progress
    from hwsim.ir.checkpoint import load_checkpoint
    from hwsim.tasks.translation.translate import translate

    checkpoint = load_checkpoint(arguments.checkpoint)
    machine = options.design_from(arguments, checkpoint).machine
    checkpoint.generation.note_ignored()
    result = translate(
        checkpoint,
        options.read_standard_input(),
        backend=arguments.backend,
        beam=arguments.beam,
        threads=arguments.threads,
        hash_logits=arguments.hash,
        machine=machine,
    )
    if cut := [n for n, output in enumerate(result.outputs, start=1) if output.capped]:
        progress.note(
            f"warning: {len(cut)} of {len(result.outputs)} translations were cut off at the length "
            f"limit, the first on line {cut[0]}"
        )
    if lines := [n for n, count in enumerate(result.unknown_counts, start=1) if count]:
        progress.note(
            f"warning: {result.unknown_tokens} of {sum(result.source_lengths)} source tokens are "
            f"unknown to the model, the first on line {lines[0]}"
        )
    if arguments.json:
        keys = (
            "translations",
            "capped",
            "unknown_tokens",
            "decode_seconds",
            "logits_sha256",
            "cycles",
        )
        options.print_json({k: v for k in keys if (v := getattr(result, k, None)) is not None})
        return options.DONE
    for translation in result.translations:
        print(translation)
    if arguments.hash:
        progress.note(f"logits_sha256 {result.logits_sha256}")
    return options.DONE
