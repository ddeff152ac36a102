"""Measures a mapped circuit: its check, its area, its timing and its energy."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hwsim import __version__, progress
from hwsim.circuit.top_level import Circuit
from hwsim.cost.technologies.sram import Scaling, SramTable
from hwsim.cost.technologies.sram_fit import published_macros, sram_table
from hwsim.eda.yosys import require_yosys
from hwsim.errors import InputError
from hwsim.files import OutputFolder
from hwsim.ir.checkpoint import Checkpoint
from hwsim.synthesis import output_files, stimulus
from hwsim.synthesis.cells import CLOCK_GATE, FLOP
from hwsim.synthesis.gate_level import MappedCircuit, Target, together
from hwsim.synthesis.library import Library
from hwsim.synthesis.power import Switching
from hwsim.synthesis.result import AsicSynthesis, UnitFigures
from hwsim.synthesis.simulator import Observer
from hwsim.verification.stimulus.products import Product

# About how long the array works on each layer.
LAYER_CYCLES = 1000
Job = tuple[Product, Switching]


@dataclass(frozen=True)
class Run:
    """The cycles whose energy is reported."""

    stimulus: str
    switching: Switching
    macs: int = 0
    # For the array: each layer in a block of rows, and then with one row.
    blocks: list[Job] = field(default_factory=list)
    single_rows: list[Job] = field(default_factory=list)


def scaling_to(library: Library) -> Scaling:
    if not library.nand.area_um2:
        raise InputError(f"{library.nand.name} has an area of 0: give a library with cell areas")
    return Scaling.to_library(library.nand.area_um2, library.volts)


def srams_for(library: Library, stated: SramTable | None = None) -> SramTable:
    """A technology file's `stated` table, or else one from the best macros that there are."""
    if stated:
        if library.macros:
            progress.note("the SRAM macros are not used, since --technology gives the SRAMs")
        return stated
    if library.macros:
        return sram_table(scaling_to(library), library.macros, "given")
    return sram_table(
        scaling_to(library), published_macros(library.name, library.volts), "published"
    )


def synthesize_asic(
    circuit: Circuit,
    target: Target,
    checkpoint: Checkpoint | None,
    folder: OutputFolder | None,
    vcd: bool,
) -> AsicSynthesis:
    output_files.check(folder, circuit.module, vcd)
    mapped = MappedCircuit(circuit, target)
    with output_files.recording(folder, mapped, vcd) as recorder:
        run = exercise(mapped, checkpoint, recorder)
    result = describe(mapped, run)
    output_files.write(folder, mapped, run.switching, result, vcd)
    return result


def exercise(
    mapped: MappedCircuit, checkpoint: Checkpoint | None, observer: Observer | None = None
) -> Run:
    """Check the netlist against the golden model, and run its stimulus."""
    circuit = mapped.circuit
    if circuit.top == "array":
        return exercise_array(mapped, array_layers(circuit, checkpoint), observer)
    if circuit.top == "accelerator":
        mapped.self_test()
        switching, macs = mapped.first_product(checkpoint, observer)
        model = checkpoint.origin.get("model") if checkpoint else "a random T5 of width 256"
        words = f"one token in {model}, up to the end of the encoder's first product"
        return Run(words, switching, macs)
    return _exercise_unit(mapped, checkpoint, observer)


def array_layers(circuit: Circuit, checkpoint: Checkpoint | None) -> stimulus.Layers:
    if checkpoint:
        return stimulus.real_layers(checkpoint, circuit.config.block_rows)
    return stimulus.default_layers(circuit.design.numerics, circuit.config)


def exercise_array(
    mapped: MappedCircuit, layers: stimulus.Layers, observer: Observer | None = None
) -> Run:
    for run in mapped.test_runs():
        mapped.play(run)
    block_rows = mapped.circuit.config.block_rows
    blocks = multiply_each(mapped, layers.products, block_rows, LAYER_CYCLES, observer)
    single_rows = multiply_each(mapped, layers.products, 1, LAYER_CYCLES)
    switching = together(part for _, part in blocks)
    return Run(layers.description, switching, _macs(blocks), blocks, single_rows)


def multiply_each(
    mapped: MappedCircuit,
    products: Sequence[Product],
    rows: int,
    cycles: int,
    observer: Observer | None = None,
) -> list[Job]:
    pieces = [stimulus.piece(product, mapped.circuit.config, rows, cycles) for product in products]
    tracked = progress.track(pieces, "simulating gates", "layer")
    return [(piece, mapped.multiply(piece, observer)) for piece in tracked]


def _exercise_unit(
    mapped: MappedCircuit, checkpoint: Checkpoint | None, observer: Observer | None
) -> Run:
    # A checkpoint adds its runs after the random ones. Runs with stalls only check.
    runs = mapped.test_runs(checkpoint)
    first_real = len(mapped.test_runs()) % len(runs)
    parts = []
    for n, run in enumerate(runs):
        if n >= first_real and not run["stall"]:
            parts.append(mapped.play(run, observer))
        else:
            mapped.play(run)
    words = (
        "rows of a real sentence" if first_real else "the random and corner jobs of hwsim verify"
    )
    return Run(words, together(parts))


def _macs(jobs: Sequence[Job]) -> int:
    return sum(len(product.x) * product.weight.size for product, _ in jobs)


def describe(mapped: MappedCircuit, run: Run) -> AsicSynthesis:
    n, circuit, table = mapped.netlist, mapped.circuit, mapped.target.srams
    energies, paths = mapped.energies(run.switching), mapped.timing.by_unit()
    srams = [
        {
            "unit": unit,
            "words": memory.depth,
            "bits": memory.width,
            "copies": copies,
            **table.memory(memory.depth, memory.width)._asdict(),
        }
        for (unit, memory), copies in Counter((s.unit, s.memory) for s in n.srams).items()
    ]
    counts, areas = n.by_unit(np.ones(len(n.cell))), n.by_unit(n.area_um2)
    units = {
        unit: UnitFigures(
            cells=int(counts[at]),
            logic_area_um2=float(areas[at]),
            sram_area_um2=sum(
                (s["copies"] * s["area_um2"] for s in srams if s["unit"] == unit), 0.0
            ),
            path_ns=paths[unit],
            logic_energy_pj=float(energies.dynamic_logic[at] + energies.leakage[at]),
            sram_energy_pj=float(energies.sram[at]),
        )
        for at, unit in enumerate(n.units)
    }
    one_row_pj = None
    if run.single_rows:
        spent = mapped.energies(together(part for _, part in run.single_rows))
        one_row_pj = float(np.sum(spent)) / _macs(run.single_rows)
    cells = Counter({n.library.cells[cell].name: len(uses) for cell, uses in n.by_cell.items()})
    return AsicSynthesis(
        top=circuit.top,
        name=circuit.design.name,
        configuration=mapped.configuration,
        library=n.library.name,
        area_um2=sum(unit.logic_area_um2 + unit.sram_area_um2 for unit in units.values()),
        critical_path_ns=mapped.timing.period_ns,
        energy_pj_per_mac=float(np.sum(energies)) / run.macs if run.macs else None,
        one_row_energy_pj_per_mac=one_row_pj,
        clock_ns=mapped.target.clock_ns,
        period_ns=mapped.period_ns,
        check=mapped.check,
        stimulus=run.stimulus,
        cycles=run.switching.cycles,
        macs=run.macs,
        energy_pj={part: float(pj.sum()) for part, pj in energies._asdict().items()},
        units=units,
        cells=dict(cells.most_common()),
        flip_flops=len(n.of_kind(FLOP)),
        clock_gates=len(n.of_kind(CLOCK_GATE)),
        srams=srams,
        sram_source=table.source,
        critical_path=mapped.timing.critical_path(),
        tools={"hwsim": __version__, "yosys": require_yosys()},
    )
