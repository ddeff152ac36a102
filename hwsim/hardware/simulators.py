"""Runs a cocotb bench on Verilog, under Icarus or Verilator."""

import json
import re
import shutil
import subprocess
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cocotb_tools import config as cocotb_config
from cocotb_tools.runner import Runner, VerilatorControlFile, get_runner

from hwsim.errors import InputError, MissingProgramError
from hwsim.storage import cached_file, fingerprint
from hwsim_rtl.benches.files import REPORT_VARIABLE, VECTORS_VARIABLE

SIMULATORS = ("icarus", "verilator")
# cocotb 2 does not compile against an older Verilator.
COCOTB_VERILATOR = "5.036"
_CURES = {
    "icarus": "install Icarus Verilog (apt install iverilog, or conda install iverilog)",
    "verilator": f"install Verilator {COCOTB_VERILATOR} or newer, a C++ compiler and make",
}


def verilator_version() -> str | None:
    """Such as `5.006`, or None unless Verilator and the tools that it builds with are here."""
    compiler = any(map(shutil.which, ("g++", "c++", "clang++")))
    if not (shutil.which("verilator") and shutil.which("make") and compiler):
        return None
    banner = subprocess.run(["verilator", "--version"], capture_output=True, text=True).stdout
    found = re.search(r"\d+\.\d+", banner)
    return found[0] if found else None


def require_simulator(name: str | None = None) -> str:
    """The simulator that `verify` will use: `name`, or else the first that is installed."""
    if name not in (None, *SIMULATORS):
        raise InputError(f"there is no simulator {name!r}: choose from {', '.join(SIMULATORS)}")
    if name != "verilator" and shutil.which("iverilog") and shutil.which("vvp"):
        return "icarus"
    if name != "icarus" and float(verilator_version() or 0) >= float(COCOTB_VERILATOR):
        return "verilator"
    missing = name or "a Verilog simulator that cocotb can use"
    raise MissingProgramError(f"{missing} was not found: {_CURES[name or 'icarus']}")


def simulate(
    simulator: str,
    verilog: str,
    module: str,
    vectors: dict[str, Any],
    work: Path,
    waves: bool = False,
) -> tuple[dict[str, Any], Path]:
    """Replay `vectors` in the empty folder `work`. Returns the report and the waveform's path."""
    work.mkdir(parents=True, exist_ok=True)
    source, report, log = work / "design.v", work / "report.json", work / "simulator.log"
    source.write_text(verilog, encoding="utf-8")
    (work / "vectors.json").write_text(json.dumps(vectors), encoding="utf-8")
    runner = get_runner(simulator)
    runner.log.disabled = True
    common: dict[str, Any] = {"hdl_toplevel": module, "build_dir": work, "waves": waves}

    def build(*sources: Any, options: tuple[str, ...] = ()) -> None:
        timescale = ("1ns", "1ps")
        try:
            runner.build(
                sources=sources, build_args=options, timescale=timescale, log_file=log, **common
            )
        except RuntimeError as error:
            raise InputError(
                f"{simulator} cannot build the Verilog: {_first_error(log)}"
            ) from error

    if simulator == "icarus":
        build(source)
    else:
        _build_verilator(build, source, module, waves)
    _test(runner, vectors["bench"], work, log, common)
    if not report.exists():
        raise InputError(f"the bench could not drive {module}: {_first_error(log)}")
    waveform = work / (f"{module}.fst" if simulator == "icarus" else "dump.vcd")
    return json.loads(report.read_text(encoding="utf-8")), waveform


def _build_verilator(build: Callable[..., None], source: Path, module: str, waves: bool) -> None:
    """Leave the simulator's executable beside `source`, from the cache if it is there."""
    executable = source.with_name(module)
    # Making every signal public, as cocotb would, slows the build and the run severalfold.
    public = source.with_suffix(".vlt")
    public.write_text(f'`verilator_config\npublic_flat_rw -module "{module}" -var "*"\n', "utf-8")
    options = ("--no-public-flat-rw", "-Wno-lint", "--output-split-cfuncs", "500", "-CFLAGS", "-O0")

    def write(path: Path) -> None:
        build(VerilatorControlFile(public), source, options=options)
        shutil.copy(executable, path)

    tools = [verilator_version(), version("cocotb"), str(cocotb_config.libs_dir)]
    key = fingerprint(source.read_bytes(), module, waves, options, tools)
    shutil.copy(cached_file("cocotb", key, ".bin", write), executable)


def _test(runner: Runner, bench: str, work: Path, log: Path, common: dict[str, Any]) -> None:
    environment = {
        VECTORS_VARIABLE: str(work / "vectors.json"),
        REPORT_VARIABLE: str(work / "report.json"),
        # The stream bench writes only between clock edges, so its writes need no scheduling.
        **({"COCOTB_TRUST_INERTIAL_WRITES": "1"} if bench == "streams" else {}),
        # cocotb would otherwise load pytest, only to reword assertions that the benches lack.
        "COCOTB_REWRITE_ASSERTION_FILES": "",
    }
    # The runner exits or raises if the bench crashes. The missing report says as much.
    with suppress(SystemExit, RuntimeError):
        runner.test(
            f"hwsim_rtl.benches.{bench}",
            hdl_toplevel_lang="verilog",
            extra_env=environment,
            log_file=log,
            **common,
        )


def _first_error(log: Path) -> str:
    lines = log.read_text(encoding="utf-8", errors="replace").strip().splitlines() or ["no output"]
    line = next((line for line in lines if re.search(r"[Ee]rror\b(?!\()", line)), lines[-1])
    return " ".join(line.replace(f"{log.with_name('design.v')}:", "line ").split())
