"""From an allowance of KL to numerics, without running the task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from hwsim.cost.pricing.chip import size_chip
from hwsim.design import Design, Numerics
from hwsim.design.numerics import MAX_OPERAND_BITS
from hwsim.explore.experiment import Experiment
from hwsim.explore.search import block_size, machine_search
from hwsim.explore.search.allocation import Choices
from hwsim.explore.search.datapath_widths import narrow_datapath
from hwsim.explore.search.layer_costs import price_layers
from hwsim.explore.search.sensitivity import measure_sensitivity
from hwsim.explore.search.space import Space, width_of
from hwsim.explore.study import Study
from hwsim.ir import graph as g
from hwsim.models.forward import Example
from hwsim.quantization.layers import Layer, layers_of
from hwsim.results.goal import Goal
from hwsim.results.records import BlockSize, InternalWidth, Sensitivity
from hwsim.tasks.task import Decoded

# Internal widths are measured beside operands with this many bits more than those on offer.
_SPARE_BITS = 6
# Block sizes are compared beside activations with this many more, so that the weights' noise shows.
_SPARE_ACTIVATION_BITS = 3
# Internal widths are alike in every layer, so fewer sentences serve than for the sensitivities.
_SENTENCES_FOR_INTERNALS = 24


class Proposal(NamedTuple):
    """Numerics, the KL that they should have, and how their internal widths were found."""

    numerics: Numerics
    predicted_kl: float
    internal_widths: list[InternalWidth]


@dataclass(frozen=True, eq=False)
class Planner:
    """It offers each layer the widths that lie around `unified_bits`."""

    experiment: Experiment
    space: Space
    goal: Goal
    examples: Sequence[Example]
    unified_bits: int

    @property
    def study(self) -> Study:
        return self.experiment.study

    def with_best_blocks(self, allowance: float) -> tuple["Planner", list[BlockSize]]:
        """The planner for the best block size, if that is free, and what each size gave."""
        narrow, wider = (
            self._filled(self.space.design(bits, self.unified_bits + _SPARE_ACTIVATION_BITS))
            for bits in (self.unified_bits - 1, self.unified_bits)
        )
        # Blocks only add area.
        if self.goal.minimize == "area" or not self.space.may_choose_blocks(narrow.numerics):
            return self, []
        designs = [narrow.with_settings({"weight_block": size}) for size in block_size.SIZES]
        numerics = [design.numerics for design in designs]
        prices, by_layer = self.study.runner.together(
            partial(self._prices, [*designs, wider]),
            partial(measure_sensitivity, self.study.runner, numerics, self.examples),
        )
        kls, costs = by_layer.sum(axis=0), prices[self.goal.objective.key].sum(axis=0)
        *relative_costs, wider_cost = costs / costs[0]
        tried = [
            BlockSize(weight_block=size, kl=kl, relative_cost=cost)
            for size, kl, cost in zip(block_size.SIZES, kls, relative_costs, strict=True)
        ]
        best = block_size.best_size(tried, wider_cost - 1, allowance)
        return replace(self, space=Space(self.space.held | {"weight_block": best})), tried

    def propose(self, allowance: float) -> Proposal:
        """The cheapest numerics whose KL should be within the allowance."""
        study = self.study
        wide = self.space.unified(min(self.unified_bits + _SPARE_BITS, MAX_OPERAND_BITS)).numerics
        few = self.examples[:_SENTENCES_FOR_INTERNALS]
        narrow = partial(
            narrow_datapath, study.runner, study.filled(wide), self.space.held, allowance, few
        )
        run = study.runner.together if study.runner.has_room else study.runner.in_turn
        on_offer, internals = run(lambda: self._choices, narrow)
        spent = sum(each.kl for each in internals)
        chosen = on_offer.allocate(self.goal.objective.key, allowance - spent, self._widest_array)
        choices = [
            (layer.nodes, self._designs[index].numerics)
            for layer, index in zip(self._layers, chosen, strict=True)
        ]
        narrowed: dict[str, Any] = {each.setting: each.chosen for each in internals}
        numerics = replace(self.space.mixed(choices), **narrowed)
        return Proposal(numerics, spent + on_offer.predicted_kl(chosen), internals)

    def sensitivity(self, chosen: Numerics | None) -> Sensitivity:
        names = [layer.nodes[0] for layer in self._layers]
        return Sensitivity(
            examples=len(self.examples),
            widths=[width_of(design.numerics) for design in self._designs],
            layers=[layer.name for layer in self._layers],
            kl=[[float(f"{kl:.3g}") for kl in row] for row in self._kl],
            chosen=["w{}a{}".format(*chosen.operand_bits(n)) for n in names] if chosen else None,
        )

    @cached_property
    def _designs(self) -> list[Design]:
        return self.space.around(self.unified_bits)

    @cached_property
    def _built(self) -> list[Design]:
        """The designs on offer, with the family's defaults."""
        return list(map(self._filled, self._designs))

    @cached_property
    def _layers(self) -> list[Layer]:
        return layers_of(self.study.runner.model.network)

    @cached_property
    def _kl(self) -> g.Array:
        widths = [design.numerics for design in self._built]
        return measure_sensitivity(self.study.runner, widths, self.examples)

    @cached_property
    def _choices(self) -> Choices:
        costs, kl = self.study.runner.together(partial(self._prices, self._built), lambda: self._kl)
        offered = np.array([self._offered(layer) for layer in self._layers])
        array_bits = np.array([_array_bits(design) for design in self._built])
        return Choices(np.where(offered, kl, np.inf), costs, array_bits)

    def _filled(self, design: Design) -> Design:
        return replace(design, numerics=self.study.filled(design.numerics))

    def _prices(self, designs: Sequence[Design]) -> dict[str, g.Array]:
        study, digest = self.study, self.study.runner.model.digest
        work = [_work_on(each, study.task.beam) for each in self.examples]
        workload = self.experiment.scheduled(work)
        return price_layers(
            study.graph_of, digest, self._layers, designs, workload, study.technology
        )

    def _offered(self, layer: Layer) -> list[bool]:
        """Attention has no weights and a table no activations, so some widths are one to them."""
        pairs = [(d.numerics.weight_bits, d.numerics.activation_bits) for d in self._designs]
        if layer.kind == "linear":
            return [True] * len(pairs)
        side = 0 if layer.kind == "table" else 1
        kept = {p[side]: p for p in sorted(pairs, key=lambda p: abs(p[0] - p[1]), reverse=True)}
        return [pair in kept.values() for pair in pairs]

    @cached_property
    def _widest_array(self) -> int:
        """The widest multipliers with which some machine keeps to the limit on area."""

        def fits(design: Design) -> bool:
            least = replace(
                design, machine=machine_search.smallest(design.machine, self.space.held)
            )
            area_mm2 = size_chip(least, self.study.technology).area_mm2
            return area_mm2 <= (self.goal.max_area_mm2 or np.inf)

        return max((_array_bits(design) for design in self._built if fits(design)), default=0)


def _work_on(example: Example, beam: int) -> Decoded:
    """An example without a decoder's input has one output."""
    source, *decoded = example
    return Decoded.from_lengths(len(source), len(decoded[0]) if decoded else 1, beam)


def _array_bits(design: Design) -> int:
    machine = design.machine.fitted(design.numerics)
    return max(machine.max_weight_bits or 0, machine.max_activation_bits or 0)
