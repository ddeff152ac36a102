"""Each compiled loop against plain PyTorch, at sizes that fill no vector and no tile."""

from dataclasses import replace

import pytest
import torch

from hwsim.design.blocks import Blocks
from hwsim.ir.formats import Format
from hwsim.quantization import loops
from hwsim.quantization.gptq import error_feedback, round_with_compensation
from hwsim.quantization.plan import WeightCodes

SHAPES = [(1, 1), (3, 5), (16, 6), (37, 71)]


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("shape", SHAPES)
def test_moments_cover_every_part(shape):
    x, origin = normal(*shape), normal(shape[1], seed=1)
    wanted = x.amin(0), x.amax(0), (x - origin).sum(0), (x - origin).square().sum(0)
    torch.testing.assert_close(tuple(loops.moments(x.split(7), origin)), wanted)


@pytest.mark.parametrize("shape", SHAPES)
def test_skipping_zeros_gives_the_covariance(shape):
    x = (normal(*shape) - 0.5).relu()
    x[0] = 0
    x[:, -1] = 1000.1  # Float32 sums would give this channel a variance.
    centred = x.double() - x.double().mean(0)
    wanted = (centred.T @ centred / len(x)).float()
    torch.testing.assert_close(loops.sparse_covariance(x.split(7)), wanted, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_histogram_weighs_by_row_and_column_and_keeps_any_value_in_its_bins(shape):
    x, by_row, by_column = normal(*shape), normal(shape[0]).abs(), normal(shape[1], seed=1).abs()
    x[0, 0] = torch.nan
    bins = (x.nan_to_num(-99) / 0.25).round().clamp(-4, 4).long() + 4
    wanted = torch.bincount(bins.flatten(), by_row.outer(by_column).flatten().double(), 9)
    torch.testing.assert_close(loops.histogram(x, by_row, by_column, 0.25, 4), wanted)


def test_a_range_costs_its_rounding_and_its_clipping():
    values, mass = torch.tensor([-3, 0.1, 1, 5]), torch.tensor([1.0, 2, 3, 4])
    lower, upper, steps = torch.tensor([[-2.0, -9], [2, 9], [6, 0]])
    wanted = torch.tensor([(1 + 3) + 2 * 0.01 + 3 * 1 + 4 * (9 + 3), 0])
    torch.testing.assert_close(loops.range_errors(values, mass, lower, upper, steps), wanted)


@pytest.mark.parametrize("trials", [2, 8, 11])
@pytest.mark.parametrize("cost_shape", [(13,), (3, 13), (9, 3, 13)])
def test_the_step_of_least_error_is_chosen(trials, cost_shape):
    values, costs = normal(9, 3, 13), normal(*cost_shape, seed=1).abs()
    steps = normal(trials, 9, 3, seed=2).abs() + 0.1
    rounded = (values / steps[..., None]).round().clamp(-4, 3) * steps[..., None]
    best = ((rounded - values).square() * costs).sum(-1).argmin(0, keepdim=True)
    chosen = loops.least_error_steps(values, costs, steps, Format(3))
    assert torch.equal(chosen, steps.gather(0, best)[0])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("block", [None, 4])
def test_compensation_follows_the_inverse_of_the_covariance(shape, block):
    """GPTQ as its paper first states it: one column at a time, with no Cholesky factor."""
    (rows, columns), matrix = shape, 2 * normal(*shape)
    steps, input_step = normal(rows, seed=1).abs() + 0.3, normal(columns, seed=2).abs() + 0.5
    grid = WeightCodes(matrix, Format(4), steps, input_step)
    if block:
        blocks = Blocks(block, "multiplier")
        scales = normal(rows, blocks.per_row(columns), seed=3).abs().ceil().to(torch.int8)
        grid = replace(grid, blocks=blocks, block_scales=scales)
    x = normal(200, columns, seed=4) @ normal(columns, columns, seed=5)
    covariance = x.T @ x / len(x)

    hessian = ((covariance + 0.5 * torch.eye(columns)) / input_step / input_step[:, None]).double()
    variances = hessian.diagonal().clone()
    inverse = (hessian + (0.1 * (variances + variances.mean()) / 2).diag()).inverse()
    targets, factors = (matrix * input_step / steps[:, None]).double(), grid.factors().expand(shape)
    wanted = torch.zeros(shape, dtype=torch.int16)
    for j in variances.argsort(descending=True):
        wanted[:, j] = (targets[:, j] / factors[:, j]).round().clamp(-8, 7)
        targets -= (targets[:, j] - wanted[:, j] * factors[:, j]).outer(inverse[j] / inverse[j, j])
        inverse -= inverse[:, j].outer(inverse[j] / inverse[j, j])

    feedback = error_feedback(covariance, torch.tensor([0.5]), input_step, 0.1)
    assert torch.equal(round_with_compensation(matrix, grid, feedback), wanted)


@pytest.mark.parametrize("size", [1, 5, 16, 17, 71])
def test_the_cholesky_factor_is_pytorchs(size):
    x, added = normal(9, size), normal(size, seed=1).abs() + 0.5
    square, order = x.T @ x, normal(size, seed=2).argsort()
    lower = torch.linalg.cholesky((square + added.diag())[order][:, order])
    root = loops.cholesky(square, added, order)
    torch.testing.assert_close(root, lower + lower.T.triu(1), atol=1e-4, rtol=1e-4)
    with pytest.raises(ArithmeticError, match="not positive definite"):
        loops.cholesky(-square, torch.zeros(1), order)


def test_a_tensor_of_the_wrong_size_or_type_is_never_read():
    with pytest.raises(RuntimeError, match="size"):
        loops.moments([normal(2, 5)], normal(4))
    with pytest.raises(TypeError, match="float"):
        loops.moments([normal(2, 5).double()], normal(5))
