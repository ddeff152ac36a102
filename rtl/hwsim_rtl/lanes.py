"""Streams that carry several elements in a beat, side by side.

A configuration's `lanes` is a power of two, or None for one lane with plain, unpacked ports.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from amaranth import Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data

from hwsim_rtl.arithmetic import CODE_BITS

MAX_LANES = 256


def check_lanes(lanes: int | None) -> None:
    if lanes is not None and not (1 <= lanes <= MAX_LANES and lanes.bit_count() == 1):
        raise ValueError(f"lanes must be a power of two from 1 to {MAX_LANES}, not {lanes}")


def larger(a: Any, b: Any) -> Any:
    """The larger of two integers or NumPy arrays."""
    return a + (b - a) * (b > a)


def tree_levels(lanes: int | None) -> int:
    """The cycles that it takes to reduce a beat to one value."""
    return (lanes or 1).bit_length() - 1


def per_lane(lanes: int | None, /, **shapes: Any) -> dict[str, Any]:
    """Fields that hold a value for each lane, with lane 0 in the lowest bits."""
    if lanes is None:
        return shapes
    return {name: data.ArrayLayout(shape, lanes) for name, shape in shapes.items()}


def results_layout(lanes: int | None) -> data.StructLayout:
    return data.StructLayout({**per_lane(lanes, code=signed(CODE_BITS)), "last": 1})


class Lane:
    """One lane of a payload. A field that all lanes share reads the same in each."""

    def __init__(self, payload: Any, index: int) -> None:
        self._payload, self._index = payload, index

    def __getitem__(self, name: str) -> Any:
        field = self._payload[name]
        return field[self._index] if isinstance(field, data.View) else field

    def __getattr__(self, name: str) -> Any:
        return self[name]


def count_beats(
    m: Module, name: str, elements: Value, lanes: int | None, when: Value
) -> tuple[Value, list[Value]]:
    """Count the beats of `elements`. Returns whether one is the last, and which lanes it fills."""
    levels, highest = tree_levels(lanes), (elements - 1)[: len(elements)]
    beat = Signal(len(elements) - levels, name=name)
    last = Signal(name=f"{name}_last")
    m.d.comb += last.eq(beat == highest[levels:])
    with m.If(when):
        m.d.sync += beat.eq(Mux(last, 0, beat + 1))
    return last, [Const(1), *(~last | (highest[:levels] >= n) for n in range(1, 1 << levels))]


class LaneResult(NamedTuple):
    """The end of one lane's pipeline."""

    valid: Value
    code: Value
    last: Value


def pack(m: Module, payload: Any, lanes: Sequence[LaneResult]) -> Value:
    """Make one beat of results, with zeros in its empty lanes. Returns whether there is one."""
    first, *others = lanes
    m.d.comb += [Lane(payload, 0).code.eq(first.code), payload.last.eq(first.last)]
    for n, lane in enumerate(others, start=1):
        m.d.comb += Lane(payload, n).code.eq(Mux(lane.valid, lane.code, 0))
    return first.valid
