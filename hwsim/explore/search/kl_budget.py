"""Which allowance of KL to try next, judged from the scores of all that has been tried."""

import math
import sys
from collections.abc import Sequence

from hwsim.design.numerics import MAX_OPERAND_BITS, MIN_OPERAND_BITS
from hwsim.results.goal import Goal
from hwsim.results.records import Trial
from hwsim.tasks.metric import Metric

# Allowances are whole powers of this, so that searches share their finalists through the cache.
# It is worth about a quarter of a bit in every weight.
KL_STEP = 1.4
_STEPS = range(5, -61, -1)
# Loss is only roughly in proportion to KL.
_MISFIT = 0.3
# With no room beyond its interval, a design that is aimed well would miss half of the time.
_MARGINS_OF_ROOM = 1.25
# A bit less in every operand doubles the steps, and so multiplies the KL by about this.
KL_PER_BIT = 4


def loss_per_nat(trials: Sequence[Trial], float_score: float, metric: Metric) -> float:
    """The loss for each nat of KL: a least-squares line through 0, weighted by the intervals."""
    products = squares = 0.0
    least_deviation = 10.0**-metric.decimals
    for trial in trials:
        loss = metric.loss(trial.delta)
        deviation = math.hypot(_margin(trial) / 2, _MISFIT * loss, least_deviation)
        products += _kl(trial) / deviation * (loss / deviation)
        squares += (_kl(trial) / deviation) ** 2
    # It counts as one very unsure trial.
    usual = metric.usual_share_per_nat * max(float_score, 1.0)
    # However frail the trials show a model to be, the usual figure must not outweigh them.
    doubt = max(usual, products / squares) ** 2
    # A lucky trial may show a gain, and that is no promise that KL is free.
    return max((products + usual / doubt) / (squares + 1 / doubt), usual / 4)


def highest_step(trials: Sequence[Trial], float_score: float, goal: Goal) -> int:
    """The largest power of `KL_STEP` at which the whole interval should be inside the budget.

    Going by one trial alone, a search would climb until it was unlucky, and keep what was lucky.
    """
    # Perplexity has no bound, so a trial that is ruined says nothing of those near the budget.
    sound = [trial for trial in trials if goal.metric.loss(trial.delta) <= float_score]
    trials = sound or [min(trials, key=_kl)]
    slope = loss_per_nat(trials, float_score, goal.metric)
    power = goal.metric.interval_power
    spread = sum(map(_margin, trials)) / sum(_kl(trial) ** power for trial in trials)

    def worst_loss(kl: float) -> float:
        return slope * kl + _MARGINS_OF_ROOM * spread * math.pow(kl, power)

    return next((n for n in _STEPS if worst_loss(KL_STEP**n) <= goal.max_loss), _STEPS[-1])


def unified_bits(unified: Sequence[Trial], allowance: float) -> int:
    """The widest unified width whose KL should exceed the allowance."""

    def bits_to_add(trial: Trial) -> float:
        return math.log(_kl(trial) / allowance, KL_PER_BIT)

    nearest = min(unified, key=lambda trial: abs(bits_to_add(trial)))
    bits = math.floor(nearest.numerics["weight_bits"] + bits_to_add(nearest))
    return int(min(max(bits, MIN_OPERAND_BITS), MAX_OPERAND_BITS))


def _kl(trial: Trial) -> float:
    return max(trial.kl, sys.float_info.epsilon)


def _margin(trial: Trial) -> float:
    lowest, highest = trial.interval
    return (highest - lowest) / 2
