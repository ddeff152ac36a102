"""Fits hardware to given numerics, by counting what each machine would cost."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from hwsim.cost.counting.workload import Workload
from hwsim.cost.estimate import integer_cost
from hwsim.design import Design, Machine, Numerics
from hwsim.explore.experiment import Experiment
from hwsim.explore.search import machine_search
from hwsim.explore.search.datapath_widths import safe_accumulator_bits
from hwsim.explore.search.goal import Figures, Goal, with_memory
from hwsim.explore.search.space import BASELINE_BITS, Space
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint


@dataclass(frozen=True, eq=False)
class Fitter:
    experiment: Experiment
    graph_of: Callable[[Numerics], g.Graph]
    space: Space
    goal: Goal

    def fit(self, numerics: Numerics, hint: Machine | None) -> tuple[Design, Checkpoint]:
        """The cheapest design and its checkpoint. `hint` suited numerics much like these."""
        runner, held = self.experiment.runner, self.space.held
        checkpoint = runner.quantize(numerics)
        design = Design(numerics).with_settings(held)
        design = replace(design, machine=machine_search.trimmed(design, checkpoint.graph, held))
        # Learning would start afresh, and might move the weights that the proof rests on.
        if "accumulator_bits" not in held and runner.learning is None:
            design = self._with_best_accumulator(design, checkpoint.graph)
            checkpoint = runner.quantize(design.numerics)
        return replace(design, machine=self._machine(design, checkpoint, hint)), checkpoint

    def costs(self, design: Design, checkpoint: Checkpoint, workload: Workload) -> Figures:
        return self._costs(design, checkpoint.graph, workload, checkpoint.generation.banned)

    def _with_best_accumulator(self, design: Design, graph: g.Graph) -> Design:
        """One proven width for all sums saves area, but most products use fewer bits without it."""
        bits, workload = safe_accumulator_bits(graph), self.experiment.float_workload

        def with_bits(op: g.Op) -> g.Op:
            return replace(op, accumulator_bits=bits) if isinstance(op, g.Product) else op

        one_width = design.with_settings({"accumulator_bits": bits})
        graphs = {design: graph, one_width: graph.mapped(with_bits)}
        ranks = {each: self.goal.cost(self._costs(each, graphs[each], workload)) for each in graphs}
        return min(ranks, key=ranks.__getitem__)

    def _machine(self, design: Design, checkpoint: Checkpoint, hint: Machine | None) -> Machine:
        if all(key in self.space.held for key in machine_search.SIZES):
            return design.machine
        workload = self.experiment.workload(checkpoint)

        def figures_on(machine: Machine) -> Figures:
            return self.costs(replace(design, machine=machine), checkpoint, workload)

        # Unasked, a design is neither larger nor slower than the baseline, if it can help it.
        own, baseline = figures_on(design.machine), self._baseline_costs
        default_limits = {key: max(own[key], baseline[key]) for key in ("area_mm2", "latency_ms")}
        sizes = {key: getattr(hint or design.machine, key) for key in machine_search.SIZES}
        starts = [design.machine, replace(design.machine, **sizes)]
        return machine_search.choose_machine(
            figures_on, starts, self.space.held, self.goal, default_limits
        )

    @cached_property
    def _baseline_costs(self) -> Figures:
        design = self.space.unified(BASELINE_BITS)
        return self._costs(design, self.graph_of(design.numerics), self.experiment.float_workload)

    def _costs(
        self, design: Design, graph: g.Graph, workload: Workload, banned: tuple[int, ...] = ()
    ) -> Figures:
        estimate = integer_cost(graph, design, workload, self.experiment.technology, banned)
        return with_memory(estimate.figures())
