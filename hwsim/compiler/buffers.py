"""Room in the scratchpad. A buffer holds a tensor's rows for one block, one after another."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from hwsim.compiler.assembler import ROW_SCALES, Place, Value, plus
from hwsim_rtl.accelerator.config import BANKS, AcceleratorConfig
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.isa import Space

# While a program is only being measured, the vectors and the operands have this many words.
_PLENTY = 1 << 24


class Buffer(NamedTuple):
    """A word holds `lanes` elements, and has `word_pitch` addresses. A row begins on a word.

    A buffer may hold only a piece of a tensor, from `first_column` on.
    """

    space: Space
    words: range
    row_words: int
    lanes: int
    word_pitch: int
    first_column: int = 0

    @property
    def pitch(self) -> int:
        """From one row to the next, as an instruction gives it."""
        return self.row_words * self.word_pitch

    def address(self, column: int) -> int:
        word, lane = divmod(column - self.first_column, self.lanes)
        return (self.words.start + word) * self.word_pitch + lane

    def at(self, column: int = 0, offset: Value = 0) -> Place:
        """A column of the first row, or of the row that is `offset` addresses on."""
        return Place(plus(offset, self.address(column)), self.space, self.words)

    def from_column(self, column: int) -> "Buffer":
        return self._replace(first_column=column)


@dataclass
class _FirstFit:
    # In the order of their addresses.
    used: list[range] = field(default_factory=list)

    @property
    def extent(self) -> int:
        return self.used[-1].stop if self.used else 0

    def take(self, size: int) -> range:
        start = before = 0
        for block in self.used:
            if block.start - start >= size:
                break
            start, before = block.stop, before + 1
        self.used.insert(before, range(start, start + size))
        return self.used[before]


@dataclass
class Needs:
    """What a program needs of each memory at some time: words for each row, and words besides."""

    demands: set[tuple[Space, int, int]] = field(default_factory=set)
    row_scale_slots: int = 0

    def fitting_rows(self, config: AcceleratorConfig) -> int:
        """The most rows that fit at once. 0 means that the program does not fit."""
        two_blocks = not config.token_range or 2 * self.row_scale_slots <= config.row_scale_slots
        rows = config.block_rows * (2 if two_blocks else 1)
        for space, per_row, besides in self.demands:
            spare = capacities(config)[space] - besides
            if spare < per_row:
                return 0
            if per_row:
                rows = min(rows, spare // per_row)
        return rows


def capacities(config: AcceleratorConfig) -> dict[Space, int]:
    """The words of each memory."""
    return {
        Space.VECTORS: BANKS * config.vector_depth,
        Space.OPERANDS: BANKS * config.operand_depth,
        Space.REQUANT_PARAMS: config.requant_params_depth,
        Space.VECTOR_PARAMS: config.vector_params_depth,
    }


class Buffers:
    """Fills the vectors and the operands from both ends, so that the two ends use different banks.

    Without `rows`, it only finds out the `needs`, from which the rows of a block then follow.
    """

    def __init__(self, config: AcceleratorConfig, rows: int | None = None) -> None:
        self._config, self.measuring, self.rows = config, rows is None, rows or 1
        # Each end counts in words of one row.
        self._ends: dict[tuple[Space, bool], _FirstFit] = defaultdict(_FirstFit)
        self._taken: dict[Buffer, tuple[_FirstFit, range]] = {}
        self._row_scales = _FirstFit()
        self.needs = Needs()
        self._capacity = capacities(config)
        if self.measuring:
            self._capacity |= {Space.VECTORS: _PLENTY, Space.OPERANDS: _PLENTY}

    def row_words(self, space: Space, columns: int) -> int:
        c = self._config
        return ceil_div(columns, c.array.rows if space is Space.OPERANDS else c.lanes)

    def lay_out(self, space: Space, start: int, rows: int, columns: int) -> Buffer:
        """A buffer from the word `start` on, in `room` that the caller knows to be free."""
        c, row_words = self._config, self.row_words(space, columns)
        lanes = (c.array.rows, c.operand_pitch) if space is Space.OPERANDS else (c.lanes, c.lanes)
        return Buffer(space, range(start, start + rows * row_words), row_words, *lanes)

    def take(self, space: Space, columns: int, from_top: bool = False) -> Buffer:
        end = self._ends[space, from_top]
        block = end.take(self.row_words(space, columns))
        self.room(space)
        start = (
            self._capacity[space] - block.stop * self.rows if from_top else block.start * self.rows
        )
        buffer = self.lay_out(space, start, self.rows, columns)
        self._taken[buffer] = end, block
        return buffer

    def free(self, *buffers: Buffer) -> None:
        for buffer in buffers:
            end, block = self._taken.pop(buffer)
            end.used.remove(block)

    def room(self, space: Space, words_per_row: int = 0, words: int = 0) -> range:
        """The words between the two ends, until the next `take`: at least as many as asked for."""
        bottom, top = self._ends[space, False].extent, self._ends[space, True].extent
        self.needs.demands.add((space, bottom + top + words_per_row, words))
        return range(bottom * self.rows, max(self._capacity[space] - top * self.rows, words))

    def take_row_scales(self, rows: int = 1) -> Place:
        slot = self._row_scales.take(ceil_div(rows, self._config.block_rows))
        self.needs.row_scale_slots = max(self.needs.row_scale_slots, slot.stop)
        return Place(slot.start * self._config.block_rows, ROW_SCALES, slot)

    def free_row_scales(self, *places: Place) -> None:
        for place in places:
            self._row_scales.used.remove(place.words)

    def share_a_bank(self, first: Buffer, second: Buffer) -> bool:
        """Whether two buffers of one memory do."""
        depth = self._capacity[first.space] // BANKS
        lower, upper = sorted((first.words, second.words), key=lambda words: words.start)
        return lower[-1] // depth >= upper[0] // depth
