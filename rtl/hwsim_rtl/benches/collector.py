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
class ResultPlaces:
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
    placed: ResultPlaces
    due: int
    is_first: bool


class Collector:
    """Keeps the results' bits in every cycle, so that they can be read again with other timing."""

    def __init__(self, dut: Any, spec: Results, board: Scoreboard) -> None:
        self.spec, self.board, self.bus = spec, board, Bus.of(dut, "results", spec)
        self.bits = spec.bits or self.bus.bits
        if self.bits > self.bus.bits:
            raise PortMapError(f"results.bits cannot exceed the {self.bus.bits} bits of a lane")
        self._valid, self._ready, self._done, self._read = (
            Flag(dut, names, self.bus.lanes, spec.msb_first, spec.skew) if names else None
            for names in (spec.valid, spec.ready, spec.done, spec.read)
        )
        # Read the results this many cycles after they are due.
        self.delay = 0
        self._words: list[str] = []
        self._valids: list[list[str]] = []
        self.forget()

    def forget(self) -> None:
        """Expect nothing more, as after a reset."""
        self._pending: deque[_Beat] = deque()
        self._start, self._end = len(self._words), 0
        self._is_done = False
        self._stalled_word: str | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._pending) or len(self._words) < self._end

    def expect(self, beats: list[list[Element]], placed: ResultPlaces) -> None:
        """The input that completes these beats has been taken in this cycle."""
        due = len(self._words) + (self.spec.latency or 0)
        self._pending.extend(_Beat(beat, placed, due, n == 0) for n, beat in enumerate(beats))

    def drive(self, stall: bool) -> None:
        self._accepting = not (stall and self._ready)
        if self._ready:
            self._ready.write(self._accepting)
        self._reading = self._is_due() and (self._is_done or not self._done)
        if self._read:
            self._read.write(self._reading)

    def sample(self) -> bool:
        """Record a cycle. Returns whether it brought results."""
        if self._valid:
            self._valids.append(self._valid.read())
            self._check_other_lanes(self._valid)
        came = self._is_offered() if self._valid else self._is_timed()
        if came:
            beat = self._pending.popleft()
            for lane, element in enumerate(beat.elements):
                if element:
                    beat.placed.places.setdefault(element, []).append((len(self._words), lane))
            self._end = len(self._words) + self.bus.lag + max(self.delay, 0) + 1
            self._is_done &= bool(self._pending) and not self._pending[0].is_first
        self._words.append(self.bus.wires.read())
        return came

    def _check_other_lanes(self, valid: Flag) -> None:
        """A lane is valid only when lane 0 is, or as much later as its skew says."""
        for lane, level in enumerate(self._valids[-1][1:], 1):
            cycle = len(self._words) - lane * self.spec.skew
            if level != "0" and cycle >= self._start and self._valids[cycle][0] == "0":
                self.board.compare(f"lane {lane} of {valid.name} with no result due", 0, level)

    def _is_due(self) -> bool:
        return bool(self._pending) and self._pending[0].due <= len(self._words)

    def _is_timed(self) -> bool:
        # A `done` in the cycle of the last input is left over from the job before.
        if self._done and self._pending and self._pending[0].due < len(self._words):
            self._is_done |= self._done.read()[0] == "1"
        if self._read:
            return self._reading
        return self._is_due() and (self._is_done or not self._done)

    def _is_offered(self) -> bool:
        assert self._valid
        level, stalled_word, self._stalled_word = self._valids[-1][0], self._stalled_word, None
        if level == "0" and stalled_word is None:
            return False
        if level != "1" or not self._pending:
            element = self._valid.name
            if stalled_word:
                element += " while stalled"
            elif not self._pending:
                element += " with no result due"
            self.board.compare(element, int(stalled_word is not None), level)
            return False
        word = self.bus.wires.read()
        if stalled_word not in (None, word):
            self.board.compare(f"{self.bus.wires.name} while stalled", stalled_word, word)
        self._stalled_word = None if self._accepting else word
        return self._accepting

    def values(self, placed: ResultPlaces, delay: int | None = None) -> Matrix:
        """The results, as they were on the port `delay` cycles after they were due."""
        columns = range(placed.columns)
        return [[self.value(placed, (i, j), delay) for j in columns] for i in range(placed.rows)]

    def value(self, placed: ResultPlaces, element: Element, delay: int | None = None) -> int | None:
        delay = self.delay if delay is None else delay
        places = placed.places.get(element, [])
        if not placed.adds:
            places = places[-1:]
        parts = [self._code(cycle + lane * self.spec.skew, lane, delay) for cycle, lane in places]
        return None if not parts or None in parts else sum(part or 0 for part in parts)

    def _code(self, cycle: int, lane: int, delay: int) -> int | None:
        if not (0 <= cycle + delay < len(self._words) and cycle < len(self._words)):
            return None
        if self._valid and self._valid.bus.lanes > 1 and self._valids[cycle][lane] != "1":
            return None
        bits = self.bus.lane(self._words[cycle + delay], lane)[-self.bits :]
        if not bits.isdigit():
            return None
        if self.spec.signed and bits[0] == "1":
            return int(bits, 2) - (1 << self.bits)
        return int(bits, 2)
