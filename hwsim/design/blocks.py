"""The two ways in which a block of weights can share a scale."""

from typing import Literal, NamedTuple

BlockScaling = Literal["multiplier", "exponent"]

# The block of the OCP microscaling formats, and their widest integer element.
MX_BLOCK, MX_MAX_BITS = 32, 8
# A code times its block's factor must fit this many bits.
SCALED_CODE_BITS = 16


class Blocks(NamedTuple):
    """`size` inputs share a multiplier from 1 to 16, or an exponent from 0 to 7."""

    size: int
    scaling: BlockScaling

    @property
    def scale_bits(self) -> int:
        return 4 if self.scaling == "multiplier" else 3

    @property
    def scales(self) -> range:
        return range(1, 17) if self.scaling == "multiplier" else range(8)

    @property
    def factor_bits(self) -> int:
        """The bits by which the largest scale widens a code."""
        return 4 if self.scaling == "multiplier" else 7

    def per_row(self, columns: int) -> int:
        """The last block of a row may be shorter."""
        return -(-columns // self.size)
