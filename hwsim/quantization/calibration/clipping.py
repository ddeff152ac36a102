"""Chooses the bounds of a quantizer for least squared error."""

import torch
from torch import Tensor

from hwsim.ir.formats import Format
from hwsim.quantization.calibration.statistics import Summary

_BINS = 2048
# New text exceeds the calibration text's extremes. Each channel's extremes therefore also count,
# stretched by these factors, as these fractions of one row. Wide formats gain headroom from it.
_UNSEEN = ((1.0, 1.0), (1.3, 0.1), (1.8, 0.01), (2.5, 0.001), (4.0, 0.0001))
_SHARES_OF_PEAK = torch.logspace(0, -2.5, 72)


def activation_histogram(
    summary: Summary, offset: Tensor, shape: Tensor, part: slice = slice(None)
) -> tuple[Tensor, Tensor]:
    """The values `(x - offset) / shape` of some channels, and the cost of an error in each."""
    extremes = torch.stack([summary.lowest, summary.highest])
    sample = (summary.sample[:, part].float() - offset[part]) / shape[part]
    ends = (extremes[:, part] - offset[part]) / shape[part]
    values = torch.cat([sample, *(ends * stretch for stretch, _ in _UNSEEN)])
    unseen = torch.tensor([share for _, share in _UNSEEN]).repeat_interleave(2)
    rows_each = torch.cat(
        [
            summary.row_costs * summary.rows / len(sample),
            summary.extreme_cost * unseen,
        ]
    )
    return histogram(values, rows_each[:, None] * (shape.square() * summary.channel_costs)[part])


def histogram(values: Tensor, costs: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Bin centres, of which one is 0, and the summed cost in each bin."""
    width = values.abs().max().clamp(min=1e-20) / (_BINS // 2)
    bins = (values / width).add_(_BINS // 2 + 0.5).int().flatten()
    mass = torch.bincount(bins, None if costs is None else costs.flatten().double())
    used = mass.nonzero()[:, 0]
    return (used - _BINS // 2) * width, (mass[used] / mass.sum()).float()


def best_step(values: Tensor, mass: Tensor, code_format: Format) -> Tensor:
    """The step for a format whose zero point is fixed."""
    steps = values.abs().max().clamp(min=1e-20) / code_format.highest * _SHARES_OF_PEAK
    errors = _errors(values, mass, steps * code_format.lowest, steps * code_format.highest, steps)
    return steps[errors.argmin()]


def best_bounds(values: Tensor, mass: Tensor, bits: int) -> tuple[Tensor, Format]:
    """The step and zero point for free lower and upper bounds, which always include 0."""
    shares = _SHARES_OF_PEAK[::2]
    least, greatest = values.min().clamp(max=0), values.max().clamp(min=1e-20)
    lower, upper = torch.cartesian_prod(least * shares, greatest * shares).T
    steps = (upper - lower) / ((1 << bits) - 1)
    best = _errors(values, mass, lower, upper, steps).argmin()
    zero = Format(bits).lowest - round(float(lower[best] / steps[best]))
    return steps[best], Format(bits, signed=True, zero=zero)


def _errors(values: Tensor, mass: Tensor, lower: Tensor, upper: Tensor, steps: Tensor) -> Tensor:
    """Rounding costs `step^2 / 12`, or less for a value near 0, and clipping costs its square."""
    clipped = (values - values.clamp(lower[:, None], upper[:, None])).square()
    return (clipped + torch.minimum(values.square(), steps[:, None].square() / 12)) @ mass
