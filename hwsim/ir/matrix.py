"""A stored matrix: a layer's weights, or an embedding table."""

from dataclasses import dataclass

import numpy as np

from hwsim.design.blocks import SCALED_CODE_BITS, Blocks, BlockScaling
from hwsim.ir.formats import Array, Format


@dataclass(frozen=True, eq=False)
class Matrix:
    """`block_scales` is `[rows, blocks]`. Like `block` and `block_scaling`, it may be None."""

    codes: Array
    format: Format
    block_scales: Array | None = None
    block: int | None = None
    block_scaling: BlockScaling | None = None

    @property
    def blocks(self) -> Blocks | None:
        if self.block_scales is None or self.block is None or self.block_scaling is None:
            return None
        return Blocks(self.block, self.block_scaling)

    @property
    def scaled_format(self) -> Format:
        """One that holds each code times its block's factor."""
        return Format(self.format.bits + self.blocks.factor_bits) if self.blocks else self.format

    @property
    def peak(self) -> int:
        """A bound on the magnitude of `integers`."""
        return self.scaled_format.peak

    def integers(self, rows: Array | slice = slice(None)) -> Array:
        """The specification's `matrix'`, or some of its rows, as int32."""
        values = self.codes[rows].astype(np.int32) - self.format.zero
        if self.block_scales is None or self.blocks is None:
            return values
        scales = self.block_scales[rows].astype(np.int32)
        factors = scales if self.blocks.scaling == "multiplier" else 1 << scales
        # Indexing would lay the factors out by columns, which is five times as slow to multiply.
        return values * factors.take(np.arange(values.shape[1]) // self.blocks.size, axis=1)

    def problem(self) -> str | None:
        """What makes it invalid, if anything."""
        lowest, highest = _extremes(self.codes)
        if lowest < self.format.lowest or highest > self.format.highest:
            return "weights outside their format"
        if self.block_scales is None:
            return None
        rows, columns = self.codes.shape
        blocks = self.blocks
        if not blocks or blocks.size < 1:
            return "block scales but no blocks"
        if self.block_scales.shape != (rows, blocks.per_row(columns)):
            return "block scales of the wrong shape"
        if not set(_extremes(self.block_scales)) <= set(blocks.scales):
            return "block scales outside their range"
        if self.format != Format(self.format.bits) or self.scaled_format.bits > SCALED_CODE_BITS:
            return "weights of a format that cannot have block scales"
        return None


def _extremes(matrix: Array) -> tuple[int, int]:
    # A stand-in for billions of weights repeats one row, which is then all that needs reading.
    rows = matrix[:1] if matrix.strides[0] == 0 else matrix
    return int(rows.min()), int(rows.max())
