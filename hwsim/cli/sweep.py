"""`hwsim sweep`."""

from hwsim.cli import exploring, options
from hwsim.defaults import SWEEP_FOLDER


def register(commands: options.Commands) -> None:
    summary = "measure BLEU, memory and energy at each width, check its RTL, and write a report"
    parser = options.add_command(commands, "sweep", summary, run)
    options.explain(
        parser,
        "BLEU scores translations against correct ones, from 0 to 100, and higher is better. KL "
        "(divergence) says how far the predictions are from the float model's, and 0 is no "
        "change. A token is a word or a part of one. A point is one design of the sweep. A sweep "
        "that is stopped resumes when it is run again.",
        "--bits 4,w4a8,8 --source test.en --reference test.de",
    )
    exploring.add_run_options(parser, SWEEP_FOLDER)
    options.add_grid_options(parser)
    options.add_beam_option(options.add_testset_options(parser))
    options.add_model_options(parser)
    options.add_cost_options(parser)


def run(arguments: options.Arguments) -> int:
    from hwsim.explore.sweep import sweep

    results = sweep(**options.grid_from(arguments), **exploring.common_arguments(arguments))
    return exploring.finish(results, arguments)
