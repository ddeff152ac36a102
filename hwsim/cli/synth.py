"""`hwsim synth` and `hwsim characterise`."""

import hwsim
from hwsim.cli import exit_status, options
from hwsim.defaults import ACCELERATOR_WIDTHS, CHARACTERIZED_WIDTHS


def register(commands: options.Commands) -> None:
    summary = "map a design to a cell library or an FPGA, and give its area, timing and energy"
    parser = options.add_command(commands, "synth", summary, run_synth)
    parser.explain(
        "Give --liberty for an ASIC, or --fpga. Yosys does the mapping. An ASIC's figures are "
        "before placement, so they leave out wires and the clock tree.",
        "--bits 8 --liberty cells.lib --clock-ns 2",
    )
    options.add_circuit_options(parser, "a quantized model, on whose tensors energy is simulated")
    parser.add(
        "--clock-ns T",
        "the clock period to meet, in ns (default: none, for the least area)",
        type=float,
    )
    parser.path(
        "--out DIR", "a folder for the netlist and its switching activity, as SAIF (default: none)"
    )
    options.add_json_option(parser)
    group = _add_library_options(parser, required=False)
    group.path(
        "--technology FILE",
        "a technology file with your SRAMs' figures (default: a fit to the macros in "
        "--liberty, or else an estimate)",
    )
    group.add("--vcd", "also write a VCD waveform in --out")
    group = parser.group("your own block")
    group.path(
        "--verilog FILE",
        "your own array in Verilog or SystemVerilog, to map with --liberty and compare with ours "
        "(default: only ours is mapped)",
        action="extend",
        nargs="+",
    )
    group.path("--ports FILE", "its TOML port map, as for hwsim verify (default: none)")
    group = parser.group("FPGA")
    group.add("--fpga ecp5|ice40|xilinx", "the FPGA family, in place of --liberty (default: none)")
    group.add("--no-route", "on an ECP5, count the resources without placing and routing")

    summary = "measure a cell library over widths and units, and write a file for --technology"
    parser = options.add_command(commands, "characterise", summary, run_characterise)
    parser.explain(
        "It synthesizes the design at each width, simulates the gates on a real model's tensors, "
        "and fits area, delay and energy. Sweeps and estimates can then be priced in your "
        "library.",
        "--liberty cells.lib --node-nm 130 --clock-ns 10 --out mytech",
    )
    parser.path("--out DIR", "the folder for technology.toml and its report", required=True)
    for usage, purpose in (
        ("--node-nm N", "the library's process node in nm, which the file will name"),
        ("--clock-ns T", "the clock period in ns for which every width is mapped"),
    ):
        parser.add(usage, purpose, type=float, required=True)
    _add_library_options(parser, required=True)
    group = options.add_design_options(parser, bits=False)
    for flag, dest, what, default in (
        ("--bits", "array_widths", "array", CHARACTERIZED_WIDTHS),
        ("--accelerator-bits", "accelerator_widths", "whole accelerator", ACCELERATOR_WIDTHS),
    ):
        group.add(
            f"{flag} N,...",
            f"operand widths for the {what} (default: {','.join(map(str, default))})",
            dest=dest,
            type=_widths,
            default=default,
        )
    parser.parser.set_defaults(bits=None)
    options.add_model_options(parser, learning=False)


def _add_library_options(parser: options.Options, required: bool) -> options.Options:
    group = parser.group("cell library")
    group.path(
        "--liberty FILE",
        "the Liberty (.lib) files of the standard cells and of any SRAM macros, plain or "
        "gzipped; there is no default library",
        nargs="+",
        action="extend",
        required=required,
    )
    group.add(
        "--dont-use PATTERN",
        "cells to leave out, such as '*xp33*'; may be repeated (default: none)",
        action="append",
        default=[],
    )
    group.count("--threads N", "modules to map at once (default: one for each core)")
    return group


def _widths(text: str) -> list[int]:
    return [options.positive(width) for width in text.split(",")]


def run_synth(arguments: options.Arguments) -> int:
    from hwsim.synthesis.result import AsicSynthesis

    checkpoint = options.checkpoint_from(arguments)
    result = hwsim.synthesize(
        options.design_from(arguments, checkpoint),
        checkpoint=checkpoint,
        route=not arguments.no_route,
        **options.picked(arguments, "top", "liberty", "fpga", "clock_ns", "dont_use"),
        **options.picked(arguments, "technology", "vcd", "threads", "out", "verilog", "ports"),
    )
    if arguments.json:
        options.print_json(result.to_dict())
    else:
        print(result.summary())
    differs = isinstance(result, AsicSynthesis) and not result.passed
    return exit_status.MISMATCH if differs else exit_status.DONE


def run_characterise(arguments: options.Arguments) -> int:
    technology = hwsim.characterise(
        design=options.design_from(arguments),
        bits=arguments.array_widths,
        accelerator_bits=arguments.accelerator_widths,
        **options.picked(arguments, "liberty", "out", "node_nm", "clock_ns", "dont_use"),
        **options.picked(arguments, "model", "pair", "calibration", "threads"),
    )
    print((technology.parent / "report.md").read_text(encoding="utf-8"))
    print(technology)
    return exit_status.DONE
