"""Counting and pricing together, for a checkpoint and text or for a config alone."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from pathlib import Path

from hwsim.circuit.hardware import Hardware
from hwsim.circuit.sizing import longest_dot_product
from hwsim.compiler import check_fit, compile_graph
from hwsim.cost.counting import cycles as cycle_model
from hwsim.cost.counting import roofline
from hwsim.cost.counting.activity import Activity, Timing
from hwsim.cost.counting.operations import count_work
from hwsim.cost.counting.tensor_sizes import Layout, float32_layout, footprint_of
from hwsim.cost.counting.workload import Workload, schedule
from hwsim.cost.planning import PLANNED_TOKENS, planned_work
from hwsim.cost.pricing.chip import Chip, size_chip
from hwsim.cost.result import Estimate, Source
from hwsim.cost.technologies.loading import Technology, load_technology
from hwsim.design import Design, Machine, Numerics
from hwsim.design.limits import check_batch, check_beam
from hwsim.design.numerics import MAX_OPERAND_BITS
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint, as_checkpoint
from hwsim.models.outline import model_without_weights
from hwsim.quantization.recipes import design_name, for_model
from hwsim.quantization.shape_only import stand_in_graph
from hwsim.tasks.running import Answers, run
from hwsim_rtl.accelerator import AcceleratorConfig

# These give the float model's own structure: the uniform scheme neither unties nor adds a matrix.
FLOAT_NUMERICS = Numerics(scheme="uniform")


def estimate(
    checkpoint: Checkpoint | str | Path,
    sentences: Sequence[str],
    machine: Machine | Hardware | None = None,
    *,
    max_new_tokens: int | None = None,
    beam: int = 1,
    batch: int = 1,
    technology: str | Path | None = None,
) -> Estimate:
    """Do the checkpoint's task on each line, as `run` does, and give the cost of just that.

    With `Hardware` from `load_hardware`, it is the cost on that accelerator as it was generated.
    """
    prices, checkpoint = load_technology(technology), as_checkpoint(checkpoint)
    machine = machine or Machine()
    check_runs(checkpoint, machine, batch, beam)
    answers = run(checkpoint, sentences, max_new_tokens=max_new_tokens, beam=beam)
    return estimate_answers(checkpoint, answers, machine, batch, prices)


def check_runs(checkpoint: Checkpoint, machine: Machine | Hardware, batch: int, beam: int) -> None:
    if isinstance(machine, Hardware):
        with machine.explaining():
            check_fit(checkpoint.graph, machine.circuit.design, batch, beam, machine.circuit.config)
    else:
        check_fit(checkpoint.graph, Design(checkpoint.numerics, machine), batch, beam)


def estimate_answers(
    checkpoint: Checkpoint,
    answers: Answers,
    machine: Machine | Hardware,
    batch: int,
    prices: Technology,
) -> Estimate:
    """The cost of a run that has been made. No machine or batch changes its answers."""
    if isinstance(machine, Hardware):
        design, built = machine.design_for(checkpoint.numerics), machine.circuit.config
    else:
        design, built = Design(checkpoint.numerics, machine), None
    workload = schedule(answers.decoded, batch, checkpoint.architecture.task)
    parameters = checkpoint.origin.get("parameters")
    banned = checkpoint.generation.banned
    cost = integer_cost(checkpoint.graph, design, workload, prices, banned, built)
    return replace(
        cost,
        model=checkpoint.origin.get("model"),
        capped=answers.capped,
        float32=float32_cost(
            checkpoint.graph, design.machine, workload, prices, parameters, cost.chip
        ),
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
    bare = model_without_weights(model)
    work, numerics = planned_work(bare, design.numerics, source_tokens, output_tokens, beam)
    workload = schedule([work] * batch, batch, bare.task)
    filled = replace(design, numerics=for_model(numerics, bare))
    graph = stand_in_graph(bare, filled.numerics)
    float_graph = stand_in_graph(bare, replace(FLOAT_NUMERICS, max_context=numerics.max_context))
    cost = integer_cost(graph, filled, workload, prices)
    return replace(
        cost,
        name=design_name(design, bare),
        basis=cycle_model.STAND_IN_BASIS,
        model=Path(model).resolve().name if Path(model).exists() else str(model),
        float32=float32_cost(float_graph, design.machine, workload, prices, beside=cost.chip),
    )


def integer_cost(
    graph: g.Graph,
    design: Design,
    workload: Workload,
    technology: Technology,
    banned: Sequence[int] = (),
    built: AcceleratorConfig | None = None,
) -> Estimate:
    """Every cost of an integer design. Its cycles and traffic all come from the one `Timing`."""
    chip = size_chip(design, technology, graph, built)
    clocked, batch, beam = replace(design, machine=chip.machine), workload.batch, workload.beam
    executable = compile_graph(
        graph, clocked, banned=banned, batch=batch, beam=beam, config=chip.config
    )
    layout, timing = Layout(graph, design.numerics), cycle_model.timing(executable, workload)
    dot_length = design.machine.fitted(design.numerics, longest_dot_product(graph)[1]).dot_length
    machine = replace(design.machine, max_dot_length=dot_length)
    ideal = roofline.timing(layout, workload, chip.machine)
    cost = _cost(design.name, layout, timing, ideal, machine, chip, workload)
    source = Source(layout, clocked, banned, executable, built)
    return replace(cost, source=source, image_bytes=executable.memory.memory_bytes)


def float32_cost(
    graph: g.Graph,
    machine: Machine,
    workload: Workload,
    technology: Technology,
    parameters: int | None = None,
    beside: Chip | None = None,
) -> Estimate:
    """The cost of the float model behind `graph`. `parameters`, if known, gives its exact size.

    `beside` is the chip of a design that it is compared with, whose clock it then takes.
    """
    widest = Design(
        Numerics(weight_bits=MAX_OPERAND_BITS, activation_bits=MAX_OPERAND_BITS),
        replace(machine, max_weight_bits=None, max_activation_bits=None),
    )
    layout, chip = float32_layout(graph), size_chip(widest, technology)
    if beside:
        chip = replace(chip, machine=beside.machine, clock_limit=beside.clock_limit)
    # It has no program, so its only timing is the ideal one.
    ideal = roofline.timing(layout, workload, chip.machine)
    cost = _cost("float32", layout, ideal, ideal, machine, chip, workload)
    if parameters is None:
        return cost
    matrix_bytes = 4 * parameters - cost.footprint.scale_bytes
    return replace(cost, footprint=replace(cost.footprint, matrix_bytes=matrix_bytes))


def _cost(
    name: str,
    layout: Layout,
    timing: Timing,
    ideal: Timing,
    machine: Machine,
    chip: Chip,
    workload: Workload,
) -> Estimate:
    def activity(phase: str) -> Activity:
        steps = workload.steps[phase]
        ops = layout.ops(steps)
        bound = roofline.roofline_cycles(layout, ops, steps, chip.machine)
        return Activity(count_work(layout, ops, steps), timing.totals[phase], bound)

    activities = {phase: activity(phase) for phase in workload.steps}
    movement = reduce(add, ideal.totals.values())
    return Estimate(
        name=name,
        machine=machine,
        workload=workload,
        chip=chip,
        footprint=footprint_of(layout, workload),
        activities=activities,
        ideal=replace(reduce(add, activities.values()), movement=movement),
        basis=timing.basis,
        parts=timing.parts,
        boot_cycles=timing.boot_cycles,
    )
