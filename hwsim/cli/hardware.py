"""`hwsim generate`, `hwsim compile` and `hwsim verify`."""

from typing import Any

import hwsim
from hwsim.cli import exit_status, options
from hwsim.errors import InputError


def register(commands: options.Commands) -> None:
    summary = "write Verilog for a design, with a description of its ports and timing"
    parser = options.add_command(commands, "generate", summary, run_generate)
    parser.explain(
        "The output is Verilog-2005. With --top accelerator it also has a driver in C and, given "
        "a checkpoint, the memory image and the tokenizer.",
        "--bits 8 --array 16x16 --out out/rtl",
    )
    parser.path("--out DIR", "the folder to write", required=True)
    options.add_circuit_options(
        parser,
        "a quantized model, to which the hardware is fitted; repeat it for an accelerator that "
        "runs several, whose folder then has the first one's image",
        action="append",
        default=[],
    )
    parser.add(
        "--prefix PREFIX", "the start of every module's name (default: hwsim)", default="hwsim"
    )
    parser.add(
        "--reset STYLE",
        "sync or async, or sync_low or async_low for an active-low rst_n (default: sync)",
        default="sync",
    )
    _add_program_options(parser)

    summary = "make a model's programs and memory image for an accelerator that exists"
    parser = options.add_command(commands, "compile", summary, run_compile)
    parser.explain(
        "The hardware stays as it is, and runs any model and widths that fit it. If the model does "
        "not, the message names all that the hardware lacks.",
        "w6a6.safetensors --hardware npu --out npu/w6a6",
    )
    parser.positional("CHECKPOINT", "the file that hwsim quantize wrote")
    parser.path(
        "--hardware DIR", "a folder that hwsim generate --top accelerator wrote", required=True
    )
    parser.path("--out DIR", "the folder to write", required=True)
    _add_program_options(parser)

    summary = "simulate the Verilog under cocotb and compare it with the golden model"
    parser = options.add_command(commands, "verify", summary, run_verify)
    parser.explain(
        "The golden model is an independent bit-exact model of the arithmetic, and cocotb drives "
        "the simulator from Python. The stimulus is random and corner operands, with stalls and "
        "resets. The exit status is 1 if any bit differs.",
        "--bits w4a8 --array 8x8",
    )
    options.add_circuit_options(
        parser, "a quantized model, whose numerics and tensors the check uses"
    )
    options.add_hardware_option(parser, "an accelerator to check as it is")
    parser.path(
        "--verilog FILE",
        "your own Verilog to check (default: freshly generated Verilog)",
        action="extend",
        nargs="+",
    )
    parser.path(
        "--ports FILE",
        "a TOML port map, which describes your own array's ports and dataflow (default: "
        "the ports are those of hwsim generate)",
    )
    parser.add(
        "--simulator icarus|verilator",
        "the Verilog simulator (default: Icarus, or Verilator if Icarus is missing or "
        "cannot build your Verilog)",
    )
    parser.add("--seed N", "the random seed of the stimulus (default: 0)", type=int)
    parser.path(
        "--out DIR", "where a mismatch leaves its waveform (default: a new temporary folder)"
    )
    options.add_json_option(parser)
    group = parser.group("proof")
    group.add(
        "--formal",
        "prove the arithmetic and the valid/ready handshakes with Yosys, in place of simulating",
    )
    group.count(
        "--depth N",
        "clock cycles that a handshake's proof covers (default: enough for every output to stall)",
    )
    group.add("--time-limit S", "seconds for each proof (default: 120)", type=float)


def _add_program_options(parser: options.Options) -> None:
    parser.count("--batch N", "compile the programs for N inputs at a time (default: 1)", default=1)
    parser.count(
        "--beam N",
        "compile the programs for N beam-search candidates per translation (default: 1)",
        default=1,
    )


def run_generate(arguments: options.Arguments) -> int:
    checkpoints = [hwsim.load_checkpoint(path) for path in arguments.checkpoint]
    # The options must suit each checkpoint, and give them all the same machine.
    designs = [options.design_from(arguments, each) for each in checkpoints]
    design = designs[0] if designs else options.design_from(arguments)
    chosen = options.picked(arguments, "out", "top", "prefix", "reset", "batch", "beam")
    print(hwsim.generate(design, checkpoint=checkpoints, **chosen))
    return exit_status.DONE


def run_compile(arguments: options.Arguments) -> int:
    chosen = options.picked(arguments, "checkpoint", "hardware", "out", "batch", "beam")
    print(hwsim.compile(**chosen))
    return exit_status.DONE


def run_verify(arguments: options.Arguments) -> int:
    simulating, proving = ("ports", "simulator", "seed", "out"), ("depth", "time_limit")
    given = {key: value for key, value in vars(arguments).items() if value is not None}
    for key in simulating if arguments.formal else proving:
        if key in given:
            flag, word = key.replace("_", "-"), "with" if arguments.formal else "without"
            raise InputError(f"--{flag} has no effect {word} --formal")
    checkpoint = options.checkpoint_from(arguments)
    chosen = {key: given[key] for key in ("top", "verilog", *simulating, *proving) if key in given}
    if arguments.hardware:
        # The default top level, the array, is what a user gets who does not give one.
        if arguments.formal or arguments.ports or arguments.top not in ("array", "accelerator"):
            raise InputError(
                "--hardware simulates a whole accelerator: drop --formal, --ports and --top"
            )
        hardware = options.hardware_from(arguments)
        return options.verdict(hwsim.verify(hardware, checkpoint=checkpoint, **chosen), arguments)
    design = options.design_from(arguments, checkpoint)
    check = _check(arguments.formal, design, checkpoint=checkpoint, **chosen)
    return options.verdict(check, arguments)


def _check(formal: bool, design: "hwsim.Design", **chosen: Any) -> Any:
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
