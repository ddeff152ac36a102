"""Tries unified widths and then finalists on the development set, and chooses one."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from sys import maxsize
from typing import Any

from hwsim import progress
from hwsim.design import Design, Numerics
from hwsim.explore.divergence import sample_examples
from hwsim.explore.experiment import Experiment
from hwsim.explore.search import kl_budget
from hwsim.explore.search.goal import Goal, excess
from hwsim.explore.search.machine_costs import Fitter
from hwsim.explore.search.planner import Planner, Proposal
from hwsim.explore.search.recommendation import progress_line
from hwsim.explore.search.space import Space
from hwsim.ir import graph as g
from hwsim.ir.checkpoint import Checkpoint

UNIFIED_BITS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 16)
_FIRST_UNIFIED_BITS = 6
MOST_FINALISTS = 5
_SENTENCES_FOR_SENSITIVITY = 48


@dataclass(frozen=True)
class Trial:
    """A design, its entry in results.json, and how its internal widths were found."""

    design: Design
    record: dict[str, Any]
    internal_widths: list[dict[str, Any]] = field(default_factory=list)


@dataclass(eq=False)
class Trials:
    """`kl_sentences` are those of the development set that KL is measured on."""

    experiment: Experiment
    graph_of: Callable[[Numerics], g.Graph]
    space: Space
    goal: Goal
    kl_sentences: list[str]
    float_bleu: float
    unified: list[Trial] = field(default_factory=list)
    finalists: list[Trial] = field(default_factory=list)

    @cached_property
    def planner(self) -> Planner:
        """The unified widths must have been tried: they show which widths are worth offering."""
        bits = kl_budget.unified_bits(
            [t.record for t in self.unified], kl_budget.KL_STEP ** self._aim()
        )
        model = self.experiment.runner.model
        examples = sample_examples(model, self.kl_sentences, _SENTENCES_FOR_SENSITIVITY)
        return Planner(self.experiment, self.graph_of, self.space, self.goal, examples, bits)

    @property
    def records(self) -> list[dict[str, Any]]:
        return [trial.record for trial in (*self.unified, *self.finalists)]

    @property
    def candidates(self) -> list[Trial]:
        """The trials that have every held setting."""
        return [t for t in (*self.finalists, *self.unified) if self.space.contains(t.design)]

    def name(self, design: Design) -> str:
        learning = self.experiment.runner.learning
        return design.name + (learning.suffix if learning else "")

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
        tried: dict[Numerics, Trial] = {}
        for _ in range(MOST_FINALISTS):
            rung = min(max(self._aim(), lowest) if too_large else self._aim(), highest)
            if rung < lowest:
                return
            proposal = self.planner.propose(kl_budget.KL_STEP**rung)
            if proposal.numerics not in tried:
                self.finalists.append(self._finalist(proposal))
                tried[proposal.numerics] = self.finalists[-1]
            record = tried[proposal.numerics].record
            too_large = excess(record, self.goal.limits) > 0
            if too_large and record["verdict"] == "failed":
                return
            if too_large or record["verdict"] == "met":
                lowest = rung + 1
            elif proposal.predicted_kl > kl_budget.KL_STEP**rung:
                return  # Nothing on offer is more exact.
            else:
                highest = rung - 1

    def sensitivity(self, chosen: Trial | None) -> dict[str, Any]:
        """The planner's table, which is empty if nothing was tried."""
        if not self.unified:
            return {"sentences": 0, "widths": [], "layers": [], "kl": [], "chosen": None}
        return self.planner.sensitivity(chosen.design.numerics if chosen else None)

    def choose(self) -> Trial | None:
        """The cheapest trial that meets the budget, or else that seems to, within the limits."""
        eligible = [t for t in self.candidates if not excess(t.record, self.goal.limits)]
        met = [trial for trial in eligible if trial.record["verdict"] == "met"]
        seem_to = [t for t in eligible if t.record["bleu_delta"] >= -self.goal.max_bleu_loss]
        return min(met or seem_to, key=lambda trial: self.goal.cost(trial.record), default=None)

    def rivals(self) -> list[Design]:
        """The narrowest unified width that meets the budget, and the narrowest that may."""
        rising = sorted(self.unified, key=lambda trial: trial.design.numerics.weight_bits)
        meet = [trial.design for trial in rising if trial.record["verdict"] == "met"]
        may = [trial.design for trial in rising if trial.record["verdict"] != "failed"]
        return meet[:1] + may[:1]

    def _aim(self) -> int:
        return kl_budget.highest_rung(self.records, self.float_bleu, self.goal.max_bleu_loss)

    def _unified_meets(self, bits: int) -> bool:
        design = self.space.unified(bits)
        checkpoint = self.experiment.runner.quantize(design.numerics)
        self.unified.append(Trial(design, self._measure(design, checkpoint, "baseline", None)))
        return bool(self.unified[-1].record["verdict"] == "met")

    def _finalist(self, proposal: Proposal) -> Trial:
        hint = self.finalists[-1].design.machine if self.finalists else None
        design, checkpoint = self._fitter.fit(proposal.numerics, hint)
        record = self._measure(design, checkpoint, "finalist", proposal.predicted_kl)
        return Trial(design, record, proposal.internal_widths)

    @cached_property
    def _fitter(self) -> Fitter:
        return Fitter(self.experiment, self.graph_of, self.space, self.goal)

    def _measure(
        self, design: Design, checkpoint: Checkpoint, role: str, predicted_kl: float | None
    ) -> dict[str, Any]:
        experiment, numerics = self.experiment, design.numerics
        quality = experiment.quality(checkpoint)
        record = {
            "name": self.name(design),
            "role": role,
            "verdict": self.goal.verdict(quality["bleu_delta_ci"]),
            **quality,
            "kl": experiment.runner.divergence(checkpoint, self.kl_sentences),
            "predicted_kl": predicted_kl,
            **self._fitter.costs(design, checkpoint, experiment.workload(checkpoint)),
            "numerics": {**asdict(numerics), "widths": dict(numerics.widths)},
            "machine": asdict(design.machine.fitted(numerics)),
        }
        progress.note(progress_line(record, self.goal))
        return record
