"""Watches an array's results: when they come, and what they are."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from hwsim_rtl.benches.files import PortMapError, Scoreboard
from hwsim_rtl.benches.portmap import Results
from hwsim_rtl.benches.tiling import Element
from hwsim_rtl.benches.wires import Bus, Flag

Matrix = list[list[int | None]]


@dataclass
class Tally:
    """For each result of a product, the cycle and lane of each time that it came.

    It comes once a tile from an array that keeps no sums. Those are added, or the last one counts.
    """

    rows: int
    columns: int
    adds: bool
    places: dict[Element, list[tuple[int, int]]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Beat:
    elements: list[Element]
    tally: Tally
    due: int
    is_first: bool


class Collector:
    """Keeps the results' bits in every cycle, so that they can be read again with other timing."""

    def __init__(self, dut: Any, spec: Results, board: Scoreboard) -> None:
        self.spec, self.board, self.bus = spec, board, Bus.of(dut, "results", spec)
        self.bits = spec.bits or self.bus.bits
        if self.bits > self.bus.bits:
            raise PortMapError(f"results.bits cannot exceed the {self.bus.bits} bits of a lane")
        self._valid = Flag(dut, spec.valid, self.bus.lanes, spec.msb_first) if spec.valid else None
        self._ready, self._done, self._read = (
            Flag(dut, name) if name else None for name in (spec.ready, spec.done, spec.read)
        )
        # Read the results this many cycles after they are due.
        self.delay = 0
        self._words: list[str] = []
        self._valids: list[str] = []
        self.forget()

    def forget(self) -> None:
        """Expect nothing more, as after a reset."""
        self._pending: deque[_Beat] = deque()
        self._end = 0
        self._is_done = False
        self._refused: str | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._pending) or len(self._words) < self._end

    def expect(self, beats: list[list[Element]], tally: Tally) -> None:
        """The input that completes these beats has been taken in this cycle."""
        due = len(self._words) + (self.spec.latency or 0)
        self._pending.extend(_Beat(beat, tally, due, n == 0) for n, beat in enumerate(beats))

    def drive(self, stall: bool) -> None:
        self._accepting = not (stall and self._ready)
        if self._ready:
            self._ready.write(self._accepting)
        self._reading = self._is_due() and (self._is_done or not self._done)
        if self._read:
            self._read.write(self._reading)

    def sample(self) -> bool:
        """Record a cycle. Returns whether it brought results."""
        came = self._is_offered() if self._valid else self._is_timed()
        if came:
            beat = self._pending.popleft()
            for lane, element in enumerate(beat.elements):
                if element:
                    beat.tally.places.setdefault(element, []).append((len(self._words), lane))
            self._end = len(self._words) + self.bus.lag + max(self.delay, 0) + 1
            self._is_done &= bool(self._pending) and not self._pending[0].is_first
        self._words.append(self.bus.wires.read())
        if self._valid and self._valid.bus.lanes > 1:
            self._valids.append(self._valid.read())
        return came

    def _is_due(self) -> bool:
        return bool(self._pending) and self._pending[0].due <= len(self._words)

    def _is_timed(self) -> bool:
        # A `done` in the cycle of the last input is left over from the job before.
        if self._done and self._pending and self._pending[0].due < len(self._words):
            self._is_done |= self._done.level() == "1"
        if self._read:
            return self._reading
        return self._is_due() and (self._is_done or not self._done)

    def _is_offered(self) -> bool:
        assert self._valid
        level, refused, self._refused = self._valid.level(), self._refused, None
        if level == "0" and refused is None:
            return False
        if level != "1" or not self._pending:
            when = " while stalled" if refused else "" if self._pending else " with no result due"
            self.board.compare(self.spec.valid + when, int(refused is not None), level)
            return False
        word = self.bus.wires.read()
        if refused not in (None, word):
            self.board.compare(f"{self.bus.wires.name} while stalled", refused, word)
        self._refused = None if self._accepting else word
        return self._accepting

    def values(self, tally: Tally, delay: int | None = None) -> Matrix:
        """The results, as they were on the port `delay` cycles after they were due."""
        columns = range(tally.columns)
        return [[self.value(tally, (i, j), delay) for j in columns] for i in range(tally.rows)]

    def value(self, tally: Tally, element: Element, delay: int | None = None) -> int | None:
        delay = self.delay if delay is None else delay
        places = tally.places.get(element, [])[0 if tally.adds else -1 :]
        parts = [self._code(cycle + lane * self.spec.skew, lane, delay) for cycle, lane in places]
        return None if not parts or None in parts else sum(part or 0 for part in parts)

    def _code(self, cycle: int, lane: int, delay: int) -> int | None:
        if not (0 <= cycle + delay < len(self._words) and cycle < len(self._words)):
            return None
        if self._valid and self._valids and self._valid.bus.lane(self._valids[cycle], lane) != "1":
            return None
        bits = self.bus.lane(self._words[cycle + delay], lane)[-self.bits :]
        if not bits.isdigit():
            return None
        return int(bits, 2) - ((self.spec.signed and bits[0] == "1") << self.bits)
