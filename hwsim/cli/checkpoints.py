"""`hwsim quantize`, `hwsim run` and `hwsim translate`: making a checkpoint, and running it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import hwsim
from hwsim.cli import exit_status, options
from hwsim.errors import InputError

if TYPE_CHECKING:
    from hwsim.ir.checkpoint import Checkpoint
    from hwsim.tasks.running import Answers

_DESIGN_OPTIONS = (
    "The checkpoint fixes the numerics, so the design options only choose the machine that "
    "--backend rtl simulates."
)
# What would break a line or command a terminal, and the backslash that escapes it.
_ESCAPED = re.compile(r"[\\\x00-\x1f\x7f-\x9f\u2028\u2029]")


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

    summary = "do a checkpoint's task on standard input: continue prompts, classify or translate"
    parser = options.add_command(commands, "run", summary, run_task)
    parser.explain(
        "It reads one input a line, does the same arithmetic as the hardware, and writes one "
        "output a line. A language model continues each prompt greedily, and a line break in "
        "its text is written as \\n. A classifier takes a pair of texts with a tab between them. "
        + _DESIGN_OPTIONS,
        "gpt2-w8a8.safetensors --max-new-tokens 20 < prompts.txt",
    )
    options.add_new_tokens_option(parser)
    _add_running_options(parser)

    summary = "translate standard input on the integer datapath"
    parser = options.add_command(commands, "translate", summary, run_translate)
    parser.explain(
        "It reads one sentence a line, and does the same arithmetic as the hardware. "
        + _DESIGN_OPTIONS,
        "w8a8.safetensors < test.en > test.de",
    )
    _add_running_options(parser)


def _add_running_options(parser: options.Options) -> None:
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
        "also give the SHA-256 of all logits (the scores of each next token or label), to compare "
        "two runs bit for bit",
    )
    options.add_json_option(parser)
    options.add_hardware_option(parser, "the Verilog that --backend rtl simulates")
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


def run_task(arguments: options.Arguments) -> int:
    checkpoint = hwsim.load_checkpoint(arguments.checkpoint)
    if checkpoint.architecture.task == "translation":
        return _run(checkpoint, arguments, ("outputs", "tokens", "capped"))
    return _run(checkpoint, arguments, ("outputs", "tokens"))


def run_translate(arguments: options.Arguments) -> int:
    from hwsim.tasks.translation.translate import check_translates

    checkpoint = hwsim.load_checkpoint(arguments.checkpoint)
    check_translates(checkpoint)
    arguments.max_new_tokens = None
    return _run(checkpoint, arguments, ("translations", "capped", "unknown_tokens"))


def _run(checkpoint: Checkpoint, arguments: options.Arguments, keys: tuple[str, ...]) -> int:
    """`keys` are those of the command's own in its JSON."""
    from hwsim import progress

    if arguments.hardware and arguments.backend != "rtl":
        raise InputError("--hardware is for simulating its Verilog: add --backend rtl")
    machine = (
        options.hardware_from(arguments)
        if arguments.hardware
        else options.design_from(arguments, checkpoint).machine
    )
    checkpoint.generation.note_ignored()
    lines = options.read_standard_input(checkpoint)
    chosen = options.picked(arguments, "backend", "max_new_tokens", "beam", "threads")
    answers = hwsim.run(checkpoint, lines, **chosen, hash_logits=arguments.hash, machine=machine)
    found = {**vars(answers), "tokens": answers.tokens, "translations": answers.outputs}
    if checkpoint.architecture.task == "translation":
        unknown = checkpoint.tokenizer.count_unknown(lines)
        found["unknown_tokens"] = sum(unknown)
        _warn_of_losses(answers, unknown)
    if arguments.json:
        keys += ("decode_seconds", "logits_sha256", "cycles")
        options.print_json({key: found[key] for key in keys if found[key] is not None})
        return exit_status.DONE
    for output in answers.outputs:
        print(_escaped(output) if checkpoint.architecture.task == "language_model" else output)
    if arguments.hash:
        progress.note(f"logits_sha256 {answers.logits_sha256}")
    return exit_status.DONE


def _warn_of_losses(answers: Answers, unknown_counts: list[int]) -> None:
    from hwsim import progress

    if cut := [n for n, search in enumerate(answers.searches, start=1) if search.capped]:
        progress.note(
            f"warning: {len(cut)} of {len(answers.outputs)} translations were cut off at the "
            f"length limit, the first on line {cut[0]}"
        )
    if lines := [n for n, count in enumerate(unknown_counts, start=1) if count]:
        progress.note(
            f"warning: {sum(unknown_counts)} of {sum(answers.source_lengths)} source tokens are "
            f"unknown to the model, the first on line {lines[0]}"
        )


def _escaped(text: str) -> str:
    return _ESCAPED.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
