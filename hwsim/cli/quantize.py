"""`hwsim quantize`."""

from hwsim.cli import options


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "quantize", "make an integer checkpoint", run)
    parser.add_argument(
        "--out", type=options.path, required=True, metavar="CHECKPOINT", help="the file to write"
    )
    options.add_design_options(parser)
    options.add_model_options(parser)


def run(arguments: options.Arguments) -> int:
    from hwsim import progress
    from hwsim.files import output_file

    design = options.design_from(arguments)
    learning = options.learning_from(arguments)
    with output_file(arguments.out, "checkpoint") as draft:
        from hwsim.models.loading import load_model
        from hwsim.quantization.quantizer import quantize

        model = load_model(arguments.model, arguments.pair)
        checkpoint = quantize(
            model, design.numerics, calibration=arguments.calibration, learning=learning
        )
        draft.write_bytes(checkpoint.to_bytes())
    progress.note(f"wrote {arguments.out} ({design.numerics.name})")
    return options.DONE
