"""`hwsim estimate`."""

from __future__ import annotations

from contextlib import nullcontext
from typing import TYPE_CHECKING

from hwsim.cli import options
from hwsim.errors import InputError

if TYPE_CHECKING:
    from hwsim.cost.estimate import Estimate


def register(commands: options.Commands) -> None:
    summary = "give the memory, cycles and energy of translating standard input, or of a config"
    parser = options.add_command(commands, "estimate", summary, run)
    parser.add_argument("checkpoint", type=options.path, nargs="?", metavar="CHECKPOINT")
    options.add_beam_option(parser)
    options.add_json_option(parser)
    parser.add_argument(
        "--out", type=options.path, metavar="DIR", help="also write estimate.json and estimate.md"
    )

    group = parser.add_argument_group("without a checkpoint or text")
    group.add_argument(
        "--model",
        type=options.model_name,
        metavar="NAME|DIR",
        help="a model, of which only config.json is read",
    )
    for flag, side in (("--source-tokens", "source"), ("--output-tokens", "translation")):
        group.add_argument(
            flag, type=options.positive, metavar="N", help=f"tokens in each {side} (default: 32)"
        )
    options.add_grid_options(parser)
    options.add_cost_options(parser)


def run(arguments: options.Arguments) -> int:
    from hwsim.files import output_folder
    from hwsim.report import estimates

    if (arguments.checkpoint is None) == (arguments.model is None):
        raise InputError("give either a CHECKPOINT and text, or --model to cost a config alone")
    with output_folder(arguments.out, "estimate") if arguments.out else nullcontext() as out:
        costs = [_from_text(arguments)] if arguments.checkpoint else _from_config(arguments)
        record = estimates.joined([cost.to_dict() for cost in costs])
        if out:
            estimates.save(record, out)
    if arguments.json:
        options.print_json(record)
    else:
        print(estimates.as_text(record))
    return options.DONE


def _from_text(arguments: options.Arguments) -> Estimate:
    from hwsim.cost.estimate import estimate
    from hwsim.ir.checkpoint import load_checkpoint

    if arguments.source_tokens or arguments.output_tokens:
        raise InputError(
            "a checkpoint takes its lengths from the text: drop the --*-tokens options"
        )
    arguments.bits = options.grid_from(arguments)["bits"]
    if arguments.vary or "," in (arguments.bits or ""):
        raise InputError("a checkpoint is one design: to cost several, give --model in its place")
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


def _from_config(arguments: options.Arguments) -> list[Estimate]:
    from hwsim import progress
    from hwsim.cost.estimate import estimate_config
    from hwsim.explore.grid import design_grid

    lengths = {key: getattr(arguments, key) for key in ("source_tokens", "output_tokens")}
    return [
        estimate_config(
            arguments.model,
            design,
            **{key: tokens for key, tokens in lengths.items() if tokens},
            beam=arguments.beam,
            batch=arguments.batch,
            technology=arguments.technology,
        )
        for design in progress.track(
            design_grid(**options.grid_from(arguments)), "costing", "design"
        )
    ]
