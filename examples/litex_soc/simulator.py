"""Builds the simulated system with Verilator, and runs it. It opens no port and no terminal."""

import hashlib
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import chdir
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from litex.soc.integration.soc_core import SoCCore
from migen import Memory

from examples.litex_soc import dram_contents
from examples.litex_soc.software import compile_firmware
from examples.litex_soc.steps import Failure
from examples.litex_soc.systems import TOP, simulated_system
from hwsim import progress
from hwsim.backends.rtl.harness import require_verilator
from hwsim.circuit.hardware import DESCRIPTION, Hardware
from hwsim.eda.verilator import build_simulation

EXAMPLE = Path(__file__).resolve().parent
_HUNG = 2
_OPTIONS = ("-O3", "--x-assign", "fast", "--no-timing", "-Wno-fatal", "-Wno-lint", "-Wno-style")


@dataclass(frozen=True)
class Simulation:
    console: list[str]
    # In cycles, from the accelerator's read request to its first word.
    least_latency: int
    mean_latency: float


def build_simulator(hardware: Hardware, folder: Path) -> None:
    """Write the simulator and the firmware in `folder`, unless those there are up to date."""
    stamp, fingerprint = folder / "fingerprint", _fingerprint(hardware)
    if stamp.exists() and stamp.read_text(encoding="ascii") == fingerprint:
        return
    require_verilator()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)

    progress.note("Building the system, its firmware and its simulator")
    soc = simulated_system(hardware)
    _write_verilog(soc, folder)
    compile_firmware(soc, hardware, folder)
    # Make cannot take a path with a space, so all the sources go by their plain names.
    sources = [Path(name) for name, *_ in soc.platform.sources]
    for source in [*sources, EXAMPLE / "harness.cpp"]:
        shutil.copy(source, folder)
    verilog = [f"{TOP}.v", *(source.name for source in sources)]
    arguments = [*_OPTIONS, "--top-module", TOP, *verilog]
    program = build_simulation(
        folder, arguments, model="Vsoc", main="harness.cpp", optimization="-O1"
    )
    program.rename(folder / "simulator")
    stamp.write_text(fingerprint, encoding="ascii")


def simulate(folder: Path, contents: Mapping[int, bytes], most_cycles: int) -> Simulation:
    """Start the system with `contents` at these offsets of its DRAM, and show its console."""
    for bank, text in enumerate(dram_contents.bank_files(contents)):
        (folder / f"{TOP}_dram_bank_{bank}.init").write_text(text, encoding="ascii")
    lines = []
    with subprocess.Popen(
        [folder / "simulator", str(most_cycles)],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        encoding="ascii",
        errors="replace",
    ) as process:
        for line in process.stdout:
            lines.append(line.strip())
            if not line[0].isdigit():
                progress.note(f"  soc> {lines[-1]}")
    if process.returncode == _HUNG:
        raise Failure(f"the system hangs: it had not finished after {most_cycles:,} cycles")
    if process.returncode:
        raise Failure(f"the simulator stopped with status {process.returncode}")
    least, mean = lines.pop().split()
    return Simulation(lines, int(least), float(mean))


def _write_verilog(soc: SoCCore, folder: Path) -> None:
    """LiteX's own `build` would add its simulator's harness, which needs network libraries."""
    soc.finalize()
    fragment = soc.get_fragment()
    soc.platform.finalize(fragment)
    # With a name and initial contents, each bank reads a file of that name as the simulator starts.
    depth = dram_contents.ROWS * dram_contents.WORDS_PER_ROW
    banks = [each for each in fragment.specials if isinstance(each, Memory) and each.depth == depth]
    for number, bank in enumerate(sorted(banks, key=lambda bank: bank.duid)):
        bank.name_override, bank.init = f"dram_bank_{number}", []
    with chdir(folder):
        soc.platform.get_verilog(fragment, name=TOP, regular_comb=False).write(f"{TOP}.v")


def _fingerprint(hardware: Hardware) -> str:
    generated = hardware.folder
    files = [*generated.glob("*.v"), *generated.glob("hwsim_driver.*"), generated / DESCRIPTION]
    files += [*EXAMPLE.glob("*.py"), EXAMPLE / "harness.cpp", *EXAMPLE.glob("firmware/*")]
    digest = hashlib.sha256(f"{version('litex')} {version('litedram')}".encode())
    for file in sorted(files, key=lambda file: file.name):
        digest.update(file.read_bytes())
    return digest.hexdigest()
