"""Options that several commands share, and what they stand for."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import hwsim
from hwsim.cli.exit_status import DONE, MISMATCH
from hwsim.defaults import MODEL, NEW_TOKENS, WIDTHS
from hwsim.errors import InputError

if TYPE_CHECKING:
    from hwsim.circuit.hardware import Hardware
    from hwsim.ir.checkpoint import Checkpoint

Commands: TypeAlias = "argparse._SubParsersAction[Any]"
Arguments: TypeAlias = argparse.Namespace


@dataclass(frozen=True)
class Options:
    """A command's options, or a group of them. Each is written as in --help: `--out DIR`."""

    parser: Any

    def add(self, usage: str, purpose: str, **settings: Any) -> None:
        """An option without a value is a switch. The `settings` are those of argparse."""
        flag, _, value = usage.partition(" ")
        if value:
            self.parser.add_argument(flag, metavar=value, help=purpose, **settings)
        else:
            self.parser.add_argument(flag, action="store_true", help=purpose, **settings)

    def path(self, usage: str, purpose: str, **settings: Any) -> None:
        self.add(usage, purpose, type=path, **settings)

    def count(self, usage: str, purpose: str, **settings: Any) -> None:
        self.add(usage, purpose, type=positive, **settings)

    def positional(self, name: str, purpose: str, nargs: str | None = None) -> None:
        """A path that is given without a flag."""
        self.parser.add_argument(name.lower(), type=path, nargs=nargs, metavar=name, help=purpose)

    def group(self, title: str, description: str | None = None) -> Options:
        return Options(self.parser.add_argument_group(title, description))

    def explain(self, terms: str, example: str) -> None:
        """Add the command's own terms, and an example of its arguments, to its help."""
        self.parser.description += f"\n\n{terms}"
        self.parser.epilog = f"example:\n  {self.parser.prog} {example}"


def add_command(
    commands: Commands, name: str, summary: str, run: Callable[[Arguments], int]
) -> Options:
    """Add a command whose `run` returns the exit status."""
    description = summary[0].upper() + summary[1:] + "."
    parser = commands.add_parser(name, help=summary, description=description)
    parser.set_defaults(run=run)
    return Options(parser)


def picked(arguments: Arguments, *keys: str) -> dict[str, Any]:
    """The options that a function takes under their own names."""
    return {key: getattr(arguments, key) for key in keys}


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def path(text: str) -> Path:
    """A path with `~` expanded, which a shell does not do in `--out=~/results`."""
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    try:
        return Path(text).expanduser()
    except RuntimeError as error:
        raise argparse.ArgumentTypeError(
            f"{text!r} is in no user's home folder: give the full path"
        ) from error


def model_name(text: str) -> str:
    return str(path(text))


def add_design_options(parser: Options, *, bits: bool = True, searched: bool = False) -> Options:
    """Add `--design`, `--set` and their short forms. Without `bits`, the caller adds its own."""
    width, array = ("the search chooses", "the search chooses") if searched else ("8", "16x16")
    group = parser.group(
        "design",
        "The number formats (the numerics) and the hardware (the machine). A width is written as "
        "8, as w4a8 for 4-bit weights and 8-bit activations, or as a microscaling format: mxint8, "
        "mxint6 or mxint4. Options override the --design "
        "file, which overrides the defaults. A checkpoint, if there is one, fixes the numerics.",
    )
    if bits:
        group.add(
            "--bits WIDTH",
            f"the width of the multipliers' operands, from 2 to 16 bits (default: {width})",
        )
    group.add(
        "--scheme tuned|uniform",
        "tuned has a quantization scale per channel, and GPTQ weight rounding; uniform "
        "has one scale and zero point per tensor (default: tuned)",
    )
    group.add(
        "--array RxC",
        "the multiply-accumulate array, rows by columns: it makes C dot products of R "
        f"terms in each cycle (default: {array})",
    )
    group.path("--design FILE", "a TOML file of settings (default: none)")
    group.add(
        "--set KEY=VALUE",
        "change one setting, as in sram_kib=512; may be repeated; docs/design.md lists "
        "the settings and their defaults",
        action="append",
        default=[],
    )
    return group


def add_grid_options(parser: Options) -> None:
    """Add the design options, with a list of widths and `--vary`."""
    group = add_design_options(parser, bits=False)
    group.add(
        "--bits WIDTH,...",
        f"the operand widths to try (default: {','.join(map(str, WIDTHS))})",
        action="append",
    )
    group.add(
        "--vary KEY=A,B,C",
        "try each value of a setting, or of batch or beam, as in dram_channels=1,2; repeat it "
        "to try every combination (default: only the width varies)",
        action="append",
        default=[],
    )


def grid_from(arguments: Arguments) -> dict[str, Any]:
    """The options of a grid, as the arguments of `sweep` and `estimate_config_grid`."""
    axes: dict[str, str] = {}
    for assignment in arguments.vary:
        key, equals, values = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"cannot vary {assignment!r}: write KEY=A,B,C")
        axes[key] = f"{axes[key]},{values}" if key in axes else values
    return {
        "design": arguments.design,
        "bits": arguments.bits and ",".join(arguments.bits),
        "settings": typed_settings(arguments, ("scheme", "array")),
        "vary": axes,
    }


def typed_settings(arguments: Arguments, short_forms: tuple[str, ...]) -> dict[str, Any]:
    """The settings on the command line: the short forms, then each `--set`."""
    from hwsim.design.file import merge_settings, parse_assignments

    short = {key: value for key in short_forms if (value := getattr(arguments, key)) is not None}
    return merge_settings(short, parse_assignments(arguments.set))


def settings_from(arguments: Arguments) -> dict[str, Any]:
    """Those of the design file, and then those on the command line."""
    from hwsim.design.file import merge_settings, read_settings

    return merge_settings(
        read_settings(arguments.design) if arguments.design else {},
        typed_settings(arguments, ("bits", "scheme", "array")),
    )


def design_from(arguments: Arguments, checkpoint: Checkpoint | None = None) -> hwsim.Design:
    """The design that the options give. A checkpoint fixes the numerics."""
    settings = settings_from(arguments)
    if checkpoint is None:
        return hwsim.Design().with_settings(settings)
    design = hwsim.Design(checkpoint.numerics).with_settings(settings)
    checkpoint.check_numerics(design.numerics)
    return hwsim.Design(checkpoint.numerics, design.machine)


def add_circuit_options(parser: Options, checkpoint_help: str, **checkpoint_settings: Any) -> None:
    parser.add(
        "--top NAME",
        "the top module: array (the matrix multiplier), accelerator (the whole design), "
        "or one unit: softmax, norm, activation, elementwise, token_range, block_range, "
        "hadamard, rotary, gather, append or argmax (default: array)",
        default="array",
    )
    parser.path(
        "--checkpoint CHECKPOINT", f"{checkpoint_help} (default: none)", **checkpoint_settings
    )
    add_design_options(parser)


def checkpoint_from(arguments: Arguments) -> Checkpoint | None:
    return hwsim.load_checkpoint(arguments.checkpoint) if arguments.checkpoint else None


def add_hardware_option(parser: Options, purpose: str) -> None:
    parser.path(
        "--hardware DIR",
        f"{purpose}: a folder that hwsim generate --top accelerator wrote, on which only dram, "
        "dram_channels and clock_mhz can be set (default: the hardware that the design gives)",
    )


def hardware_from(arguments: Arguments) -> Hardware:
    return hwsim.load_hardware(arguments.hardware).with_settings(settings_from(arguments))


def add_model_options(parser: Options, *, learning: bool = True) -> None:
    """Add the options that choose a model and the text that it is quantized on."""
    group = parser.group("model")
    group.add(
        "--model NAME|DIR",
        "a Hugging Face model's name, or its folder (default: %(default)s)",
        type=model_name,
        default=MODEL,
    )
    group.add(
        "--pair PAIR",
        "a translation's source and target languages, as in en-de (default: the model's own)",
        type=str.lower,
    )
    group.path(
        "--calibration FILE",
        "text like the model's input, on which each tensor's range is measured: source "
        "sentences, one a line, or a file like --text or --examples; never the test set "
        "(default: a built-in English sample)",
    )
    if not learning:
        return

    group = parser.group(
        "learning", "Quantization-aware training, which is slower than calibration alone."
    )
    group.add(
        "--learn", "train the quantization ranges, so that the output follows the float model's"
    )
    group.add("--fine-tune", "train the weights too; implies --learn")
    group.count("--learn-steps N", "training steps for each design (default: 100)")
    for flag, purpose in (
        ("--learn-text", "text to learn from; may be repeated (default: --calibration)"),
        ("--learn-targets", "each --learn-text translated, for --fine-tune (default: none)"),
    ):
        group.path(f"{flag} FILE", purpose, action="append")
    group.add("--device cpu|cuda", "where to train (default: cpu)")
    group.add("--seed N", "the random seed of training (default: 0)", type=int)


def learning_from(arguments: Arguments) -> hwsim.Learning | None:
    """What the learning options ask for. `--fine-tune` implies `--learn`."""
    fields = {
        "learn_steps": "steps",
        "learn_text": "text",
        "learn_targets": "targets",
        "device": "device",
        "seed": "seed",
    }
    given = {name: value for name in fields if (value := getattr(arguments, name)) is not None}
    if not (arguments.learn or arguments.fine_tune):
        if given:
            flag = "--" + next(iter(given)).replace("_", "-")
            raise InputError(f"{flag} has no effect without learning: add --learn")
        return None
    values = {fields[name]: value for name, value in given.items()}
    return hwsim.Learning(fine_tune=arguments.fine_tune, **values)


def add_dataset_options(group: Options, flag: str, prefix: str, example: str) -> None:
    """Add each task's ways to give a set of examples."""
    group.add(
        f"{flag} NAME",
        f"for translation, a public set that sacreBLEU downloads, such as {example} "
        "(default: none)",
    )
    group.path(f"{prefix}source FILE", "or your own sentences, one a line (default: none)")
    group.path(
        f"{prefix}reference FILE",
        "their correct translations, line for line; may be repeated (default: none)",
        action="append",
        default=[],
    )
    group.path(f"{prefix}text FILE", "for a language model, plain text (default: none)")
    group.path(
        f"{prefix}examples FILE",
        "for a classifier, a TSV or CSV file with a header, a label column, and one or two "
        "columns of text (default: none)",
    )


def add_testset_options(parser: Options, description: str) -> None:
    """Add the test set, and how it is run."""
    group = parser.group("test set", description)
    add_dataset_options(group, "--testset", "--", "wmt14/full")
    group.count("--limit N", "use only the first N sentences, windows or examples (default: all)")
    group.count(
        "--context N",
        "the tokens in each window of --text (default: 1024, or the model's limit if that is less)",
    )
    add_beam_option(group)


def add_new_tokens_option(options: Options) -> None:
    options.count(
        "--max-new-tokens N",
        f"the most tokens that a language model adds to a prompt (default: {NEW_TOKENS})",
    )


def add_beam_option(options: Options) -> None:
    options.count(
        "--beam N",
        "candidate translations that beam search keeps at each step (default: 1, greedy: "
        "always the likeliest next token)",
        default=1,
    )


def add_cost_options(parser: Options) -> Options:
    group = parser.group("cost")
    group.count("--batch N", "inputs that the accelerator runs together (default: 1)", default=1)
    group.path(
        "--technology NAME|FILE",
        "the figures for energy and area: 45nm, sky130, asap7, or a technology file such "
        "as hwsim characterise writes (default: 45nm)",
    )
    return group


def add_json_option(options: Options) -> None:
    options.add("--json", "print the result as one JSON object, for scripts")


def verdict(check: Any, arguments: Arguments) -> int:
    """Print the outcome of any check, and return its exit status."""
    if arguments.json:
        print_json(check.to_dict())
    else:
        print(check)
    return DONE if check.passed else MISMATCH


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, indent=2, ensure_ascii=False))


def read_standard_input(checkpoint: Checkpoint) -> list[str]:
    """A prompt keeps its white space, and a classifier's pair its tab."""
    from hwsim import progress
    from hwsim.files import decode_text
    from hwsim.files.corpus import raw_lines, split_lines

    if sys.stdin is None:
        raise InputError("standard input is closed: give the text with < FILE")
    if sys.stdin.isatty():
        progress.note("Type one input on each line, and end with Ctrl-D.")
    name, split = "standard input", raw_lines
    if checkpoint.architecture.task == "translation":
        split = split_lines
    return split(decode_text(sys.stdin.buffer, name), name)
