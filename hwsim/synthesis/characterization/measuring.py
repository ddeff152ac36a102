"""The circuits that a characterization synthesizes, and what it records of each."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hwsim.cache import cached_json, fingerprint
from hwsim.circuit.top_level import Circuit, make_circuit
from hwsim.cost.counting.memories import main_memories
from hwsim.design import Design, Numerics
from hwsim.eda.yosys import require_yosys
from hwsim.errors import AcceleratorError
from hwsim.ir.checkpoint import Checkpoint
from hwsim.models.loading import Model
from hwsim.quantization.quantizer import quantize
from hwsim.synthesis import asic, stimulus
from hwsim.synthesis.gate_level import MappedCircuit, Target

# Other arrays, at the middle width, tell the cost of a column from that of a multiplier.
SHAPES = ("4x4", "4x16", "16x16")
HELD_OUT_CYCLES = 2000

Record = dict[str, Any]


class Point(NamedTuple):
    """`record` is that of `hwsim synth --json`, with more for the fit."""

    circuit: Circuit
    record: Record


@dataclass(frozen=True)
class Measured:
    model: str
    widths: list[Point]
    held_out: Point
    shapes: list[Point]
    accelerators: list[Point]
    token_range: Point

    @property
    def fitted_arrays(self) -> list[Point]:
        return [point for point in (*self.widths, *self.shapes) if point is not self.held_out]


class Measurer:
    def __init__(self, target: Target, model: Model, calibration: str | Path | None) -> None:
        self._target, self._model = target, model

        @lru_cache(maxsize=2)
        def checkpoint(numerics: Numerics) -> Checkpoint:
            return quantize(model, numerics, calibration=calibration)

        self._checkpoint = checkpoint
        cells = [vars(cell) for cell in target.library.cells]
        self._key = fingerprint(
            [require_yosys(), model.digest, target.clock_ns, asdict(target.srams)],
            cells,
        )

    def measure(self, arrays: Sequence[Design], accelerators: Sequence[Design]) -> Measured:
        """`arrays` go from the narrowest up."""
        fitted = [arrays[0], *arrays[2:]]
        narrower = {wide: narrow for narrow, wide in pairwise(fitted)}
        widths = [self._array(each, narrower.get(each), each not in fitted) for each in arrays]
        middle = fitted[(len(fitted) - 1) // 3]
        others = (middle.with_settings({"array": shape}) for shape in SHAPES)
        ranged = middle.with_settings({"token_ranges": True})
        return Measured(
            model=self._model.name,
            widths=widths,
            held_out=widths[1],
            shapes=[self._array(design) for design in others if design != middle],
            accelerators=list(map(self._accelerator, accelerators)),
            token_range=self._point(
                make_circuit(ranged, "token_range"),
                None,
                lambda mapped: (asic.exercise(mapped, None), {}),
            ),
        )

    def _array(
        self, design: Design, narrower: Design | None = None, held_out: bool = False
    ) -> Point:
        checkpoint = self._checkpoint(design.numerics)
        circuit = make_circuit(design, "array", checkpoint)
        block_rows = circuit.config.block_rows

        def measure(mapped: MappedCircuit) -> tuple[asic.Run, Record]:
            def samples(jobs: list[asic.Job]) -> list[Record]:
                return [_sample(mapped, job) for job in jobs]

            def both_ways(products: list[Any], cycles: int) -> list[asic.Job]:
                each = (asic.multiply_each(mapped, products, n, cycles) for n in (block_rows, 1))
                return [job for jobs in each for job in jobs]

            layers = stimulus.real_layers(checkpoint, block_rows)
            run = asic.exercise_array(mapped, layers)
            jobs, first = run.blocks + run.single_rows, layers.products[0]
            if narrower:
                # A model of mixed widths leaves part of each multiplier unused.
                narrow = stimulus.real_layers(self._checkpoint(narrower.numerics), block_rows)
                jobs += both_ways(narrow.products[:1], asic.LAYER_CYCLES // 2)
            if held_out:
                jobs = both_ways(layers.products, HELD_OUT_CYCLES)
            zeros = [replace(first, x=np.full_like(first.x, first.x_format.zero))]
            [real, zero] = samples(
                run.blocks[:1] + asic.multiply_each(mapped, zeros, block_rows, asic.LAYER_CYCLES)
            )
            share = zero["energy_pj"] / real["energy_pj"]
            return run, {"samples": samples(jobs), "zero_activations_share": share}

        return self._point(
            circuit, [checkpoint.digest, narrower and narrower.name, held_out], measure
        )

    def _accelerator(self, design: Design) -> Point:
        checkpoint = self._checkpoint(design.numerics)
        circuit = make_circuit(design, "accelerator", checkpoint)

        def measure(mapped: MappedCircuit) -> tuple[asic.Run, Record]:
            run, n = asic.exercise(mapped, checkpoint), mapped.netlist
            cycle_pj = {
                unit: (mapped.energies(part).dynamic_logic / part.cycles).tolist()
                for unit, part in run.by_busy_unit.items()
            }
            sizes = {(m.words, m.bits) for m in main_memories(circuit.config).values()}
            main = [sram for sram in n.srams if (sram.memory.depth, sram.memory.width) in sizes]
            other_ns, after_ns = mapped.timing.around(main, ignored_unit="array")
            return run, {
                "cycle_pj": {v: dict(zip(n.units, pj, strict=True)) for v, pj in cycle_pj.items()},
                "other_path_ns": other_ns,
                "after_sram_ns": after_ns,
            }

        return self._point(circuit, checkpoint.digest, measure)

    def _point(
        self,
        circuit: Circuit,
        inputs: Any,
        measure: Callable[[MappedCircuit], tuple[asic.Run, Record]],
    ) -> Point:
        def compute() -> Record:
            mapped = MappedCircuit(circuit, self._target)
            run, more = measure(mapped)
            if not mapped.check.passed:
                raise AcceleratorError(
                    f"the mapped {circuit.top} of {circuit.design.name} differs from the golden "
                    f"model: {mapped.check.first_mismatch}"
                )
            return asic.describe(mapped, run).to_dict() | more

        key = fingerprint(self._key, circuit.text, circuit.design.to_dict(), inputs)
        return Point(circuit, cached_json("measurements", key, compute))


def _sample(mapped: MappedCircuit, job: asic.Job) -> Record:
    product, switching = job
    energies = mapped.energies(switching)
    return {
        "layer": product.name,
        "rows": len(product.x),
        "use": stimulus.array_use(product, switching.cycles)._asdict(),
        "dynamic_pj": float(energies.dynamic_logic.sum()),
        "energy_pj": float(np.sum(energies)),
    }
