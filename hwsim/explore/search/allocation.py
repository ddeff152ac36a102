"""Shares an allowance of KL among the layers at the least cost, by integer programming."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse

from hwsim.ir.graph import Array
from hwsim.results.goal import TIE_WEIGHT

# One wide layer widens every multiplier of the array, so it must save at least this share.
_WORTH_A_WIDER_ARRAY = 0.01
_GAP = 1e-4


@dataclass(frozen=True)
class Choices:
    """Each array is `[layer, width]`. An infinite `kl` marks a width that a layer cannot take."""

    kl: Array
    costs: Mapping[str, Array]
    # For each width, the multipliers that an array needs in order to run it.
    array_bits: Array

    def least_kl(self, array_bits: int) -> float:
        return float(self._offered(array_bits).min(axis=1).sum())

    def predicted_kl(self, chosen: Array) -> float:
        return _total(self.kl, chosen)

    def allocate(self, objective: str, allowance: float, widest: int) -> Array:
        """A width for each layer, with at most `allowance` of KL in all, or the least possible.

        No width needs over `widest` bits of the array, unless the allowance cannot be kept so.
        """
        arrays = sorted(set(self.array_bits.tolist()))
        enough = [bits for bits in arrays if self.least_kl(bits) <= allowance]
        if not enough:
            return self.kl.argmin(axis=1)
        # Area follows the array alone, so the narrowest one is best, and energy breaks the tie.
        arrays = enough[:1] if objective == "area_mm2" else [b for b in enough if b <= widest]
        cost = self._cost("onchip_energy_pj_per_token" if objective == "area_mm2" else objective)
        found = [_knapsack(cost, self._offered(bits), allowance) for bits in arrays or enough[:1]]
        least = min(_total(cost, chosen) for chosen in found)
        return next(c for c in found if _total(cost, c) <= least * (1 + _WORTH_A_WIDER_ARRAY))

    def _offered(self, array_bits: int) -> Array:
        return np.where(self.array_bits <= array_bits, self.kl, np.inf)

    def _cost(self, objective: str) -> Array:
        main, tie = self.costs[objective], self.costs["onchip_energy_pj_per_token"]
        return main / main.min(axis=1).sum() + TIE_WEIGHT * tie / tie.min(axis=1).sum()


def _knapsack(cost: Array, kl: Array, allowance: float) -> Array:
    """One column for each row, with the least cost whose KL is within the allowance."""
    layers, widths = np.nonzero(kl <= allowance)
    options = np.arange(len(layers))
    one_each = sparse.csr_matrix((np.ones(len(layers)), (layers, options)))
    solution = optimize.milp(
        # The solver's tolerances are absolute, so both rows are brought to an ordinary size.
        cost[layers, widths] * 1e4,
        integrality=np.ones(len(layers)),
        bounds=optimize.Bounds(0, 1),
        constraints=[
            optimize.LinearConstraint(one_each, 1, 1),
            optimize.LinearConstraint(kl[layers, widths] / allowance * 1e3, 0, 1e3),
        ],
        options={"mip_rel_gap": _GAP},
    )
    if not solution.success:
        raise RuntimeError(f"the optimizer found no widths: {solution.message}")
    return widths[solution.x > 0.5]


def _total(table: Array, chosen: Array) -> float:
    return float(table[np.arange(len(chosen)), chosen].sum())
