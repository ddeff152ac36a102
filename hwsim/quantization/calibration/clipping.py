"""Chooses the bounds of a quantizer for least squared error."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from hwsim.cache import fingerprint
from hwsim.ir.formats import Format
from hwsim.quantization import loops
from hwsim.quantization.calibration.statistics import Summary

_BINS_A_SIDE = 1024
# New text exceeds the calibration text's extremes. Each channel's extremes therefore also count,
# stretched by these factors, as these fractions of one row. Wide formats gain headroom from it.
_UNSEEN = ((1.0, 1.0), (1.3, 0.1), (1.8, 0.01), (2.5, 0.001), (4.0, 0.0001))
_STRETCHES = torch.tensor([stretch for stretch, _ in _UNSEEN])
_UNSEEN_ROWS = torch.tensor([share for _, share in _UNSEEN]).repeat_interleave(2)
_SHARES_OF_PEAK = torch.logspace(0, -2.5, 72)
_ONE = torch.ones(1)

# Bin centres, of which one is 0, and each bin's share of the cost.
Histogram = tuple[Tensor, Tensor]
# Most widths scale a tensor's channels alike, and so share its histograms.
_known: WeakKeyDictionary[Summary, dict[str, list[Histogram]]] = WeakKeyDictionary()


def activation_histograms(
    summary: Summary, offset: Tensor, shape: Tensor, heads: int = 1
) -> list[Histogram]:
    """For each head, the values `(x - offset) / shape` and the cost of an error in each."""
    known, key = _known.setdefault(summary, {}), fingerprint(offset.numpy(), shape.numpy(), heads)
    if key not in known:
        known[key] = _histograms(summary, offset, shape, heads)
    return known[key]


def _histograms(summary: Summary, offset: Tensor, shape: Tensor, heads: int) -> list[Histogram]:
    sampled, extremes = len(summary.sample), torch.stack([summary.lowest, summary.highest])
    values = torch.empty(sampled + len(_UNSEEN_ROWS), len(offset))
    values[:sampled].copy_(summary.sample).sub_(offset).div_(shape)
    values[sampled:] = ((extremes - offset) / shape * _STRETCHES[:, None, None]).flatten(0, 1)
    rows_each = torch.cat(
        [summary.row_costs * summary.rows / sampled, summary.extreme_cost * _UNSEEN_ROWS]
    )
    channel_costs = shape.square() * summary.channel_costs
    by_head = zip(values.chunk(heads, dim=1), channel_costs.chunk(heads), strict=True)
    return [histogram(part.contiguous(), rows_each, costs) for part, costs in by_head]


def histogram(values: Tensor, row_costs: Tensor = _ONE, column_costs: Tensor = _ONE) -> Histogram:
    lowest, highest = map(float, values.aminmax())
    width = max(-lowest, highest, 1e-20) / _BINS_A_SIDE
    mass = loops.histogram(values, row_costs, column_costs, width, _BINS_A_SIDE)
    used = mass.nonzero()[:, 0]
    return (used - _BINS_A_SIDE) * width, (mass[used] / mass.sum()).float()


def best_step(values: Tensor, mass: Tensor, code_format: Format) -> Tensor:
    """The step for a format whose zero point is fixed."""
    steps = values.abs().max().clamp(min=1e-20) / code_format.highest * _SHARES_OF_PEAK
    lower, upper = steps * code_format.lowest, steps * code_format.highest
    return steps[loops.range_errors(values, mass, lower, upper, steps).argmin()]


def best_bounds(values: Tensor, mass: Tensor, bits: int) -> tuple[Tensor, Format]:
    """The step and zero point for free lower and upper bounds, which always include 0."""
    shares = _SHARES_OF_PEAK[::2]
    least, greatest = values.min().clamp(max=0), values.max().clamp(min=1e-20)
    lower, upper = torch.cartesian_prod(least * shares, greatest * shares).T
    steps = (upper - lower) / ((1 << bits) - 1)
    best = loops.range_errors(values, mass, lower, upper, steps).argmin()
    zero = Format(bits).lowest - round(float(lower[best] / steps[best]))
    return steps[best], Format(bits, signed=True, zero=zero)
