"""`hwsim estimate`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hwsim.cli import options
from hwsim.errors import InputError

if TYPE_CHECKING:
    from hwsim.cost import Estimate


def register(commands: options.Commands) -> None:
    summary = "give the memory, cycles and energy of translating standard input"
    parser = options.add_command(commands, "estimate", summary, run)
    parser.add_argument("checkpoint", type=options.path, nargs="?", metavar="CHECKPOINT")
    options.add_beam_option(parser)
    options.add_json_option(parser)

    group = parser.add_argument_group("without a checkpoint or text")
    group.add_argument(
        "--model", metavar="NAME|DIR", help="a model, of which only config.json is read"
    )
    for flag, side in (("--source-tokens", "source"), ("--output-tokens", "translation")):
        group.add_argument(
            flag, type=options.positive, metavar="N", help=f"tokens in each {side} (default: 32)"
        )
    options.add_design_options(parser)
    options.add_cost_options(parser)


def run(arguments: options.Arguments) -> int:
    if (arguments.checkpoint is None) == (arguments.model is None):
        raise InputError("give either a CHECKPOINT and text, or --model to cost a config alone")
    result = _from_text(arguments) if arguments.checkpoint else _from_config(arguments)
    if arguments.json:
        options.print_json(result.to_dict())
    else:
        from hwsim.report.terminal import print_estimate

        print_estimate(result.to_dict())
    return options.DONE


def _from_text(arguments: options.Arguments) -> Estimate:
    from hwsim.checkpoint import load_checkpoint
    from hwsim.cost import estimate

    if arguments.source_tokens or arguments.output_tokens:
        raise InputError(
            "a checkpoint takes its lengths from the text: drop the --*-tokens options"
        )
    checkpoint = load_checkpoint(arguments.checkpoint)
    machine = options.design_from(arguments, checkpoint).machine
    return estimate(
        checkpoint,
        options.read_standard_input(),
        machine,
        beam=arguments.beam,
        batch=arguments.batch,
        technology=arguments.technology,
    )


def _from_config(arguments: options.Arguments) -> Estimate:
    from hwsim.cost import estimate_config

    lengths = {key: getattr(arguments, key) for key in ("source_tokens", "output_tokens")}
    return estimate_config(
        arguments.model,
        options.design_from(arguments),
        **{key: tokens for key, tokens in lengths.items() if tokens},
        beam=arguments.beam,
        batch=arguments.batch,
        technology=arguments.technology,
    )
