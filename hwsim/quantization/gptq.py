"""Error-compensated rounding, after GPTQ (Frantar et al. 2022).

Columns are rounded one at a time, and each one's error is passed to the columns that remain in the
way that least changes the layer's output on inputs of the given covariance.
"""

from typing import NamedTuple

from torch import Tensor

from hwsim.quantization import loops
from hwsim.quantization.plan import WeightCodes

# In squared steps. A constant input's covariance may be nothing but float32's noise.
_LEAST_DAMPING = 1e-7


class Feedback(NamedTuple):
    """The columns from the last that is rounded to the first, and their Cholesky factor."""

    order: Tensor
    root: Tensor


def error_feedback(
    covariance: Tensor, floor: Tensor, input_step: Tensor, damping: float
) -> Feedback:
    """For all the matrices that read one input. `floor` is added to each of its variances.

    `damping` is the share of the variances that is added to them, since the covariance is only an
    estimate. They are compared in the input's steps.
    """
    units = input_step.square()
    variances = (covariance.diagonal() + floor) / units
    # The columns that matter most are rounded first, while there are others to take their error.
    order = variances.argsort(stable=True)
    added = (damping * (variances + variances.mean()) / 2).clamp(min=_LEAST_DAMPING)
    return Feedback(order, loops.cholesky(covariance, floor + added * units, order))


def round_with_compensation(matrix: Tensor, grid: WeightCodes, feedback: Feedback) -> Tensor:
    """The signed codes that stand for `matrix` on the steps of `grid`."""
    return loops.round_with_feedback(matrix, grid, *feedback)
