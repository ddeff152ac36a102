"""Tries unified widths and then finalists on the development set, and chooses one."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from sys import maxsize
from typing import Any

from hwsim import progress
from hwsim.design import Design, Numerics
from hwsim.explore.experiment import Experiment
from hwsim.explore.search import kl_budget
from hwsim.explore.search.machine_search import Fitter
from hwsim.explore.search.planner import Planner, Proposal
from hwsim.explore.search.space import Space
from hwsim.ir.checkpoint import Checkpoint
from hwsim.report.recommendation import progress_line
from hwsim.results.costs import Costs
from hwsim.results.goal import Goal, excess
from hwsim.results.records import BlockSize, InternalWidth, Role, Sensitivity, Trial

UNIFIED_BITS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 16)
_FIRST_UNIFIED_BITS = 6
MOST_FINALISTS = 5
_SENTENCES_FOR_SENSITIVITY = 48


@dataclass(frozen=True)
class Tried:
    """A design, its entry in results.json, and how its internal widths were found."""

    design: Design
    trial: Trial
    internal_widths: list[InternalWidth] = field(default_factory=list)


@dataclass(eq=False)
class Trials:
    experiment: Experiment
    space: Space
    goal: Goal
    unified: list[Tried] = field(default_factory=list)
    finalists: list[Tried] = field(default_factory=list)
    block_sizes: list[BlockSize] = field(default_factory=list)

    @cached_property
    def kl_sources(self) -> list[Any]:
        """The examples that the quantizer has not fitted itself to, or all if it has seen all."""
        study, sources = self.experiment.study, self.experiment.data.sources
        return (
            study.task.probe.unseen(study.runner.model, sources, study.runner.calibration)
            or sources
        )

    @cached_property
    def planner(self) -> Planner:
        """The unified widths must have been tried: they show which widths are worth offering."""
        allowance = kl_budget.KL_STEP ** self._aim()
        bits = kl_budget.unified_bits([t.trial for t in self.unified], allowance)
        study = self.experiment.study
        probe, model = study.task.probe, study.runner.model
        examples = probe.excerpts(model, self.kl_sources, _SENTENCES_FOR_SENSITIVITY)
        in_rows = Planner(self.experiment, self.space, self.goal, examples, bits)
        planner, self.block_sizes = in_rows.with_best_blocks(allowance)
        return planner

    @property
    def records(self) -> list[Trial]:
        return [each.trial for each in (*self.unified, *self.finalists)]

    @property
    def candidates(self) -> list[Tried]:
        """The trials that have every held setting."""
        return [t for t in (*self.finalists, *self.unified) if self.space.contains(t.design)]

    def try_unified(self) -> None:
        """Step down to the first width that misses the budget, or up to the first to meet it."""
        first = UNIFIED_BITS.index(_FIRST_UNIFIED_BITS)
        met = self._unified_meets(_FIRST_UNIFIED_BITS)
        for bits in reversed(UNIFIED_BITS[:first]) if met else UNIFIED_BITS[first + 1 :]:
            if self._unified_meets(bits) != met:
                break

    def try_finalists(self) -> None:
        """Close in on the largest allowance of KL that meets the budget."""
        lowest, highest, too_large = -maxsize, maxsize, False
        tried: dict[Numerics, Tried] = {}
        for _ in range(MOST_FINALISTS):
            step = min(max(self._aim(), lowest) if too_large else self._aim(), highest)
            if step < lowest:
                return
            proposal = self.planner.propose(kl_budget.KL_STEP**step)
            if proposal.numerics not in tried:
                self.finalists.append(self._finalist(proposal))
                tried[proposal.numerics] = self.finalists[-1]
            trial = tried[proposal.numerics].trial
            too_large = excess(trial, self.goal.limits) > 0
            if too_large and trial.verdict == "failed":
                return
            if too_large or trial.verdict == "met":
                lowest = step + 1
            elif proposal.predicted_kl > kl_budget.KL_STEP**step:
                return  # Nothing on offer is more exact.
            else:
                highest = step - 1

    def sensitivity(self, chosen: Tried | None) -> Sensitivity:
        """The planner's table, which is empty if nothing was tried."""
        if not self.unified:
            return Sensitivity(examples=0, widths=[], layers=[], kl=[], chosen=None)
        return self.planner.sensitivity(chosen.design.numerics if chosen else None)

    def choose(self) -> Tried | None:
        """The cheapest trial that meets the budget, or else that seems to, within the limits."""
        eligible = [t for t in self.candidates if not excess(t.trial, self.goal.limits)]
        met = [each for each in eligible if each.trial.verdict == "met"]
        seem_to = [
            t for t in eligible if self.goal.metric.loss(t.trial.delta) <= self.goal.max_loss
        ]
        return min(met or seem_to, key=lambda each: self.goal.cost(each.trial), default=None)

    def rivals(self) -> list[Design]:
        """The narrowest unified width that meets the budget, and the narrowest that may."""
        rising = sorted(self.unified, key=lambda each: each.design.numerics.weight_bits)
        meet = [each.design for each in rising if each.trial.verdict == "met"]
        may = [each.design for each in rising if each.trial.verdict != "failed"]
        return meet[:1] + may[:1]

    def _aim(self) -> int:
        return kl_budget.highest_step(self.records, self.experiment.float_score, self.goal)

    def _unified_meets(self, bits: int) -> bool:
        design = self.space.unified(bits)
        checkpoint = self.experiment.study.quantize(design.numerics)
        self.unified.append(Tried(design, self._measure(design, checkpoint, "baseline", None)))
        return self.unified[-1].trial.verdict == "met"

    def _finalist(self, proposal: Proposal) -> Tried:
        hint = self.finalists[-1].design.machine if self.finalists else None
        design, checkpoint = self._fitter.fit(proposal.numerics, hint)
        trial = self._measure(design, checkpoint, "finalist", proposal.predicted_kl)
        return Tried(design, trial, proposal.internal_widths)

    @cached_property
    def _fitter(self) -> Fitter:
        return Fitter(self.experiment, self.space, self.goal)

    def _measure(
        self, design: Design, checkpoint: Checkpoint, role: Role, predicted_kl: float | None
    ) -> Trial:
        experiment = self.experiment

        def scored_costs() -> Costs:
            experiment.quality(checkpoint)  # Scoring takes one core, so KL has the other meanwhile.
            return experiment.cost(design, checkpoint).figures()

        runner = experiment.study.runner
        divergence = partial(runner.divergence, checkpoint, self.kl_sources)
        costs, kl = runner.together(scored_costs, divergence)
        trial = experiment.trial(design, checkpoint, costs, kl, role)
        progress.note(progress_line(trial, self.goal))
        kl_examples = min(len(self.kl_sources), trial.kl_examples or 0)
        return trial.replace(predicted_kl=predicted_kl, kl_examples=kl_examples)
