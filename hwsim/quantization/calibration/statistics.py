"""What the float network's tensors look like on calibration text."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

_ZERO_ROW_SHARE = 1e-3
_PRUNED_VARIANCE_SHARE = 1e-6
_LEAST_COST = 0.1


class HeadMap(NamedTuple):
    """`matrices @ (x - centre)`, with a matrix for each head."""

    matrices: Tensor
    centre: Tensor

    def apply(self, x: Tensor) -> Tensor:
        by_head = (x - self.centre).unflatten(1, (len(self.matrices), -1)).transpose(0, 1)
        return (by_head @ self.matrices.mT).transpose(0, 1).flatten(1)


@dataclass(frozen=True, eq=False)
class Summary:
    """One tensor, by channel. Only operands of matrix products have a sample and a covariance.

    The covariance is `[blocks, width, width]`: one block, or one for each head in attention. The
    costs, which average 1, say how much an error matters in each sampled row and in each channel.
    """

    rows: Tensor
    mean: Tensor
    variance: Tensor
    lowest: Tensor
    highest: Tensor
    # Together the covariances are as large as the model, so each is read when it is needed.
    covariance: Callable[[], Tensor]
    sample: Tensor = field(default_factory=lambda: torch.empty(0))
    row_costs: Tensor = field(default_factory=lambda: torch.empty(0))
    channel_costs: Tensor = field(default_factory=lambda: torch.empty(0))
    # The cost of the rows that hold the extremes.
    extreme_cost: Tensor = field(default_factory=lambda: torch.ones(()))
    # What a run-time range is centred on, if not on the mean.
    centre: Tensor = field(default_factory=lambda: torch.empty(0))
    # What balancing has done to an operand or a result of attention.
    head_matrices: Tensor = field(default_factory=lambda: torch.empty(0))
    head_centre: Tensor = field(default_factory=lambda: torch.empty(0))

    @property
    def head_map(self) -> HeadMap:
        return HeadMap(self.head_matrices, self.head_centre)

    def measured_row_costs(self) -> Tensor:
        """The rows' costs as the gradients gave them, so that some may be next to nothing."""
        return ((self.row_costs - _LEAST_COST) / (1 - _LEAST_COST)).clamp(min=0)

    def peak(self, centre: Tensor | float = 0.0) -> Tensor:
        """Each channel's greatest distance from `centre`."""
        return torch.maximum(self.highest - centre, centre - self.lowest)

    def typical(self, by_channel: Tensor) -> Tensor:
        """The median, or where most channels are pruned, the median of the rest."""
        least_variance = _PRUNED_VARIANCE_SHARE * self.variance.max()
        if self.variance.median() < least_variance:
            return by_channel[self.variance >= least_variance].median()
        return by_channel.median()

    def has_zero_row(self) -> bool:
        """Whether some token gives zeros in this operand, where others do not.

        T5 does so from a start token whose embedding is zero. Those zeros must stay exact, since
        the next norm would raise their rounding error to full size.
        """
        return quietest_row(self.sample) is not None


Statistics = dict[str, Summary]


def quietest_row(matrix: Tensor) -> int | None:
    """The index of the smallest row, if it is next to nothing beside an average one."""
    peaks = matrix.abs().amax(1).float()
    if peaks.min() < _ZERO_ROW_SHARE * peaks.mean():
        return int(peaks.argmin())
    return None


def relative_costs(costs: Tensor) -> Tensor:
    """Gradients from so little text are noisy, so nothing is taken to be free."""
    return torch.lerp(costs / costs.mean().clamp(min=1e-30), torch.ones(1), _LEAST_COST)
