"""Counting and pricing together, for a checkpoint and text or for a config alone."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from hwsim import graph as g
from hwsim.checkpoint import MAX_STEPS, Checkpoint, load_checkpoint
from hwsim.compiler import compile_graph
from hwsim.compiler.sizing import max_tokens
from hwsim.cost import compiled, roofline
from hwsim.cost.activity import Activity, Movement, Parts, Timing
from hwsim.cost.arithmetic import count_work
from hwsim.cost.energy import Energy, price
from hwsim.cost.footprint import Footprint, measure
from hwsim.cost.layout import Layout, float32_layout
from hwsim.cost.technology import Technology, load_technology
from hwsim.cost.workload import Decoded, Steps, Workload, check_batch, decoded_in, schedule
from hwsim.design import Design, Machine, Numerics
from hwsim.errors import InputError
from hwsim.formats import MAX_TOKENS
from hwsim.translation import MAX_BEAM, translate

FORMAT = 1


@dataclass(frozen=True)
class Estimate:
    """The cost of a whole text. `float32` is that of the float model on the same machine."""

    name: str
    machine: Machine = field(repr=False)
    technology: Technology = field(repr=False)
    workload: Workload = field(repr=False)
    footprint: Footprint
    encoder: Activity = field(repr=False)
    decoder: Activity = field(repr=False)
    # Where the cycles and the traffic come from.
    basis: str
    parts: dict[str, Parts] | None = field(default=None, repr=False)
    model: str | None = None
    float32: "Estimate | None" = field(default=None, repr=False)

    @property
    def cycles(self) -> int:
        return self.encoder.movement.cycles + self.decoder.movement.cycles

    @property
    def roofline_cycles(self) -> int:
        return self.encoder.roofline_cycles + self.decoder.roofline_cycles

    @property
    def dram_bytes(self) -> int:
        return self.encoder.movement.dram_bytes + self.decoder.movement.dram_bytes

    @property
    def energy(self) -> Energy:
        return price(self.encoder + self.decoder, self.technology, self.machine)

    @property
    def energy_pj(self) -> float:
        return self.energy.total_pj

    def figures(self) -> dict[str, Any]:
        """The costs, under the keys that docs/cost.md lists."""
        footprint, energy, tokens = self.footprint, self.energy, self.workload.tokens
        return {
            "tokens": tokens,
            "weight_bytes": footprint.weight_bytes,
            "matrix_bytes": footprint.matrix_bytes,
            "scale_bytes": footprint.scale_bytes,
            "kv_cache_bytes": footprint.kv_cache_bytes,
            "peak_activation_bytes": footprint.peak_activation_bytes,
            "ideal_compression": 32 / footprint.mean_weight_bits,
            "cycles_basis": self.basis,
            "cycles": self.cycles,
            "roofline_cycles": self.roofline_cycles,
            "cycles_per_token": self.cycles / tokens,
            "tokens_per_second": self.machine.clock_mhz * 1e6 * tokens / self.cycles,
            "dram_bytes": self.dram_bytes,
            "energy_pj": energy.total_pj,
            "onchip_energy_pj": energy.onchip_pj,
            "energy_pj_per_token": energy.total_pj / tokens,
            "onchip_energy_pj_per_token": energy.onchip_pj / tokens,
            **{
                f"{part.removesuffix('_pj')}_energy_pj_per_token": pj / tokens
                for part, pj in vars(energy).items()
            },
            "encoder": self._phase(self.encoder),
            "decoder": self._phase(self.decoder),
        }

    def to_dict(self) -> dict[str, Any]:
        """What `hwsim estimate --json` prints."""
        sentences, float32 = self.workload.sentences, self.float32
        compression = float32 and float32.footprint.weight_bytes / self.footprint.weight_bytes
        return {
            "format": FORMAT,
            "model": self.model,
            "name": self.name,
            "sentences": len(sentences),
            "source_tokens": sum(sentence.source_tokens for sentence in sentences),
            "beam": self.workload.beam,
            "batch": self.workload.batch,
            "technology": self.technology.name,
            "machine": asdict(self.machine),
            **self.figures(),
            "breakdown": self._breakdown(),
            "compression": compression,
            "float32": float32 and float32.figures(),
        }

    def _breakdown(self) -> dict[str, Any]:
        def listed(movements: dict[str, Movement]) -> dict[str, Any]:
            return {
                n: {"cycles": m.cycles, "dram_bytes": m.dram_bytes} for n, m in movements.items()
            }

        return {
            phase: {"layers": listed(parts.layers), "units": listed(parts.units)}
            for phase, parts in (self.parts or {}).items()
        }

    def _phase(self, activity: Activity) -> dict[str, Any]:
        multipliers = self.machine.rows * self.machine.columns
        macs, cycles = activity.work.macs, activity.movement.cycles
        return {
            "cycles": cycles,
            "macs": macs,
            "utilisation": macs / (cycles * multipliers),
            "dram_bytes": activity.movement.dram_bytes,
            "energy_pj": price(activity, self.technology, self.machine).total_pj,
        }


def estimate(
    checkpoint: Checkpoint | str | Path,
    sentences: Sequence[str],
    machine: Machine | None = None,
    *,
    beam: int = 1,
    batch: int = 1,
    technology: str | Path | None = None,
) -> Estimate:
    """Translate the sentences, and give the cost of doing just that on `machine`."""
    prices = load_technology(technology)
    if not isinstance(checkpoint, Checkpoint):
        checkpoint = load_checkpoint(checkpoint)
    design = Design(checkpoint.numerics, machine or Machine())
    check_fit(checkpoint.graph, design, batch, min(max(beam, 1), MAX_BEAM))
    workload = schedule(decoded_in(translate(checkpoint, sentences, beam=beam)), batch)
    parameters = checkpoint.origin.get("parameters")
    return replace(
        integer_cost(checkpoint.graph, design, workload, prices, checkpoint.generation.banned),
        model=checkpoint.origin.get("model"),
        float32=float32_cost(checkpoint.graph, design.machine, workload, prices, parameters),
    )


def estimate_config(
    model: str | Path,
    design: Design | None = None,
    *,
    source_tokens: int = 32,
    output_tokens: int = 32,
    beam: int = 1,
    batch: int = 1,
    technology: str | Path | None = None,
) -> Estimate:
    """The cost of one batch of sentences of these lengths. It needs only the model's config."""
    prices, design = load_technology(technology), design or Design()
    for what, value, most in (
        ("source_tokens", source_tokens, MAX_TOKENS),
        ("output_tokens", output_tokens, MAX_TOKENS),
        ("beam", beam, MAX_BEAM),
    ):
        if not 1 <= value <= most:
            raise InputError(f"{what} cannot be {value}: give 1 to {most}")
    workload = schedule([Decoded.from_lengths(source_tokens, output_tokens, beam)] * batch, batch)

    from hwsim.quantization import outline

    graph = outline(model, design.numerics)
    if max(source_tokens, output_tokens) > max_tokens(graph):
        raise InputError(f"this model has only {max_tokens(graph)} positions: give fewer tokens")
    return replace(
        integer_cost(graph, design, workload, prices),
        basis=compiled.STAND_IN_BASIS,
        model=Path(model).resolve().name if Path(model).exists() else str(model),
        float32=float32_cost(float_outline(model), design.machine, workload, prices),
    )


def float_outline(model: str | Path) -> g.Graph:
    """The float model's own structure: the uniform scheme neither unties nor adds a matrix."""
    from hwsim.quantization import outline

    return outline(model, Numerics(scheme="uniform"))


def integer_cost(
    graph: g.Graph,
    design: Design,
    workload: Workload,
    technology: Technology,
    banned: Sequence[int] = (),
) -> Estimate:
    """Every cost of an integer design. Its cycles and traffic all come from the one `Timing`."""
    steps = max(MAX_STEPS, *(len(sentence.live) for sentence in workload.sentences))
    executable = compile_graph(
        graph, design, banned=banned, batch=workload.batch, beam=workload.beam, steps=steps
    )
    layout, timing = Layout(graph, design.numerics), compiled.timing(executable, workload)
    return _cost(design.name, layout, timing, design.machine, workload, technology)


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
    cost = _cost("float32", layout, timing, machine, workload, technology)
    if parameters is None:
        return cost
    matrix_bytes = 4 * parameters - cost.footprint.scale_bytes
    return replace(cost, footprint=replace(cost.footprint, matrix_bytes=matrix_bytes))


def check_fit(graph: g.Graph, design: Design, batch: int, beam: int) -> None:
    """Refuse a machine that cannot run this model, and say what it needs."""
    check_batch(batch)
    compile_graph(graph, design, batch=batch, beam=beam)


def _cost(
    name: str,
    layout: Layout,
    timing: Timing,
    machine: Machine,
    workload: Workload,
    technology: Technology,
) -> Estimate:
    def activity(ops: tuple[g.Op, ...], steps: Steps, movement: Movement) -> Activity:
        bound = roofline.roofline_cycles(layout, ops, steps, machine)
        return Activity(count_work(layout, ops, steps), movement, bound)

    return Estimate(
        name=name,
        machine=machine,
        technology=technology,
        workload=workload,
        footprint=measure(layout, workload),
        encoder=activity(layout.graph.encode, workload.encoder, timing.encoder),
        decoder=activity(layout.graph.decode_step, workload.decoder, timing.decoder),
        basis=timing.basis,
        parts=timing.parts,
    )
