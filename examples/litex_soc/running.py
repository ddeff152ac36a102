"""Runs a checkpoint on the simulated system, beside the golden model and the estimate."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hwsim
from examples.litex_soc.protocol import OFFSETS, Request, pack_requests, read_replies
from examples.litex_soc.simulator import build_simulator, simulate
from hwsim import defaults, progress
from hwsim.circuit.hardware import Hardware
from hwsim.design.limits import MAX_CONTEXT
from hwsim.ir.checkpoint import Checkpoint

DRAM = 0x4000_0000


def run_on_soc(
    checkpoint: Checkpoint,
    lines: Sequence[str],
    hardware: Hardware,
    folder: Path,
    max_new_tokens: int | None = None,
) -> tuple[list[str], dict[str, Any]]:
    """Each line's output, and the figures. Any token but the golden model's is a failure."""
    sources = checkpoint.tokenize(lines)
    if not sources or not all(sources):
        raise hwsim.InputError("a line is blank, or there are none: give one input on each line")
    model = folder / "model"
    hwsim.compile(checkpoint, hardware, model)

    progress.note("Running the golden model")
    golden = hwsim.run(checkpoint, lines, backend="golden", max_new_tokens=max_new_tokens)
    estimates = [
        hwsim.estimate(checkpoint, [line], hardware, max_new_tokens=max_new_tokens)
        for line in lines
    ]

    # The driver knows a translation's own limit.
    translates = checkpoint.architecture.task == "translation"
    most = MAX_CONTEXT if translates else max_new_tokens or defaults.NEW_TOKENS
    (folder / "requests.bin").write_bytes(pack_requests([Request(ids, most) for ids in sources]))
    build_simulator(hardware, folder / "simulator")
    files = {
        "model/image.bin": OFFSETS["IMAGE"],
        "requests.bin": OFFSETS["REQUESTS"],
        "simulator/firmware.bin": 0,
    }
    # LiteX's terminal loads a board from this list, and starts it at the last address.
    addresses = {name: f"{DRAM + offset:#x}" for name, offset in files.items()}
    (folder / "boot.json").write_text(json.dumps(addresses, indent=2) + "\n", encoding="ascii")

    contents = {offset: (folder / name).read_bytes() for name, offset in files.items()}
    most_cycles = _most_cycles([each.cycles for each in estimates], len(contents[OFFSETS["IMAGE"]]))
    simulation = simulate(folder / "simulator", contents, most_cycles)
    replies = read_replies(simulation.console, golden.tokens)
    return golden.outputs, {
        "clock_mhz": hardware.machine.clock_mhz,
        "read_latency_cycles": {"least": simulation.least_latency, "mean": simulation.mean_latency},
        "lines": [
            {
                "input_tokens": len(source),
                "output_tokens": len(reply.tokens),
                "estimated_cycles": estimate.cycles,
                "accelerator_cycles": reply.accelerator_cycles,
                "system_cycles": reply.system_cycles,
                "interrupts": reply.interrupts,
            }
            for source, estimate, reply in zip(sources, estimates, replies, strict=True)
        ],
    }


def _most_cycles(estimated_cycles: list[int], image_bytes: int) -> int:
    """A run that takes longer has hung. The self-test costs a few readings of the image."""
    return 3 * sum(estimated_cycles) + 10 * image_bytes + 100_000 * (len(estimated_cycles) + 10)
