"""What the units that work row by row have in common."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import stream

from hwsim_rtl.arithmetic import ceil_div, check_range
from hwsim_rtl.lanes import (
    Lane,
    check_lanes,
    count_beats,
    larger,
    per_lane,
    results_layout,
    tree_levels,
)
from hwsim_rtl.pipeline import assign, count, fired, hold_job, stream_of
from hwsim_rtl.ram import Ram
from hwsim_rtl.verilog import place

COLUMNS_BITS = 16


@dataclass(frozen=True, kw_only=True)
class RowUnitConfig:
    """`lanes` elements make a beat. With `block_rows`, a job has up to so many `rows`, else one."""

    lanes: int | None = None
    block_rows: int | None = None

    def __post_init__(self) -> None:
        check_lanes(self.lanes)
        if self.block_rows is not None:
            check_range("block_rows", self.block_rows, 1, (1 << COLUMNS_BITS) - 1)

    def job_stream(self, **fields: Any) -> stream.Signature:
        rows = {"rows": range(self.block_rows + 1)} if self.block_rows else {}
        return stream_of(**rows, columns=COLUMNS_BITS, **fields)

    def element_stream(self, **fields: Any) -> stream.Signature:
        return stream_of(**per_lane(self.lanes, **fields))

    def result_stream(self) -> stream.Signature:
        return stream.Signature(results_layout(self.lanes))

    def pass_cycles(self, columns: Any, rows: Any, spacing: int = 1) -> Any:
        """The cycles of one pass whose rows must end at least `spacing` cycles apart."""
        beats = ceil_div(columns, self.lanes or 1)
        return beats + (rows - 1) * larger(beats, spacing)

    @property
    def turnaround(self) -> int:
        """The cycles that the lanes' tree and the rows' memory add between two passes."""
        return tree_levels(self.lanes) + (1 if self.block_rows else 0)


class Passes:
    """Holds a unit's job until `done`, and takes its elements: one pass over all rows at a time.

    The first pass begins with the job, unless that asks to `skip` it, and each further one when
    `remember` has a value for every row. The pipelines move with `advance`, and rows end at least
    `spacing` such cycles apart.
    """

    def __init__(
        self, m: Module, unit: Any, done: Any, advance: Any, spacing: Any = None, skip: Any = None
    ) -> None:
        self._m, self._config, self._elements = m, unit.config, unit.elements
        self.job, self.busy = hold_job(m, unit.job, done)
        self.take = take = fired(unit.elements)
        self.row_end, self._used = count_beats(m, "beat", self.job.columns, unit.config.lanes, take)
        self.last = self.row_end
        self._again = Signal(name="again")
        self._taking = taking = Signal(name="taking")
        ready = taking & advance
        if unit.config.block_rows:
            self._row = Signal(range(unit.config.block_rows), name="row")
            self.last &= count(m, self._row, self.job.rows, take & self.row_end)
            if spacing is not None:
                ready &= ~(self.row_end & self._pausing(spacing, advance))
        begins = fired(unit.job) if skip is None else fired(unit.job) & ~skip
        m.d.sync += taking.eq(begins | self._again | (taking & ~(take & self.last)))
        m.d.comb += unit.elements.ready.eq(ready)

    def _pausing(self, spacing: Value, advance: Value) -> Value:
        pause = Signal(len(spacing))
        with self._m.If(self.take & self.row_end):
            self._m.d.sync += pause.eq(spacing - 1)
        with self._m.Elif(advance & (pause != 0)):
            self._m.d.sync += pause.eq(pause - 1)
        return pause != 0

    def in_step(self, advance: Value) -> Value:
        """When a pipeline without gaps moves: with each beat, and after the last one freely."""
        step = Signal()
        self._m.d.comb += step.eq(self.take | (self.busy & ~self._taking & advance))
        return step

    def lanes(self) -> Iterator[tuple[int, Value, Lane]]:
        """Each lane's number, whether it takes an element in this cycle, and that element."""
        for n, used in enumerate(self._used):
            yield n, self.take & used, Lane(self._elements.payload, n)

    @cached_property
    def tags(self) -> dict[str, Value]:
        """Where this beat stands in its row and in its pass, for a pipeline to carry along."""
        row_start = Signal(init=1)
        self._m.d.sync += row_start.eq(Mux(self.take, self.row_end, row_start))
        return {"row_start": row_start, "row_end": self.row_end, "last": self.last}

    def remember(
        self, name: str, meaning: str, valid: Value, value: Any, platform: Any
    ) -> tuple[Any, Value]:
        """Keep a `value` for each row in turn.

        Returns that of the row which is being taken, and whether the next pass is about to begin.
        """
        m, depth = self._m, self._config.block_rows
        kept = Signal.like(value, name=name, reset_less=True)
        if depth is None:
            complete = valid
            with m.If(valid):
                m.d.sync += kept.eq(value)
        else:
            memory = Ram(depth, len(Value.cast(value)), holds=f"each row's {meaning}")
            place(m, f"{name}_of_rows", memory, platform)
            row = Signal(range(depth), name=f"{name}_row")
            complete = Signal(name=f"{name}_complete")
            m.d.sync += complete.eq(count(m, row, self.job.rows, valid) & valid)
            assign(m, memory, write_enable=valid, write_address=row, write_data=value)
            # Each row's value is read in the cycle before its first beat can come.
            ahead = self.take & self.row_end & ~self.last
            assign(m, memory, read_enable=self._again | ahead)
            assign(m, memory, read_address=Mux(ahead, self._row + 1, 0))
            m.d.comb += kept.eq(memory.read_data)
        with m.If(complete):
            m.d.comb += self._again.eq(1)
        return kept, complete


def can_advance(m: Module, results: Any) -> Signal:
    """Whether a pipeline that ends in `results` may move."""
    advance = Signal()
    m.d.comb += advance.eq(results.ready | ~results.valid)
    return advance


def job_done(results: Any) -> Value:
    return fired(results) & results.payload.last


def maximum(a: Value, b: Value) -> Value:
    return Mux(a > b, a, b)
