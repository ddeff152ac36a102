"""`compile`: another model's files, for an accelerator that exists."""

from pathlib import Path

from hwsim.circuit.hardware import Hardware, as_hardware, holds_accelerator
from hwsim.errors import InputError
from hwsim.export.model import model_files
from hwsim.files import output_folder
from hwsim.ir.checkpoint import Checkpoint, as_checkpoint


def compile(
    checkpoint: Checkpoint | str | Path,
    hardware: Hardware | str | Path,
    out: str | Path,
    *,
    batch: int = 1,
    beam: int = 1,
) -> Path:
    """Write the image and the model's other files in `out`. Returns the image's path.

    `hardware` is a folder that `generate` wrote for the accelerator. It is taken as it is, and an
    `InputError` names all that it lacks. The programs are for `batch` inputs at a time, with `beam`
    hypotheses for each translation.
    """
    hardware, root = as_hardware(hardware), Path(out).expanduser()
    if holds_accelerator(root):
        raise InputError(
            f"{root} holds an accelerator, whose README and header would be lost: "
            f"give the model a folder of its own, such as {root / 'model'}"
        )
    checkpoint = as_checkpoint(checkpoint)
    with output_folder(out, "compile") as folder, hardware.explaining():
        folder.replace_all(model_files(hardware.circuit, checkpoint, batch, beam))
    return folder.root / "image.bin"
