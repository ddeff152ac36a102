"""Room in the scratchpad memories. Every row of a block has the same layout, one pitch apart."""

from dataclasses import dataclass, field

from hwsim_rtl.accelerator import AcceleratorConfig
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.isa import Space


@dataclass
class Arena:
    """First fit. `peak` is the most that it has needed."""

    used: list[range] = field(default_factory=list)
    peak: int = 0

    def take(self, size: int) -> range:
        start = 0
        for block in sorted(self.used, key=lambda block: block.start):
            if block.start - start >= size:
                break
            start = block.stop
        self.used.append(range(start, start + size))
        self.peak = max(self.peak, start + size)
        return self.used[-1]


@dataclass(frozen=True)
class Buffer:
    """One row of a tensor. Each `group` of columns begins on a word of its own."""

    space: Space
    words: range
    lanes: int
    group: int

    def at(self, column: int = 0) -> int:
        """The address of a column, as an instruction gives it."""
        groups, within = divmod(column, self.group)
        word = self.words.start + groups * ceil_div(self.group, self.lanes) + within // self.lanes
        return (word << (self.lanes - 1).bit_length()) + within % self.lanes


@dataclass(frozen=True)
class Needs:
    """What one row of a block needs of the scratchpad, and an operation of the scale memory."""

    vector_words: int = 1
    operand_words: int = 1
    scale_words: int = 1

    def block_rows(self, config: AcceleratorConfig) -> int:
        """The most rows that fit at once. 0 means that the model does not fit."""
        if self.scale_words > config.scale_depth:
            return 0
        fitting = (
            config.vector_depth // self.vector_words,
            config.operand_depth // self.operand_words,
        )
        return min(*fitting, config.array.block_rows)


class Buffers:
    """The allocators of the scratchpad memories, and the pitches that an earlier pass found."""

    def __init__(self, config: AcceleratorConfig, needs: Needs) -> None:
        self._arenas = {Space.VECTORS: Arena(), Space.OPERANDS: Arena()}
        self._lanes = {Space.VECTORS: 1, Space.OPERANDS: config.array.rows}
        self.row_scales = Arena()
        self.scale_words = 1
        self.pitch = {
            Space.VECTORS: needs.vector_words,
            Space.OPERANDS: needs.operand_words << config.lane_bits,
        }

    def take(self, space: Space, columns: int, group: int | None = None) -> Buffer:
        lanes, group = self._lanes[space], group or columns
        words = self._arenas[space].take(columns // group * ceil_div(group, lanes))
        return Buffer(space, words, lanes, group)

    def free(self, *buffers: Buffer) -> None:
        for buffer in buffers:
            self._arenas[buffer.space].used.remove(buffer.words)

    @property
    def needs(self) -> Needs:
        vectors, operands = self._arenas.values()
        return Needs(vectors.peak, operands.peak, self.scale_words)
