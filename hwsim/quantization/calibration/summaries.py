"""Summarizes one tensor from its values in every batch."""

from dataclasses import replace

import torch
from torch import Tensor

from hwsim.models import network as n
from hwsim.models.matmul import matmul
from hwsim.quantization import loops
from hwsim.quantization.calibration.statistics import Summary

# These rows show whether a tensor is sparse, and whether some token gives zeros.
_FIRST_ROWS = 128
# Where no more of a tensor than this is not zero, as after ReLU, its covariance skips the zeros.
_SPARSE_SHARE = 0.15


def summarize(node: n.Node, parts: list[Tensor], blocks: int) -> Summary:
    """With a covariance for each of `blocks` equal runs of channels, or with none."""
    # The sums are taken about the first batch's mean, so that float32 loses little.
    rows, origin = sum(map(len, parts)), parts[0].mean(0)
    lowest, highest, totals, squares = loops.moments(parts, origin)
    drift = totals / rows
    mean, variance = origin + drift, (squares / rows - drift.square()).clamp(min=0)
    covariance = _covariance(parts, mean, blocks) if blocks else torch.empty(0)
    summary = Summary(torch.tensor(rows), mean, variance, lowest, highest, lambda: covariance)
    if isinstance(node, n.Context):
        return replace(summary, sample=parts[0][:_FIRST_ROWS].bfloat16())
    return summary


def _covariance(parts: list[Tensor], mean: Tensor, blocks: int) -> Tensor:
    first = parts[0][:_FIRST_ROWS]
    if blocks == 1 and first.count_nonzero() <= _SPARSE_SHARE * first.numel():
        return loops.sparse_covariance(parts)[None]
    centred = torch.empty(sum(map(len, parts)), len(mean))
    for x, rows in zip(parts, centred.split(list(map(len, parts))), strict=True):
        torch.sub(x, mean, out=rows)
    products = [matmul(x.T, x) for x in centred.chunk(blocks, dim=1)]
    return torch.stack(products).div_(len(centred))
