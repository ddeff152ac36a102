"""`generate`: the Verilog, and what a user needs beside it."""

from pathlib import Path

from hwsim.circuit.top_level import make_circuit
from hwsim.design import Design
from hwsim.errors import InputError
from hwsim.export.deliverables import circuit_files
from hwsim.files import output_folder
from hwsim.ir.checkpoint import Checkpoint, as_checkpoint


def generate(
    design: Design,
    out: str | Path,
    *,
    top: str = "array",
    checkpoint: Checkpoint | str | Path | None = None,
    prefix: str = "hwsim",
    reset: str = "sync",
    batch: int = 1,
    beam: int = 1,
) -> Path:
    """Write the Verilog of `top`, a README.md and design.toml in `out`. Returns the Verilog's path.

    A `checkpoint`'s numerics replace the design's, and the hardware is checked to fit it. Module
    names begin with `prefix`. `reset` is `sync` or `async`, with `_low` for an active-low `rst_n`.

    The accelerator comes with all that a physical-design team needs. With a checkpoint it also
    comes with an image and programs for `batch` sentences at a time, of `beam` hypotheses each.
    """
    checkpoint = None if checkpoint is None else as_checkpoint(checkpoint)
    circuit = make_circuit(design, top, checkpoint, prefix, reset)
    if (batch, beam) != (1, 1) and not (top == "accelerator" and checkpoint):
        raise InputError(
            "only programs have a batch or a beam: give --top accelerator --checkpoint"
        )
    with output_folder(out, "generate") as folder:
        folder.replace_all(circuit_files(circuit, checkpoint, batch, beam))
    return folder.root / f"{circuit.module}.v"
