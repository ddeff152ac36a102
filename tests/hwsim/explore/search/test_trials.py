"""The order of trials and the choice, in a made-up world where BLEU follows KL."""

import math
from types import SimpleNamespace

import pytest

from hwsim import Design, Numerics
from hwsim.explore.search.planner import Proposal
from hwsim.explore.search.space import Space
from hwsim.explore.search.trials import MOST_FINALISTS, Trials
from hwsim.report.recommendation import for_no_choice
from hwsim.results.goal import Goal
from hwsim.results.records import Trial
from hwsim.tasks.translation.bleu import METRIC
from tests.hwsim.report.stored import SEARCH, stored, typed, untroubled


class World:
    """It stands in for the experiment, its study and runner, the planner and the fitter.

    A checkpoint is its KL. Unified 6 bits have 0.01, and a mixture has half a unified width's.
    """

    float_score = 24.0

    def __init__(self, goal, luck=(), least_kl=0.0):
        self.study = self.runner = self
        self.goal, self.luck, self.least_kl = goal, list(luck), least_kl
        self.mixtures = {}

    def quantize(self, numerics):
        return self.mixtures.get(numerics) or 0.01 * 4 ** (6 - numerics.weight_bits)

    def propose(self, allowance):
        kl = max(allowance, self.least_kl)
        numerics = Numerics(widths=((str(kl), "4"),))
        self.mixtures[numerics] = kl
        return Proposal(numerics, kl, [])

    def fit(self, numerics, hint):
        return Design(numerics), self.quantize(numerics)

    def divergence(self, kl, sources):
        return kl

    def together(self, *steps):
        return [step() for step in steps]

    def quality(self, kl):
        """`trial` makes up the scores."""

    def cost(self, design, kl):
        bits = 6 - math.log(kl / 0.01, 4) - 0.5 * bool(design.numerics.widths)
        keys = ("energy_pj_per_token", "onchip_energy_pj_per_token", "area_mm2", "latency_ms")
        return SimpleNamespace(figures=lambda: dict.fromkeys(keys, bits))

    def trial(self, design, checkpoint, costs, kl, role):
        delta = -10 * kl + (self.luck.pop(0) if self.mixtures and self.luck else 0)
        margin = 0.7 * kl**0.25
        interval = [delta - margin, delta + margin]
        return Trial.model_construct(
            name=design.name,
            set="development",
            score=self.float_score + delta,
            delta=delta,
            interval=interval,
            verdict=self.goal.verdict(interval),
            kl=kl,
            **costs,
        )


def why_none(trials):
    content = untroubled(stored(SEARCH))
    content["search"].update(max_bleu_loss=0.5, max_area_mm2=trials.goal.max_area_mm2)
    return for_no_choice(typed(content), [each.trial for each in trials.candidates])


def searched(goal, held=None, **conditions):
    world = World(goal, **conditions)
    trials = Trials(world, Space(held or {}), goal)
    trials.kl_sources = []
    trials.planner = trials._fitter = world
    trials.try_unified()
    trials.try_finalists()
    return trials


def verdicts(trials):
    return [each.trial.verdict for each in trials]


@pytest.mark.parametrize(
    ("budget", "tried", "rivals"),
    [(0.5, [6, 5], [6, 5]), (1.0, [6, 5, 4], [5, 5]), (0.15, [6, 7, 8], [8, 6])],
)
def test_unified_widths_are_tried_up_to_the_edge_of_the_budget(budget, tried, rivals):
    trials = searched(Goal(METRIC, budget))
    assert [trial.design.numerics.weight_bits for trial in trials.unified] == tried
    assert [design.numerics.weight_bits for design in trials.rivals()] == rivals
    assert verdicts(trials.finalists) == ["met"]
    assert trials.choose() is trials.finalists[0]


def test_a_finalist_that_misses_is_followed_by_a_more_exact_one():
    trials = searched(Goal(METRIC, 0.5), luck=[-0.2])
    assert verdicts(trials.finalists) == ["unresolved", "met"]
    first, second = trials.finalists
    assert second.trial.kl < first.trial.kl
    assert trials.choose() is second


def test_a_unified_width_is_chosen_if_no_finalist_meets_the_budget():
    trials = searched(Goal(METRIC, 0.5), luck=[-1] * MOST_FINALISTS)
    assert verdicts(trials.finalists) == ["failed"] * MOST_FINALISTS
    assert trials.choose().design.name == "w6a6"


def test_held_widths_that_cannot_meet_the_budget_are_tried_once_and_not_recommended():
    trials = searched(Goal(METRIC, 0.5), {"activation_bits": 8}, least_kl=0.2)
    assert verdicts(trials.finalists) == ["failed"]
    assert trials.choose() is None
    reason = why_none(trials)
    assert "changes BLEU by -2.00" in reason


def test_a_limit_is_kept_at_the_price_of_an_unresolved_budget():
    trials = searched(Goal(METRIC, 0.5, max_latency_ms=4.8))
    chosen = trials.choose().trial
    assert chosen.latency_ms <= 4.8
    assert chosen.verdict == "unresolved"
    assert chosen.delta >= -0.5


def test_a_limit_that_nothing_keeps_to_gives_no_choice():
    trials = searched(Goal(METRIC, 0.5, max_area_mm2=1))
    assert trials.choose() is None
    reason = why_none(trials)
    assert "none that was tried keeps to the limits" in reason
