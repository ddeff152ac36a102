"""Connects the accelerator's AXI4 port to one of twice the width, with no loss of bandwidth.

LiteDRAM's own converter keeps only one read in flight, and LiteX's needs whole wide words.
"""

from typing import Any, NamedTuple

from litex.gen import LiteXModule
from litex.soc.interconnect import stream
from litex.soc.interconnect.axi import AXIInterface
from migen import Cat, If, Mux, Signal

BURSTS_IN_FLIGHT = 16


class _Beat(NamedTuple):
    """Where the next narrow word lies in its wide word and in its burst, once that is `known`."""

    known: Any
    upper: Any
    last: Any


class Widener(LiteXModule):
    """It takes incrementing bursts of full size and of one ID, which may begin on either half."""

    def __init__(self, narrow: AXIInterface, wide: AXIInterface) -> None:
        self._bits = narrow.data_width
        self._read(narrow, wide)
        self._write(narrow, wide)

    def _read(self, narrow: AXIInterface, wide: AXIInterface) -> None:
        beat = self._request(narrow.ar, wide.ar, narrow.r)
        self.comb += [
            wide.r.connect(narrow.r, omit={"ready", "data", "last"}),
            narrow.r.data.eq(Mux(beat.upper, wide.r.data[self._bits :], wide.r.data[: self._bits])),
            narrow.r.last.eq(beat.last),
            wide.r.ready.eq(narrow.r.ready & (beat.upper | beat.last)),
        ]

    def _write(self, narrow: AXIInterface, wide: AXIInterface) -> None:
        beat, word = self._request(narrow.aw, wide.aw, narrow.w), narrow.w
        # A lower half waits here for its upper half. While none does, its strobes are 0.
        lower_data, lower_strobes = Signal.like(word.data), Signal.like(word.strb)
        completes = beat.upper | beat.last
        self.sync += If(
            word.valid & word.ready,
            lower_data.eq(word.data),
            lower_strobes.eq(Mux(completes, 0, word.strb)),
        )
        self.comb += [
            word.ready.eq(beat.known & wide.w.ready),
            wide.w.valid.eq(beat.known & word.valid & completes),
            wide.w.data.eq(Cat(Mux(beat.upper, lower_data, word.data), word.data)),
            wide.w.strb.eq(Mux(beat.upper, Cat(lower_strobes, word.strb), word.strb)),
            wide.w.last.eq(beat.last),
            wide.b.connect(narrow.b),
        ]

    def _request(self, narrow: Any, wide: Any, words: Any) -> _Beat:
        """Ask for the wide words that cover each burst, and follow its narrow `words`."""
        bursts = stream.SyncFIFO([("upper", 1), ("len", len(narrow.len))], BURSTS_IN_FLIGHT)
        self.submodules += bursts
        half_bit = (self._bits // 8).bit_length() - 1
        last_word, beat = Signal(len(narrow.len) + 1), Signal.like(narrow.len)
        self.comb += [
            narrow.connect(wide, omit={"valid", "ready", "addr", "len", "size"}),
            wide.addr[half_bit + 1 :].eq(narrow.addr[half_bit + 1 :]),
            last_word.eq(narrow.addr[half_bit] + narrow.len),
            wide.len.eq(last_word[1:]),
            wide.size.eq(half_bit + 1),
            wide.valid.eq(narrow.valid & bursts.sink.ready),
            narrow.ready.eq(wide.ready & bursts.sink.ready),
            bursts.sink.valid.eq(narrow.valid & wide.ready),
            bursts.sink.upper.eq(narrow.addr[half_bit]),
            bursts.sink.len.eq(narrow.len),
        ]

        burst, moving = bursts.source, words.valid & words.ready
        last = beat == burst.len
        self.comb += burst.ready.eq(moving & last)
        self.sync += If(moving, beat.eq(Mux(last, 0, beat + 1)))
        return _Beat(burst.valid, burst.upper ^ beat[0], last)
