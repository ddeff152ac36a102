"""What the quantizer has decided, still in real numbers. Lowering turns it into integers."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hwsim.design.blocks import Blocks
from hwsim.ir.formats import Format
from hwsim.models.network import Network

ALL_ROWS = slice(None)
_WEIGHTS_PER_CHUNK = 1 << 17


def row_chunks(matrix: Tensor) -> list[slice]:
    """Runs of rows that stay in the processor's cache from one pass to the next."""
    size = max(_WEIGHTS_PER_CHUNK // matrix.shape[1], 1)
    return [slice(start, start + size) for start in range(0, len(matrix), size)]


@dataclass(frozen=True, eq=False)
class Encoding:
    """A code stands for `step * (code - zero) + offset`, by channel or with one value for all.

    Channel equalization is nothing but a step for each channel, and centring an offset: the
    producer's requantizer applies them, and the readers' weights and biases undo them.
    """

    format: Format
    step: Tensor
    offset: Tensor
    # With a range for each token: the share of a row's peak that its codes cover.
    coverage: float = 1.0
    # The most times `step` that a token's own step can be.
    most_steps: int = 1


@dataclass(frozen=True, eq=False)
class WeightCodes:
    """A matrix whose real entries are `step[row] * integers()[row, column] / input_step[column]`.

    So `step` is what one unit of the accumulator is worth.
    """

    codes: Tensor
    format: Format
    step: Tensor
    input_step: Tensor
    blocks: Blocks | None = None
    # `[rows, blocks in a row]`, as the checkpoint holds them: multipliers, or exponents.
    block_scales: Tensor | None = None

    def block_factors(self, rows: Tensor | slice = ALL_ROWS) -> Tensor:
        """What the codes of each block are multiplied by, or without blocks a lone 1."""
        if self.blocks is None or self.block_scales is None:
            return torch.ones(1)
        scales = self.block_scales[rows].float()
        return scales if self.blocks.scaling == "multiplier" else scales.exp2()

    def factors(self, rows: Tensor | slice = ALL_ROWS) -> Tensor:
        """`block_factors`, repeated for each code."""
        by_block, columns = self.block_factors(rows), self.codes.shape[1]
        if self.blocks is None:
            return by_block
        return by_block.repeat_interleave(self.blocks.size, -1)[..., :columns]

    def integers(self, rows: Tensor | slice = ALL_ROWS) -> Tensor:
        """The specification's `matrix'`, in float32, which holds it exactly."""
        integers = self.codes[rows].to(torch.float32, copy=True)
        if self.format.zero:
            integers -= self.format.zero
        return integers.mul_(self.factors(rows)) if self.blocks else integers

    def real(self, rows: Tensor | slice = ALL_ROWS) -> Tensor:
        steps = self.step.expand(len(self.codes))[rows, None]
        return self.integers(rows).mul_(steps).div_(self.input_step)

    def unrounded(self, matrix: Tensor, rows: slice = ALL_ROWS) -> Tensor:
        """The codes, less the zero point, that would give `matrix` if they could be any number."""
        steps = self.step.expand(len(matrix))[rows, None]
        integers = (matrix[rows] * self.input_step).div_(steps)
        return integers.div_(self.factors(rows)) if self.blocks else integers


@dataclass(frozen=True, eq=False)
class Plan:
    """A linear layer computes `weights.real() @ (x - x's offset) + bias`.

    A tied table is one `WeightCodes` object under several names.
    """

    network: Network
    encodings: dict[str, Encoding]
    weights: dict[str, WeightCodes]
    biases: dict[str, Tensor]
    # Each result's standard deviation by channel: the natural unit for a change to its bias.
    spreads: dict[str, Tensor]
    # A token whose embedding is next to zero. A norm would magnify any error of centring in it.
    zero_token: int | None = None
