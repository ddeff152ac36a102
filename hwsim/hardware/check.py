"""`verify`: the emitted Verilog under cocotb, against the golden model."""

import json
import re
import shutil
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from hwsim import progress
from hwsim.checkpoint import Checkpoint
from hwsim.compiler import compile_graph
from hwsim.design import Design
from hwsim.errors import InputError
from hwsim.hardware.circuit import CONFIGURATION, Circuit, make_circuit
from hwsim.hardware.harness import build_harness, require_verilator, simulated_device
from hwsim.hardware.simulators import require_simulator, simulate
from hwsim_rtl.benches.files import Scoreboard


@dataclass(frozen=True)
class Mismatch:
    """`actual` is text where the hardware gave X bits, or nothing."""

    element: str
    expected: Any
    actual: Any

    def __str__(self) -> str:
        return f"{self.element}: expected {self.expected}, got {self.actual}"


@dataclass(frozen=True)
class RtlCheck:
    """The outcome of `verify`. `configuration` is the hash in the Verilog and the vectors."""

    simulator: str
    compared: int
    mismatches: int
    configuration: str
    first_mismatch: Mismatch | None = None
    waveform: Path | None = None

    @property
    def passed(self) -> bool:
        """A check that compared nothing has not passed."""
        return self.compared > 0 and self.mismatches == 0

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "waveform": self.waveform and str(self.waveform)}


def verify(
    design: Design,
    *,
    top: str = "array",
    checkpoint: Checkpoint | None = None,
    verilog: str | Path | None = None,
    simulator: str | None = None,
    out: str | Path | None = None,
    seed: int = 0,
) -> RtlCheck:
    """Simulate `top` on random and corner operands, with stalls and resets, and compare every bit.

    A `checkpoint` adds its own tensors from a real sentence, and its numerics replace the design's.
    `verilog` is a file to check in place of a fresh one. After a mismatch, the waveform and the
    vectors are left in `out`, or else in a new temporary folder.
    """
    if seed < 0:
        raise InputError(f"the seed cannot be {seed}: give a whole number from 0 up")
    if out is not None and Path(out).is_file():
        raise InputError(f"{out} is a file: give a folder for the waveform")
    simulator = require_simulator(simulator)
    circuit = make_circuit(design, top, checkpoint)
    whole_model = checkpoint if top == "accelerator" else None
    if whole_model:
        require_verilator()
        compile_graph(whole_model.graph, circuit.design)
    circuit, text = _read(circuit, Path(verilog)) if verilog else (circuit, circuit.text)
    # The golden model needs PyTorch, which `generate` should not wait for.
    from hwsim.hardware.stimulus import make_vectors

    if top == "accelerator":
        progress.note(f"translating on two miniature models under {simulator}")
    check = replay(make_vectors(circuit, checkpoint, seed), text, circuit.module, simulator, out)
    return (
        _with_sentence(check, circuit, text, whole_model) if whole_model and check.passed else check
    )


def _with_sentence(
    check: RtlCheck, circuit: Circuit, text: str, checkpoint: Checkpoint
) -> RtlCheck:
    """Add a real translation, on the compiled harness. It is too long to leave a waveform."""
    from hwsim.hardware.stimulus.accelerator import sentence_script

    script, board = sentence_script(circuit, checkpoint), Scoreboard(check.configuration)
    harness = build_harness(text, circuit.module)
    cycles = sum(action.get("cycles", 0) for action in script.actions)
    with simulated_device(harness, script.executable, cycles) as device:
        device.play(script.actions, board)
    first = board.first_mismatch
    return replace(
        check,
        compared=check.compared + board.compared,
        mismatches=board.mismatches,
        first_mismatch=Mismatch(first["element"], first["expected"], first["actual"])
        if first
        else None,
    )


def replay(
    vectors: dict[str, Any],
    verilog: str,
    module: str,
    simulator: str,
    out: str | Path | None = None,
) -> RtlCheck:
    """Run a vector file's bench. Refuses Verilog that was made for another configuration."""
    _check_configuration(verilog, vectors["configuration"], "the Verilog")
    with tempfile.TemporaryDirectory(prefix="hwsim-") as work:
        report, _ = simulate(simulator, verilog, module, vectors, Path(work, "check"))
        check = RtlCheck(
            simulator, report["compared"], report["mismatches"], report["configuration"]
        )
        if not (first := report["first_mismatch"]):
            return check
        # Waveforms are slow, so only a failure is run again to record one.
        to_failure = {**vectors, "runs": vectors["runs"][: first.pop("run") + 1]}
        _, recorded = simulate(simulator, verilog, module, to_failure, Path(work, "waves"), True)
        folder = Path(out or tempfile.mkdtemp(prefix="hwsim-mismatch-"))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "vectors.json").write_text(json.dumps(vectors), encoding="utf-8")
        waveform = None
        if recorded.exists():
            waveform = Path(shutil.copy(recorded, folder / f"mismatch{recorded.suffix}"))
        return replace(check, first_mismatch=Mismatch(**first), waveform=waveform)


def _read(circuit: Circuit, path: Path) -> tuple[Circuit, str]:
    """The user's Verilog, and the circuit under the prefix that it has there."""
    memories = path.with_name(f"{path.stem}_memories.v")
    try:
        text = path.read_text(encoding="utf-8-sig")
        if memories.is_file():
            text += "\n" + memories.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read the Verilog file {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    _check_configuration(text, circuit.configuration, str(path))
    module = re.search(rf"(?m)^\s*module\s+(\w+)_{circuit.top}\b", text)
    if not module:
        raise InputError(
            f"{path} has no module {circuit.module}: give a file that hwsim generate wrote"
        )
    return replace(circuit, prefix=module[1]), text


def _check_configuration(verilog: str, configuration: str, name: str) -> None:
    marked = CONFIGURATION.search(verilog)
    if marked and marked[1] != configuration:
        raise InputError(
            f"{name} has configuration {marked[1]}, but the check has {configuration}: "
            "give the design.toml, top level and checkpoint that it was generated with"
        )
