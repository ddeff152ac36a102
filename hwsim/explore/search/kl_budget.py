"""Which allowance of KL to try next, judged from the BLEU of all that has been tried."""

import math
import sys
from collections.abc import Sequence

from hwsim.design.numerics import MAX_OPERAND_BITS, MIN_OPERAND_BITS
from hwsim.explore.search.goal import Figures

# Allowances are whole powers of this, so that searches share their finalists through the cache.
# It is worth about a quarter of a bit in every weight.
KL_STEP = 1.4
_RUNGS = range(5, -61, -1)
# The share of its BLEU that t5-small loses for each nat. It counts as one very unsure trial.
_USUAL_SHARE_PER_NAT = 0.6
# Loss is only roughly in proportion to KL.
_MISFIT = 0.3
_LEAST_DEVIATION = 0.01
# The share of sentences that change goes as the root of KL, and an interval as the root of that.
_MARGIN_POWER = 0.25
# With no room beyond its interval, a design that is aimed well would miss half of the time.
_MARGINS_OF_ROOM = 1.25
# A bit less in every operand doubles the steps, and so multiplies the KL by about this.
_KL_PER_BIT = 4


def bleu_loss_per_nat(trials: Sequence[Figures], float_bleu: float) -> float:
    """BLEU lost for each nat of KL: a least-squares line through 0, weighted by the intervals."""
    products = squares = 0.0
    for trial in trials:
        loss = -trial["bleu_delta"]
        variance = (_margin(trial) / 2) ** 2 + (_MISFIT * loss) ** 2 + _LEAST_DEVIATION**2
        products += _kl(trial) * loss / variance
        squares += _kl(trial) ** 2 / variance
    usual = _USUAL_SHARE_PER_NAT * max(float_bleu, 1.0)
    # However frail the trials show a model to be, the usual figure must not outweigh them.
    doubt = max(usual, products / squares) ** 2
    # A lucky trial may show a gain, and that is no promise that KL is free.
    return max((products + usual / doubt) / (squares + 1 / doubt), usual / 4)


def highest_rung(trials: Sequence[Figures], float_bleu: float, max_bleu_loss: float) -> int:
    """The largest allowance at which the whole interval is expected to be inside the budget.

    Going by one trial alone, a search would climb until it was unlucky, and keep what was lucky.
    """
    slope = bleu_loss_per_nat(trials, float_bleu)
    spread = sum(map(_margin, trials)) / sum(_kl(trial) ** _MARGIN_POWER for trial in trials)

    def worst_loss(kl: float) -> float:
        return slope * kl + _MARGINS_OF_ROOM * spread * math.pow(kl, _MARGIN_POWER)

    return next((r for r in _RUNGS if worst_loss(KL_STEP**r) <= max_bleu_loss), _RUNGS[-1])


def unified_bits(unified: Sequence[Figures], allowance: float) -> int:
    """The widest unified width whose KL should exceed the allowance."""

    def bits_to_add(trial: Figures) -> float:
        return math.log(_kl(trial) / allowance, _KL_PER_BIT)

    nearest = min(unified, key=lambda trial: abs(bits_to_add(trial)))
    bits = math.floor(nearest["numerics"]["weight_bits"] + bits_to_add(nearest))
    return int(min(max(bits, MIN_OPERAND_BITS), MAX_OPERAND_BITS))


def _kl(trial: Figures) -> float:
    return max(float(trial["kl"]), sys.float_info.epsilon)


def _margin(trial: Figures) -> float:
    lowest, highest = trial["bleu_delta_ci"]
    return float(highest - lowest) / 2
