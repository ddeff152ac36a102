"""One thread's memory, and its calls into the kernels."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hwsim.backends.fast.binding import ffi, lib, padded, pointer
from hwsim.backends.fast.memory import aligned, new
from hwsim.backends.fast.program import Cache, Program, Rows
from hwsim.ir import graph as g
from hwsim.ir.graph import Array


class Row(NamedTuple):
    """`Row` of kernels.h. Each start is an index into `Workspace.cell_lists`."""

    token: int
    position: int
    segment: int
    own_start: int
    own_length: int
    source_start: int
    source_length: int


def decoder_row(token: int, position: int, own_start: int, source: tuple[int, int]) -> Row:
    """It sees the cells up to its own. `source` is the start and the length of the source's."""
    return Row(token, position, 0, own_start, position + 1, *source)


class Capacity(NamedTuple):
    """The most that a workspace holds."""

    rows: int
    keys: int
    source_cells: int
    target_cells: int
    listed_cells: int


class Workspace:
    """All that the kernels write, allocated once. Pages that are never used cost nothing."""

    def __init__(
        self,
        program: Program,
        kernels: Any,
        capacity: Capacity,
        caches_of: "Workspace | None" = None,
    ) -> None:
        """Threads that work on one sequence use the caches of one workspace."""
        self._program, self._kernels = program, kernels
        self._arrays: list[Array] = [
            caches_of._arrays[n] if caches_of and isinstance(b, Cache) else _allocate(b, capacity)
            for n, b in enumerate(program.buffers)
        ]
        self._steps = aligned((len(self._arrays), capacity.rows), np.int32)
        pairs = zip(self._arrays, self._steps, strict=True)
        self._buffers = new("Buffer[]", [(pointer(a), pointer(s)) for a, s in pairs])
        self._rows = aligned((capacity.rows, len(Row._fields)), np.int32)
        # The encoder keeps its own keys in the cell with the row's number: that list comes last.
        self._batch_cells = capacity.listed_cells
        self.cell_lists = aligned((capacity.listed_cells + capacity.rows,), np.int32)
        self.cell_lists[self._batch_cells :] = np.arange(capacity.rows)

        self._scratch = _scratch(program, padded(capacity.keys))
        self._batch = new("Batch *")
        self._batch.buffers = self._buffers
        arrays = self._scratch | {"rows": self._rows, "cell_lists": self.cell_lists}
        for name, array in arrays.items():
            setattr(self._batch, name, ffi.cast("void *", pointer(array)))
        terms = (lib.BLOCK_ROWS * program.most_inputs,)
        self._terms = aligned(terms, np.uint32), aligned(terms, np.int16)
        self._batch.terms = tuple(map(pointer, self._terms))

    def encode(self, sources: Sequence[tuple[Sequence[int], int]]) -> None:
        """Each source comes with the start of the list of cells that are to hold it."""
        self._run(self._program.stages[g.ENCODE], self._encoder_rows(sources))

    def classify(self, sequences: Sequence[Sequence[int]]) -> Array:
        """The logits, which the next call overwrites."""
        rows = self._encoder_rows([(tokens, 0) for tokens in sequences])
        self._run(self._program.stages[g.ENCODE], rows)
        self._run(self._program.stages[g.CLASSIFY], [row for row in rows if row.position == 0])
        return self._logits(len(sequences))

    def prefill(self, rows: Sequence[Row]) -> None:
        """Put the rows' keys and values in the caches, and compute no logits."""
        self._run(self._program.stages[g.DECODE_STEP][:-1], rows)

    def decode_step(self, rows: Sequence[Row]) -> Array:
        """The logits, which the next call overwrites."""
        self._run(self._program.stages[g.DECODE_STEP], rows)
        return self._logits(len(rows))

    def decode_in_stages(self, rows: Sequence[Row], logits: Array) -> Iterator[None]:
        """Pause after each stage. The result goes to `logits`, whose rows are padded."""
        buffer = self._buffers[self._program.logits]
        own, buffer.data = buffer.data, pointer(logits)
        self._load(rows)
        try:
            for stage in self._program.stages[g.DECODE_STEP]:
                yield self._kernels.run(stage, self._batch)
        finally:
            buffer.data = own

    def _encoder_rows(self, sources: Sequence[tuple[Sequence[int], int]]) -> list[Row]:
        rows: list[Row] = []
        separator = self._program.separator
        for tokens, source_start in sources:
            spans = (self._batch_cells + len(rows), len(tokens), source_start, len(tokens))
            segments = [0] * len(tokens) if separator is None else g.segments(tokens, separator)
            rows += [Row(token, n, segments[n], *spans) for n, token in enumerate(tokens)]
        return rows

    def _logits(self, rows: int) -> Array:
        return self._arrays[self._program.logits][:rows, : self._program.graph.channels[g.LOGITS]]

    def _load(self, rows: Sequence[Row]) -> None:
        self._rows[: len(rows)] = rows
        self._batch.row_count = len(rows)
        self._batch.key_stride = padded(max(max(r.own_length, r.source_length) for r in rows))

    def _run(self, stages: Sequence[Any], rows: Sequence[Row]) -> None:
        self._load(rows)
        for stage in stages:
            self._kernels.run(stage, self._batch)


def _allocate(buffer: Rows | Cache, capacity: Capacity) -> Array:
    if isinstance(buffer, Rows):
        return aligned((capacity.rows, padded(buffer.channels)), np.int32)
    cells = {
        "batch": capacity.rows,
        "source": capacity.source_cells,
        "target": capacity.target_cells,
    }
    return aligned((cells[buffer.cells], buffer.heads * padded(buffer.width)), buffer.dtype)


def _scratch(program: Program, keys: int) -> dict[str, Array]:
    """The scratch arrays of `Batch`, by name."""
    products = program.graph.products
    heads = max((op.heads for op in products if isinstance(op, g.HeadProduct)), default=0)
    inputs = program.most_inputs
    width = max((padded(b.width) for b in program.buffers if isinstance(b, Cache)), default=0)
    channels = max(b.channels for b in program.buffers if isinstance(b, Rows))
    row = max(channels, heads * width, heads * (keys + 1))

    def packed_bytes(rows: int, length: int) -> int:
        return int(rows * (lib.MAX_LIMBS * 2 * length + lib.LINE_BYTES))

    packed = packed_bytes(lib.BLOCK_ROWS, inputs), packed_bytes(lib.TILE_ROWS, max(keys, width))
    return {
        "totals": aligned((row,), np.int64),
        "words": aligned((max(row, (lib.TILE_ROWS + 1) * max(keys, width)),), np.int32),
        "packed": aligned((max(*packed, 4 * heads * width),), np.int8),
        "panels": aligned((lib.LINE_BYTES + 2 * 2 * keys * width,), np.int8),
    }
