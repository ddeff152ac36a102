from dataclasses import replace

import numpy as np
import pytest

from hwsim.tasks.metric import Metric

ERROR_RATE = Metric(
    name="error rate",
    key="error_rate",
    higher_is_better=False,
    of_sum=lambda sums: sums[0] / sums[1],
    decimals=3,
    default_max_loss=0.01,
    worst_plausible=0.5,
    usual_share_per_nat=1.0,
)


@pytest.mark.parametrize(
    ("losses", "verdict"),
    [
        ((-0.1, 0.5), "met"),
        ((-0.1, 0.51), "unresolved"),
        ((0.5, 0.9), "unresolved"),
        ((0.51, 0.9), "failed"),
    ],
)
def test_a_budget_is_met_only_by_a_whole_interval_in_either_direction(losses, verdict):
    least, most = losses
    assert ERROR_RATE.verdict([least, most], 0.5) == verdict
    assert replace(ERROR_RATE, higher_is_better=True).verdict([-most, -least], 0.5) == verdict


def test_what_is_plausible_follows_the_direction():
    assert [ERROR_RATE.is_plausible(score) for score in (0.1, 0.5, 0.6)] == [True, True, False]


def test_the_interval_is_paired_and_near_the_normal_approximation():
    # The design adds 100 errors to the baseline's 400, in 1,000 examples.
    baseline, ours = (np.array([[n < wrong, 1] for n in range(1000)]) for wrong in (400, 500))
    margin = 1.96 * (0.1 * 0.9 / 1000) ** 0.5
    expected = pytest.approx([0.1 - margin, 0.1 + margin], abs=0.002)
    assert ERROR_RATE.interval(ours, baseline) == expected
