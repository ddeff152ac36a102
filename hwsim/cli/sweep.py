"""`hwsim sweep`."""

from hwsim.cli import exploring, options
from hwsim.defaults import SWEEP_FOLDER


def register(commands: options.Commands) -> None:
    summary = "measure BLEU, memory and energy at each width, check its RTL, and write a report"
    parser = options.add_command(commands, "sweep", summary, run)
    exploring.add_run_options(parser, SWEEP_FOLDER)
    options.add_grid_options(parser)
    options.add_beam_option(options.add_testset_options(parser))
    options.add_model_options(parser)
    options.add_cost_options(parser)


def run(arguments: options.Arguments) -> int:
    from hwsim.explore.sweep import sweep

    results = sweep(**options.grid_from(arguments), **exploring.common_arguments(arguments))
    return exploring.finish(results, arguments)
