"""Packs codes at their true width into bus words: the KV-cache append, and every other store."""

from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import ceil_div, check_range, low_ones
from hwsim_rtl.pipeline import Pipeline, assign, fired, hold_job, stream_of
from hwsim_rtl.units.rows import can_advance

ADDRESS_BITS = 32
COUNT_BITS = 24
ELEMENTS_BITS = 30


def write_stream(bus_bits: int) -> stream.Signature:
    """Words to write: the address of the first byte, and a strobe for each byte."""
    return stream_of(address=ADDRESS_BITS, data=bus_bits, strobes=bus_bits // 8)


@dataclass(frozen=True, kw_only=True)
class AppendConfig:
    bus_bits: int = 128

    def __post_init__(self) -> None:
        check_range("bus_bits", self.bus_bits, 32, 1024)
        if self.bus_bits.bit_count() != 1:
            raise ValueError(f"bus_bits must be a power of two, not {self.bus_bits}")

    def cycles(self, rows: Any, columns: Any, run: Any) -> Any:
        return 2 + rows * (columns + ceil_div(columns, run))


class Append(wiring.Component):
    """A job writes `rows` rows of `columns` codes of `bits` bits, a code a cycle.

    A row is cut into runs of `run` codes. Run `u` of row `i` begins at the byte
    `target + i * row_stride + u * run_stride`, and is filled up to a whole byte with zeros. So a
    new key or value goes straight to its place in each of the array's tiles. Each run takes one
    more cycle, for its last word. A word leaves in the cycle after its last code came.
    """

    def __init__(self, config: AppendConfig) -> None:
        self.config = c = config
        addresses = dict.fromkeys(("target", "row_stride", "run_stride"), ADDRESS_BITS)
        counts = {"rows": COUNT_BITS, "columns": ELEMENTS_BITS, "run": ELEMENTS_BITS}
        super().__init__(
            {
                "job": In(stream_of(**addresses, **counts, bits=range(c.bus_bits + 1))),
                "elements": In(stream_of(code=c.bus_bits)),
                "words": Out(write_stream(c.bus_bits)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, bus_bits = Module(), self.config.bus_bits
        bus_bytes, byte_bits = bus_bits // 8, (bus_bits // 8 - 1).bit_length()
        done = Signal()
        closing = Signal()
        ending = Signal()
        job, busy = hold_job(m, self.job, done)
        row = Signal(COUNT_BITS, reset_less=True)
        column = Signal(ELEMENTS_BITS, reset_less=True)
        in_run = Signal(ELEMENTS_BITS, reset_less=True)
        row_start = Signal(ADDRESS_BITS, reset_less=True)
        run_start = Signal(ADDRESS_BITS, reset_less=True)
        # The word under construction: its number, its first byte in use, and the end of its bits.
        word = Signal(ADDRESS_BITS - byte_bits, reset_less=True)
        first_byte = Signal(byte_bits, reset_less=True)
        fill = Signal(range(bus_bits), reset_less=True)

        def open_run(address: Any) -> list[Any]:
            offset = address[:byte_bits]
            places = [run_start.eq(address), word.eq(address[byte_bits:]), first_byte.eq(offset)]
            return [*places, fill.eq(offset * 8), in_run.eq(0)]

        end = fill + job.bits
        full = end >= bus_bits
        packing, advance = busy & ~closing & ~ending, can_advance(m, self.words)
        last_run = column == job.columns
        last = closing & last_run & (row + 1 == job.rows)
        m.d.comb += self.elements.ready.eq(packing & advance)

        # A code is moved to its bit within a byte, and in the next stage to its byte.
        held = Signal(bus_bits, reset_less=True)
        places = {"word": word, "first_byte": first_byte, "byte": fill[3:]}
        with Pipeline(m, closing | (packing & self.elements.valid), advance, **places) as p:
            code = self.elements.payload.code & low_ones(job.bits, bus_bits)
            p.step(
                code=Mux(closing, 0, code) << fill[:3],
                closes=closing,
                sends=Mux(closing, fill != 0, full),
                bytes_end=Mux(closing, (fill + 7) >> 3, bus_bytes),
                last=last,
            )
            merged = held | (p.code << Cat(Const(0, 3), p.byte))
            strobes = low_ones(p.bytes_end, bus_bytes) & ~low_ones(p.first_byte, bus_bytes)
            assign(m, self.words.payload, address=p.word * bus_bytes, data=merged, strobes=strobes)
            step = p.valid & advance
            m.d.comb += [self.words.valid.eq(p.valid & p.sends), done.eq(step & p.last)]
            with m.If(fired(self.job) | step):
                rest = Mux(p.sends, merged[bus_bits:], merged[:bus_bits])
                m.d.sync += held.eq(Mux(~busy | p.closes, 0, rest))

        with m.If(fired(self.job)):
            target = self.job.payload.target
            m.d.sync += [*open_run(target), row_start.eq(target), row.eq(0), column.eq(0)]
            m.d.sync += ending.eq(0)
        with m.If(fired(self.elements)):
            m.d.sync += [
                fill.eq(end),
                in_run.eq(in_run + 1),
                column.eq(column + 1),
                closing.eq((in_run + 1 == job.run) | (column + 1 == job.columns)),
            ]
            with m.If(full):
                m.d.sync += [word.eq(word + 1), first_byte.eq(0)]
        with m.If(closing & advance):
            m.d.sync += [closing.eq(0), ending.eq(last)]
            with m.If(last_run):
                next_row = row_start + job.row_stride
                m.d.sync += [*open_run(next_row), row_start.eq(next_row)]
                m.d.sync += [row.eq(row + 1), column.eq(0)]
            with m.Else():
                m.d.sync += open_run(run_start + job.run_stride)
        return m
