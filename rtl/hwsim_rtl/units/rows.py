"""What the units that work row by row have in common."""

from typing import Any

from amaranth import Module, Signal, Value

from hwsim_rtl.pipeline import count, fired

COLUMNS_BITS = 16


def take_passes(m: Module, port: Any, columns: Value, begin: Any, advance: Any) -> Value:
    """After each `begin`, take `columns` elements from `port`. Returns whether it is the last."""
    taking = Signal()
    column = Signal(COLUMNS_BITS)
    last = count(m, column, columns, fired(port))
    m.d.comb += port.ready.eq(taking & advance)
    m.d.sync += taking.eq(begin | (taking & ~(fired(port) & last)))
    return last


def can_advance(m: Module, results: Any) -> Signal:
    """Whether a pipeline that ends in `results` may move."""
    advance = Signal()
    m.d.comb += advance.eq(results.ready | ~results.valid)
    return advance


def row_done(results: Any) -> Value:
    return fired(results) & results.payload.last
