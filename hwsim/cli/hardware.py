"""`hwsim generate` and `hwsim verify`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import hwsim
from hwsim.cli import exit_status, options
from hwsim.errors import InputError

if TYPE_CHECKING:
    from hwsim.design import Design


def register(commands: options.Commands) -> None:
    summary = "write Verilog for a design, with a description of its ports and timing"
    parser = options.add_command(commands, "generate", summary, run_generate)
    options.explain(
        parser,
        "The output is Verilog-2005. With --top accelerator and a checkpoint, it also has the "
        "programs, the memory image and a C header.",
        "--bits 8 --array 16x16 --out out/rtl",
    )
    parser.add_argument(
        "--out", type=options.path, required=True, metavar="DIR", help="the folder to write"
    )
    options.add_circuit_options(parser, "a quantized model, to which the hardware is fitted")
    parser.add_argument(
        "--prefix", default="hwsim", help="the start of every module's name (default: hwsim)"
    )
    parser.add_argument(
        "--reset",
        default="sync",
        metavar="STYLE",
        help="sync or async, or sync_low or async_low for an active-low rst_n (default: sync)",
    )
    for flag, what in (
        ("--batch", "sentences at a time"),
        ("--beam", "beam-search candidates a sentence"),
    ):
        parser.add_argument(
            flag,
            type=options.positive,
            default=1,
            metavar="N",
            help=f"compile the programs for N {what} (default: 1)",
        )

    summary = "simulate the Verilog under cocotb and compare it with the golden model"
    parser = options.add_command(commands, "verify", summary, run_verify)
    options.explain(
        parser,
        "The golden model is an independent bit-exact model of the arithmetic, and cocotb drives "
        "the simulator from Python. The stimulus is random and corner operands, with stalls and "
        "resets. The exit status is 1 if any bit differs.",
        "--bits w4a8 --array 8x8",
    )
    options.add_circuit_options(
        parser, "a quantized model, whose numerics and tensors the check uses"
    )
    parser.add_argument(
        "--verilog",
        type=options.path,
        action="extend",
        nargs="+",
        metavar="FILE",
        help="your own Verilog to check (default: freshly generated Verilog)",
    )
    parser.add_argument(
        "--ports",
        type=options.path,
        metavar="FILE",
        help="a TOML port map, which describes your own array's ports and dataflow (default: "
        "the ports are those of hwsim generate)",
    )
    parser.add_argument(
        "--simulator",
        metavar="icarus|verilator",
        help="the Verilog simulator (default: Icarus, or Verilator if Icarus is missing or "
        "cannot build your Verilog)",
    )
    parser.add_argument(
        "--seed", type=int, metavar="N", help="the random seed of the stimulus (default: 0)"
    )
    parser.add_argument(
        "--out",
        type=options.path,
        metavar="DIR",
        help="where a mismatch leaves its waveform (default: a new temporary folder)",
    )
    options.add_json_option(parser)
    group = parser.add_argument_group("proof")
    group.add_argument(
        "--formal",
        action="store_true",
        help="prove the arithmetic and the valid/ready handshakes with Yosys, in place of "
        "simulating",
    )
    group.add_argument(
        "--depth",
        type=options.positive,
        metavar="N",
        help="clock cycles that a handshake's proof covers (default: enough for every output "
        "to stall)",
    )
    group.add_argument(
        "--time-limit", type=float, metavar="S", help="seconds for each proof (default: 120)"
    )


def run_generate(arguments: options.Arguments) -> int:
    from hwsim.export.generate import generate

    checkpoint = options.checkpoint_from(arguments)
    verilog = generate(
        options.design_from(arguments, checkpoint),
        arguments.out,
        top=arguments.top,
        checkpoint=checkpoint,
        prefix=arguments.prefix,
        reset=arguments.reset,
        batch=arguments.batch,
        beam=arguments.beam,
    )
    print(verilog)
    return exit_status.DONE


def run_verify(arguments: options.Arguments) -> int:
    simulating, proving = ("ports", "simulator", "seed", "out"), ("depth", "time_limit")
    given = {key: value for key, value in vars(arguments).items() if value is not None}
    for key in simulating if arguments.formal else proving:
        if key in given:
            flag, word = key.replace("_", "-"), "with" if arguments.formal else "without"
            raise InputError(f"--{flag} has no effect {word} --formal")
    checkpoint = options.checkpoint_from(arguments)
    design = options.design_from(arguments, checkpoint)
    chosen = {key: given[key] for key in ("top", "verilog", *simulating, *proving) if key in given}
    check = _check(arguments.formal, design, checkpoint=checkpoint, **chosen)
    return options.verdict(check, arguments)


def _check(formal: bool, design: Design, **chosen: Any) -> Any:
    if "ports" in chosen:
        return hwsim.verify_module(design, **chosen)
    if not formal:
        return hwsim.verify(design, **chosen)
    if "time_limit" in chosen:
        chosen["seconds"] = chosen.pop("time_limit")
    verilog, *more = chosen.pop("verilog", [None])
    if more:
        raise InputError("--formal takes one --verilog file, which hwsim generate wrote")
    return hwsim.prove(design, verilog=verilog, **chosen)
