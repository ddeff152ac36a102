"""The C sources: the header of registers and offsets, and the driver."""

import re

from hwsim.cache import fingerprint
from hwsim.circuit.top_level import Circuit
from hwsim.compiler import Executable, descriptor, memory_map
from hwsim.compiler.segments import SECOND_TEXT, Entry, separator
from hwsim.export.rendering import Files, render
from hwsim.ir.checkpoint import Checkpoint
from hwsim_rtl import isa
from hwsim_rtl.accelerator import registers


def c_header(
    circuit: Circuit, checkpoint: Checkpoint | None = None, executable: Executable | None = None
) -> str:
    model = {"checkpoint": checkpoint, "executable": executable, "entry_fields": Entry._fields}
    pairs = {"separator": checkpoint and separator(checkpoint.graph), "second_text": SECOND_TEXT}
    reference = {"registers": registers, "isa": isa}
    return render("accelerator.h", circuit, fingerprint=fingerprint, **reference, **model, **pairs)


def driver_files(circuit: Circuit) -> Files:
    """They are the same for every model. The templates are plain C, and get their prefix here."""
    prefixes = {"hwsim": circuit.prefix, "HWSIM": circuit.prefix.upper()}
    files: Files = {}
    for name in ("driver.h", "driver.c"):
        text = render(name, circuit, descriptor=descriptor, memory_map=memory_map)
        files[f"{circuit.prefix}_{name}"] = re.sub(
            r"\b(hwsim|HWSIM)(?=_)", lambda found: prefixes[found[0]], text
        )
    return files
