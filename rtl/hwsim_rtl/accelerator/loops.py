"""Nested loops in hardware, and the addresses that follow them."""

from collections.abc import Callable
from typing import Any, TypeAlias

from amaranth import Module, Signal, Value

# What a level adds to an address, or a function that gives the next address.
Stride: TypeAlias = Value | int | Callable[[Value], Value]


class Loops:
    """After `start`, takes a step in each cycle with `advance`. The outermost level comes first.

    The lengths must hold still until the loops end. `last[level]` is a register.
    """

    def __init__(self, m: Module, name: str, start: Value, advance: Any, **lengths: Any) -> None:
        self._m, self._name, self._start = m, name, start
        self.active = Signal(name=f"{name}_active")
        self.last: dict[str, Signal] = {}
        # Whether this step takes a level on to its next turn.
        self._moves: dict[str, Value] = {}
        self.step = turning = self.active & advance
        for level, given in reversed(lengths.items()):
            length = Value.cast(given)
            left = Signal(max(len(length), 2), name=f"{name}_{level}_left", reset_less=True)
            self.last[level] = last = Signal(name=f"{name}_{level}_last", reset_less=True)
            with m.If(start | (turning & last)):
                m.d.sync += [left.eq(length), last.eq(length == 1)]
            with m.Elif(turning):
                m.d.sync += [left.eq(left - 1), last.eq(left == 2)]
            self._moves[level], turning = turning & ~last, turning & last
        m.d.sync += self.active.eq(start | (self.active & ~turning))

    def address(self, name: str, bits: int, first: Any = 0, **strides: Stride) -> Signal:
        """A register that begins at `first`, and that each level moves on by its stride.

        A level without a stride goes over the same addresses again.
        """
        m, levels = self._m, list(reversed(self._moves))
        # Where the present turn of each level began.
        starts = {
            level: Signal(bits, name=f"{self._name}_{name}_{level}", reset_less=True)
            for level in levels
            if level in strides
        }
        enclosing = first
        for depth, level in enumerate(levels):
            following = enclosing
            if level in strides:
                stride, enclosing = strides[level], starts[level]
                following = (
                    enclosing + stride if isinstance(stride, Value | int) else stride(enclosing)
                )
            if inner := [starts[each] for each in levels[depth:] if each in starts]:
                with m.If(self._moves[level]):
                    m.d.sync += [start.eq(following) for start in inner]
        with m.If(self._start):
            m.d.sync += [start.eq(first) for start in starts.values()]
        return list(starts.values())[-1]
