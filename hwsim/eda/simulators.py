"""Runs a cocotb bench on Verilog, under Icarus or Verilator."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from cocotb_tools import config as cocotb_config
from cocotb_tools.runner import Runner, get_runner
from find_libpython import find_libpython

from hwsim import progress
from hwsim.cache import cached_file, fingerprint
from hwsim.eda.sources import Sources
from hwsim.eda.verilator import VerilatorError, build_simulation, verilator_version
from hwsim.errors import InputError, MissingProgramError
from hwsim_rtl.benches.files import IDENTIFIER, REPORT_VARIABLE, VECTORS_VARIABLE

T = TypeVar("T")

SIMULATORS = ("icarus", "verilator")
# cocotb 2 does not compile against an older Verilator.
COCOTB_VERILATOR = "5.036"
_CURES = {
    "icarus": "install Icarus Verilog (apt install iverilog, or conda install iverilog)",
    "verilator": f"install Verilator {COCOTB_VERILATOR} or newer, a C++ compiler and make",
}
_SOURCE, _LOG = "design.v", "simulator.log"
_WAVEFORMS = {"icarus": "dump.fst", "verilator": "dump.vcd"}
_TIMESCALE = ("1ns", "1ps")


class PortError(InputError):
    """The module's ports are not those that the bench was told of."""


class BuildError(InputError):
    """The simulator does not take the Verilog. `cause` is its first complaint."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


def has_verilator() -> bool:
    """Whether a Verilator that cocotb can use is installed."""
    return float(verilator_version() or 0) >= float(COCOTB_VERILATOR)


def require_simulator(name: str | None = None) -> str:
    """The simulator that `verify` will use: `name`, or else the first that is installed."""
    if name not in (None, *SIMULATORS):
        raise InputError(f"there is no simulator {name!r}: choose from {', '.join(SIMULATORS)}")
    if not _has_libpython():
        raise MissingProgramError(
            "cocotb needs Python's shared library, which was not found: install it "
            "(apt install libpython3-dev), or use a Python that was built with --enable-shared"
        )
    if name != "verilator" and shutil.which("iverilog") and shutil.which("vvp"):
        return "icarus"
    if name != "icarus" and has_verilator():
        return "verilator"
    missing = name or "a Verilog simulator that cocotb can use"
    raise MissingProgramError(f"{missing} was not found: {_CURES[name or 'icarus']}")


def run_with_fallback(run: Callable[[str], T], name: str | None) -> T:
    """`run` under the simulator `name`. Without one, Verilator gets what Icarus cannot build."""
    simulator = require_simulator(name)
    try:
        return run(simulator)
    except BuildError as error:
        if name or simulator == "verilator" or not has_verilator():
            raise
        progress.note(f"trying Verilator, as Icarus cannot build the Verilog: {error.cause}")
    return run("verilator")


@cache
def _has_libpython() -> bool:
    return "LIBPYTHON_LOC" in os.environ or find_libpython() is not None


@dataclass(frozen=True)
class Bench:
    """A module under a simulator. Each run has a temporary folder of its own."""

    simulator: str
    sources: Sources
    module: str
    parameters: Mapping[str, int | str] = field(default_factory=dict)

    def run(self, vectors: dict[str, Any]) -> dict[str, Any]:
        """Replay `vectors`. Returns the bench's report."""
        with tempfile.TemporaryDirectory(prefix="hwsim-") as work:
            return self._simulate(vectors, Path(work), waves=False)

    def record(self, vectors: dict[str, Any]) -> dict[str, bytes]:
        """Run a failure again, for its waveform by name. Waveforms are too slow for every run."""
        with tempfile.TemporaryDirectory(prefix="hwsim-") as work:
            self._simulate(vectors, Path(work), waves=True)
            waveforms = Path(work).glob(_WAVEFORMS[self.simulator])
            return {f"mismatch{path.suffix}": path.read_bytes() for path in waveforms}

    def _simulate(self, vectors: dict[str, Any], work: Path, waves: bool) -> dict[str, Any]:
        module = self.module
        if not IDENTIFIER.fullmatch(module):
            raise InputError(f"{module!r} is no Verilog name: use letters, digits, _ and $")
        values = {name: parameter_literal(name, value) for name, value in self.parameters.items()}
        (work / _SOURCE).write_text(self.sources.text, encoding="utf-8")
        (work / "vectors.json").write_text(json.dumps(vectors), encoding="utf-8")
        runner = get_runner(self.simulator)
        runner.log.disabled = True
        common: dict[str, Any] = {"hdl_toplevel": module, "build_dir": work, "waves": waves}
        common["log_file"] = work / _LOG
        try:
            if self.simulator == "icarus":
                _build_icarus(runner, values, common)
            else:
                _build_verilator(work, module, values, waves)
        except (RuntimeError, subprocess.CalledProcessError, VerilatorError) as error:
            cause = _first_error(work, self.sources)
            message = f"{self.simulator} cannot build the Verilog: {cause}"
            if self.simulator == "icarus":
                cure = "give --simulator verilator" if has_verilator() else _CURES["verilator"]
                message += f"; if this is SystemVerilog that Icarus lacks, use Verilator: {cure}"
            raise BuildError(message, cause) from error
        _test(runner, vectors["bench"], work, common)
        if not (work / "report.json").exists():
            cause = _first_error(work, self.sources)
            raise InputError(f"the bench could not drive {module}: {cause}")
        report: dict[str, Any] = json.loads((work / "report.json").read_bytes())
        if "refusal" in report:
            raise PortError(report["refusal"])
        return report


def parameter_literal(name: str, value: int | str) -> str:
    """A parameter's value in Verilog. Text is a string, unless it is a number such as 8'hff."""
    if not isinstance(value, str):
        return str(int(value))
    if re.fullmatch(r"\d+'[sS]?[bodhBODH][0-9a-fA-F_]+", value):
        return value
    if re.search(r'["\\]', value):
        raise InputError(f'the parameter {name} cannot be {value!r}: leave out " and \\')
    return f'"{value}"'


def _build_icarus(runner: Runner, parameters: dict[str, str], common: dict[str, Any]) -> None:
    source = common["build_dir"] / _SOURCE
    # cocotb warns of an accent in the waveform's full path, which `_test` replaces.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        runner.build(sources=[source], parameters=parameters, timescale=_TIMESCALE, **common)
    # Icarus only warns, and would check the module with its default.
    log = common["log_file"].read_text(encoding="utf-8", errors="replace")
    if unknown := re.search(r"parameter (\S+) not found in ([\w$]+)\.$", log, re.MULTILINE):
        raise InputError(f"{unknown[2]} has no parameter {unknown[1]}")


def _build_verilator(work: Path, module: str, parameters: dict[str, str], waves: bool) -> None:
    """Leave the simulator's executable in `work`, from the cache if it is there."""
    # make cannot take a path with a space, so it sees only relative ones, as does the loader.
    (work / "cocotb.libs").symlink_to(cocotb_config.libs_dir)
    options = [
        *("--top-module", module, "--timescale", "/".join(_TIMESCALE), "--no-timing"),
        *("-Wno-lint", "-Wno-fatal", "--vpi"),
        *("-LDFLAGS", "-Wl,-rpath,cocotb.libs -L../cocotb.libs -lcocotbvpi_verilator"),
        *(f"-G{name}={value}" for name, value in parameters.items()),
    ]
    if waves:
        options.append("--trace")

    def write(path: Path) -> None:
        progress.note("building the simulation with Verilator, once for this Verilog")
        # Making every signal public, as cocotb would, slows the build and the run severalfold.
        public = f'`verilator_config\npublic_flat_rw -module "{module}" -var "*"\n'
        (work / "public.vlt").write_text(public, encoding="utf-8")
        shutil.copy(cocotb_config.share_dir / "lib" / "verilator" / "verilator.cpp", work)
        arguments = [*options, "public.vlt", _SOURCE]
        try:
            program = build_simulation(
                work, arguments, model="Vtop", main="verilator.cpp", optimization="-O0"
            )
        except VerilatorError as error:
            (work / _LOG).write_text(str(error), encoding="utf-8")
            raise
        shutil.copy(program, path)

    key = fingerprint(
        (work / _SOURCE).read_bytes(), options, verilator_version(), version("cocotb")
    )
    shutil.copy(cached_file("cocotb", key, ".bin", write), work / module)


def _test(runner: Runner, bench: str, work: Path, common: dict[str, Any]) -> None:
    environment = {
        VECTORS_VARIABLE: str(work / "vectors.json"),
        REPORT_VARIABLE: str(work / "report.json"),
        # cocotb would otherwise load pytest, only to reword assertions that the benches lack.
        "COCOTB_REWRITE_ASSERTION_FILES": "",
    }
    if bench == "streams":
        # It writes only between clock edges, so its writes need no scheduling.
        environment["COCOTB_TRUST_INERTIAL_WRITES"] = "1"
    # The runner exits or raises if the bench crashes. The missing report says as much.
    with suppress(SystemExit, RuntimeError):
        runner.test(
            f"hwsim_rtl.benches.{bench}",
            hdl_toplevel_lang="verilog",
            extra_env=environment,
            # Icarus would refuse the waveform's full path if it had an accent.
            plusargs=[f"+dumpfile_path={_WAVEFORMS['icarus']}"],
            **common,
        )


def _first_error(work: Path, sources: Sources) -> str:
    """The log's first complaint, with the user's own file and line."""
    log = (work / _LOG).read_text(encoding="utf-8", errors="replace").replace(f"{work}{os.sep}", "")
    lines = log.strip().splitlines() or ["no output"]
    complaint = r"[Ee]rror\b(?!\()|^FATAL|not found$|sorry:|SimFailure"
    line = next((line for line in lines if re.search(complaint, line)), lines[-1])
    if "SimFailure" in line:
        return "the simulation ended early, as it does at a $finish or $stop in the Verilog"
    place = rf"{re.escape(_SOURCE)}:(\d+)(:\d+)?"
    return " ".join(re.sub(place, lambda found: sources.place(int(found[1])), line).split())
