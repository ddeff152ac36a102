"""What every operation's lowering needs: the assembler, the constants and the buffers."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from hwsim.compiler import packing
from hwsim.compiler.assembler import ENTRIES, SIZE, Assembler, Fields, Place, Value
from hwsim.compiler.buffers import Buffer, Buffers, capacities
from hwsim.compiler.caches import Cache
from hwsim.compiler.memory_map import Kind, MemoryMap, Region
from hwsim.compiler.packing import Field, RequantParams
from hwsim.compiler.pairs import Pair
from hwsim.compiler.schedule import Schedule
from hwsim.compiler.segments import Rows, Segment, segments, segments_between
from hwsim.ir import graph as g
from hwsim.ir.formats import Format
from hwsim.ir.matrix import Matrix
from hwsim_rtl.accelerator import AcceleratorConfig
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.isa import ENTRY_BYTES, Space

# Which constants get a place in the weight SRAM first.
_CONSTANT_KINDS = {
    Rows.HYPOTHESES: Kind.DECODER_CONSTANT,
    Rows.SEQUENCES: Kind.DECODER_CONSTANT,
    Rows.SOURCE: Kind.ENCODER_CONSTANT,
    Rows.SOURCES: Kind.ENCODER_CONSTANT,
    Rows.PROMPT: Kind.SELDOM_READ,
    Rows.KEPT: Kind.SELDOM_READ,
}


@dataclass
class Emitter:
    """One pass, whose rows are `kind`, and at most `most_rows`.

    If it is to be `reordered`, parameters take turns in their memory, so that they can load early.
    """

    graph: g.Graph
    config: AcceleratorConfig
    banned: Sequence[int]
    memory: MemoryMap
    caches: dict[str, Cache]
    schedule: Schedule
    kind: Rows
    most_rows: int
    reordered: bool
    buffers: Buffers
    a: Assembler
    # The tensors and the row scales that are in the scratchpad, and the units' tables.
    held: dict[str, Buffer] = field(default_factory=dict)
    row_scales: dict[str, Place] = field(default_factory=dict)
    tables: dict[Space, int] = field(default_factory=dict)
    # The cosines and sines of the block's positions, by their table.
    angles: dict[int, Buffer] = field(default_factory=dict)
    # The word after the latest parameters in each of their memories.
    params_end: dict[Space, int] = field(default_factory=dict)

    @cached_property
    def pair(self) -> Pair | None:
        """The two blocks that the buffers hold, if they hold more than one."""
        rows = self.config.block_rows
        return Pair(self.a, rows) if self.buffers.rows > rows else None

    @property
    def block_rows(self) -> int:
        """The most rows of an instruction."""
        return min(self.buffers.rows, self.config.block_rows)

    def emit(self, name: str, /, **fields: Value | Place) -> None:
        """An instruction on all the rows in the buffers."""
        (self.pair or self.a).emit(name, **fields)

    def fetch_entries(self, row: Value = 0) -> None:
        """Bring the sequencer a block of entries, from `row` of the buffers on."""
        self.a.emit("fetch", address=self.a.linear(ENTRIES, (row, ENTRY_BYTES)))

    @contextmanager
    def segments(
        self, most: int | None = None, multiple: int | None = None, positions: range | None = None
    ) -> Iterator[Segment]:
        most = most or self.block_rows
        with (
            segments_between(self.a, positions, most)
            if positions
            else segments(self.a, self.kind, self.buffers.rows, most, multiple)
        ) as segment:
            yield segment
        if self.pair:
            self.pair.forget_sizes()

    def constant(
        self,
        key: Hashable,
        what: str,
        size: int,
        content: Callable[[], bytes],
        kind: Kind | None = None,
    ) -> Region:
        kind = kind or _CONSTANT_KINDS[self.kind]
        return self.memory.region(key, f"{self.a.label}/{what}", size, kind, content)

    def host_region(self, name: str, row_bytes: int, spare_bytes: int = 0) -> Region:
        return self.memory.region(name, name, self.most_rows * row_bytes + spare_bytes, Kind.HOST)

    def matrix(self, matrix: Matrix, kind: Kind | None = None) -> tuple[Region, int]:
        """Where some weights lie, and the size of a strip of them."""
        stride = packing.strip_bytes(matrix, self.config)
        size = ceil_div(len(matrix.codes), self.config.array.columns) * stride
        content = partial(packing.pack_matrix, matrix, self.config)
        key = id(matrix.codes), matrix.format.bits
        return self.constant(key, "matrix", size, content, kind), stride

    def table(
        self, key: Hashable, what: str, fields: Sequence[Field], kind: Kind | None = None
    ) -> tuple[Region, Fields]:
        """A table whose fields are `[rows, entries]`, and the fields that `load` its first row."""
        shape, fields = fields[0][0].shape, packing.in_whole_bytes(fields)
        bits = sum(bits for _, bits in fields)
        return self._table(key, what, shape, bits, partial(packing.pack_rows, fields), kind)

    def params_table(
        self, key: Hashable, params: RequantParams, group: int, kind: Kind | None = None
    ) -> tuple[Region, Fields]:
        """The same for rows of `group` sets of parameters."""
        shape = ceil_div(params.count, group), group
        return self._table(key, "scales", shape, params.bits, partial(params.pack, group), kind)

    def _table(
        self,
        key: Hashable,
        what: str,
        shape: tuple[int, ...],
        bits: int,
        pack: Callable[[int], bytes],
        kind: Kind | None,
    ) -> tuple[Region, Fields]:
        """`pack` is given the bytes of a row."""
        rows, entries = shape
        stride = packing.row_bytes(entries, bits, self.config)
        region = self.constant(key, what, rows * stride, partial(pack, stride), kind)
        sizes = {"stride": stride, "columns": entries, "bits": bits, "signed": 1}
        return region, {"address": Place(0, region), **sizes}

    def load_table(self, space: Space, table: g.Array, fields: Sequence[Field]) -> None:
        """Fill a unit's table, unless an earlier operation of this stage left it there."""
        if self.tables.get(space) != id(table):
            _, load = self.table((id(table), space), "table", fields)
            self.a.emit("load", **load, destination=Place(0, space), space=space, broadcast=1)
            self.tables[space] = id(table)

    def params_at(self, space: Space, words: range) -> Place:
        self.buffers.room(space, words=words.stop)
        return Place(words.start * self.config.lanes, space, words)

    def load_params(
        self,
        key: Hashable,
        params: RequantParams,
        space: Space,
        broadcast: bool,
        first: int | None = None,
    ) -> Place:
        """With `broadcast`, each set fills a word. A caller that gives `first` sees to the room."""
        words = params.count if broadcast else ceil_div(params.count, self.config.lanes)
        if first is None:
            following = self.params_end.get(space, 0)
            fits = following + words <= capacities(self.config)[space]
            first = following if self.reordered and fits else 0
        self.buffers.room(space, words=words)
        place = Place(first * self.config.lanes, space, range(first, first + words))
        self.params_end[space] = place.words.stop
        _, load = self.params_table(key, params, params.count)
        self.a.emit("load", **load, destination=place, space=space, broadcast=broadcast)
        return place

    def pieces(
        self, op: g.Op, columns: range, multiple: int, most: int | None = None
    ) -> Iterator[tuple[range, Fields]]:
        """Cut `columns` into pieces whose parameters fit their memory, and load each in turn.

        A piece's size is a `multiple`. With it come the fields that use its parameters.
        """
        space = Space.REQUANT_PARAMS if isinstance(op, g.Linear) else Space.VECTOR_PARAMS
        banned, lanes = None, self.config.lanes
        if op.name == g.LOGITS and self.banned:
            banned = np.isin(np.arange(self.graph.channels[op.name]), self.banned).astype(np.int8)
        params, size = RequantParams.of(op, self.config, banned), most or len(columns)
        shared = params.count == 1
        if not shared:
            size = min(size, len(self.buffers.room(space, words=ceil_div(multiple, lanes))) * lanes)
        if self.buffers.measuring:
            return  # The pieces are cut to fit, so they need no more room than was just asked for.
        size = len(columns) if size >= len(columns) else size // multiple * multiple
        for start in range(columns.start, columns.stop, size):
            piece = range(start, min(start + size, columns.stop))
            key, part = (op.name, params) if shared else ((op.name, piece), params.at(piece))
            yield piece, {"params": self.load_params(key, part, space, shared), "broadcast": shared}


def source(buffer: Buffer, column: int = 0) -> Fields:
    """The fields that read a block's rows."""
    return {"rows": SIZE, "source": buffer.at(column), "source_pitch": buffer.pitch}


def destination(buffer: Buffer, column: int = 0) -> Fields:
    return {"destination": buffer.at(column), "pitch": buffer.pitch, "space": buffer.space}


def out_fields(out: Format) -> Fields:
    return {"out_bits": out.bits, "out_signed": out.signed, "out_zero": out.zero}
