"""The accelerator's folder: what a physical-design team and a driver's author need."""

from collections.abc import Iterator
from typing import Any

from hwsim.checkpoint import Checkpoint
from hwsim.compiler import compile_graph
from hwsim.compiler.emitter import Entry
from hwsim.hardware import accelerator_stimulus
from hwsim.hardware.circuit import Circuit
from hwsim.hardware.rendering import render
from hwsim_rtl import isa
from hwsim_rtl.accelerator import registers

# The actions of the plain Verilog bench, in the order of their codes.
_ACTIONS = ("end", "poke", "peek", "set", "get", "wait", "reset")


def hand_off_files(
    circuit: Circuit, checkpoint: Checkpoint | None, batch: int, beam: int, seed: int = 0
) -> dict[str, str | bytes | bytearray]:
    """Each file's content, by its path in the folder. `seed` chooses the bench's models."""
    executable, module, verilog = None, circuit.module, circuit.verilog
    files: dict[str, str | bytes | bytearray] = {}
    if checkpoint:
        banned = checkpoint.generation.banned
        executable = compile_graph(
            checkpoint.graph, circuit.design, banned=banned, batch=batch, beam=beam
        )
        files |= {"image.bin": executable.image(), "programs.txt": executable.listing()}

    runs = accelerator_stimulus.runs(accelerator_stimulus.self_test_scripts(circuit, seed), seed)
    memory = bytearray(runs[-1]["base"] + runs[-1]["memory_bytes"])
    for run in runs:
        image = bytes.fromhex(run["image"])
        memory[run["base"] : run["base"] + len(image)] = image
    steps = [*(step for run in runs for step in _steps(run)), ("end", 0, 0, "")]
    values = {
        "executable": executable,
        "checkpoint": checkpoint,
        "registers": registers,
        "isa": isa,
        "entry_fields": Entry._fields,
        "actions": _ACTIONS,
        "steps": len(steps),
        "memory_bytes": len(memory),
    }
    lines = (
        f"{_ACTIONS.index(do):x}_{at:08x}_{value % 2**32:08x}  // {note or do}\n"
        for do, at, value, note in steps
    )
    return files | {
        f"{module}.v": circuit.header + verilog.logic,
        f"{module}_memories.v": circuit.header + verilog.memory_models,
        f"{module}.h": render("accelerator.h", circuit, **values),
        "files.f": f"{module}.v\n{module}_memories.v\n",
        "constraints.sdc": render("constraints.sdc", circuit),
        "memories.csv": render("memories.csv", circuit),
        "lint.vlt": render("lint.vlt", circuit),
        "bench/bench.v": render("bench.v", circuit, **values),
        "bench/memory.bin": memory,
        "bench/script.hex": "".join(lines),
        "README.md": render("accelerator.md", circuit, **values),
    }


def _steps(run: dict[str, Any]) -> Iterator[tuple[str, int, int, str]]:
    """A run as single words at bus addresses: an action, an address, a value and a comment."""
    set_base = ("set", registers.OFFSETS["base"], run["base"], "")
    yield set_base
    for action in run["actions"]:
        do, address = action["do"], action.get("address", 0)
        if do in ("poke", "peek"):
            words = action.get("words") or [word for row in action["values"] for word in row]
            note = action.get("element", "").partition(":")[0]
            yield from (
                (do, run["base"] + address + 4 * n, word, note) for n, word in enumerate(words)
            )
        else:
            yield do, address, action.get("cycles", action.get("value")), action.get("element", "")
        if do == "reset":
            yield set_base
