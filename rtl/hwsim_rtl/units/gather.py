"""Picks one row of an embedding table out of the array's tiles."""

from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import ceil_div, check_range
from hwsim_rtl.blocks import BlockConfig
from hwsim_rtl.lanes import LaneResult, check_lanes, pack, results_layout
from hwsim_rtl.pipeline import count, fired, hold_job, stream_of
from hwsim_rtl.units.rows import COLUMNS_BITS


@dataclass(frozen=True, kw_only=True)
class GatherConfig:
    """`rows`, `columns` and `blocks` are the array's.

    `lanes` codes enter at once, and must divide `rows`. `result_lanes` leave at once, and must
    divide `lanes`.
    """

    rows: int = 16
    columns: int = 16
    lanes: int = 16
    weight_bits: int = 8
    result_lanes: int | None = None
    blocks: BlockConfig | None = None

    def __post_init__(self) -> None:
        check_range("rows", self.rows, 1, 256)
        check_range("columns", self.columns, 1, 256)
        check_range("lanes", self.lanes, 1, self.rows)
        check_range("weight_bits", self.weight_bits, 2, 16)
        if self.rows % self.lanes:
            raise ValueError(f"{self.lanes} lanes do not divide {self.rows} rows")
        check_lanes(self.result_lanes)
        if self.lanes % (self.result_lanes or 1):
            raise ValueError(f"{self.result_lanes} result lanes do not divide {self.lanes} lanes")
        if self.blocks:
            self.blocks.check_lanes(self.rows, self.lanes)

    @property
    def tile_beats(self) -> int:
        return self.rows * self.columns // self.lanes

    def held_cycles(self, tiles: Any) -> Any:
        """The cycles for which `weights` is held up while the chosen codes leave."""
        return tiles * (self.rows // (self.result_lanes or 1) - self.rows // self.lanes)

    def cycles(self, columns: Any) -> Any:
        tiles = ceil_div(columns, self.rows)
        return 1 + tiles * self.tile_beats + self.held_cycles(tiles)


class Gather(wiring.Component):
    """Takes the strip that holds a table's entry, and gives that entry's `columns` codes.

    A table is stored as the array's weights are, so a tied embedding is stored once. The entry is
    output number `line` of the strip. `elementwise` then applies its multiplier and shift.

    With block scales, each code leaves times its block's factor. A beat that `has_scales` brings
    one for each of its segments, and any other beat uses the last that its line brought.
    """

    def __init__(self, config: GatherConfig) -> None:
        self.config = c = config
        scales = c.blocks.fields(c.rows, c.lanes) if c.blocks else {}
        super().__init__(
            {
                "job": In(stream_of(columns=COLUMNS_BITS, line=8, signed=1)),
                "weights": In(stream_of(codes=c.lanes * c.weight_bits, **scales)),
                "results": Out(stream.Signature(results_layout(c.result_lanes))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c = Module(), self.config
        done = Signal()
        job, busy = hold_job(m, self.job, done)
        width = c.result_lanes or 1
        part = Signal(range(c.lanes // width))
        beat = Signal(range(c.rows // c.lanes))
        line = Signal(range(c.columns))
        codes_left = Signal(signed(COLUMNS_BITS + 1))

        chosen = busy & self.weights.valid & (line == job.line)
        wanted = codes_left > 0
        step = chosen & (self.results.ready | ~wanted)
        last_part = count(m, part, c.lanes // width, step)
        last_beat = count(m, beat, c.rows // c.lanes, fired(self.weights))
        last_line = count(m, line, c.columns, fired(self.weights) & last_beat)
        with m.If(fired(self.job)):
            m.d.sync += codes_left.eq(self.job.payload.columns)
        with m.Elif(step):
            m.d.sync += codes_left.eq(codes_left - width)

        codes, lanes = self.weights.payload.codes.word_select(part, width * c.weight_bits), []
        scales = self._scales(m, c.blocks, chosen) if c.blocks else []
        for n in range(width):
            code = codes.word_select(n, c.weight_bits)
            code = Cat(code, job.signed & code[-1]).as_signed()
            if c.blocks:
                code = c.blocks.apply(code, Cat(scales[n::width]).word_select(part, len(scales[0])))
            lanes.append(LaneResult(codes_left > n, code, codes_left <= width))
        none_left = codes_left <= Mux(step, width, 0)
        m.d.comb += [
            self.weights.ready.eq(busy & (~chosen | (step & last_part))),
            done.eq(fired(self.weights) & last_beat & last_line & none_left),
            self.results.valid.eq(chosen & pack(m, self.results.payload, lanes)),
        ]
        return m

    def _scales(self, m: Module, blocks: BlockConfig, chosen: Value) -> list[Value]:
        """The block scale of each lane of the present beat."""
        c, beat = self.config, self.weights.payload
        held = Signal(len(beat.block_scales), name="held_scales", reset_less=True)
        scales = Mux(beat.has_scales, beat.block_scales, held)
        with m.If(fired(self.job)):
            m.d.sync += held.eq(0)
        with m.Elif(chosen):
            m.d.sync += held.eq(scales)
        segment = blocks.segment(c.rows)
        return [scales.word_select(n // segment, blocks.scale_bits) for n in range(c.lanes)]
