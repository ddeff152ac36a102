"""Synthesizes and simulates a plan's circuits, and records the figures of their logic."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from hwsim.cache import cached_json, fingerprint
from hwsim.circuit.top_level import Circuit, make_circuit
from hwsim.cost.counting.memories import main_memories
from hwsim.cost.counting.operations import reads_relu
from hwsim.cost.technologies.sram import Macro, SramTable
from hwsim.design import Numerics
from hwsim.eda.yosys import require_yosys
from hwsim.errors import AcceleratorError
from hwsim.ir.checkpoint import Checkpoint
from hwsim.models.loading import Model
from hwsim.quantization.quantizer import quantize
from hwsim.synthesis import stimulus
from hwsim.synthesis.bus_bench import BETWEEN_RUNS
from hwsim.synthesis.characterization.plan import Accelerator, Array, Plan
from hwsim.synthesis.characterization.trials import Trial, make_trial
from hwsim.synthesis.gate_level import MappedCircuit, Target
from hwsim.synthesis.library import Library
from hwsim.synthesis.netlist import Sram
from hwsim.synthesis.power import Switching
from hwsim.verification.stimulus.products import Product

# About how long an array works on each of four layers. Unequal lengths tell the cost of a result
# from that of a MAC. A held-out array works on every layer for as long as on the first.
LAYER_CYCLES = (1000, 100, 250, 250)
_IDLE_CYCLES = 10

Record = dict[str, Any]


class Point(NamedTuple):
    name: str
    circuit: Circuit
    fitted: bool
    record: Record
    # For an accelerator: what it ran, in the order of the record's `trials`.
    trials: tuple[Trial, ...] = ()


@dataclass(frozen=True)
class Measured:
    model: str
    clock_ns: float
    widths: list[Point]
    shapes: list[Point]
    accelerators: list[Point]


class _IdealSrams:
    """They take no time, area or energy, so that the logic's figures suit any table of SRAMs."""

    def memory(self, words: int, bits: int) -> Macro:
        return Macro(read_pj=0, write_pj=0, leakage_mw=0, area_um2=0, access_ns=0)


class Measurer:
    def __init__(
        self,
        library: Library,
        clock_ns: float,
        threads: int | None,
        model: Model,
        calibration: str | Path | None,
    ) -> None:
        self._target = Target(library, cast(SramTable, _IdealSrams()), clock_ns, threads)
        self._model, self._clock_ns = model.name, clock_ns

        @lru_cache(maxsize=2)
        def checkpoint(numerics: Numerics) -> Checkpoint:
            return quantize(model, numerics, calibration=calibration)

        @cache
        def layers(numerics: Numerics, rows: int) -> list[Product]:
            return stimulus.real_layers(checkpoint(numerics), rows).products

        self._checkpoint, self._layers = checkpoint, layers
        self._key = fingerprint(require_yosys(), clock_ns, [vars(cell) for cell in library.cells])

    def measure(self, plan: Plan) -> Measured:
        return Measured(
            model=self._model,
            clock_ns=self._clock_ns,
            widths=list(map(self.array, plan.widths)),
            shapes=list(map(self.array, plan.shapes)),
            accelerators=list(map(self.accelerator, plan.accelerators)),
        )

    def array(self, planned: Array) -> Point:
        numerics = planned.design.numerics
        checkpoint = self._checkpoint(numerics)
        circuit = make_circuit(planned.design, "array", checkpoint)
        block_rows, longest = circuit.config.block_rows, LAYER_CYCLES[0]
        lengths = LAYER_CYCLES if planned.fitted else [longest] * len(LAYER_CYCLES)

        def measure(mapped: MappedCircuit) -> Record:
            def sample(product: Product, rows: int, cycles: int) -> Record:
                piece = stimulus.piece(product, circuit.config, rows, cycles)
                switching = mapped.multiply(piece)
                rectified = reads_relu(checkpoint.graph, piece.name)
                use = stimulus.array_use(piece, switching.cycles, rectified)
                return {
                    "layer": piece.name,
                    "rows": len(piece.x),
                    "use": use._asdict(),
                    "dynamic_pj": float(mapped.energies(switching).dynamic_logic.sum()),
                }

            products = self._layers(numerics, block_rows)
            jobs = list(zip(products, lengths, strict=False))
            if planned.narrower:
                jobs.append((self._layers(planned.narrower, block_rows)[0], lengths[-1]))
            samples = [sample(job, rows, n) for rows in (block_rows, 1) for job, n in jobs]
            first = products[0]
            zeros = replace(first, x=np.full_like(first.x, first.x_format.zero))
            share = sample(zeros, block_rows, longest)["dynamic_pj"] / samples[0]["dynamic_pj"]
            rest = mapped.rest(_IDLE_CYCLES)
            return {
                "samples": samples,
                "zero_activations_share": share,
                "after_sums_ns": mapped.timing.around(mapped.netlist.srams, "array")[1],
                "idle_pj": float(mapped.energies(rest).dynamic_logic.sum()) / rest.cycles,
                "leakage_mw": _leakage_mw(mapped, rest),
            }

        narrower = planned.narrower and planned.narrower.name
        record = self._record(circuit, [checkpoint.digest, narrower, lengths], measure)
        return Point(planned.design.name, circuit, planned.fitted, record)

    def accelerator(self, planned: Accelerator) -> Point:
        circuit = planned.circuit
        trials = tuple(make_trial(model, circuit) for model in planned.models)

        def measure(mapped: MappedCircuit) -> Record:
            n, results = mapped.netlist, []

            def spent(cycles: Switching) -> Record:
                pj = mapped.energies(cycles).dynamic_logic.tolist()
                return {"cycles": cycles.cycles, "dynamic_pj": dict(zip(n.units, pj, strict=True))}

            for trial in trials:
                *phases, last_step = mapped.perform(trial.executable, trial.scripts())
                results.append(
                    {
                        name: {busy: spent(x) for busy, x in phase.items() if busy != BETWEEN_RUNS}
                        for name, phase in zip(trial.phases, phases, strict=True)
                    }
                )
            sizes = {(m.words, m.bits) for m in main_memories(circuit.config).values()}
            main = [sram for sram in n.srams if (sram.memory.depth, sram.memory.width) in sizes]
            other_ns, after_ns = mapped.timing.around(main, ignored_unit="array")
            small: dict[str, list[Sram]] = defaultdict(list)
            for sram in n.srams:
                if sram.unit != "array" and (sram.memory.depth, sram.memory.width) not in sizes:
                    small[sram.unit].append(sram)
            return {
                "trials": results,
                "after_read_ns": {
                    unit: mapped.timing.around(srams, "array")[1] for unit, srams in small.items()
                },
                "other_path_ns": other_ns,
                "after_sram_ns": after_ns,
                "leakage_mw": _leakage_mw(mapped, last_step["array"]),
            }

        inputs = [(trial.checkpoint.digest, trial.phases) for trial in trials]
        record = self._record(circuit, inputs, measure)
        return Point(planned.name, circuit, planned.fitted, record, trials)

    def _record(
        self, circuit: Circuit, inputs: Any, measure: Callable[[MappedCircuit], Record]
    ) -> Record:
        def compute() -> Record:
            mapped = MappedCircuit(circuit, self._target)
            figures = measure(mapped)
            if not mapped.check.passed:
                raise AcceleratorError(
                    f"the mapped {circuit.top} of {circuit.design.name} differs from the golden "
                    f"model: {mapped.check.first_mismatch}"
                )
            return _netlist_figures(mapped) | figures

        return cached_json("measurements", fingerprint(self._key, circuit.text, inputs), compute)


def _leakage_mw(mapped: MappedCircuit, cycles: Switching) -> float:
    return float(mapped.energies(cycles).leakage.sum()) / (cycles.cycles * mapped.period_ns)


def _netlist_figures(mapped: MappedCircuit) -> Record:
    n, path, paths = mapped.netlist, mapped.timing.critical_path(), mapped.timing.by_unit()
    areas = n.by_unit(n.area_um2).tolist()
    return {
        "logic_area_um2": sum(areas),
        "critical_path_ns": mapped.timing.period_ns,
        "critical_path": {"start": path.start, "end": path.end},
        "period_ns": mapped.period_ns,
        "compared": mapped.check.compared,
        "units": {
            unit: {"logic_area_um2": area, "path_ns": paths[unit]}
            for unit, area in zip(n.units, areas, strict=True)
        },
    }
