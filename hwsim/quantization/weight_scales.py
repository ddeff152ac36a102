"""Chooses a matrix's scales: a step for each row, and under it a small scale for each block.

Each weight is first multiplied by its input's step. `column_costs` says how much a squared error in
that product matters in each column.
"""

import torch
from torch import Tensor
from torch.nn import functional

from hwsim.design.blocks import Blocks
from hwsim.ir.formats import Format
from hwsim.quantization import loops
from hwsim.quantization.plan import WeightCodes, row_chunks

# From this width up, clipping has nothing left to gain.
_NARROWEST_UNCLIPPED = 8


def row_steps(
    matrix: Tensor,
    input_step: Tensor,
    column_costs: Tensor,
    code_format: Format,
    blocks: Blocks | None,
) -> Tensor:
    """For each row, a step of which the best steps of its blocks, if any, are near multiples."""
    chunks = (matrix[rows] * input_step for rows in row_chunks(matrix))
    if blocks is None:
        steps = [_whole_row_steps(rows, column_costs, code_format) for rows in chunks]
        return _with_floor(torch.cat(steps))
    in_blocks = (by_block(rows, blocks.size) for rows in chunks)
    if blocks.scaling == "multiplier":
        costs = by_block(column_costs, blocks.size)
        steps = [_top_steps(rows, costs, code_format) for rows in in_blocks]
        return _with_floor(torch.cat(steps) / blocks.scales[-1])
    wanted = torch.cat([_microscaling_steps(rows, code_format) for rows in in_blocks])
    finest = wanted.masked_fill(wanted == 0, torch.inf).amin(1).nan_to_num(posinf=0)
    return _with_floor(torch.maximum(finest, wanted.amax(1) / 2 ** blocks.scales[-1]))


def block_scales(matrix: Tensor, grid: WeightCodes, column_costs: Tensor, blocks: Blocks) -> Tensor:
    """Each block's multiplier or exponent, given a `grid` that has only the rows' steps."""
    scales, costs = [], by_block(column_costs, blocks.size)
    largest = 1 << blocks.factor_bits
    for chunk in row_chunks(matrix):
        rows = by_block(grid.unrounded(matrix, chunk), blocks.size)
        if blocks.scaling == "multiplier":
            trials = _trial_steps(rows, grid.format).ceil_().clamp_(1, largest)
            chosen = _least_error(rows, costs, trials, grid.format)
        else:
            chosen = _microscaling_steps(rows, grid.format).clamp_(1, largest).log2_().round_()
        scales.append(chosen.to(torch.int8))
    return torch.cat(scales)


def _whole_row_steps(rows: Tensor, column_costs: Tensor, code_format: Format) -> Tensor:
    trials = _covering_steps(rows, code_format) * _shares(code_format)[:, None]
    return _least_error(rows, column_costs, trials, code_format)


def _top_steps(rows: Tensor, block_costs: Tensor, code_format: Format) -> Tensor:
    """The best step for the block of each row that needs the coarsest one."""
    loudest = _covering_steps(rows, code_format).argmax(1)
    values = rows[torch.arange(len(rows)), loudest, None]
    costs = block_costs[loudest, None]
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
    return steps[0] if len(steps) == 1 else loops.least_error_steps(rows, costs, steps, code_format)


def _microscaling_steps(rows: Tensor, code_format: Format) -> Tensor:
    """MX's rule: a code's top magnitude bit is that of the block's peak. Zeros get a step of 0."""
    mantissa, exponent = torch.frexp(rows.abs().amax(-1))
    return torch.ldexp(mantissa.sign(), exponent - (code_format.bits - 1))


def by_block(values: Tensor, size: int) -> Tensor:
    """The last axis as `[blocks, size]`. Zeros fill a short last block, and round exactly."""
    size = min(size, values.shape[-1])
    if missing := -values.shape[-1] % size:
        values = functional.pad(values, (0, missing))
    return values.unflatten(-1, (-1, size))
