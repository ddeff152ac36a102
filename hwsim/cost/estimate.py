"""Counting and pricing together, for a checkpoint and text or for a config alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from pathlib import Path
from typing import Any, NamedTuple

from hwsim.circuit.sizing import longest_dot_product
from hwsim.compiler import Executable, compile_graph
from hwsim.cost.bottleneck import find_bottleneck
from hwsim.cost.counting import cycles as cycle_model
from hwsim.cost.counting import roofline
from hwsim.cost.counting.activity import Activity, ByLayerAndUnit, CyclesAndTraffic, Timing
from hwsim.cost.counting.operations import count_work
from hwsim.cost.counting.tensor_sizes import Footprint, Layout, float32_layout, footprint_of
from hwsim.cost.counting.workload import PREFILL, Workload, schedule
from hwsim.cost.planning import PLANNED_TOKENS, planned_work
from hwsim.cost.pricing.chip import Chip, size_chip
from hwsim.cost.pricing.energy import Energy, price_activity
from hwsim.cost.technologies.loading import Technology, load_technology
from hwsim.cost.trace_events import trace_events
from hwsim.design import Design, Machine, Numerics
from hwsim.design.limits import check_batch, check_beam
from hwsim.design.numerics import MAX_OPERAND_BITS
from hwsim.errors import InputError
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint, as_checkpoint
from hwsim.results.costs import (
    Bottleneck,
    Costs,
    EstimateRecord,
    MachineRecord,
    Part,
    Phase,
    PhaseParts,
    UnitPart,
)
from hwsim.tasks.running import run

FORMAT = 1
# These give the float model's own structure: the uniform scheme neither unties nor adds a matrix.
FLOAT_NUMERICS = Numerics(scheme="uniform")
# The documented key of each phase.
_PHASES = {
    g.ENCODE: "encoder",
    PREFILL: "prefill",
    g.DECODE_STEP: "decoder",
    g.CLASSIFY: "classifier",
}
_AREA_KEYS = ("area_mm2", "logic_area_mm2", "sram_area_mm2", "area_basis")


class _Source(NamedTuple):
    """What the programs are compiled from."""

    graph: g.Graph
    design: Design
    banned: Sequence[int]
    beam: int

    def compiled(self, design: Design, batch: int) -> Executable:
        return compile_graph(self.graph, design, banned=self.banned, batch=batch, beam=self.beam)


@dataclass(frozen=True)
class Estimate:
    """The cost of a whole text. `float32` is that of the float model on the same machine."""

    name: str
    machine: Machine
    technology: Technology
    workload: Workload
    # The float model has no hardware. It is given the clock and the SRAM of the widest integers.
    chip: Chip
    footprint: Footprint
    # By phase.
    activities: dict[str, Activity]
    # Where the cycles and the traffic come from.
    basis: str
    parts: dict[str, ByLayerAndUnit] | None = None
    model: str | None = None
    float32: "Estimate | None" = None
    boot_cycles: int = 0
    # The main memory that the programs, the model and the caches take.
    image_bytes: int | None = None
    # The outputs that were cut off at the length limit.
    capped: int = 0
    # The float model has no programs.
    source: _Source | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        tokens, energy = self.workload.tokens, self.energy
        total_uj, onchip_uj = (pj / tokens / 1e6 for pj in (energy.total_pj, energy.onchip_pj))
        cut = f"; {self.capped:,} cut off at the length limit" if self.capped else ""
        return (
            f"<Estimate {self.name}: {self.footprint.weight_bytes / 1e6:.3g} MB; a token takes "
            f"{self.cycles / tokens:,.0f} cycles and {total_uj:.5g} µJ, {onchip_uj:.3g} on chip"
            f"{cut}>"
        )

    @cached_property
    def total(self) -> Activity:
        return reduce(add, self.activities.values())

    @property
    def cycles(self) -> int:
        return self.total.movement.cycles

    @property
    def roofline_cycles(self) -> int:
        return self.total.roofline_cycles

    @property
    def dram_bytes(self) -> int:
        return self.total.movement.dram_bytes

    @property
    def energy(self) -> Energy:
        return self._price(self.total)

    @property
    def energy_pj(self) -> float:
        return self.energy.total_pj

    @property
    def mac_utilisation(self) -> float:
        return self._utilisation(self.total)

    @cached_property
    def bottleneck(self) -> Bottleneck | None:
        """What limits this machine, and which setting would help. It compiles a few times."""
        if not (source := self.source):
            return None

        def cycles_of(design: Design, batch: Workload) -> int:
            if (design, batch.sentences) == (source.design, self.workload.sentences):
                return self.cycles
            totals = cycle_model.timing(source.compiled(design, batch.batch), batch).totals
            return sum(movement.cycles for movement in totals.values())

        exposed: Counter[str] = Counter()
        for parts in (self.parts or {}).values():
            exposed.update({unit: movement.cycles for unit, movement in parts.units.items()})
        return find_bottleneck(source.design, self.workload, self.total, exposed, cycles_of)

    def timeline(self) -> str:
        """What each engine does in one run of each phase, for Perfetto."""
        if not (source := self.source):
            raise InputError("float32 has no program, and so no timeline: ask an integer design")
        executable = source.compiled(source.design, self.workload.batch)
        return trace_events(self.name, executable, self.workload)

    def figures(self) -> Costs:
        footprint, energy, tokens = self.footprint, self.energy, self.workload.tokens
        seconds = self.cycles / (self.chip.clock_mhz * 1e6)
        operations = 2 * self.total.work.macs
        phases: dict[str, Any] = {_PHASES[n]: self._phase(a) for n, a in self.activities.items()}
        return Costs(
            tokens=tokens,
            weight_bytes=footprint.weight_bytes,
            matrix_bytes=footprint.matrix_bytes,
            scale_bytes=footprint.scale_bytes,
            kv_cache_bytes=footprint.kv_cache_bytes,
            peak_activation_bytes=footprint.peak_activation_bytes,
            kv_bytes_per_token=footprint.kv_bytes_per_token,
            bits_per_weight=8 * footprint.weight_bytes / footprint.weights,
            ideal_compression=32 / footprint.mean_weight_bits,
            cycles_basis=self.basis,
            cycles=self.cycles,
            roofline_cycles=self.roofline_cycles,
            mac_utilisation=self.mac_utilisation,
            lanes=self.machine.accelerator_lanes if self.source else None,
            cycles_per_token=self.cycles / tokens,
            **self._speed(),
            clock_mhz=self.chip.clock_mhz,
            clock_basis=self.chip.clock_basis,
            latency_ms=1e3 * seconds / len(self.workload.batches),
            **self._area(),
            dram_bytes=self.dram_bytes,
            energy_pj=energy.total_pj,
            onchip_energy_pj=energy.onchip_pj,
            energy_pj_per_token=energy.total_pj / tokens,
            onchip_energy_pj_per_token=energy.onchip_pj / tokens,
            mac_energy_pj_per_token=energy.mac_pj / tokens,
            logic_energy_pj_per_token=energy.logic_pj / tokens,
            sram_energy_pj_per_token=energy.sram_pj / tokens,
            dram_energy_pj_per_token=energy.dram_pj / tokens,
            joules_per_token=energy.total_pj / tokens / 1e12,
            tops_per_watt=operations / energy.total_pj,
            onchip_tops_per_watt=operations / energy.onchip_pj,
            **phases,
        )

    def to_dict(self) -> dict[str, Any]:
        """What `hwsim estimate --json` prints."""
        return self.record().to_dict()

    def record(self) -> EstimateRecord:
        sentences, costs = self.workload.sentences, self.figures()
        float32 = self.float32.figures() if self.float32 else None
        return EstimateRecord(
            format=FORMAT,
            model=self.model,
            task=self.workload.task,
            name=self.name,
            sentences=len(sentences),
            source_tokens=sum(sentence.source_tokens for sentence in sentences),
            capped=self.capped,
            beam=self.workload.beam,
            batch=self.workload.batch,
            technology=self.technology.name,
            technology_note=getattr(self.technology, "note", None),
            machine=MachineRecord(**asdict(self.machine)),
            **costs.stated(),
            image_bytes=self.image_bytes,
            bottleneck=self.bottleneck,
            breakdown=self.breakdown(),
            compression=float32.weight_bytes / costs.weight_bytes if float32 else None,
            float32=float32,
        )

    def breakdown(self) -> dict[str, PhaseParts]:
        def listed(movements: dict[str, CyclesAndTraffic]) -> dict[str, Part]:
            return {n: Part(cycles=m.cycles, dram_bytes=m.dram_bytes) for n, m in movements.items()}

        def unit(name: str, m: CyclesAndTraffic) -> UnitPart:
            # The sequencer has no busy counter. All of its own cycles are exposed.
            busy_cycles = m.busy_cycles.get(name, m.cycles)
            return UnitPart(cycles=m.cycles, busy_cycles=busy_cycles, dram_bytes=m.dram_bytes)

        return {
            _PHASES[name]: PhaseParts(
                layers=listed(parts.layers), units={n: unit(n, m) for n, m in parts.units.items()}
            )
            for name, parts in (self.parts or {}).items()
        }

    def _price(self, activity: Activity) -> Energy:
        return price_activity(activity, self.technology, self.machine, self.chip)

    def _speed(self) -> dict[str, Any]:
        """A language model's wait for its first token is kept apart from the pace of the others."""
        hertz, workload = self.chip.clock_mhz * 1e6, self.workload
        speed = {"tokens_per_second": hertz * workload.tokens / self.cycles}
        if prefill := self.activities.get(PREFILL):
            seconds = (prefill.movement.cycles - self.boot_cycles) / hertz
            speed["first_token_ms"] = 1e3 * seconds / len(workload.batches)
            if later_tokens := workload.tokens - len(workload.sentences):
                decoding = self.cycles - prefill.movement.cycles
                speed["tokens_per_second"] = hertz * later_tokens / decoding
        return speed

    def _area(self) -> dict[str, Any]:
        area = {key: getattr(self.chip, key) for key in _AREA_KEYS}
        area["area_by_unit_mm2"] = self.chip.units_mm2
        return dict.fromkeys(area) if self.total.work.array.float_multiplies else area

    def _utilisation(self, activity: Activity) -> float:
        multipliers = self.machine.rows * self.machine.columns
        return activity.work.macs / (activity.movement.cycles * multipliers)

    def _phase(self, activity: Activity) -> Phase:
        return Phase(
            cycles=activity.movement.cycles,
            roofline_cycles=activity.roofline_cycles,
            macs=activity.work.macs,
            mac_utilisation=self._utilisation(activity),
            utilisation=self._utilisation(activity),
            dram_bytes=activity.movement.dram_bytes,
            energy_pj=self._price(activity).total_pj,
        )


def estimate(
    checkpoint: Checkpoint | str | Path,
    sentences: Sequence[str],
    machine: Machine | None = None,
    *,
    max_new_tokens: int | None = None,
    beam: int = 1,
    batch: int = 1,
    technology: str | Path | None = None,
) -> Estimate:
    """Do the checkpoint's task on each line, as `run` does, and give the cost of just that."""
    prices, checkpoint = load_technology(technology), as_checkpoint(checkpoint)
    design = Design(checkpoint.numerics, machine or Machine())
    check_fit(checkpoint.graph, design, batch, beam)
    answers = run(checkpoint, sentences, max_new_tokens=max_new_tokens, beam=beam)
    workload = schedule(answers.decoded, batch, checkpoint.architecture.task)
    parameters = checkpoint.origin.get("parameters")
    return replace(
        integer_cost(checkpoint.graph, design, workload, prices, checkpoint.generation.banned),
        model=checkpoint.origin.get("model"),
        capped=answers.capped,
        float32=float32_cost(checkpoint.graph, design.machine, workload, prices, parameters),
    )


def estimate_config(
    model: str | Path,
    design: Design | None = None,
    *,
    source_tokens: int = PLANNED_TOKENS,
    output_tokens: int | None = None,
    beam: int = 1,
    batch: int = 1,
    technology: str | Path | None = None,
) -> Estimate:
    """The cost of one batch of inputs of these lengths. It needs only the model's config.

    A language model's `source_tokens` are its prompt. `output_tokens` are 32 unless it classifies.
    """
    prices, design = load_technology(technology), design or Design()
    check_beam(beam)
    check_batch(batch)

    from hwsim.models.loading import model_without_weights
    from hwsim.quantization.recipes import for_model
    from hwsim.quantization.shape_only import stand_in_graph

    bare = model_without_weights(model)
    work, numerics = planned_work(bare, design.numerics, source_tokens, output_tokens, beam)
    workload = schedule([work] * batch, batch, bare.task)
    filled = replace(design, numerics=for_model(numerics, bare))
    graph = stand_in_graph(bare, filled.numerics)
    float_graph = stand_in_graph(bare, replace(FLOAT_NUMERICS, max_context=numerics.max_context))
    return replace(
        integer_cost(graph, filled, workload, prices),
        name=design.name_beside(for_model(Numerics(), bare)),
        basis=cycle_model.STAND_IN_BASIS,
        model=Path(model).resolve().name if Path(model).exists() else str(model),
        float32=float32_cost(float_graph, design.machine, workload, prices),
    )


def integer_cost(
    graph: g.Graph,
    design: Design,
    workload: Workload,
    technology: Technology,
    banned: Sequence[int] = (),
) -> Estimate:
    """Every cost of an integer design. Its cycles and traffic all come from the one `Timing`."""
    source = _Source(graph, design, banned, workload.beam)
    executable = source.compiled(design, workload.batch)
    layout, timing = Layout(graph, design.numerics), cycle_model.timing(executable, workload)
    chip = size_chip(design, technology, graph)
    dot_length = design.machine.fitted(design.numerics, longest_dot_product(graph)[1]).dot_length
    machine = replace(design.machine, max_dot_length=dot_length)
    cost = _cost(design.name, layout, timing, machine, chip, workload, technology)
    return replace(cost, source=source, image_bytes=executable.memory.memory_bytes)


def float32_cost(
    graph: g.Graph,
    machine: Machine,
    workload: Workload,
    technology: Technology,
    parameters: int | None = None,
) -> Estimate:
    """The cost of the float model behind `graph`. `parameters`, if known, gives its exact size."""
    layout = float32_layout(graph)
    timing = roofline.timing(layout, workload, machine)
    widest = Design(
        Numerics(weight_bits=MAX_OPERAND_BITS, activation_bits=MAX_OPERAND_BITS),
        replace(machine, max_weight_bits=None, max_activation_bits=None),
    )
    chip = size_chip(widest, technology)
    cost = _cost("float32", layout, timing, machine, chip, workload, technology)
    if parameters is None:
        return cost
    matrix_bytes = 4 * parameters - cost.footprint.scale_bytes
    return replace(cost, footprint=replace(cost.footprint, matrix_bytes=matrix_bytes))


def check_fit(graph: g.Graph, design: Design, batch: int, beam: int) -> None:
    """Refuse a machine that cannot run this model, and say what it needs."""
    compile_graph(graph, design, batch=batch, beam=beam)


def _cost(
    name: str,
    layout: Layout,
    timing: Timing,
    machine: Machine,
    chip: Chip,
    workload: Workload,
    technology: Technology,
) -> Estimate:
    def activity(phase: str) -> Activity:
        steps = workload.steps[phase]
        ops = layout.ops(steps)
        bound = roofline.roofline_cycles(layout, ops, steps, machine)
        return Activity(count_work(layout, ops, steps), timing.totals[phase], bound)

    return Estimate(
        name=name,
        machine=machine,
        technology=technology,
        workload=workload,
        chip=chip,
        footprint=footprint_of(layout, workload),
        activities={phase: activity(phase) for phase in workload.steps},
        basis=timing.basis,
        parts=timing.parts,
        boot_cycles=timing.boot_cycles,
    )
