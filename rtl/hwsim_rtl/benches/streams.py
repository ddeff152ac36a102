"""The bench of any unit whose ports are valid/ready streams."""

import random
from collections import deque
from typing import Any

import cocotb
from cocotb.triggers import Timer

from hwsim_rtl.benches.files import PortMapError, Scoreboard, read_vectors
from hwsim_rtl.benches.wires import Wires, find_port

# The watchdog: no unit goes this long without a transfer, even under stalls.
PATIENCE_CYCLES = 200
# How long to watch for results that should not come.
QUIET_CYCLES = 16


def read(signal: Any, signed: bool = False) -> int | str:
    """A port's value, or its bits as text if any is X or Z."""
    bits = str(signal.value)
    if not bits.isdigit():
        return bits
    return int(bits, 2) - ((signed and bits[0] == "1") << len(bits))


class Renamed:
    """A module whose ports go by other names. A name after `!` is an active-low reset."""

    def __init__(self, dut: Any, names: dict[str, str]) -> None:
        self._dut, self._names = dut, names
        reset = names.get("rst") or ("!rst_n" if hasattr(dut, "rst_n") else "rst")
        self.clk, self.reset = self["clk"], self[reset.removeprefix("!")]
        self.reset_level = int(reset[0] != "!")

    def __getitem__(self, name: str) -> Any:
        return find_port(self._dut, self._names.get(name, name))


class Stream:
    """The ports of one stream, and the transfers that it has yet to make."""

    def __init__(self, dut: Any, name: str, transfers: list[dict[str, Any]]) -> None:
        self.name, self.pending = name, deque(transfers)
        self.valid, self.ready = dut[f"{name}_valid"], dut[f"{name}_ready"]
        fields = transfers[0] if transfers else {}
        self.ports = {key: dut[f"{name}_{key}"] for key in fields if key != "element"}
        self._driven: dict[int, int] = {}

    def set(self, port: Any, value: int) -> None:
        """Drive a port. Writes are slow, so one that changes nothing is left out."""
        if self._driven.get(id(port)) != value:
            self._driven[id(port)] = value
            port.value = value % (1 << len(port))


class Source(Stream):
    """Drives an input. While it stalls, the payload is noise."""

    offering = False

    def drive(self, stall: bool, rng: random.Random) -> None:
        if self.offering:
            return
        self.offering = bool(self.pending) and not stall
        self.set(self.valid, self.offering)
        for key, port in self.ports.items() if self.pending else ():
            value = self.pending[0][key] if self.offering else rng.getrandbits(len(port))
            self.set(port, value)

    def sample(self, board: Scoreboard) -> bool:
        if self.offering and read(self.ready) == 1:
            self.pending.popleft()
            self.offering = False
            return True
        return False


class Sink(Stream):
    """Checks an output: its values, and that an offer stands until it is taken."""

    accepting = False
    refused: dict[str, int | str] | None = None

    def drive(self, stall: bool, rng: random.Random) -> None:
        self.accepting = not stall
        self.set(self.ready, self.accepting)

    def sample(self, board: Scoreboard) -> bool:
        valid, refused, self.refused = read(self.valid), self.refused, None
        if valid == 0 and refused is None:
            return False
        if valid != 1 or not self.pending:
            board.compare(f"{self.name}_valid", int(refused is not None), valid)
            return False
        expected = self.pending[0]
        actual = {key: read(port, signed=key == "code") for key, port in self.ports.items()}
        if refused not in (None, actual):
            board.compare(f"{expected['element']}, while stalled", refused, actual)
        if not self.accepting:
            self.refused = actual
            return False
        wrong = [key for key in actual if actual[key] != expected[key]]
        key = (wrong or list(actual))[0]
        board.compare(f"{expected['element']}: {self.name}_{key}", expected[key], actual[key])
        self.pending.popleft()
        return True


class Bench:
    """Plays runs, one cycle at a time."""

    def __init__(self, dut: Any, board: Scoreboard) -> None:
        self.dut, self.board = dut, board
        self.half_period = Timer(5, "ns")

    async def reset(self, run: dict[str, Any]) -> None:
        """Reset for a single cycle."""
        port, active = self.dut.reset, self.dut.reset_level
        for name in run["inputs"]:
            self.dut[f"{name}_valid"].value = 0
        port.value = active
        for level in (0, 1):
            self.dut.clk.value = level
            await self.half_period
        port.value = 1 - active

    async def play(self, run: dict[str, Any], stop_after: int | None = None) -> None:
        rng = random.Random(run["seed"])
        sources = [Source(self.dut, *stream) for stream in run["inputs"].items()]
        sinks = [Sink(self.dut, *stream) for stream in run["outputs"].items()]
        streams: list[Source | Sink] = [*sources, *sinks]
        stalls = [run["stall"]] * len(sources)
        stalls += [run.get("output_stall", run["stall"])] * len(sinks)
        cycle = last_transfer = 0
        while cycle != stop_after:
            busy = any(stream.pending for stream in streams)
            if cycle - last_transfer > (PATIENCE_CYCLES if busy else QUIET_CYCLES):
                break
            for stream, stall in zip(streams, stalls, strict=True):
                stream.drive(rng.random() < stall, rng)
            self.dut.clk.value = 0
            await self.half_period
            cycle += 1
            if sum(stream.sample(self.board) for stream in streams):
                last_transfer = cycle
            self.dut.clk.value = 1
            await self.half_period
        else:
            return
        for sink in sinks:
            for missing in sink.pending:
                self.board.compare(missing["element"], missing[next(iter(sink.ports))], "a hang")
        for source in sources:
            if source.pending:
                self.board.compare(f"{source.name} left untaken", 0, len(source.pending))
        if run["cycles"] is not None:
            self.board.compare(f"the cycles of {run['name']}", run["cycles"], last_transfer)


@cocotb.test()
async def replay(dut: Any) -> None:
    vectors = read_vectors()
    board = Scoreboard(vectors["configuration"])
    try:
        for name, level in vectors.get("tie", {}).items():
            Wires(dut, [name]).write(level)
        bench = Bench(Renamed(dut, vectors.get("names", {})), board)
        await bench.reset(vectors["runs"][0])
        for board.run, run in enumerate(vectors["runs"]):
            for cycles in run["resets_after"]:
                await bench.play(run, stop_after=cycles)
                await bench.reset(run)
            await bench.play(run)
    except PortMapError as error:
        board.save(refusal=str(error))
    else:
        board.save()
