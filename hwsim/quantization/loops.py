"""The quantizer's compiled loops, on tensors. Each makes one pass, and lets other threads run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hwsim.ir.formats import Format
from hwsim.quantization._native import ffi, lib
from hwsim.quantization.plan import WeightCodes

_C_TYPES = {
    torch.float32: "float[]",
    torch.float64: "double[]",
    torch.int16: "int16_t[]",
    torch.int64: "int64_t[]",
}


class Moments(NamedTuple):
    """Each column's extremes, and its sums of `x - origin` and of the square of that."""

    lowest: Tensor
    highest: Tensor
    totals: Tensor
    squares: Tensor


def moments(parts: Sequence[Tensor], origin: Tensor) -> Moments:
    """Those of all the rows of `parts`."""
    columns = parts[0].shape[1]
    lowest, highest = torch.full((columns,), torch.inf), torch.full((columns,), -torch.inf)
    sums = torch.zeros(len(parts), 2, columns)
    for x, (totals, squares) in zip(parts, sums, strict=True):
        given = _input(x, len(x), columns), len(x), columns, _input(origin, columns)
        lib.add_moments(*given, *map(_output, (lowest, highest, totals, squares)))
    return Moments(lowest, highest, *sums.sum(0))


def sparse_covariance(parts: Sequence[Tensor]) -> Tensor:
    """The columns' covariance. Its time goes with the square of the share that is not zero."""
    columns, lengths = parts[0].shape[1], list(map(len, parts))
    pointers, covariance = (
        [_input(x, len(x), columns) for x in parts],
        torch.empty(columns, columns),
    )
    if not lib.sparse_covariance(pointers, lengths, len(parts), columns, _output(covariance)):
        raise MemoryError
    return covariance


def histogram(
    x: Tensor, row_costs: Tensor, column_costs: Tensor, width: float, bins_a_side: int
) -> Tensor:
    """The sum of row cost times column cost in each bin, of which the middle one is 0."""
    rows, columns = x.shape
    mass = torch.zeros(2 * bins_a_side + 1, dtype=torch.float64)
    costs = _input(row_costs, rows), _input(column_costs, columns)
    lib.add_to_histogram(_input(x), rows, columns, *costs, width, bins_a_side, _output(mass))
    return mass


def range_errors(
    values: Tensor, mass: Tensor, lower: Tensor, upper: Tensor, steps: Tensor
) -> Tensor:
    """The squared error of each trial on a histogram.

    Rounding costs `step^2 / 12`, or less for a value near 0, and clipping costs its square.
    """
    count, trials = len(values), len(steps)
    errors, ranges = torch.empty(trials), (_input(each, trials) for each in (lower, upper, steps))
    lib.range_errors(_input(values), _input(mass, count), count, *ranges, trials, _output(errors))
    return errors


def least_error_steps(values: Tensor, costs: Tensor, steps: Tensor, code_format: Format) -> Tensor:
    """Of the `[trials, ...]` steps, the one that rounds each run along the last axis best.

    `costs` weighs the squared errors. It is shaped as `values`, or as their last axes.
    """
    best, length = torch.empty(values.shape[:-1]), values.shape[-1]
    lib.least_error_steps(
        *(_input(values), best.numel(), length),
        *(_input(costs, *values.shape[-costs.dim() :]), costs.numel() // length),
        *(_input(steps, len(steps), *best.shape), len(steps)),
        *(code_format.lowest, code_format.highest, _output(best)),
    )
    return best


def cholesky(square: Tensor, added: Tensor, order: Tensor) -> Tensor:
    """The factor L of `(square + added.diag())[order][:, order]`, mirrored above the diagonal.

    `order` is a permutation. This takes half the time of PyTorch's, and makes no copies.
    """
    size = len(order)
    root, matrix = torch.empty(size, size), (_input(square, size, size), _input(added, size))
    if not lib.cholesky(*matrix, _input(order), size, _output(root)):
        raise MemoryError
    if not (root.diagonal() > 0).all():
        raise ArithmeticError("a damped covariance is not positive definite")
    return root


def round_with_feedback(matrix: Tensor, grid: WeightCodes, order: Tensor, root: Tensor) -> Tensor:
    """Signed codes, for the columns `order` from last to first.

    Column `order[j]` takes `root[j, i] / root[j, j]` of the error of each column `order[i]`, i > j.
    """
    rows, columns = matrix.shape
    block = grid.blocks.size if grid.blocks else columns
    blocks = grid.blocks.per_row(columns) if grid.blocks else 1
    layout = {
        "rows": rows,
        "columns": columns,
        "block": block,
        "input_steps": _input(grid.input_step, columns),
        "steps": _input(grid.step, rows),
        "factors": _input(grid.block_factors(), rows, blocks),
        "lowest": grid.format.lowest,
        "highest": grid.format.highest,
    }
    codes = torch.empty(rows, columns, dtype=torch.int16)
    feedback = _input(order, columns), _input(root, columns, columns)
    if not lib.round_with_feedback(
        _input(matrix), ffi.new("Grid *", layout), *feedback, _output(codes)
    ):
        raise MemoryError
    return codes


def _input(tensor: Tensor, *shape: int) -> Any:
    """A pointer to its values. Broadcasting to `shape` makes sure that there are enough."""
    if shape and tensor.shape != shape:
        tensor = tensor.expand(shape)
    return _output(tensor.detach().contiguous())


def _output(tensor: Tensor) -> Any:
    return ffi.from_buffer(_C_TYPES[tensor.dtype], tensor.numpy())
