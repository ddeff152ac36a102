"""`verify_module`: a user's own MAC array under cocotb, through a port map."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from hwsim import progress
from hwsim.circuit.top_level import make_circuit
from hwsim.design import Design
from hwsim.eda.simulators import Bench, run_with_fallback
from hwsim.ir.checkpoint import Checkpoint, as_checkpoint
from hwsim.verification import check as ours
from hwsim.verification.crosscheck.diagnosis import Diagnosis
from hwsim.verification.crosscheck.module_files import (
    MapSource,
    OwnModule,
    blaming_map,
    read_module,
)
from hwsim.verification.crosscheck.module_runs import diagnose_report, up_to_failure, vector_file
from hwsim.verification.verdict import Mismatch, Verdict


@dataclass(frozen=True, repr=False)
class ModuleCheck(Verdict):
    """The outcome of `verify_module`. `scope` says what the module was checked on."""

    module: str
    scope: str
    simulator: str
    compared: int
    mismatches: int
    first_mismatch: Mismatch | None = None
    diagnosis: Diagnosis = Diagnosis()
    waveform: Path | None = None

    def __str__(self) -> str:
        headline = f"comparisons differ for {self.module} under {self.simulator}"
        explained = self.diagnosis.lines(several=True)
        return self._text(f"{headline}\nchecked on: {self.scope}", *explained)


def verify_module(
    design: Design,
    ports: MapSource,
    *,
    verilog: ours.Files | None = None,
    top: str = "array",
    checkpoint: Checkpoint | str | Path | None = None,
    simulator: str | None = None,
    out: str | Path | None = None,
    seed: int = 0,
) -> ModuleCheck:
    """Simulate your own array against the golden model, and explain any difference.

    `ports` is a port map's file, or its content. `verilog` is a file, or several, to read after
    those that the map lists. The other arguments are those of `verify`.
    """
    ours.check_options(seed, out)
    checkpoint = None if checkpoint is None else as_checkpoint(checkpoint)
    with blaming_map(ports):
        module = read_module(design, ports, verilog, top, checkpoint)
        check = partial(_check_our_ports, top=top) if module.has_our_streams else _check_array

        def under(name: str) -> ModuleCheck:
            bench = Bench(name, module.sources, module.name, module.ports.parameters)
            return check(bench, module, checkpoint, out, seed)

        return run_with_fallback(under, simulator)


def _check_array(
    bench: Bench,
    module: OwnModule,
    checkpoint: Checkpoint | None,
    out: str | Path | None,
    seed: int,
) -> ModuleCheck:
    design, ports, content = module.design, module.ports, module.content
    widths = bench.run(vector_file(content, [], seed))
    # The golden model needs PyTorch, which a faulty map should not wait for.
    from hwsim.verification.crosscheck.module_cases import envelope, module_cases

    limits = envelope(ports, design, widths)
    cases = module_cases(ports, limits, design, checkpoint, seed)
    vectors = vector_file(content, cases, seed)
    if design.machine.rows * design.machine.columns > 64:
        progress.note(f"simulating {len(cases)} products under {bench.simulator}")
    report = bench.run(vectors)

    x, weight, result = (
        f"{'' if of.signed else 'unsigned '}{of.bits}-bit"
        for of in (limits.x, limits.weight, limits.out)
    )
    scope = (
        f"{ports.rows}x{ports.columns}, {x} activations by {weight} weights, sums of up to "
        f"{limits.max_inputs} products, {'raw' if ports.is_raw else result} results"
    )
    if design.numerics.weight_block or design.numerics.microscaling:
        scope += "; not on block scales, which a port map has no ports for: use hwsim vectors"
    counts = report["compared"], report["mismatches"]
    check = ModuleCheck(bench.module, scope, bench.simulator, *counts, Mismatch.first_of(report))
    if not (first := report["first_mismatch"]):
        return check
    failed = first["run"]
    diagnosis = diagnose_report(report, vectors["runs"][failed], cases, ports)
    again = up_to_failure(vectors, failed, first["element"])
    waveform = ours.keep_evidence(bench, again, out, {})
    return replace(check, diagnosis=diagnosis, waveform=waveform)


def _check_our_ports(
    bench: Bench,
    module: OwnModule,
    checkpoint: Checkpoint | None,
    out: str | Path | None,
    seed: int,
    top: str,
) -> ModuleCheck:
    """A module with the streams of one of ours, under other names and with any latency."""
    circuit = make_circuit(module.design, top, checkpoint)
    wiring = {"names": module.names_for(circuit), "tie": module.ports.tie}
    from hwsim.verification.stimulus.bench_vectors import make_vectors

    vectors = {**make_vectors(circuit, checkpoint, seed), **wiring}
    vectors = ours.untimed(vectors, bench.sources)
    check = ours.replay(
        vectors, bench.sources, bench.module, bench.simulator, out, bench.parameters
    )
    scope = f"the streams of our {top}, as {module.design.name}"
    counts = check.compared, check.mismatches, check.first_mismatch
    return ModuleCheck(bench.module, scope, bench.simulator, *counts, waveform=check.waveform)
