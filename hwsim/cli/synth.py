"""`hwsim synth` and `hwsim characterise`."""

from __future__ import annotations

import argparse

from hwsim.cli import exit_status, options
from hwsim.defaults import ACCELERATOR_WIDTHS, CHARACTERIZED_WIDTHS


def register(commands: options.Commands) -> None:
    summary = "map a design to a cell library or an FPGA, and give its area, timing and energy"
    parser = options.add_command(commands, "synth", summary, run_synth)
    options.explain(
        parser,
        "Give --liberty for an ASIC, or --fpga. Yosys does the mapping. An ASIC's figures are "
        "before placement, so they leave out wires and the clock tree.",
        "--bits 8 --liberty cells.lib --clock-ns 2",
    )
    options.add_circuit_options(parser, "a quantized model, on whose tensors energy is simulated")
    parser.add_argument(
        "--clock-ns",
        type=float,
        metavar="T",
        help="the clock period to meet, in ns (default: none, for the least area)",
    )
    parser.add_argument(
        "--out",
        type=options.path,
        metavar="DIR",
        help="a folder for the netlist and its switching activity, as SAIF (default: none)",
    )
    options.add_json_option(parser)
    group = _add_library_options(parser, required=False)
    group.add_argument(
        "--technology",
        type=options.path,
        metavar="FILE",
        help="a technology file with your SRAMs' figures (default: those of the CACTI memory "
        "model, scaled to the library)",
    )
    group.add_argument("--vcd", action="store_true", help="also write a VCD waveform in --out")
    group = parser.add_argument_group("FPGA")
    group.add_argument(
        "--fpga",
        metavar="ecp5|ice40|xilinx",
        help="the FPGA family, in place of --liberty (default: none)",
    )
    group.add_argument(
        "--no-route",
        action="store_true",
        help="on an ECP5, count the resources without placing and routing",
    )

    summary = "measure a cell library over widths and units, and write a file for --technology"
    parser = options.add_command(commands, "characterise", summary, run_characterise)
    options.explain(
        parser,
        "It synthesizes the design at each width, simulates the gates on a real model's tensors, "
        "and fits area, delay and energy. Sweeps and estimates can then be priced in your "
        "library.",
        "--liberty cells.lib --node-nm 130 --clock-ns 10 --out mytech",
    )
    parser.add_argument(
        "--out",
        type=options.path,
        required=True,
        metavar="DIR",
        help="the folder for technology.toml and its report",
    )
    for flag, name, purpose in (
        ("--node-nm", "N", "the library's process node in nm, which the file will name"),
        ("--clock-ns", "T", "the clock period in ns for which every width is mapped"),
    ):
        parser.add_argument(flag, type=float, required=True, metavar=name, help=purpose)
    _add_library_options(parser, required=True)
    group = options.add_design_options(parser, bits=False)
    for flag, dest, what, default in (
        ("--bits", "array_widths", "array", CHARACTERIZED_WIDTHS),
        ("--accelerator-bits", "accelerator_widths", "whole accelerator", ACCELERATOR_WIDTHS),
    ):
        group.add_argument(
            flag,
            dest=dest,
            type=_widths,
            default=default,
            metavar="N,...",
            help=f"operand widths for the {what} (default: {','.join(map(str, default))})",
        )
    parser.set_defaults(bits=None)
    options.add_model_options(parser, learning=False)


def _add_library_options(parser: argparse.ArgumentParser, required: bool) -> options.Options:
    group = parser.add_argument_group("cell library")
    group.add_argument(
        "--liberty",
        type=options.path,
        nargs="+",
        action="extend",
        required=required,
        metavar="FILE",
        help="the standard cells' Liberty (.lib) files, plain or gzipped; there is no default "
        "library",
    )
    group.add_argument(
        "--dont-use",
        action="append",
        default=[],
        metavar="PATTERN",
        help="cells to leave out, such as '*xp33*'; may be repeated (default: none)",
    )
    group.add_argument(
        "--threads",
        type=options.positive,
        metavar="N",
        help="modules to map at once (default: one for each core)",
    )
    return group


def _widths(text: str) -> list[int]:
    return [options.positive(width) for width in text.split(",")]


def run_synth(arguments: options.Arguments) -> int:
    from hwsim.synthesis.result import AsicSynthesis
    from hwsim.synthesis.synthesize import synthesize

    checkpoint = options.checkpoint_from(arguments)
    result = synthesize(
        options.design_from(arguments, checkpoint),
        top=arguments.top,
        liberty=arguments.liberty,
        fpga=arguments.fpga,
        checkpoint=checkpoint,
        clock_ns=arguments.clock_ns,
        dont_use=arguments.dont_use,
        technology=arguments.technology,
        vcd=arguments.vcd,
        route=not arguments.no_route,
        threads=arguments.threads,
        out=arguments.out,
    )
    if arguments.json:
        options.print_json(result.to_dict())
    else:
        print(result.summary())
    differs = isinstance(result, AsicSynthesis) and not result.check.passed
    return exit_status.MISMATCH if differs else exit_status.DONE


def run_characterise(arguments: options.Arguments) -> int:
    from hwsim.synthesis.characterization.characterise import characterise

    technology = characterise(
        arguments.liberty,
        arguments.out,
        design=options.design_from(arguments),
        bits=arguments.array_widths,
        accelerator_bits=arguments.accelerator_widths,
        node_nm=arguments.node_nm,
        clock_ns=arguments.clock_ns,
        model=arguments.model,
        pair=arguments.pair,
        calibration=arguments.calibration,
        dont_use=arguments.dont_use,
        threads=arguments.threads,
    )
    print((technology.parent / "report.md").read_text(encoding="utf-8"))
    print(technology)
    return exit_status.DONE
