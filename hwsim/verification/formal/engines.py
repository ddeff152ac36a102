"""Yosys turns a question into gates, and ABC, the prover that ships with it, answers."""

import re
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from hwsim.eda.yosys import YosysRun, YosysTimeout, run_yosys
from hwsim.errors import MissingProgramError
from hwsim.verification.formal.outcome import Deadline, Undecided

# Leaves one module of gates and registers. Whatever is x or has no driver becomes an input.
_TO_GATES = """
    flatten -noscopeinfo; memory_collect; memory_map; async2sync; dffunmap; opt_clean
    setundef -undriven -anyseq; simplemap; techmap
    delete t:$anyseq; opt_clean; setundef -undriven -expose; opt_clean -purge
    write_blif -noalias gates.blif
"""


@dataclass(frozen=True)
class Witness:
    """How output number `output` gets set in the last of `cycles`. An input not in `ones` is 0."""

    output: int
    cycles: int
    ones: frozenset[tuple[str, int]]


def yosys(script: str, inputs: Mapping[str, str], deadline: Deadline, *outputs: str) -> YosysRun:
    try:
        return run_yosys(script, inputs, outputs, seconds=deadline.left())
    except YosysTimeout:
        raise deadline.expired from None


def gates(script: str, inputs: Mapping[str, str], deadline: Deadline) -> str:
    """The design that `script` leaves, as BLIF."""
    return yosys(script + _TO_GATES, inputs, deadline, "gates.blif").outputs["gates.blif"]


def search(
    blif: str, cycles: int | None, deadline: Deadline, ignored: Iterable[int] = ()
) -> Witness | None:
    """The shortest way to set an output that is not `ignored`, or None if `cycles` has none."""
    cleared = "".join(f"zeropo -N {output}; " for output in ignored)
    # The search needs a register, so a design is given one that nothing reads. `scorr` settles by
    # induction the rules that concern data, and so drops the datapath.
    simplify = "scorr; dc2" if _has_registers(blif) else "dc2"
    commands = f"{cleared}{simplify}; addflop; bmc3 -c -F {cycles or 0}; write_cex -n /dev/stdout"
    log = abc(commands, blif, deadline)
    if found := re.search(r"Output (\d+) of miter .* was asserted in frame (\d+)", log):
        ones = frozenset((name, int(at)) for name, at in re.findall(r"(?m)^(\S+)@(\d+)=1$", log))
        return Witness(int(found[1]), int(found[2]) + 1, ones)
    if f"No output asserted in {cycles} frames" in log or "Explored all reachable states" in log:
        return None
    raise Undecided("ABC gave no verdict")


def satisfiable(blif: str, deadline: Deadline) -> bool:
    """Whether the one output of a design without registers can be set. Quicker than `search`."""
    verdict = re.search(r"(?m)^(UN)?SATISFIABLE", abc("&get; &glucose2", blif, deadline))
    if verdict is None:
        raise Undecided("ABC gave no verdict")
    return not verdict[1]


def _has_registers(blif: str) -> bool:
    return "\n.latch " in blif


def abc(commands: str, blif: str, deadline: Deadline) -> str:
    """What ABC prints when it runs `commands` on a design. Its registers may start in any state."""
    package = find_spec("pyosys")
    program = Path(package.origin).with_name("yosys-abc") if package and package.origin else None
    if program is None or not program.exists():
        raise MissingProgramError("Yosys's ABC was not found: install hwsim's synth extra again")
    with tempfile.TemporaryDirectory(prefix="hwsim-abc-") as folder:
        Path(folder, "gates.blif").write_text(blif, encoding="utf-8")
        prepare = "undc; strash; zero" if _has_registers(blif) else "strash"
        command = [str(program), "-s", "-q", f"read_blif gates.blif; {prepare}; {commands}"]
        try:
            run = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, timeout=deadline.left()
            )
        except subprocess.TimeoutExpired:
            raise deadline.expired from None
    if run.returncode:
        raise Undecided(f"ABC stopped with status {run.returncode}")
    return run.stdout
