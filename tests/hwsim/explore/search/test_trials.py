"""The order of trials and the choice, in a made-up world where BLEU follows KL."""

import math
import re
from types import SimpleNamespace

import pytest

from hwsim import Design, Numerics
from hwsim.explore.search import recommendation
from hwsim.explore.search.goal import Goal
from hwsim.explore.search.planner import Proposal
from hwsim.explore.search.space import Space
from hwsim.explore.search.trials import MOST_FINALISTS, Trials


class World:
    """It stands in for the experiment, its runner, the planner and the fitter.

    A checkpoint is its KL. Unified 6 bits have 0.01, and a mixture has half a unified width's.
    """

    learning = None

    def __init__(self, luck=(), least_kl=0.0):
        self.runner, self.luck, self.least_kl = self, list(luck), least_kl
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

    def quality(self, kl):
        delta = -10 * kl + (self.luck.pop(0) if self.mixtures and self.luck else 0)
        margin = 0.7 * kl**0.25
        interval = [delta - margin, delta + margin]
        return {"set": "development", "bleu_delta": delta, "bleu_delta_ci": interval}

    def divergence(self, kl, sentences):
        return kl

    def workload(self, kl):
        return None

    def costs(self, design, kl, workload):
        bits = 6 - math.log(kl / 0.01, 4) - 0.5 * bool(design.numerics.widths)
        keys = ("energy_pj_per_token", "onchip_energy_pj_per_token", "area_mm2", "latency_ms")
        return dict.fromkeys(keys, bits)


def searched(goal, held=None, **conditions):
    world = World(**conditions)
    trials = Trials(world, None, Space(held or {}), goal, [], 24.0)
    trials.planner = trials._fitter = world
    trials.try_unified()
    trials.try_finalists()
    return trials


def verdicts(trials):
    return [trial.record["verdict"] for trial in trials]


@pytest.mark.parametrize(
    ("budget", "tried", "rivals"),
    [(0.5, [6, 5], [6, 5]), (1.0, [6, 5, 4], [5, 5]), (0.15, [6, 7, 8], [8, 6])],
)
def test_unified_widths_are_tried_up_to_the_edge_of_the_budget(budget, tried, rivals):
    trials = searched(Goal(budget))
    assert [trial.design.numerics.weight_bits for trial in trials.unified] == tried
    assert [design.numerics.weight_bits for design in trials.rivals()] == rivals
    assert verdicts(trials.finalists) == ["met"]
    assert trials.choose() is trials.finalists[0]


def test_a_finalist_that_misses_is_followed_by_a_more_exact_one():
    trials = searched(Goal(0.5), luck=[-0.2])
    assert verdicts(trials.finalists) == ["unresolved", "met"]
    first, second = trials.finalists
    assert second.record["kl"] < first.record["kl"]
    assert trials.choose() is second


def test_a_unified_width_is_chosen_if_no_finalist_meets_the_budget():
    trials = searched(Goal(0.5), luck=[-1] * MOST_FINALISTS)
    assert verdicts(trials.finalists) == ["failed"] * MOST_FINALISTS
    assert trials.choose().design.name == "w6a6"


def test_held_widths_that_cannot_meet_the_budget_are_tried_once_and_not_recommended():
    trials = searched(Goal(0.5), {"activation_bits": 8}, least_kl=0.2)
    assert verdicts(trials.finalists) == ["failed"]
    assert trials.choose() is None
    reason = recommendation.explain_none([t.record for t in trials.candidates], trials.goal)
    assert "changes BLEU by -2.00" in reason


def test_a_limit_is_kept_at_the_price_of_an_unresolved_budget():
    trials = searched(Goal(0.5, max_latency_ms=4.8))
    chosen = trials.choose().record
    assert chosen["latency_ms"] <= 4.8
    assert chosen["verdict"] == "unresolved"
    assert chosen["bleu_delta"] >= -0.5


def test_a_limit_that_nothing_keeps_to_gives_no_choice():
    trials = searched(Goal(0.5, max_area_mm2=1))
    assert trials.choose() is None
    reason = recommendation.explain_none([t.record for t in trials.candidates], trials.goal)
    assert "none that was tried keeps to the limits" in reason


@pytest.mark.parametrize(
    ("change", "sentences", "expected"),
    [
        ({}, 100, "Build a 16x16 array .* 0.50 of the energy .* meets the budget of 0.5.$"),
        ({"set": "development"}, 100, "Build .* on news, the set that it was chosen on, it"),
        ({"verdict": "unresolved"}, 100, "Build .* leaves the budget of 0.5 unresolved.$"),
        ({"verdict": "failed"}, 100, "The search chose .* fails the budget of 0.5.$"),
        ({"latency_ms": 11}, 100, "The search chose .*; but its latency there is over the limit.$"),
        ({"rtl_check": {"compared": 9, "mismatches": 1}}, 100, "The search chose .* differs from"),
        ({}, 99, "The search chose .*; but a set of 99 is too small to rely on.$"),
    ],
)
def test_the_recommendation_says_what_stands_against_it(change, sentences, expected):
    baseline = {"weight_bits": 8, "energy_pj_per_token": 2e6}
    chosen = {
        "machine": vars(Design().machine.fitted(Numerics())),
        "rtl_check": {"compared": 9, "mismatches": 0},
        **{"set": "test", "verdict": "met", "bleu_delta": -0.1, "bleu_delta_ci": [-0.3, 0.1]},
        **{"energy_pj_per_token": 1e6, "ideal_compression": 8, "latency_ms": 9},
        **change,
    }
    scored_on = SimpleNamespace(name="news", sources=["Rain."] * sentences)
    goal = Goal(0.5, max_latency_ms=10)
    assert re.match(expected, recommendation.recommend(chosen, baseline, goal, scored_on))
