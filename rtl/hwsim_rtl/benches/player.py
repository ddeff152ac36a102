"""Plays transfers on valid/ready streams, alike in cocotb, in mapped gates and in the proofs."""

import random
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from hwsim_rtl.benches.files import Scoreboard

# The watchdog: no unit goes this long without a transfer, even under stalls.
PATIENCE_CYCLES = 200
# How long to watch for results that should not come.
QUIET_CYCLES = 16

Transfers = Sequence[Mapping[str, Any]]


class Pins(Protocol):
    """A simulator's ports, by name."""

    def width(self, port: str) -> int: ...

    def write(self, port: str, value: Any) -> None:
        """Drive an input for this cycle."""

    def read(self, port: str) -> int | str:
        """An output as a number from 0 up, or its bits as text if any is X or Z."""


@dataclass(frozen=True)
class Stalls:
    """The chance that an input waits for a cycle, and that an output does."""

    inputs: float = 0.0
    outputs: float = 0.0
    seed: int = 0

    @staticmethod
    def of(run: Mapping[str, Any]) -> "Stalls":
        return Stalls(run["stall"], run.get("output_stall", run["stall"]), run["seed"])


class Stream:
    """The ports of one stream, and its transfers to come. A list has a field's lanes."""

    def __init__(self, pins: Pins, name: str, transfers: Transfers) -> None:
        self.pins, self.name, self.pending = pins, name, deque(transfers)
        self.valid, self.ready = f"{name}_valid", f"{name}_ready"
        fields = transfers[0] if transfers else {}
        self.widths = {key: pins.width(f"{name}_{key}") for key in fields if key != "element"}


class Source(Stream):
    """Drives an input. While it stalls, the payload is noise."""

    offering = False

    def drive(self, stall: bool, rng: random.Random) -> None:
        if self.pending and not stall:
            self.offering = True
        self.pins.write(self.valid, int(self.offering))
        if not self.pending:
            return
        for key, width in self.widths.items():
            value = self.pending[0][key] if self.offering else rng.getrandbits(width)
            if isinstance(value, list):
                bits = width // len(value)
                value = sum(lane % (1 << bits) << n * bits for n, lane in enumerate(value))
            self.pins.write(f"{self.name}_{key}", value)

    def sample(self) -> bool:
        if self.offering and self.pins.read(self.ready) == 1:
            self.pending.popleft()
            self.offering = False
            return True
        return False


class Sink(Stream):
    """Checks an output: its values, and that an offer stands until it is taken."""

    accepting = False
    refused: dict[str, Any] | None = None

    def drive(self, stall: bool) -> None:
        self.accepting = not stall
        self.pins.write(self.ready, int(self.accepting))

    def sample(self, board: Scoreboard) -> bool:
        valid, refused, self.refused = self.pins.read(self.valid), self.refused, None
        if valid == 0 and refused is None:
            return False
        if valid != 1 or not self.pending:
            board.compare(self.valid, int(refused is not None), valid)
            return False
        expected, actual = self.pending[0], {key: self._read(key) for key in self.widths}
        if refused not in (None, actual):
            board.compare(f"{expected['element']}, while stalled", refused, actual)
        if not self.accepting:
            self.refused = actual
            return False
        if actual:
            wrong = [key for key in actual if actual[key] != expected[key]]
            key = (wrong or list(actual))[0]
            place, wanted, got = f"{self.name}_{key}", expected[key], actual[key]
            if isinstance(got, list):
                lane = next((n for n, code in enumerate(got) if code != wanted[n]), 0)
                place, wanted, got = f"lane {lane} of {place}", wanted[lane], got[lane]
            board.compare(f"{expected['element']}: {place}", wanted, got)
        self.pending.popleft()
        return True

    def _read(self, key: str) -> int | str | list[int]:
        """Of the fields, only `code` is signed, and only it may have lanes."""
        value, expected = self.pins.read(f"{self.name}_{key}"), self.pending[0][key]
        if key != "code" or isinstance(value, str):
            return value
        lanes = len(expected) if isinstance(expected, list) else 1
        bits = self.widths[key] // lanes
        half = 1 << bits - 1
        codes = [((value >> n * bits) + half) % (2 * half) - half for n in range(lanes)]
        return codes if isinstance(expected, list) else codes[0]


class Player:
    """A cycle is: `drive`, let the logic settle, `sample`, and then the clock's edge."""

    def __init__(
        self,
        pins: Pins,
        inputs: Mapping[str, Transfers],
        outputs: Mapping[str, Transfers],
        stalls: Stalls,
        board: Scoreboard,
    ) -> None:
        self.sources = [Source(pins, name, transfers) for name, transfers in inputs.items()]
        self.sinks = [Sink(pins, name, transfers) for name, transfers in outputs.items()]
        self._stalls, self._rng, self._board = stalls, random.Random(stalls.seed), board
        self.cycle = self.last_transfer = 0

    @property
    def busy(self) -> bool:
        return any(stream.pending for stream in (*self.sources, *self.sinks))

    @property
    def over(self) -> bool:
        """The unit hangs, or has been quiet for long enough after its last transfer."""
        return self.cycle - self.last_transfer > (PATIENCE_CYCLES if self.busy else QUIET_CYCLES)

    def drive(self) -> None:
        for source in self.sources:
            source.drive(self._rng.random() < self._stalls.inputs, self._rng)
        for sink in self.sinks:
            sink.drive(self._rng.random() < self._stalls.outputs)

    def sample(self) -> None:
        self.cycle += 1
        taken = [source.sample() for source in self.sources]
        given = [sink.sample(self._board) for sink in self.sinks]
        if any(taken) or any(given):
            self.last_transfer = self.cycle

    def finish(self, run: Mapping[str, Any]) -> None:
        """Score the transfers that were never made, and the cycles if the run gives them."""
        for sink in self.sinks:
            for missing in sink.pending:
                self._board.compare(missing["element"], missing[next(iter(sink.widths))], "a hang")
        for source in self.sources:
            if source.pending:
                self._board.compare(f"{source.name} left untaken", 0, len(source.pending))
        if run["cycles"] is not None:
            self._board.compare(f"the cycles of {run['name']}", run["cycles"], self.last_transfer)
