"""Keeps each row's largest magnitude while it is written, which saves a token range a pass."""

from collections.abc import Sequence
from typing import Any

from amaranth import Const, Module, Mux, Signal, Value

from hwsim_rtl.accelerator.engine import Job
from hwsim_rtl.accelerator.loops import Loops
from hwsim_rtl.lanes import tree_levels
from hwsim_rtl.pipeline import Pipeline, assign
from hwsim_rtl.ram import Ram
from hwsim_rtl.units import TokenRangeConfig
from hwsim_rtl.units.rows import can_advance, maximum
from hwsim_rtl.verilog import place

# From the start of a job to its first peak.
PEAK_LATENCY = 3


def tracking_cycles(lanes: int) -> int:
    """How much longer an instruction takes if it tracks its peaks."""
    return tree_levels(lanes) + 4


class RowPeaks:
    """A memory with an entry for each row of a block."""

    def __init__(self, m: Module, config: TokenRangeConfig, job: Job, platform: Any) -> None:
        self._m, self._job, depth = m, job, config.block_rows or 1
        peaks = Ram(depth, config.code_bits, holds="each row's largest magnitude")
        self._memory = place(m, "peaks", peaks, platform)
        self._rows = job.rows[: depth.bit_length()]

    def track(self, beats: Value, valid: Value, codes: Sequence[Value]) -> Value:
        """Follow results whose empty lanes are zero. Returns whether a peak is yet to be kept."""
        m, job, memory = self._m, self._job, self._memory
        start = job.start & job.track_peaks
        loops = Loops(m, "tracked", start, valid, row=self._rows, beat=beats)
        row_start = Signal(init=1, name="tracked_row_start")
        with m.If(loops.step):
            m.d.sync += row_start.eq(loops.last["beat"])
        tags = {"row_start": row_start, "row_end": loops.last["beat"], "last": loops.last["row"]}
        row = loops.address("row", memory.address_bits, row=1)

        magnitudes = [abs(code[: memory.width].as_signed()) for code in codes]
        with Pipeline(m, loops.step, row=row, **tags) as p:
            p.fold("peak", magnitudes, maximum, Const(0, memory.width))
            with m.If(p.valid & job.merge_peaks):
                assign(m, memory, read_enable=1, read_address=p.row)
            p.step()
            p.step(earlier=Mux(job.merge_peaks, memory.read_data, 0))
            peak = maximum(p.peak, p.earlier)
            assign(m, memory, write_enable=p.valid, write_address=p.row, write_data=peak)
            tracking = Signal()
            m.d.sync += tracking.eq(start | (tracking & ~(p.valid & p.last)))
        return tracking

    def feed(self, peaks: Any) -> None:
        """Give the token range unit its `peaks`."""
        m, job, memory = self._m, self._job, self._memory
        advance = can_advance(m, peaks)
        loops = Loops(m, "known", job.start & job.known_peaks, advance, row=self._rows)
        row = loops.address("row", memory.address_bits, row=1)
        with m.If(loops.step):
            assign(m, memory, read_enable=1, read_address=row)
        with Pipeline(m, loops.active, advance) as p:
            p.step()
            p.step(known_peak=memory.read_data)
            assign(m, peaks, valid=p.valid, payload=p.known_peak)
