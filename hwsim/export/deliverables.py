"""The files that `generate` writes: what a physical-design team and a driver's author need."""

from collections.abc import Iterator
from typing import Any

from hwsim.circuit import hardware
from hwsim.circuit.top_level import Circuit
from hwsim.compiler.memory_map import CACHE_LINE_BYTES
from hwsim.export.driver import c_header, driver_files
from hwsim.export.model import model_files
from hwsim.export.rendering import Files, render
from hwsim.ir.checkpoint import Checkpoint
from hwsim_rtl import isa
from hwsim_rtl.accelerator import registers

# The actions of the plain Verilog bench, in the order of their codes.
_ACTIONS = ("poke", "peek", "set", "get", "wait", "reset", "irq")


def circuit_files(circuit: Circuit, checkpoint: Checkpoint | None, batch: int, beam: int) -> Files:
    """Each file's content, by its path in the folder."""
    files: Files = {"design.toml": circuit.design.to_toml()}
    if circuit.top == "accelerator":
        return files | accelerator_files(circuit, checkpoint, batch, beam)
    page = render(
        "array.md" if circuit.top == "array" else "unit.md", circuit, verilog=circuit.verilog
    )
    return files | {f"{circuit.module}.v": circuit.text, "README.md": page}


def accelerator_files(
    circuit: Circuit, checkpoint: Checkpoint | None, batch: int, beam: int, seed: int = 0
) -> Files:
    """The accelerator's folder. `seed` chooses the bench's models."""
    module = circuit.module
    files: Files = {f"{module}.h": c_header(circuit)}
    if checkpoint:
        files = model_files(circuit, checkpoint, batch, beam)
    # Emitting takes seconds, so a model that does not fit is refused first.
    verilog = circuit.verilog
    reference = {
        "task": checkpoint.architecture.task if checkpoint else None,
        # The model's page goes into this one, without its title and introduction.
        "model_sections": str(files.get("README.md", "")).partition("\n## ")[2],
        "cache_line_bytes": CACHE_LINE_BYTES,
        "registers": registers,
        "isa": isa,
    }
    listed = ("constraints.sdc", "memories.csv", "lint.vlt")
    return files | {
        f"{module}.v": circuit.header + verilog.logic,
        f"{module}_memories.v": circuit.header + verilog.memory_models,
        hardware.DESCRIPTION: hardware.description(circuit),
        "files.f": f"{module}.v\n{module}_memories.v\n",
        **{name: render(name, circuit, verilog=verilog) for name in listed},
        **driver_files(circuit),
        **_bench_files(circuit, seed),
        "README.md": render("accelerator.md", circuit, verilog=verilog, **reference),
    }


def _bench_files(circuit: Circuit, seed: int) -> Files:
    """The self-test that `verify` runs under cocotb, for a simulator alone."""
    # The self-test needs PyTorch, which the other top levels should not wait for.
    from hwsim.verification.stimulus.accelerator import self_test_scripts, vector_runs

    runs = vector_runs(self_test_scripts(circuit, seed), seed)
    memory = bytearray(runs[-1]["base"] + runs[-1]["memory_bytes"])
    for run in runs:
        image = bytes.fromhex(run["image"])
        memory[run["base"] : run["base"] + len(image)] = image
    lines = [
        f"{_ACTIONS.index(do):x}_{address:08x}_{value % 2**32:08x}  // {note or do}\n"
        for run in runs
        for do, address, value, note in _steps(run)
    ]
    values = {"verilog": circuit.verilog, "steps": len(lines), "memory_bytes": len(memory)}
    return {
        "bench/bench.v": render("bench.v", circuit, actions=_ACTIONS, **values),
        "bench/memory.bin": memory,
        "bench/script.hex": "".join(lines),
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
            for n, word in enumerate(words):
                yield do, run["base"] + address + 4 * n, word, note
        else:
            yield do, address, action.get("cycles", action.get("value")), action.get("element", "")
        if do == "reset":
            yield set_base
