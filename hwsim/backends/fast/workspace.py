"""One thread's memory, and its calls into the kernels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hwsim.backends.fast.binding import aligned, ffi, lib, padded, pointer
from hwsim.backends.fast.program import Cache, Program, Rows
from hwsim.ir import graph as g
from hwsim.ir.graph import Array


class Row(NamedTuple):
    """`Row` of kernels.h. Each start is an index into `Workspace.cell_lists`."""

    token: int
    position: int
    own_start: int
    own_length: int
    source_start: int
    source_length: int


class Capacity(NamedTuple):
    """The most that a workspace holds."""

    rows: int
    keys: int
    source_cells: int
    target_cells: int
    listed_cells: int


class Workspace:
    """All that the kernels write, allocated once. Pages that are never used cost nothing."""

    def __init__(self, program: Program, kernels: Any, capacity: Capacity) -> None:
        self._program, self._kernels = program, kernels
        self._arrays = [_allocate(buffer, capacity) for buffer in program.buffers]
        self._scales = [
            aligned((capacity.rows, b.channels if b.by_key else 1, 2), np.int32)
            if isinstance(b, Rows)
            else aligned((0,), np.int32)
            for b in program.buffers
        ]
        pairs = zip(self._arrays, self._scales, strict=True)
        self._buffers = ffi.new(
            "Buffer[]", [(pointer(a), ffi.cast("RowScale *", pointer(s))) for a, s in pairs]
        )
        self._rows = aligned((capacity.rows, len(Row._fields)), np.int32)
        # The encoder keeps its own keys in the cell with the row's number: that list comes last.
        self._batch_cells = capacity.listed_cells
        self.cell_lists = aligned((capacity.listed_cells + capacity.rows,), np.int32)
        self.cell_lists[self._batch_cells :] = np.arange(capacity.rows)

        widest = max(array.shape[1] for array in self._arrays)
        self._wide = aligned((widest,), np.int64)
        linears = (op for op in program.graph.ops.values() if isinstance(op, g.Linear))
        inputs = max((padded(op.weight.shape[1]) for op in linears), default=0)
        two_limbs = 2 * lib.BLOCK_ROWS * (2 * inputs + lib.LINE_BYTES)
        self._packed = aligned((max(two_limbs, 4 * widest),), np.int8)
        self._terms = aligned((lib.BLOCK_ROWS * inputs, 2), np.int32)
        self._batch = ffi.new("Batch *")
        self._batch.rows = ffi.cast("Row *", pointer(self._rows))
        self._batch.cell_lists = pointer(self.cell_lists)
        self._batch.terms = ffi.cast("Term *", pointer(self._terms))
        self._batch.buffers = self._buffers
        self._batch.wide, self._batch.packed = pointer(self._wide), pointer(self._packed)

    def encode(self, sources: Sequence[tuple[Sequence[int], int]]) -> None:
        """Each source comes with the start of the list of cells that are to hold it."""
        rows: list[Row] = []
        for tokens, source_start in sources:
            spans = (self._batch_cells + len(rows), len(tokens), source_start, len(tokens))
            rows += [Row(token, position, *spans) for position, token in enumerate(tokens)]
        self._run(g.ENCODE, rows)

    def decode_step(self, rows: Sequence[Row]) -> Array:
        """The logits, which the next call overwrites."""
        self._run(g.DECODE_STEP, rows)
        vocabulary = self._program.graph.channels[g.LOGITS]
        return self._arrays[self._program.logits][: len(rows), :vocabulary]

    def _run(self, entry_point: str, rows: Sequence[Row]) -> None:
        self._rows[: len(rows)] = rows
        self._batch.row_count = len(rows)
        self._batch.key_stride = padded(max(max(r.own_length, r.source_length) for r in rows))
        self._kernels.run(self._program.entry_points[entry_point], self._batch)


def _allocate(buffer: Rows | Cache, capacity: Capacity) -> Array:
    if isinstance(buffer, Cache):
        cells = {
            "batch": capacity.rows,
            "source": capacity.source_cells,
            "target": capacity.target_cells,
        }
        return aligned((cells[buffer.cells], buffer.heads * padded(buffer.width)), buffer.dtype)
    width = buffer.channels * padded(capacity.keys) if buffer.by_key else padded(buffer.channels)
    return aligned((capacity.rows, width), np.int32)
