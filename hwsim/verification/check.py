"""`verify`: the emitted Verilog under cocotb, against the golden model."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from hwsim import progress
from hwsim.backends.rtl.harness import build_harness, require_verilator, simulated_device
from hwsim.circuit.hardware import Hardware
from hwsim.circuit.top_level import CONFIGURATION, Circuit, make_circuit
from hwsim.compiler import compile_graph
from hwsim.design import Design
from hwsim.eda.simulators import Bench, PortError, require_simulator, run_with_fallback
from hwsim.eda.sources import Sources, read_sources
from hwsim.errors import InputError, require_extra
from hwsim.files import output_folder
from hwsim.ir.checkpoint import Checkpoint, as_checkpoint
from hwsim.verification.verdict import RtlCheck
from hwsim_rtl.benches.files import Scoreboard

Files = str | Path | Sequence[str | Path]

_VECTORS = "vectors.json"
_RANDOM_PROGRAMS = range(8)


def verify(
    design: Design | Hardware,
    *,
    top: str = "array",
    checkpoint: Checkpoint | str | Path | None = None,
    verilog: Files | None = None,
    simulator: str | None = None,
    out: str | Path | None = None,
    seed: int = 0,
) -> RtlCheck:
    """Simulate `top` on random and corner operands, with stalls and resets, and compare every bit.

    A `checkpoint` adds its own tensors from a real sentence, and its numerics replace the design's.
    `verilog` is a file, or several, with our ports, to check in place of a fresh one. After a
    mismatch, the waveform and the vectors are left in `out`, or else in a new temporary folder.

    For `Hardware` that was generated earlier, `top` is the accelerator, and `verilog` by default
    that of its folder.
    """
    check_options(seed, out)
    first_simulator = require_simulator(simulator)
    built = design if isinstance(design, Hardware) else None
    if built:
        top, verilog = "accelerator", verilog or built.folder / f"{built.circuit.module}.v"
    if top == "accelerator":
        require_extra("cocotbext.axi", "axi")
    checkpoint = None if checkpoint is None else as_checkpoint(checkpoint)
    circuit = (
        design.circuit if isinstance(design, Hardware) else make_circuit(design, top, checkpoint)
    )
    whole_model = checkpoint if top == "accelerator" else None
    if whole_model:
        require_verilator()
        with built.explaining() if built else nullcontext():
            compile_graph(
                whole_model.graph, circuit.design, config=circuit.config
            ).check_addressable()
    if files := listed(verilog):
        sources, module = _read_module(circuit, files)
    else:
        sources, module = Sources(circuit.text), circuit.module
    # The golden model needs PyTorch, which `generate` should not wait for.
    from hwsim.verification.stimulus.bench_vectors import make_vectors

    if top == "accelerator":
        progress.note(f"running four miniature models under {first_simulator}")
    vectors = untimed(make_vectors(circuit, checkpoint, seed), sources)
    try:
        check = run_with_fallback(partial(replay, vectors, sources, module, out=out), simulator)
    except PortError as error:
        raise InputError(
            f"{module} does not have the ports of our {top} ({error}): describe its own in a port "
            "map, and give that with --ports"
        ) from error
    if whole_model and check.passed:
        return _with_sentence(check, circuit, build_harness(sources.text, module), whole_model)
    return check


def _with_sentence(
    check: RtlCheck, circuit: Circuit, harness: Path, checkpoint: Checkpoint
) -> RtlCheck:
    """Add a real sentence and random programs, on the harness, which leaves no waveform."""
    from hwsim.verification.stimulus.accelerator import sentence_script
    from hwsim.verification.stimulus.random_programs import check_random_programs, memory_bytes

    script, board = sentence_script(circuit, checkpoint), Scoreboard(check.configuration)
    cycles = sum(action.get("cycles", 0) for action in script.actions)
    with simulated_device(harness, script.executable, cycles) as device:
        device.play(script.actions, board)
    with simulated_device(
        harness, script.executable, spare_bytes=memory_bytes(circuit.config)
    ) as device:
        check_random_programs(device, circuit.config, _RANDOM_PROGRAMS, board)
    sentence = RtlCheck.of(check.simulator, asdict(board))
    return replace(sentence, compared=check.compared + sentence.compared)


def replay(
    vectors: dict[str, Any],
    verilog: str | Sources,
    module: str,
    simulator: str,
    out: str | Path | None = None,
    parameters: Mapping[str, int | str] | None = None,
) -> RtlCheck:
    """Run a vector file's bench. Refuses Verilog that was made for another configuration."""
    sources = Sources(verilog) if isinstance(verilog, str) else verilog
    _check_configuration(sources.text, vectors["configuration"], "the Verilog")
    bench = Bench(simulator, sources, module, parameters or {})
    report = bench.run(vectors)
    check = RtlCheck.of(simulator, report)
    if not check.first_mismatch:
        return check
    to_failure = {**vectors, "runs": vectors["runs"][: report["first_mismatch"]["run"] + 1]}
    waveform = keep_evidence(bench, to_failure, out, {_VECTORS: json.dumps(vectors)})
    return replace(check, waveform=waveform)


def keep_evidence(
    bench: Bench, failure: dict[str, Any], out: str | Path | None, files: Mapping[str, str]
) -> Path | None:
    """Leave `files` and the waveform of the vectors `failure` in `out`. Returns the waveform."""
    waveforms = bench.record(failure)
    with output_folder(out or tempfile.mkdtemp(prefix="hwsim-mismatch-"), "verify") as folder:
        folder.replace_all({**files, **waveforms})
    return next((folder.root / name for name in waveforms), None)


def check_options(seed: int, out: str | Path | None) -> None:
    if seed < 0:
        raise InputError(f"the seed cannot be {seed}: give a whole number from 0 up")
    if out is not None:
        with output_folder(out, "verify") as folder:
            folder.check((_VECTORS, "mismatch.fst", "mismatch.vcd"))


def listed(files: Files | None) -> list[Path]:
    if isinstance(files, str | Path):
        return [Path(files)]
    return [Path(file) for file in files or ()]


def untimed(vectors: dict[str, Any], sources: Sources) -> dict[str, Any]:
    """Verilog without our hash need not take the cycles that ours does."""
    if CONFIGURATION.search(sources.text) or vectors["bench"] != "streams":
        return vectors
    return {**vectors, "runs": [{**run, "cycles": None} for run in vectors["runs"]]}


def read_generated(circuit: Circuit, path: Path) -> tuple[Circuit, str]:
    """A file that `generate` wrote, and the circuit under the prefix that it has there."""
    sources, module = _read_module(circuit, [path])
    if not module.endswith(f"_{circuit.top}"):
        raise InputError(
            f"{path} has no module {circuit.module}: give a file that hwsim generate wrote"
        )
    return replace(circuit, prefix=module.removesuffix(f"_{circuit.top}")), sources.text


def _read_module(circuit: Circuit, files: list[Path]) -> tuple[Sources, str]:
    """The user's Verilog, with the memories that `generate` put beside it, and its top module."""
    memories = (file.with_name(f"{file.stem}_memories.v") for file in files)
    sources = read_sources([*files, *filter(Path.is_file, memories)])
    _check_configuration(sources.text, circuit.configuration, str(files[0]))
    roots = sources.roots()
    like_ours = [name for name in roots if name.endswith(f"_{circuit.top}")]
    return sources, like_ours[0] if len(like_ours) == 1 else top_module(sources, files)


def top_module(sources: Sources, files: Sequence[Path]) -> str:
    """The one module that no other places."""
    where = ", ".join(map(str, files))
    if not (roots := sources.roots()):
        raise InputError(f"there is no module in {where}")
    if len(roots) > 1:
        raise InputError(f"{' or '.join(roots[:4])} could be the top: give top in a port map")
    return roots[0]


def _check_configuration(verilog: str, configuration: str, name: str) -> None:
    marked = CONFIGURATION.search(verilog)
    if marked and marked[1] != configuration:
        raise InputError(
            f"{name} has configuration {marked[1]}, but the check has {configuration}: "
            "give the design.toml, top level and checkpoint that it was generated with"
        )
