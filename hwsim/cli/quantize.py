"""`hwsim quantize`."""

from hwsim.cli import options
from hwsim.errors import InputError


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "quantize", "make an integer checkpoint", run)
    parser.add_argument(
        "--out", type=options.path, required=True, metavar="CHECKPOINT", help="the file to write"
    )
    options.add_design_options(parser)
    options.add_model_options(parser)


def run(arguments: options.Arguments) -> int:
    from hwsim import progress
    from hwsim.storage import replacing

    design = options.design_from(arguments)
    if arguments.out.is_dir():
        raise InputError(f"{arguments.out} is a folder: give --out the name of a file")
    learning = options.learning_from(arguments)
    with replacing(arguments.out) as draft:
        draft.touch()  # fails now, not after the work, if the place cannot be written

        from hwsim.models import load_model
        from hwsim.quantization import quantize

        model = load_model(arguments.model, arguments.pair)
        checkpoint = quantize(
            model, design.numerics, calibration=arguments.calibration, learning=learning
        )
        checkpoint.save(draft)
    progress.note(f"wrote {arguments.out} ({design.numerics.name})")
    return options.DONE
