"""The files that `synth --liberty` leaves in `--out`. Without a folder, nothing is written."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from hwsim.files import OutputFolder
from hwsim.synthesis import activity_files, exports
from hwsim.synthesis.gate_level import MappedCircuit
from hwsim.synthesis.power import Switching
from hwsim.synthesis.result import AsicSynthesis
from hwsim.synthesis.simulator import Observer
from hwsim.synthesis.sram_liberty import sram_liberty

_ENDINGS = (".v", "_memories.v", "_memories.lib", ".sdc", ".saif", ".json")


def check(folder: OutputFolder | None, module: str, vcd: bool) -> None:
    """Refuse, before any work, to replace a file of the user's."""
    if folder:
        endings = (*_ENDINGS, ".vcd") if vcd else _ENDINGS
        folder.check(f"{module}_mapped{ending}" for ending in endings)


@contextmanager
def recording(
    folder: OutputFolder | None, mapped: MappedCircuit, vcd: bool
) -> Iterator[Observer | None]:
    """An observer that writes the waveform, if there is to be one."""
    if not (folder and vcd):
        yield None
        return
    name = f"{mapped.netlist.name}_mapped.vcd"
    with folder.writing(name) as draft, draft.open("w", encoding="utf-8") as file:
        yield activity_files.VcdRecorder(file, mapped.netlist, mapped.period_ns)


def write(
    folder: OutputFolder | None,
    mapped: MappedCircuit,
    switching: Switching,
    result: AsicSynthesis,
    vcd: bool,
) -> None:
    if not folder:
        return
    stem = f"{mapped.netlist.name}_mapped"
    texts = {
        ".v": exports.verilog(mapped.netlist),
        "_memories.v": mapped.verilog.memory_models,
        "_memories.lib": sram_liberty(mapped.timing),
        ".sdc": exports.constraints(mapped.netlist, mapped.period_ns),
        ".saif": activity_files.saif(mapped.netlist, switching, mapped.period_ns),
        ".json": json.dumps(result.to_dict(), indent=2) + "\n",
    }
    folder.clear(keep=[f"{stem}.vcd"] if vcd else [])
    for ending in _ENDINGS:
        folder.write(stem + ending, texts[ending])
