"""Chooses the machine for given numerics. It changes no bit, so only costs are counted."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import permutations
from typing import Any

from hwsim import progress
from hwsim.circuit.sizing import longest_dot_product
from hwsim.cost.counting.workload import Workload
from hwsim.cost.estimate import integer_cost
from hwsim.design import Design, Machine, Numerics
from hwsim.errors import InputError
from hwsim.explore.experiment import Experiment
from hwsim.explore.search.datapath_widths import safe_accumulator_bits
from hwsim.explore.search.space import BASELINE_BITS, Space
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint
from hwsim.results.costs import Costs
from hwsim.results.goal import Goal, excess

SIZES: dict[str, tuple[Any, ...]] = {
    "rows": tuple(1 << n for n in range(1, 8)),
    "columns": tuple(1 << n for n in range(1, 8)),
    "sram_kib": tuple(1 << n for n in range(3, 19)),
    "bus_bits": tuple(1 << n for n in range(5, 11)),
}
# These are chosen along with the sizes. If all the sizes are held, so is the whole machine.
_CHOICES = {**SIZES, "lanes": tuple(1 << n for n in range(8))}


@dataclass(frozen=True, eq=False)
class Fitter:
    experiment: Experiment
    space: Space
    goal: Goal

    def fit(self, numerics: Numerics, hint: Machine | None) -> tuple[Design, Checkpoint]:
        """The cheapest design and its checkpoint. `hint` suited numerics much like these."""
        study, held = self.experiment.study, self.space.held
        checkpoint = study.quantize(numerics)
        design = Design(numerics).with_settings(held)
        design = replace(design, machine=trimmed(design, checkpoint.graph, held))
        # Learning would start afresh, and might move the weights that the proof rests on.
        if "accumulator_bits" not in held and study.runner.learning is None:
            design = self._with_best_accumulator(design, checkpoint.graph)
            checkpoint = study.quantize(design.numerics)
        return replace(design, machine=self._machine(design, checkpoint, hint)), checkpoint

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
        if all(key in self.space.held for key in SIZES):
            return design.machine
        workload, banned = self.experiment.workload(checkpoint), checkpoint.generation.banned

        def costs_on(machine: Machine) -> Costs:
            return self._costs(replace(design, machine=machine), checkpoint.graph, workload, banned)

        # Unasked, a design takes no more of these than the baseline, if it can help it.
        own, baseline = costs_on(design.machine), self._baseline_costs
        default_limits = {
            key: max(getattr(own, key), getattr(baseline, key))
            for key in ("area_mm2", "dram_channels", "latency_ms")
        }
        sizes = {key: getattr(hint or design.machine, key) for key in (*_CHOICES, "dram_channels")}
        starts = [design.machine, replace(design.machine, **sizes)]
        return choose_machine(costs_on, starts, self.space.held, self.goal, default_limits)

    @cached_property
    def _baseline_costs(self) -> Costs:
        design = self.space.unified(BASELINE_BITS)
        study = self.experiment.study
        graph = study.graph_of(study.filled(design.numerics))
        return self._costs(design, graph, self.experiment.float_workload)

    def _costs(
        self, design: Design, graph: g.Graph, workload: Workload, banned: tuple[int, ...] = ()
    ) -> Costs:
        study = self.experiment.study
        built = replace(design, numerics=study.filled(design.numerics))
        return integer_cost(graph, built, workload, study.technology, banned).figures()


def trimmed(design: Design, graph: g.Graph, held: Collection[str]) -> Machine:
    """The machine without the logic that this model never uses."""
    needs: dict[str, Any] = {
        "max_dot_length": longest_dot_product(graph)[1],
        "zero_points": design.numerics.scheme == "uniform",
    }
    return replace(design.machine, **{key: need for key, need in needs.items() if key not in held})


def smallest(machine: Machine, held: Collection[str]) -> Machine:
    least: dict[str, Any] = {key: sizes[0] for key, sizes in SIZES.items()}
    side = max(least["rows"], machine.lanes or 1)
    least |= {"rows": side, "columns": side}
    if not all(key in held for key in SIZES):
        least["lanes"] = 1
    return replace(machine, **{key: size for key, size in least.items() if key not in held})


def choose_machine(
    costs_on: Callable[[Machine], Costs],
    starts: Sequence[Machine],
    held: Collection[str],
    goal: Goal,
    default_limits: Mapping[str, float],
) -> Machine:
    """Halve and double the sizes that are not held, for as long as that is an improvement.

    The goal's limits come first. The `default_limits` are kept too. If that is impossible, the one
    on latency is given up, and then the others.
    `costs_on` may refuse a machine that the model does not fit, but not all of `starts`.
    """
    with progress.bar("choosing the machine", None, "machine") as bar:

        @cache
        def costs(machine: Machine) -> Costs | None:
            bar.update()
            try:
                return costs_on(machine)
            except InputError:
                return None

        def descend(among: Sequence[Machine], limits: Mapping[str, float]) -> tuple[Machine, float]:
            def rank(other: Machine) -> tuple[float, float]:
                found = costs(other)
                return (excess(found, limits), goal.cost(found)) if found else (float("inf"), 0)

            machine = min(among, key=rank)
            while True:
                # The wider moves are looked at only where the narrower ones gain nothing.
                bests = (min((machine, *moves(machine, held)), key=rank) for moves in _MOVES)
                better = next((best for best in bests if best != machine), None)
                if better is None:
                    return machine, rank(machine)[0]
                machine = better

        slower = {key: limit for key, limit in default_limits.items() if key != "latency_ms"}
        for kept in (default_limits, slower, {}):
            machine, over = descend(starts, {**kept, **goal.limits})
            if not over:
                break
            starts = [machine]
    # Channels that keep the bus fed follow it again, and leave the name.
    follow = "dram_channels" not in held and not machine.dram_throttles
    return replace(machine, dram_channels=None) if follow else machine


def _single_steps(machine: Machine, held: Collection[str]) -> Iterator[Machine]:
    for key in (key for key in _CHOICES if key not in held):
        for factor in (0.5, 2):
            yield from _scaled(machine, {key: factor})


def _trades(machine: Machine, held: Collection[str]) -> Iterator[Machine]:
    for less, more in permutations((key for key in _CHOICES if key not in held), 2):
        yield from _scaled(machine, {less: 0.5, more: 2})


def _scaled(machine: Machine, factors: Mapping[str, float]) -> Iterator[Machine]:
    """The machine with these sizes scaled, if they are on offer and its lanes divide its array."""
    present = vars(machine) | {"lanes": machine.accelerator_lanes}
    sizes: dict[str, Any] = {key: int(present[key] * factor) for key, factor in factors.items()}
    if any(size not in _CHOICES[key] for key, size in sizes.items()):
        return
    with suppress(InputError):
        scaled = replace(machine, **sizes)
        # Lanes that come back to their default follow the array again, and leave the name.
        usual = replace(scaled, lanes=None)
        yield usual if sizes.get("lanes") == usual.accelerator_lanes else scaled


def _channel_steps(machine: Machine, held: Collection[str]) -> Iterator[Machine]:
    """Other numbers of channels, on this bus or the next. None has more than its bus can use."""
    if "dram_channels" in held:
        return
    present, buses = machine.channels, [machine]
    if "bus_bits" not in held:
        buses += [*_scaled(machine, {"bus_bits": 0.5}), *_scaled(machine, {"bus_bits": 2})]
    for other in buses:
        yield replace(other, dram_channels=None)
        for channels in sorted({present // 2, present - 1, present, present + 1}):
            if 0 < channels < other.full_rate_channels:
                yield replace(other, dram_channels=channels)


def _any_sram(machine: Machine, held: Collection[str]) -> Iterator[Machine]:
    """A little more SRAM may only cost more to read, where much more would hold the model."""
    if "sram_kib" not in held:
        yield from (replace(machine, sram_kib=size) for size in SIZES["sram_kib"])


_MOVES = (_single_steps, _channel_steps, _trades, _any_sram)
