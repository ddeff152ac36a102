"""Error-compensated rounding, after GPTQ (Frantar et al. 2022).

Columns are rounded one at a time, and each one's error is passed to the columns that remain in the
way that least changes the layer's output on inputs of the given covariance.
"""

import torch
from torch import Tensor

# In squared steps. A constant input's covariance is float32's noise, which may be negative.
_LEAST_DAMPING = 1e-7
_COLUMNS_PER_BLOCK = 32


def round_with_compensation(
    targets: Tensor, factors: Tensor, highest: Tensor, covariance: Tensor, damping: float
) -> Tensor:
    """Signed codes whose products with `factors` stand for `targets`, which are in steps.

    `factors` has the shape of `targets`, and `highest` is each row's largest code. `damping`
    is the share of the variances that is added to them, since the covariance is only an estimate.
    """
    variances = covariance.diagonal()
    # The columns that matter most are rounded first, while there are others to take their error.
    order = variances.argsort(stable=True)
    added = (damping * (variances + variances.mean()) / 2).clamp(min=_LEAST_DAMPING)
    root = torch.linalg.cholesky((covariance + added.diag())[order][:, order])
    # With the covariance as L @ L.T, column j takes L[i, j] / L[j, j] of each later column's error.
    feedback = (root / root.diagonal()).T.contiguous()

    columns, factors = targets.T[order], factors.T[order]
    errors = torch.zeros_like(columns)
    upper, lower = highest.float(), -highest.float() - 1
    for end in range(len(order), 0, -_COLUMNS_PER_BLOCK):
        start = max(end - _COLUMNS_PER_BLOCK, 0)
        wanted = torch.addmm(columns[start:end], feedback[start:end, end:], errors[end:])
        for j in reversed(range(start, end)):
            codes = torch.addmv(wanted[j - start], errors[j + 1 : end].T, feedback[j, j + 1 : end])
            codes.div_(factors[j]).round_().clamp_(lower, upper)
            torch.addcmul(columns[j], codes, factors[j], value=-1, out=errors[j])
            columns[j] = codes
    return columns[order.argsort()].T
