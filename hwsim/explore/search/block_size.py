"""Chooses how many weights share a scale. Smaller blocks take more bits, and lose less."""

import math
import sys
from collections.abc import Sequence

from hwsim.explore.search.kl_budget import KL_PER_BIT
from hwsim.results.records import BlockSize

# None is a whole row.
SIZES = (None, 64, 32, 16)
# Blocks widen the array's sums, which the layers' prices leave out, so they must save this share.
_WORTH_BLOCKS = 0.02


def best_size(tried: Sequence[BlockSize], cost_of_a_bit: float, allowance: float) -> int | None:
    """`tried` has each size at one width, beginning with whole rows.

    `cost_of_a_bit` is that of widening every weight, in the same unit as their costs. It is 0 if
    the width is held, and blocks are then used only if the allowance of KL calls for them.
    """
    if cost_of_a_bit <= 0:
        enough = [each for each in tried if each.kl <= allowance]
        if not enough:
            return min(tried, key=lambda each: each.kl).weight_block
        return min(enough, key=lambda each: each.relative_cost).weight_block

    def cost_at_equal_kl(each: BlockSize) -> float:
        bits = math.log(max(each.kl, sys.float_info.epsilon), KL_PER_BIT)
        return (
            each.relative_cost + bits * cost_of_a_bit + (_WORTH_BLOCKS if each.weight_block else 0)
        )

    return min(tried, key=cost_at_equal_kl).weight_block
