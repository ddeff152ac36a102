"""Keys and values in memory, already in the order of the array's tiles."""

from dataclasses import dataclass
from functools import cached_property

from hwsim.compiler.assembler import Assembler, Fields, Place, Value, plus
from hwsim.compiler.buffers import Buffer
from hwsim.compiler.memory_map import Region
from hwsim.compiler.packing import padded_bytes
from hwsim.ir.formats import Format
from hwsim_rtl.accelerator.config import AcceleratorConfig, cache_bits
from hwsim_rtl.arithmetic import ceil_div


@dataclass(frozen=True)
class CacheLayout:
    """One slot is `[head][plane][token]`: in each plane, a token has one line of a tile.

    Keys are the outputs of `scores`, so a line is `rows` channels, and a tile `columns` tokens.
    Values are the inputs of `context`, whose tiles go input by input, so it is the other way round.
    """

    config: AcceleratorConfig
    format: Format
    is_values: bool
    heads: int
    width: int
    tokens: int

    @cached_property
    def line_codes(self) -> int:
        return self.config.array.columns if self.is_values else self.config.array.rows

    @cached_property
    def tile_tokens(self) -> int:
        return self.config.array.rows if self.is_values else self.config.array.columns

    @cached_property
    def bits(self) -> int:
        return cache_bits(self.format.bits, self.line_codes)

    @cached_property
    def line_bytes(self) -> int:
        return self.line_codes * self.bits // 8

    @cached_property
    def tile_gap(self) -> int:
        """The bytes after each tile of keys, which is read by itself and so begins on a word."""
        return 0 if self.is_values else -self.tile_tokens * self.line_bytes % self.config.bus_bytes

    @cached_property
    def tile_bytes(self) -> int:
        return self.tile_tokens * self.line_bytes + self.tile_gap

    @cached_property
    def planes(self) -> int:
        return ceil_div(self.width, self.line_codes)

    @cached_property
    def plane_bytes(self) -> int:
        return padded_bytes(
            8 * ceil_div(self.tokens, self.tile_tokens) * self.tile_bytes, self.config
        )

    @cached_property
    def head_bytes(self) -> int:
        return self.planes * self.plane_bytes

    @cached_property
    def slot_bytes(self) -> int:
        return self.heads * self.head_bytes


@dataclass(frozen=True)
class Cache:
    """A slot is a sentence's if the keys are those `of_source`, and otherwise a hypothesis's."""

    layout: CacheLayout
    region: Region
    of_source: bool

    def slot(self, a: Assembler, slot: Value, offset: int = 0) -> Place:
        return Place(a.linear(offset, (slot, self.layout.slot_bytes)), self.region)

    def as_weights(self, a: Assembler, slot: Value, head: int) -> Fields:
        """The fields of a `matmul` whose weights are a slot's heads, from `head` on."""
        layout = self.layout
        fields: Fields = {
            "address": self.slot(a, slot, head * layout.head_bytes),
            "group_stride": layout.head_bytes,
            "bits": layout.bits,
            "signed": layout.format.signed,
            "second_zero": layout.format.zero,
        }
        if layout.is_values:
            return fields | {"transposed": 1, "stride": layout.plane_bytes}
        return fields | {"stride": layout.tile_bytes, "tile_stride": layout.plane_bytes}

    def append(
        self, a: Assembler, source: Buffer, row: Value, rows: Value, slot: Value, position: Value
    ) -> None:
        """Store `rows` successive tokens. If tiles have gaps, they must all go to the same one."""
        layout, line = self.layout, self.layout.line_codes
        terms = [(slot, layout.slot_bytes), (position, layout.line_bytes)]
        if layout.tile_gap:
            terms.append((a.quotient(position, layout.tile_tokens), layout.tile_gap))
        target, offset = a.linear(0, *terms), a.linear(0, (row, source.pitch))
        fields: Fields = {"rows": rows, "source_pitch": source.pitch, "space": source.space}
        fields |= {"bits": layout.bits, "stride": layout.line_bytes}
        fields["single"] = layout.width % layout.config.bus_lanes != 0

        # Whole lines make one group of each plane. Otherwise an instruction takes one of each head.
        starts = range(0, layout.width, line)
        fields |= {
            "groups": layout.heads,
            "group_pitch": layout.width,
            "group_stride": layout.head_bytes,
        }
        if layout.width % line == 0:
            starts, groups = starts[:1], layout.heads * layout.planes
            fields |= {"groups": groups, "group_pitch": line, "group_stride": layout.plane_bytes}
        for plane, start in enumerate(starts):
            columns = min(layout.width - start, line)
            a.emit(
                "store",
                **fields,
                source=source.at(start, offset),
                columns=columns,
                target=Place(plus(target, plane * layout.plane_bytes), self.region),
                joined=columns == line,
            )

    def fork(self, a: Assembler, parent: Value, child: Value, tokens: Value) -> None:
        """Copy the first `tokens` of one slot to another."""
        layout, word = self.layout, self.layout.config.bus_bytes
        words: Value
        if layout.tile_gap:
            tiles = a.quotient(plus(tokens, layout.tile_tokens - 1), layout.tile_tokens)
            words = a.linear(0, (tiles, layout.tile_bytes // word))
        else:
            words = a.quotient(a.linear(word - 1, (tokens, layout.line_bytes)), word)
        a.emit(
            "copy",
            address=self.slot(a, parent),
            target=self.slot(a, child),
            rows=layout.heads * layout.planes,
            columns=words,
            stride=layout.plane_bytes,
            group_stride=layout.plane_bytes,
        )
