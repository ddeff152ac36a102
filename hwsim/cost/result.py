"""An estimate: the counts of some work on a chip, and the figures that follow from them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple

from hwsim.compiler import Executable, compile_graph
from hwsim.cost.bottleneck import find_bottleneck
from hwsim.cost.counting import cycles as cycle_model
from hwsim.cost.counting import roofline
from hwsim.cost.counting.activity import Activity, ByLayerAndUnit, CyclesAndTraffic
from hwsim.cost.counting.tensor_sizes import Footprint, Layout
from hwsim.cost.counting.workload import PREFILL, Workload
from hwsim.cost.pricing import rates
from hwsim.cost.pricing.chip import Chip, size_chip
from hwsim.cost.pricing.dram import interface_mm2
from hwsim.cost.pricing.energy import Energy, price_activity
from hwsim.cost.pricing.notes import notes
from hwsim.cost.trace_events import trace_events
from hwsim.design import Design, Machine
from hwsim.errors import InputError
from hwsim.ir import graph as g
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
from hwsim_rtl.accelerator import AcceleratorConfig

FORMAT = 1
# The documented key of each phase.
_PHASES = {
    g.ENCODE: "encoder",
    PREFILL: "prefill",
    g.DECODE_STEP: "decoder",
    g.CLASSIFY: "classifier",
}


class Source(NamedTuple):
    """The programs, and what they were compiled from. The design has the clock that is reached."""

    layout: Layout
    design: Design
    banned: Sequence[int]
    executable: Executable
    # The accelerator, if it exists already.
    built: AcceleratorConfig | None = None


@dataclass(frozen=True)
class Estimate:
    """The cost of a whole text. `float32` is that of the float model on the same machine."""

    name: str
    # As it was asked for. That of the chip has the clock that is reached.
    machine: Machine
    workload: Workload
    # The float model has no hardware. It is given the chip of the widest integers.
    chip: Chip
    footprint: Footprint
    # By phase.
    activities: dict[str, Activity]
    # The same work, done by an ideal program.
    ideal: Activity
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
    source: Source | None = field(default=None, compare=False)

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

    @cached_property
    def energy(self) -> Energy:
        return price_activity(self.total, self.chip)

    @property
    def energy_pj(self) -> float:
        return self.energy.total_pj

    @property
    def mac_utilisation(self) -> float:
        return rates.utilisation(self.total, self.chip)

    @cached_property
    def bottleneck(self) -> Bottleneck | None:
        """What limits this machine, and which setting would help. It compiles a few times."""
        if not (source := self.source):
            return None

        def cycles_of(design: Design, batch: Workload) -> int:
            if (design, batch.sentences) == (source.design, self.workload.sentences):
                return self.cycles
            if source.built and not design.machine.has_verilog_of(source.design.machine):
                raise InputError("the accelerator is built")
            # A change may lower the clock, so its time is counted in this chip's cycles.
            chip = size_chip(design, self.chip.technology, source.layout.graph, source.built)
            executable = source.executable
            if (design, batch.batch) != (source.design, self.workload.batch):
                executable = compile_graph(
                    source.layout.graph,
                    replace(design, machine=chip.machine),
                    banned=source.banned,
                    batch=batch.batch,
                    beam=self.workload.beam,
                    config=chip.config,
                )
            cycles = cycle_model.cycles_of(executable, batch)
            return round(cycles * self.chip.clock_mhz / chip.clock_mhz)

        def least_cycles_of(machine: Machine, batch: Workload) -> int:
            phases = ((source.layout.ops(steps), steps) for steps in batch.steps.values())
            return sum(roofline.roofline_cycles(source.layout, *each, machine) for each in phases)

        exposed: Counter[str] = Counter()
        for parts in (self.parts or {}).values():
            exposed.update({unit: movement.cycles for unit, movement in parts.units.items()})
        return find_bottleneck(
            source.design, self.workload, self.total, exposed, cycles_of, least_cycles_of
        )

    def timeline(self) -> str:
        """What each engine does in one run of each phase, for Perfetto."""
        if not (source := self.source):
            raise InputError("float32 has no program, and so no timeline: ask an integer design")
        return trace_events(self.name, source.executable, self.workload)

    def figures(self) -> Costs:
        footprint, energy, tokens = self.footprint, self.energy, self.workload.tokens
        chip, operations = self.chip, 2 * self.total.work.macs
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
            **rates.speed(self.activities, self.workload, chip, self.boot_cycles),
            clock_mhz=chip.clock_mhz,
            clock_basis=chip.clock_basis,
            **self._area(),
            dram_bytes=self.dram_bytes,
            dram=chip.machine.dram_part.name,
            dram_channels=chip.machine.channels,
            dram_bytes_per_cycle=chip.machine.dram_bytes_per_cycle,
            **rates.power_and_bandwidth(self.total, energy, chip),
            energy_pj=energy.total_pj,
            onchip_energy_pj=energy.onchip_pj,
            energy_pj_per_token=energy.total_pj / tokens,
            onchip_energy_pj_per_token=energy.onchip_pj / tokens,
            mac_energy_pj_per_token=energy.mac_pj / tokens,
            logic_energy_pj_per_token=energy.logic_pj / tokens,
            sram_energy_pj_per_token=energy.sram_pj / tokens,
            dram_energy_pj_per_token=energy.dram_pj / tokens,
            dram_pj_per_token_by_kind={
                kind.removesuffix("_pj"): pj / tokens for kind, pj in asdict(energy.dram).items()
            },
            idle_energy_pj_per_token=energy.idle_pj / tokens,
            roofline_energy_pj_per_token=price_activity(self.ideal, chip).total_pj / tokens,
            joules_per_token=energy.total_pj / tokens / 1e12,
            tops_per_watt=operations / energy.total_pj,
            onchip_tops_per_watt=operations / energy.onchip_pj,
            **phases,
            notes=notes(chip, self.machine.clock_mhz),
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
            technology=self.chip.technology.name,
            technology_note=self.chip.technology.note,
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

    def _area(self) -> dict[str, Any]:
        chip = self.chip
        area = {
            "area_mm2": chip.area_mm2,
            "logic_area_mm2": chip.logic_area_mm2,
            "sram_area_mm2": chip.sram_area_mm2,
            "area_basis": chip.technology.area_basis,
            "area_by_unit_mm2": chip.units_mm2,
            "dram_interface_mm2": interface_mm2(chip.machine),
        }
        return area if self.source else dict.fromkeys(area)

    def _phase(self, activity: Activity) -> Phase:
        energy = price_activity(activity, self.chip)
        utilisation = rates.utilisation(activity, self.chip)
        return Phase(
            cycles=activity.movement.cycles,
            roofline_cycles=activity.roofline_cycles,
            macs=activity.work.macs,
            mac_utilisation=utilisation,
            utilisation=utilisation,
            dram_bytes=activity.movement.dram_bytes,
            energy_pj=energy.total_pj,
            **rates.power_and_bandwidth(activity, energy, self.chip),
        )
