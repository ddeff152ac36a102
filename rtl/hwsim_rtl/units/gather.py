"""Picks one row of an embedding table out of the array's tiles."""

from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Module, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import check_range
from hwsim_rtl.pipeline import count, fired, hold_job, stream_of
from hwsim_rtl.requantizer import RESULT
from hwsim_rtl.units.rows import COLUMNS_BITS


@dataclass(frozen=True, kw_only=True)
class GatherConfig:
    """`rows` and `columns` are the array's. `lanes` codes enter at once, and must divide `rows`."""

    rows: int = 16
    columns: int = 16
    lanes: int = 16
    weight_bits: int = 8

    def __post_init__(self) -> None:
        check_range("rows", self.rows, 1, 256)
        check_range("columns", self.columns, 1, 256)
        check_range("lanes", self.lanes, 1, self.rows)
        check_range("weight_bits", self.weight_bits, 2, 16)
        if self.rows % self.lanes:
            raise ValueError(f"{self.lanes} lanes do not divide {self.rows} rows")

    @property
    def tile_beats(self) -> int:
        return self.rows * self.columns // self.lanes

    def held_cycles(self, tiles: Any) -> Any:
        """The cycles for which `weights` is held up while the chosen codes leave."""
        return tiles * (self.rows - self.rows // self.lanes)


class Gather(wiring.Component):
    """Takes the strip that holds a table's entry, and gives that entry's `columns` codes.

    A table is stored as the array's weights are, so a tied embedding is stored once. The entry is
    output number `line` of the strip. `elementwise` then applies its multiplier and shift.
    """

    def __init__(self, config: GatherConfig) -> None:
        self.config = c = config
        super().__init__(
            {
                "job": In(stream_of(columns=COLUMNS_BITS, line=8, signed=1)),
                "weights": In(stream_of(codes=c.lanes * c.weight_bits)),
                "results": Out(stream.Signature(RESULT)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c = Module(), self.config
        done = Signal()
        job, busy = hold_job(m, self.job, done)
        lane = Signal(range(c.lanes))
        beat = Signal(range(c.rows // c.lanes))
        line = Signal(range(c.columns))
        codes_left = Signal(signed(COLUMNS_BITS + 1))

        chosen = busy & self.weights.valid & (line == job.line)
        wanted = codes_left > 0
        step = chosen & (self.results.ready | ~wanted)
        last_lane = count(m, lane, c.lanes, step)
        last_beat = count(m, beat, c.rows // c.lanes, fired(self.weights))
        last_line = count(m, line, c.columns, fired(self.weights) & last_beat)
        with m.If(fired(self.job)):
            m.d.sync += codes_left.eq(self.job.payload.columns)
        with m.Elif(step):
            m.d.sync += codes_left.eq(codes_left - 1)

        code = self.weights.payload.codes.word_select(lane, c.weight_bits)
        m.d.comb += [
            self.weights.ready.eq(busy & (~chosen | (step & last_lane))),
            done.eq(fired(self.weights) & last_beat & last_line & (codes_left <= step)),
            self.results.valid.eq(chosen & wanted),
            self.results.payload.code.eq(Cat(code, job.signed & code[-1]).as_signed()),
            self.results.payload.last.eq(codes_left == 1),
        ]
        return m
