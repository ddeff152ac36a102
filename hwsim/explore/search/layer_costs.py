"""What each layer costs at each width."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import chain
from operator import add

import numpy as np

from hwsim import progress
from hwsim.cache import cached_json, fingerprint
from hwsim.compiler import compile_graph
from hwsim.cost.counting.activity import Activity
from hwsim.cost.counting.cycles import count_workload, movement_of
from hwsim.cost.counting.operations import count_work
from hwsim.cost.counting.programs import ProgramCounts
from hwsim.cost.counting.tensor_sizes import Layout
from hwsim.cost.counting.workload import Workload
from hwsim.cost.pricing.chip import size_chip
from hwsim.cost.pricing.energy import Energy, price_activity
from hwsim.cost.technologies.loading import Technology
from hwsim.design import Design, Numerics
from hwsim.ir import graph as g
from hwsim.quantization.layers import Layer

_COSTS = ("energy_pj_per_token", "onchip_energy_pj_per_token", "model_and_cache_bytes")


def price_layers(
    graph_of: Callable[[Numerics], g.Graph],
    model_digest: str,
    layers: Sequence[Layer],
    designs: Sequence[Design],
    workload: Workload,
    technology: Technology,
) -> dict[str, g.Array]:
    """For each cost, `[layer, design]`: the layer's share when the whole model has that design."""

    def compute() -> list[list[list[float]]]:
        return [
            _shares(graph_of(design.numerics), design, layers, workload, technology)
            for design in progress.track(designs, "pricing", "width")
        ]

    settings = [(design.to_dict(), design.numerics.widths) for design in designs]
    work = (workload.sentences, workload.batch)
    key = fingerprint(model_digest, settings, work, technology.to_dict())
    return dict(zip(_COSTS, np.array(cached_json("layer-costs", key, compute)).T, strict=True))


def _shares(
    graph: g.Graph,
    design: Design,
    layers: Sequence[Layer],
    workload: Workload,
    technology: Technology,
) -> list[list[float]]:
    energies = _energy_by_operation(graph, design, workload, technology)
    layout = Layout(graph, design.numerics)

    def share(layer: Layer) -> list[float]:
        ops = [graph.ops[name] for name in (*layer.nodes, *layer.tied)]
        parts = [energies[op.name] for op in ops]
        constants = {held.key: held.packed_bytes for op in ops for held in layout.constants(op)}
        cache_bits = max(
            int(layout.cache_bits(tuple(ops), s).max()) for s in workload.steps.values()
        )
        return [
            sum(part.total_pj for part in parts) / workload.tokens,
            sum(part.onchip_pj for part in parts) / workload.tokens,
            sum(constants.values()) + cache_bits / 8,
        ]

    return [share(layer) for layer in layers]


def _energy_by_operation(
    graph: g.Graph, design: Design, workload: Workload, technology: Technology
) -> dict[str, Energy]:
    """As `estimate` counts and prices the whole, less the fetching of instructions."""
    layout, chip = Layout(graph, design.numerics), size_chip(design, technology, graph)
    clocked = Design(design.numerics, chip.machine)
    executable = compile_graph(graph, clocked, batch=workload.batch, beam=workload.beam)
    runs = count_workload(executable, workload, keep_logits=workload.beam > 1)
    counts: dict[str, ProgramCounts] = defaultdict(ProgramCounts)
    for breakdown in chain(*runs.values()):
        for (name, unit), part in breakdown.items():
            # A refill of the instruction window falls on whichever operation is at its end.
            if unit != "sequencer":
                counts[name].update(part)

    def energy(op: g.Op, entry_point: str) -> Energy:
        phases = (steps for steps in workload.steps.values() if steps.entry_point == entry_point)
        work = reduce(add, (count_work(layout, (op,), steps) for steps in phases))
        activity = Activity(work, movement_of(counts[op.name], executable.config), 0)
        return price_activity(activity, chip)

    entries = graph.entry_points.items()
    return {op.name: energy(op, name) for name, e in entries for op in e.ops}
