"""What every operation's lowering needs: the assembler, the constants and the buffers."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from hwsim.compiler import packing
from hwsim.compiler.assembler import FIRST, ROW, SIZE, Assembler, Value, plus
from hwsim.compiler.buffers import Buffer, Buffers
from hwsim.compiler.caches import Cache
from hwsim.compiler.memory_map import Kind, MemoryMap
from hwsim.compiler.packing import Field, RequantParams
from hwsim.compiler.schedule import Attention
from hwsim.ir import graph as g
from hwsim.ir.formats import Format
from hwsim_rtl.accelerator import AcceleratorConfig
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.isa import Operand, Space

Fields = dict[str, Value]


class Entry(NamedTuple):
    """What the host says about one row, in four 32-bit words. `encode` reads only the token."""

    token: int
    cache_slot: int = 0
    sentence_slot: int = 0
    source_tokens: int = 0


ENTRY_BYTES = 4 * len(Entry._fields)


@dataclass(frozen=True)
class Capacity:
    """How many sentences and hypotheses there is room for at once, and how many tokens in each."""

    sentences: int
    hypotheses: int
    source_tokens: int
    steps: int


@dataclass
class Emitter:
    graph: g.Graph
    config: AcceleratorConfig
    capacity: Capacity
    banned: Sequence[int]
    attentions: dict[str, Attention]
    memory: MemoryMap
    buffers: Buffers
    a: Assembler
    decoding: bool = False
    # The tensors and the row scales that are in the scratchpad, and the units' tables.
    held: dict[str, Buffer] = field(default_factory=dict)
    row_scales: dict[str, range] = field(default_factory=dict)
    tables: dict[Space, int] = field(default_factory=dict)

    def constant(
        self,
        key: Hashable,
        what: str,
        size: int,
        content: Callable[[], bytes],
        kind: Kind | None = None,
    ) -> int:
        kind = kind or (Kind.DECODER_CONSTANT if self.decoding else Kind.ENCODER_CONSTANT)
        return self.memory.region(key, f"{self.a.label}/{what}", size, kind, content)

    def host_region(self, name: str, size: int) -> int:
        return self.memory.region(name, name, size, Kind.HOST)

    def matrix(
        self, codes: g.Array, bits: int, outputs: range, kind: Kind | None = None
    ) -> tuple[int, int]:
        """The address of some outputs' weights, and the size of a strip of them."""
        stride = packing.strip_bytes(codes.shape[1], bits, self.config)
        size = ceil_div(len(outputs), self.config.array.columns) * stride

        def content() -> bytes:
            return packing.pack_matrix(codes[outputs.start : outputs.stop], bits, self.config)

        return self.constant((id(codes), bits, outputs), "matrix", size, content, kind), stride

    def table(self, key: Hashable, what: str, fields: Sequence[Field]) -> Fields:
        """The fields of a `load` of the first row of a table whose fields are `[rows, entries]`."""
        (rows, entries), bits = fields[0][0].shape, sum(bits for _, bits in fields)
        stride = packing.padded_bytes(entries * bits, self.config)
        address = self.constant(key, what, rows * stride, lambda: packing.pack_rows(fields, stride))
        return {"address": address, "stride": stride, "columns": entries, "bits": bits, "signed": 1}

    def load_table(self, space: Space, table: g.Array, fields: Sequence[Field]) -> None:
        """Fill a unit's table, unless an earlier operation of this stage left it there."""
        if self.tables.get(space) != id(table):
            self.a.emit("load", **self.table((id(table), space), "table", fields), space=space)
            self.tables[space] = id(table)

    def load_requant_params(
        self, op: g.Op, params: RequantParams, columns: range, first: int = 0
    ) -> Fields:
        """Load some columns' parameters from word `first` on. Returns the fields that use them."""
        part = params if params.count == 1 else params.part(columns)
        fields = [(values[None], bits) for values, bits in part.fields]
        load = self.table((op.name, columns.start), "scales", fields)
        self.a.emit("load", **load, space=Space.SCALES, destination=first)
        return {"scales": first, "broadcast": params.count == 1}

    def need_scale_words(self, count: int) -> None:
        self.buffers.scale_words = max(self.buffers.scale_words, count)

    def pieces(self, op: g.Op, columns: range, multiple: int = 1) -> Iterator[tuple[range, Fields]]:
        """Cut `columns` into pieces whose constants fit the scale memory, and load each in turn."""
        banned = None
        if op.name == g.LOGITS and self.banned:
            banned = np.isin(np.arange(self.graph.channels[op.name]), self.banned).astype(np.int8)
        params, size = RequantParams.of(op, self.config, banned), len(columns)
        if params.count > 1:
            self.need_scale_words(multiple)
            size = max(self.config.scale_depth // multiple, 1) * multiple
        for start in range(columns.start, columns.stop, size):
            piece = range(start, min(start + size, columns.stop))
            yield piece, self.load_requant_params(op, params, piece)

    def head_width(self, name: str) -> int | None:
        """For queries whose heads do not fill whole words of the operand memory: their width."""
        for attention in self.attentions.values():
            if attention.scores.inputs[0] == name:
                width = self.graph.channels[name] // attention.scores.heads
                return width if width % self.config.array.rows else None
        return None

    def groups(self, name: str, width: int | None = None) -> list[range]:
        """The runs of a result's columns that lie together wherever it is."""
        columns = self.graph.channels[name]
        size = width or self.head_width(name) or columns
        return [range(start, start + size) for start in range(0, columns, size)]

    def source(self, buffer: Buffer, column: int = 0) -> Fields:
        pitch = self.buffers.pitch[buffer.space]
        return {"rows": Operand(SIZE), "source": buffer.at(column), "source_pitch": pitch}

    def destination(self, buffer: Buffer, column: int = 0) -> Fields:
        pitch = self.buffers.pitch[buffer.space]
        return {"destination": buffer.at(column), "pitch": pitch, "space": buffer.space}

    def row_offset(self, space: Space) -> Value:
        """From the first row of a scratchpad memory to the row of `each_row`."""
        return self.a.linear(0, (Operand(ROW), self.buffers.pitch[space]))

    @contextmanager
    def each_row(self) -> Iterator[None]:
        self.a.release()
        with self.a.loop(ROW, Operand(SIZE)):
            yield

    def entry(self, *names: str) -> list[Value]:
        """Read what the host says about the row of `each_row`."""
        rows = max(self.capacity.source_tokens, self.capacity.hypotheses)
        entries = self.host_region("entries", rows * ENTRY_BYTES)
        row = self.a.linear(entries, (Operand(FIRST), ENTRY_BYTES), (Operand(ROW), ENTRY_BYTES))
        return [self.a.read(plus(row, 4 * Entry._fields.index(name))) for name in names]

    def cache(self, name: str) -> Cache | None:
        """The cache that a result goes to, if it is some attention's keys or values."""
        attention = next((t for t in self.attentions.values() if name in (t.keys, t.values)), None)
        if attention is None:
            return None
        slots, tokens = self.capacity.hypotheses, self.capacity.steps
        if attention.scores.cross:
            slots, tokens = self.capacity.sentences, self.capacity.source_tokens
        elif self.graph.entry_point_of(name).one_sequence:
            slots, tokens = 1, self.capacity.source_tokens
        heads, code_format = attention.scores.heads, self.graph.ops[name].out
        width = self.graph.channels[name] // heads
        cache = Cache(self.config, code_format, name == attention.values, heads, width, tokens)
        size = slots * cache.slot_bytes
        return replace(cache, address=self.memory.region(name, f"{name}/cache", size, Kind.SCRATCH))


def out_fields(out: Format) -> Fields:
    return {"out_bits": out.bits, "out_signed": out.signed, "out_zero": out.zero}
