"""Builds a simulation with Verilator.

For a small design, most of Verilator's own build goes on its runtime library and on its headers.
So the library comes from the cache, and a small design is compiled as one file.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from zipfile import ZipFile

from hwsim.cache import cached_file, fingerprint

# Beyond this much C++, compiling the files side by side pays for reading the headers again.
_ONE_FILE_BYTES = 6_000_000
_PROGRAM = "simulation"
_MAKEFILE = """\
VM_FAST += {main}
include {model}.mk
runtime: $(VK_GLOBAL_OBJS)
describe_runtime:
\t@$(CXX) --version
\t@$(MAKE) -f hwsim.mk --dry-run --always-make runtime
"""


class VerilatorError(Exception):
    """The build failed. The message is all that the tool printed."""


def verilator_version() -> str | None:
    """Such as `5.006`, or None unless Verilator and the tools that it builds with are here."""
    compiler = any(map(shutil.which, ("g++", "c++", "clang++")))
    if not (shutil.which("verilator") and shutil.which("make") and compiler):
        return None
    banner = subprocess.run(["verilator", "--version"], capture_output=True, text=True).stdout
    found = re.search(r"\d+\.\d+", banner)
    return found[0] if found else None


def build_simulation(
    work: Path,
    arguments: Sequence[str],
    *,
    model: str,
    main: str,
    optimization: str,
    jobs: int | None = None,
) -> Path:
    """The executable, made in `work` from the files there.

    `arguments` are Verilator's, with the Verilog. The C++ file `main` drives the class `model`.
    """
    verilate = ["verilator", "--cc", "--exe", "--prefix", model, "-o", _PROGRAM]
    _run([*verilate, "--output-split-cfuncs", "500", *arguments], work)
    folder = work / "obj_dir"
    makefile = _MAKEFILE.format(main=Path(main).stem, model=model)
    (folder / "hwsim.mk").write_text(makefile, encoding="utf-8")

    make = ["make", "-f", "hwsim.mk", "--no-print-directory"]
    # Verilator's makefile refuses a folder with a space in its path, though it never uses the path.
    make += ["CURDIR=.", f"OPT_FAST={optimization}", f"OPT_GLOBAL={optimization}"]
    if sum(file.stat().st_size for file in folder.glob("*.cpp")) < _ONE_FILE_BYTES:
        make.append("VM_PARALLEL_BUILDS=0")
    side_by_side = f"-j{jobs or os.cpu_count() or 1}"

    def write_runtime(path: Path) -> None:
        _run([*make, side_by_side, "runtime"], folder)
        with ZipFile(path, "w") as archive:
            for file in folder.glob("*.o"):
                archive.write(file, file.name)

    key = fingerprint(verilator_version(), _run([*make, "describe_runtime"], folder))
    # Fresh from the archive, the objects are newer than their sources, so make leaves them be.
    with ZipFile(cached_file("verilator", key, ".zip", write_runtime)) as archive:
        archive.extractall(folder)
    _run([*make, side_by_side, _PROGRAM], folder)
    return folder / _PROGRAM


def _run(command: list[str], folder: Path) -> str:
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if run.returncode:
        raise VerilatorError(run.stderr.strip() or "no output")
    return run.stdout
