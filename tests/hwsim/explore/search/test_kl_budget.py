from types import SimpleNamespace

import pytest

from hwsim.explore.search import kl_budget
from hwsim.results.goal import Goal
from hwsim.tasks.translation.bleu import METRIC


def trial(kl, loss, margin, bits=6):
    interval = [-loss - margin, -loss + margin]
    return SimpleNamespace(kl=kl, delta=-loss, interval=interval, numerics={"weight_bits": bits})


def allowance(trials, budget=0.5):
    return kl_budget.KL_STEP ** kl_budget.highest_step(trials, 24.0, Goal(METRIC, budget))


def test_with_exact_scores_the_aim_is_the_last_step_within_the_budget():
    trials = [trial(kl, 10 * kl, 0.0) for kl in (0.01, 0.04, 0.16)]
    assert 0.05 / kl_budget.KL_STEP < allowance(trials) <= 0.05


def test_wider_intervals_and_smaller_budgets_lower_the_aim():
    sure, unsure = ([trial(0.01, 0.1, margin)] for margin in (0.1, 0.8))
    assert allowance(unsure) < allowance(sure, 0.3) < allowance(sure)


def test_a_lucky_gain_does_not_make_kl_free():
    assert allowance([trial(0.03, -0.4, 0.05)]) < 0.15


def test_a_model_that_is_far_frailer_than_usual_is_believed():
    trials = [trial(kl, 1000 * kl, 0.02) for kl in (0.0003, 0.001)]
    assert kl_budget.loss_per_nat(trials, 24.0, METRIC) == pytest.approx(1000, rel=0.1)


def test_a_model_that_is_not_harmed_at_all_is_still_aimed_at():
    exact = [trial(0.0, 0.0, 0.0, bits=16)]
    assert 0 < allowance(exact) < 1
    assert kl_budget.unified_bits(exact, 0.01) == 2


@pytest.mark.parametrize(("kl", "bits"), [(0.2, 3), (0.05, 4), (0.02, 5), (0.005, 6), (1e-12, 16)])
def test_the_widths_on_offer_lie_around_the_one_that_just_misses(kl, bits):
    unified = [trial(0.008, 0, 0, bits=6), trial(0.032, 0, 0, bits=5)]
    assert kl_budget.unified_bits(unified, kl) == bits
