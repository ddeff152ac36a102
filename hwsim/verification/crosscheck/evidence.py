"""Guards a diagnosis against chance: finds stuck outputs, and weighs what a fault explains."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hwsim.ir.graph import Array
from hwsim.progress import abridged
from hwsim.verification.crosscheck.arrangements import Fit
from hwsim.verification.crosscheck.faults import Cause

CONSTANT = "constant output"
# An arbitrary error has about one chance in a thousand of giving a fault this much evidence.
ENOUGH_BITS = 10
# A tie rule shows only at the exact ties, of which a tensor may have just one.
ENOUGH_BITS_FOR_TIES = 5


@dataclass(frozen=True)
class Stuck:
    """The elements of a tensor that keep one value where they should change, as a flat mask.

    They are `persistent` if they keep that value in other operations too.
    """

    cause: Cause
    mask: Array
    persistent: bool


def find_stuck(fits: Mapping[str, Fit]) -> dict[str, Stuck]:
    """Those of the differing operations whose output is constant, or has stuck columns."""
    found = {}
    for width in {fit.columns for fit in fits.values()}:
        group = {name: fit for name, fit in fits.items() if fit.columns == width}
        # One operation may have too few rows to show what several show together.
        together = _stuck(list(group.values())) if len(group) > 1 else None
        for name, fit in group.items():
            if stuck := together or _stuck([fit]):
                mask = np.resize(stuck[1], fit.wrong.size)
                found[name] = Stuck(stuck[0], mask, persistent=stuck is together)
    return found


def _stuck(fits: list[Fit]) -> tuple[Cause, Array] | None:
    """The cause and a mask of the columns, if any are stuck through all of `fits`."""

    def stacked(part: str) -> Array:
        return np.vstack([getattr(fit, part).reshape(-1, fit.columns) for fit in fits])

    absent, wrong = stacked("unknown") | stacked("missing"), stacked("wrong")
    actual, expected = (np.ma.array(stacked(part), mask=absent) for part in ("actual", "expected"))
    if not wrong.any():
        return None
    every_column = np.ones(wrong.shape[1], bool)
    if actual.min() == actual.max() and expected.min() != expected.max() and actual.count() > 2:
        description = f"the output is constant: every result is {actual.min()}"
        return Cause(CONSTANT, description), every_column
    steady = (actual.ptp(axis=0) == 0).filled(True)
    stuck = steady & (wrong.sum(axis=0) > 2) & (expected.ptp(axis=0) > 1).filled(False)
    if not stuck.any():
        return None
    if steady.all():
        return Cause(CONSTANT, "the output is constant: each column keeps one value"), every_column
    values = actual.max(axis=0)
    columns = [f"column {n} is always {values[n]}" for n in np.flatnonzero(stuck)]
    return Cause("stuck lane", abridged(columns, 4)), stuck


def evidence_bits(without: Fit, stuck: Stuck | None) -> float:
    """How unlikely it is, in bits, that a fault explains by chance what is wrong `without` it.

    The fault has to foretell which values are wrong, and what they are. Broken hardware often gives
    zeros, the same value again, or a stuck column, so foretelling those counts for little.
    """
    wrong, known = without.wrong, ~(without.unknown | without.missing)
    bits = 0.0
    if stuck:
        if not stuck.persistent:
            bits = _choice_bits(without.columns, int(stuck.mask[: without.columns].sum()))
        wrong, known = wrong & ~stuck.mask, known & ~stuck.mask
    bits += _choice_bits(int(known.sum()), int(wrong.sum()))
    values, first = np.unique(without.actual[wrong], return_index=True)
    errors = np.abs(values.astype(float) - without.expected[wrong][first])
    # A value is as easy to hit as it is near to the right one, or to zero.
    distances = np.minimum(errors, np.abs(values.astype(float)))
    return bits + float(np.log2(2 * distances[distances > 0]).sum())


def _choice_bits(among: int, chosen: int) -> float:
    """The logarithm of the number of ways to choose."""
    ways = math.lgamma(among + 1) - math.lgamma(chosen + 1) - math.lgamma(among - chosen + 1)
    return ways / math.log(2)
