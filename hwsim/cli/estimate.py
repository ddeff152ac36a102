"""`hwsim estimate`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING

import hwsim
from hwsim.cli import exit_status, options
from hwsim.errors import InputError

if TYPE_CHECKING:
    from hwsim.cost.result import Estimate


def register(commands: options.Commands) -> None:
    summary = "give the memory, speed and power of running a model, for a text or from its sizes"
    parser = options.add_command(commands, "estimate", summary, run)
    parser.explain(
        "With a checkpoint, it runs the model on the text and counts the accelerator's work. With "
        "--model, it needs only the model's sizes, so it can cost a large model in seconds. A "
        "token is a word or a part of one.",
        "--model google-t5/t5-base --bits 4,8 --array 32x32",
    )
    parser.positional(
        "CHECKPOINT",
        "from hwsim quantize; it is run on standard input (default: none; give --model)",
        nargs="?",
    )
    options.add_beam_option(parser)
    options.add_new_tokens_option(parser)
    options.add_json_option(parser)
    options.add_hardware_option(parser, "the accelerator on which to cost the checkpoint")
    parser.path(
        "--out DIR",
        "a folder for estimate.json, estimate.md, a roofline plot and a timeline that opens "
        "in Perfetto (default: none)",
    )

    group = parser.group("without a checkpoint or text")
    group.add(
        "--model NAME|DIR",
        "a Hugging Face name or a folder; only its config.json is read (default: none)",
        type=options.model_name,
    )
    group.count("--source-tokens N", "tokens in each source, prompt or example (default: 32)")
    group.count("--output-tokens N", "tokens in each translation or continuation (default: 32)")
    options.add_grid_options(parser)
    options.add_cost_options(parser)


def run(arguments: options.Arguments) -> int:
    from hwsim.files import output_folder
    from hwsim.report import estimates

    if (arguments.checkpoint is None) == (arguments.model is None):
        raise InputError("give either a CHECKPOINT and text, or --model to cost a config alone")
    with output_folder(arguments.out, "estimate") if arguments.out else nullcontext() as out:
        costs = _from_text(arguments) if arguments.checkpoint else _from_config(arguments)
        first = next(costs)
        record = estimates.joined([first.record(), *(cost.record() for cost in costs)])
        if out:
            estimates.save(record, first.timeline(), out)
    if arguments.json:
        options.print_json(record.to_dict())
    else:
        print(estimates.as_text(record, arguments.out))
    return exit_status.DONE


def _from_text(arguments: options.Arguments) -> Iterator[Estimate]:
    if arguments.source_tokens or arguments.output_tokens:
        raise InputError(
            "a checkpoint takes its lengths from the text: drop the --*-tokens options"
        )
    grid = options.grid_from(arguments)
    arguments.bits = grid["bits"]
    if "," in (arguments.bits or ""):
        raise InputError(
            "a checkpoint has the widths of one design: to cost several, give --model in its place"
        )
    checkpoint = hwsim.load_checkpoint(arguments.checkpoint)
    return hwsim.estimate_grid(
        checkpoint,
        options.read_standard_input(checkpoint),
        settings=options.settings_from(arguments),
        vary=grid["vary"],
        **options.picked(arguments, "max_new_tokens", "beam", "batch", "technology", "hardware"),
    )


def _from_config(arguments: options.Arguments) -> Iterator[Estimate]:
    if arguments.hardware:
        raise InputError("--hardware needs a checkpoint's own constants: give one, and not --model")
    if arguments.max_new_tokens:
        raise InputError("--max-new-tokens needs a checkpoint: with --model, give --output-tokens")
    lengths = options.picked(arguments, "source_tokens", "output_tokens")
    return hwsim.estimate_config_grid(
        arguments.model,
        **options.grid_from(arguments),
        **{key: tokens for key, tokens in lengths.items() if tokens},
        **options.picked(arguments, "beam", "batch", "technology"),
    )
