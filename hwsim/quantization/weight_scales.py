"""Chooses a matrix's scales: a step for each row, and under it a small scale for each block.

`column_costs` says how much a squared error matters in each column.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from hwsim.design.blocks import Blocks
from hwsim.ir.formats import Format

# From this width up, clipping has nothing left to gain.
_NARROWEST_UNCLIPPED = 8
# The searches take this many weights at a time, so that their trials stay in the processor's cache.
_WEIGHTS_PER_CHUNK = 1 << 16


def row_steps(
    matrix: Tensor, column_costs: Tensor, code_format: Format, blocks: Blocks | None
) -> Tensor:
    """For each row, a step of which the best steps of its blocks, if any, are near multiples."""
    if blocks is None:
        return _whole_row_steps(matrix, column_costs, code_format)
    if blocks.scaling == "multiplier":
        steps = [_top_steps(rows, column_costs, code_format) for rows in _chunks(matrix, blocks)]
        return _with_floor(torch.cat(steps) / blocks.scales[-1])
    wanted = torch.cat([_microscaling_steps(rows, code_format) for rows in _chunks(matrix, blocks)])
    finest = wanted.masked_fill(wanted == 0, torch.inf).amin(1).nan_to_num(posinf=0)
    return _with_floor(torch.maximum(finest, wanted.amax(1) / 2 ** blocks.scales[-1]))


def block_scales(
    matrix: Tensor, steps: Tensor, column_costs: Tensor, code_format: Format, blocks: Blocks
) -> Tensor:
    """Each block's multiplier or exponent, given the rows' steps."""
    scales, costs = [], by_block(column_costs, blocks.size)
    largest = 1 << blocks.factor_bits
    for rows in _chunks(matrix / steps[:, None], blocks):
        if blocks.scaling == "multiplier":
            trials = _trial_steps(rows, code_format).ceil_().clamp_(1, largest)
            scales.append(_least_error(rows, costs, trials, code_format))
        else:
            scales.append(
                _microscaling_steps(rows, code_format).clamp_(1, largest).log2_().round_()
            )
    return torch.cat(scales).to(torch.int8)


def _whole_row_steps(matrix: Tensor, column_costs: Tensor, code_format: Format) -> Tensor:
    steps = _with_floor(_covering_steps(matrix, code_format))
    if code_format.bits >= _NARROWEST_UNCLIPPED:
        return steps
    shares, errors = _shares(code_format), []
    for rows in (matrix / steps[:, None]).split(256):
        trials = rows / shares[:, None, None]
        misses = trials.round().clamp_(code_format.lowest, code_format.highest).sub_(trials)
        errors.append(misses.square_() @ column_costs * shares[:, None].square())
    return steps * shares[torch.cat(errors, dim=1).argmin(0)]


def _top_steps(rows: Tensor, column_costs: Tensor, code_format: Format) -> Tensor:
    """The best step for the block of each row that needs the coarsest one."""
    loudest = _covering_steps(rows, code_format).argmax(1)
    values = rows[torch.arange(len(rows)), loudest, None]
    costs = by_block(column_costs, rows.shape[-1])[loudest, None]
    return _least_error(values, costs, _trial_steps(values, code_format), code_format)[:, 0]


def _covering_steps(values: Tensor, code_format: Format) -> Tensor:
    """The finest step that clips nothing along the last axis."""
    return torch.maximum(
        values.amax(-1) / code_format.highest, values.amin(-1) / code_format.lowest
    )


def _with_floor(steps: Tensor) -> Tensor:
    """A row of zeros still needs a step, in which its bias is counted."""
    return steps.clamp(min=max(1e-3 * float(steps.mean()), 1e-20))


def _shares(code_format: Format) -> Tensor:
    """The shares of the covering step that are worth trying. Fewer bits gain from more clipping."""
    if code_format.bits >= _NARROWEST_UNCLIPPED:
        return torch.ones(1)
    return torch.linspace(1, min(0.8, 0.13 * code_format.bits), 10 - code_format.bits)


def _trial_steps(rows: Tensor, code_format: Format) -> Tensor:
    # A block's peak stands out less than a row's, so it is clipped less.
    shares = _shares(code_format).sqrt()
    return _covering_steps(rows, code_format) * shares[:, None, None]


def _least_error(rows: Tensor, costs: Tensor, steps: Tensor, code_format: Format) -> Tensor:
    """Of the `[trials, rows, blocks]` steps, the one that rounds each block best."""
    if len(steps) == 1:
        return steps[0]
    errors = []
    for step in steps.clamp(min=1e-30):
        scaled = rows / step[..., None]
        misses = scaled.round().clamp_(code_format.lowest, code_format.highest).sub_(scaled)
        errors.append(misses.square_().mul_(costs).sum(-1) * step.square())
    return steps.gather(0, torch.stack(errors).min(0, keepdim=True).indices)[0]


def _microscaling_steps(rows: Tensor, code_format: Format) -> Tensor:
    """MX's rule: a code's top magnitude bit is that of the block's peak. Zeros get a step of 0."""
    mantissa, exponent = torch.frexp(rows.abs().amax(-1))
    return torch.ldexp(mantissa.sign(), exponent - (code_format.bits - 1))


def _chunks(matrix: Tensor, blocks: Blocks) -> Iterator[Tensor]:
    for rows in matrix.split(max(_WEIGHTS_PER_CHUNK // matrix.shape[1], 1)):
        yield by_block(rows, blocks.size)


def by_block(values: Tensor, size: int) -> Tensor:
    """The last axis as `[blocks, size]`. Zeros fill a short last block, and round exactly."""
    size = min(size, values.shape[-1])
    return functional.pad(values, (0, -values.shape[-1] % size)).unflatten(-1, (-1, size))
