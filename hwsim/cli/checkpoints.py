"""`hwsim quantize` and `hwsim translate`: making a checkpoint, and running it."""

import hwsim
from hwsim.cli import exit_status, options


def register(commands: options.Commands) -> None:
    summary = "turn a float model into an integer checkpoint"
    parser = options.add_command(commands, "quantize", summary, run_quantize)
    parser.explain(
        "A checkpoint is one file with the integer weights and every constant of the datapath. It "
        "gives the same bits on any computer, and the other commands read it.",
        "--bits w4a8 --calibration dev.en --out w4a8.safetensors",
    )
    parser.path("--out CHECKPOINT", "the file to write", required=True)
    options.add_design_options(parser)
    options.add_model_options(parser)

    summary = "translate standard input on the integer datapath"
    parser = options.add_command(commands, "translate", summary, run_translate)
    parser.explain(
        "It reads one sentence a line, and does the same arithmetic as the hardware. The "
        "checkpoint fixes the numerics, so the design options only choose the machine that "
        "--backend rtl simulates.",
        "w8a8.safetensors < test.en > test.de",
    )
    parser.positional("CHECKPOINT", "the file that hwsim quantize wrote")
    parser.add(
        "--backend fast|reference|golden|rtl",
        "what does the arithmetic: fast is C, reference is plain NumPy, golden is the "
        "independent PyTorch model, and rtl is the Verilog under Verilator; all give the same "
        "bits (default: fast)",
        default="fast",
    )
    options.add_beam_option(parser)
    parser.count("--threads N", "CPU threads (default: one for each core)")
    parser.add(
        "--hash",
        "also give the SHA-256 of all logits (the scores of each next token), to compare "
        "two runs bit for bit",
    )
    options.add_json_option(parser)
    options.add_design_options(parser)


def run_quantize(arguments: options.Arguments) -> int:
    from hwsim import progress
    from hwsim.files import output_file

    design = options.design_from(arguments)
    learning = options.learning_from(arguments)
    with output_file(arguments.out, "checkpoint") as draft:
        model = hwsim.load_model(arguments.model, arguments.pair)
        checkpoint = hwsim.quantize(
            model, design.numerics, calibration=arguments.calibration, learning=learning
        )
        draft.write_bytes(checkpoint.to_bytes())
    progress.note(f"wrote {arguments.out} ({design.numerics.name})")
    return exit_status.DONE


def run_translate(arguments: options.Arguments) -> int:
    from hwsim import progress

    checkpoint = hwsim.load_checkpoint(arguments.checkpoint)
    machine = options.design_from(arguments, checkpoint).machine
    checkpoint.generation.note_ignored()
    result = hwsim.translate(
        checkpoint,
        options.read_standard_input(),
        **options.picked(arguments, "backend", "beam", "threads"),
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
        return exit_status.DONE
    for translation in result.translations:
        print(translation)
    if arguments.hash:
        progress.note(f"logits_sha256 {result.logits_sha256}")
    return exit_status.DONE
