"""`verify_module`: a user's own MAC array under cocotb, through a port map."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hwsim import progress
from hwsim.circuit.top_level import make_circuit
from hwsim.design import Design, Machine
from hwsim.eda.simulators import Bench, PortError, require_simulator, run_with_fallback
from hwsim.eda.sources import read_sources, typed_path
from hwsim.errors import InputError
from hwsim.files import read_toml
from hwsim.ir.checkpoint import Checkpoint, as_checkpoint
from hwsim.verification import check as ours
from hwsim.verification.crosscheck.diagnosis import Diagnosis
from hwsim.verification.crosscheck.module_runs import diagnose_report, up_to_failure, vector_file
from hwsim.verification.verdict import Mismatch, Verdict
from hwsim_rtl.benches.files import PortMapError
from hwsim_rtl.benches.portmap import PortMap
from hwsim_rtl.benches.tiling import with_lane_counts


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
    ports: str | Path | Mapping[str, Any],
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
    if checkpoint is not None:
        checkpoint = as_checkpoint(checkpoint)
        design = Design(checkpoint.numerics, design.machine)
    if isinstance(ports, Mapping):
        content, folder, name = dict(ports), Path(), "the port map"
    else:
        content, folder, name = read_toml(ports, "port map"), Path(ports).parent, str(ports)
    try:
        given = PortMap.from_dict(content)
        design = _sized(design, given)
        bench = _bench(given, folder, ours.listed(verilog), require_simulator(simulator))
        if given.dataflow == "hwsim":
            check = partial(_check_our_ports, ports=given, top=top)
        elif top == "array":
            check = partial(_check_array, content=_with_sizes(content, design))
        else:
            raise PortMapError(f'only dataflow = "hwsim" goes with --top {top}')
        check = partial(check, design=design, checkpoint=checkpoint, out=out, seed=seed)
        return run_with_fallback(lambda name: check(replace(bench, simulator=name)), simulator)
    except (PortMapError, PortError) as error:
        raise InputError(f"{name}: {error}") from error


def _sized(design: Design, ports: PortMap) -> Design:
    """The design with the map's size, if it gives one."""
    machine, default = design.machine, Machine()
    shape = ports.rows or machine.rows, ports.columns or machine.columns
    if (machine.rows, machine.columns) not in (shape, (default.rows, default.columns)):
        raise PortMapError(
            f"the array is {shape[0]}x{shape[1]} here, but {machine.rows}x{machine.columns} in the "
            "design: change one of them"
        )
    return replace(design, machine=replace(machine, rows=shape[0], columns=shape[1]))


def _with_sizes(content: dict[str, Any], design: Design) -> dict[str, Any]:
    """The map's content, with the sizes that it leaves to the design."""
    numerics, ports = design.numerics, PortMap.from_dict(content)
    sized = {**content, "rows": design.machine.rows, "columns": design.machine.columns}
    for key, bits in (("activations", numerics.activation_bits), ("weights", numerics.weight_bits)):
        stream = getattr(ports, key)
        if (stream.lane_bits or bits) < bits:
            raise PortMapError(
                f"{key}.lane_bits is {stream.lane_bits}, too few for {bits}-bit codes: give --bits"
            )
        table = content[key] if isinstance(content.get(key), Mapping) else {"data": stream.data}
        sized[key] = {"lane_bits": bits, **table}
    return sized


def _bench(ports: PortMap, folder: Path, more: Sequence[Path], simulator: str) -> Bench:
    files = []
    for text in ports.files:
        path = typed_path(folder, text)
        matches = sorted(path.parent.glob(path.name)) if "*" in path.name else []
        files += matches or [path]
    if not (files := [*files, *more]):
        raise PortMapError("there is no Verilog to check: give --verilog FILE, or list its files")
    sources = read_sources(files, [typed_path(folder, p) for p in ports.include], ports.defines)
    if ports.top and ports.top not in sources.modules():
        found = ", ".join(sources.roots()) or "none"
        raise PortMapError(f"there is no module {ports.top}: the Verilog has {found}")
    return Bench(simulator, sources, ports.top or ours.top_module(sources, files), ports.parameters)


def _check_array(
    bench: Bench,
    content: dict[str, Any],
    design: Design,
    checkpoint: Checkpoint | None,
    out: str | Path | None,
    seed: int,
) -> ModuleCheck:
    ports = with_lane_counts(PortMap.from_dict(content))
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
    ports: PortMap,
    design: Design,
    top: str,
    checkpoint: Checkpoint | None,
    out: str | Path | None,
    seed: int,
) -> ModuleCheck:
    """A module with the streams of one of ours, under other names and with any latency."""
    if top == "accelerator":
        raise PortMapError("a port map is for the array or a unit: choose another --top")
    circuit = make_circuit(design, top, checkpoint)
    if unknown := set(ports.names) - {port.name for port in circuit.verilog.ports}:
        raise PortMapError(f"our {top} has no port {min(unknown)}: see hwsim generate's README.md")
    from hwsim.verification.stimulus.bench_vectors import make_vectors

    names = {"clk": ports.clock, "rst": ports.reset, **ports.names}
    vectors = {**make_vectors(circuit, checkpoint, seed), "names": names, "tie": ports.tie}
    vectors = ours.untimed(vectors, bench.sources)
    check = ours.replay(
        vectors, bench.sources, bench.module, bench.simulator, out, bench.parameters
    )
    scope = f"the streams of our {top}, as {design.name}"
    counts = check.compared, check.mismatches, check.first_mismatch
    return ModuleCheck(bench.module, scope, bench.simulator, *counts, waveform=check.waveform)
