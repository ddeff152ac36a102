"""`generate`: the Verilog, and what a user needs beside it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hwsim.circuit.sharing import shared_accelerator
from hwsim.circuit.top_level import Circuit, make_circuit
from hwsim.compiler import check_fit
from hwsim.design import Design
from hwsim.errors import InputError
from hwsim.export.deliverables import circuit_files
from hwsim.files import output_folder
from hwsim.ir.checkpoint import Checkpoint, as_checkpoint

Model = Checkpoint | str | Path


def generate(
    design: Design,
    out: str | Path,
    *,
    top: str = "array",
    checkpoint: Model | Sequence[Model] | None = None,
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
    With a list of checkpoints it runs them all. The image is then the first one's, and `compile`
    makes the others'.
    """
    given = [checkpoint] if isinstance(checkpoint, Model) else checkpoint or []
    checkpoints = [as_checkpoint(each) for each in given]
    first = checkpoints[0] if checkpoints else None
    circuit = make_circuit(design, top, first, prefix, reset)
    if (batch, beam) != (1, 1) and not (top == "accelerator" and first):
        raise InputError(
            "only programs have a batch or a beam: give --top accelerator --checkpoint"
        )
    if len(checkpoints) > 1:
        circuit = _shared(circuit, design, checkpoints)
    with output_folder(out, "generate") as folder:
        folder.replace_all(circuit_files(circuit, first, batch, beam))
    return folder.root / f"{circuit.module}.v"


def _shared(circuit: Circuit, design: Design, checkpoints: list[Checkpoint]) -> Circuit:
    if circuit.top != "accelerator":
        raise InputError(
            "only the accelerator is sized for several checkpoints: add --top accelerator"
        )
    design, config = shared_accelerator(design.machine, checkpoints)
    for each in checkpoints[1:]:
        check_fit(each.graph, design, batch=1, beam=1, config=config)
    return replace(circuit, design=design, config=config)
