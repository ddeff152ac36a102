"""hwsim's accelerator in a LiteX system on a chip. All its files go in out/soc."""

import argparse
import json
import logging
import sys
from pathlib import Path
from typing import Any

import hwsim
from examples.litex_soc import tables
from examples.litex_soc.bitstream import build_bitstream
from examples.litex_soc.running import run_on_soc
from examples.litex_soc.steps import Failure
from hwsim import progress
from hwsim.circuit.hardware import Hardware
from hwsim.cli import exit_status, options

DESIGN = Path(__file__).with_name("design.toml")
OUT = Path("out/soc").resolve()


def check(arguments: argparse.Namespace) -> None:
    # The tiny models need transformers, which is slow to import.
    from examples.litex_soc.check import check_tiny_models

    hardware = _hardware(arguments)
    runs = check_tiny_models(hardware, OUT)
    _save("check", hardware, {"runs": runs})
    print(tables.check_table(runs))
    progress.note("PASS: every token is the golden model's")


def run(arguments: argparse.Namespace) -> None:
    checkpoint = hwsim.load_checkpoint(arguments.checkpoint)
    lines = options.read_standard_input(checkpoint)
    hardware = _hardware(arguments)
    outputs, figures = run_on_soc(checkpoint, lines, hardware, OUT, arguments.max_new_tokens)
    _save("run", hardware, figures)
    if not arguments.no_text:
        print(*outputs, "", sep="\n")
    print(tables.run_table(figures))


def bitstream(arguments: argparse.Namespace) -> None:
    hardware = _hardware(arguments)
    figures = build_bitstream(hardware, OUT / "board")
    _save("bitstream", hardware, figures)
    print(tables.bitstream_table(figures))
    progress.note(f"Wrote {OUT / 'board' / 'soc.bit'}, which meets timing")


def _hardware(arguments: argparse.Namespace) -> Hardware:
    """Unless one is given, that of design.toml, with whatever more a checkpoint needs."""
    if arguments.hardware:
        return hwsim.load_hardware(arguments.hardware)
    progress.note("Generating the accelerator")
    design, folder = hwsim.load_design(DESIGN), OUT / "hardware"
    hwsim.generate(design, folder, top="accelerator", checkpoint=arguments.checkpoint)
    return hwsim.load_hardware(folder)


def _save(name: str, hardware: Hardware, figures: dict[str, Any]) -> None:
    record = {"configuration": hardware.configuration, **figures}
    (OUT / f"{name}.json").write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m examples.litex_soc", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(action: Any, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(action.__name__, help=summary, description=summary)
        command.set_defaults(action=action, checkpoint=None)
        command.add_argument(
            "--hardware",
            type=Path,
            metavar="DIR",
            help="an accelerator that hwsim generated earlier (default: generate the example's)",
        )
        return command

    add(check, "simulate three tiny models on one accelerator, against the golden model")
    command = add(run, "simulate a checkpoint on each line of standard input")
    command.add_argument("checkpoint", type=Path, help="from hwsim quantize")
    command.add_argument("--max-new-tokens", type=int, metavar="N", help="for a language model")
    command.add_argument("--no-text", action="store_true", help="print only the figures")
    add(bitstream, "build the bitstream of an ECPIX-5 board, and fail if it misses timing")
    return parser


def main() -> int:
    arguments = _parser().parse_args()
    logging.disable(logging.INFO)  # LiteX would describe every bus and register.
    try:
        arguments.action(arguments)
    except Failure as failure:
        progress.note(f"FAIL: {failure}")
        return exit_status.MISMATCH
    except (Exception, KeyboardInterrupt) as error:
        return exit_status.report_failure(error)
    return exit_status.DONE


if __name__ == "__main__":
    sys.exit(main())
