"""The bench of any unit whose ports are valid/ready streams."""

from typing import Any

import cocotb
from cocotb.triggers import Timer

from hwsim_rtl.benches.files import PortMapError, Scoreboard, read_vectors
from hwsim_rtl.benches.player import Player, Stalls
from hwsim_rtl.benches.wires import Wires, find_port


class Renamed:
    """A module whose ports go by other names. A name after `!` is an active-low reset."""

    def __init__(self, dut: Any, names: dict[str, str]) -> None:
        self._dut, self._names = dut, names
        self._ports: dict[str, Any] = {}
        self._driven: dict[str, int] = {}
        reset = names.get("rst") or ("!rst_n" if hasattr(dut, "rst_n") else "rst")
        self.clk, self.reset = self["clk"], self[reset.removeprefix("!")]
        self.reset_level = int(reset[0] != "!")

    def __getitem__(self, name: str) -> Any:
        if name not in self._ports:
            self._ports[name] = find_port(self._dut, self._names.get(name, name))
        return self._ports[name]

    def width(self, port: str) -> int:
        return len(self[port])

    def write(self, port: str, value: int) -> None:
        # Writes are slow, so one that changes nothing is left out.
        if self._driven.get(port) != value:
            self._driven[port] = value
            self[port].value = value % (1 << self.width(port))

    def read(self, port: str) -> int | str:
        bits = str(self[port].value)
        return int(bits, 2) if bits.isdigit() else bits


class Bench:
    """Plays runs, one cycle at a time."""

    def __init__(self, dut: Renamed, board: Scoreboard) -> None:
        self.dut, self.board = dut, board
        self.half_period = Timer(5, "ns")

    async def reset(self, run: dict[str, Any]) -> None:
        """Reset for a single cycle."""
        port, active = self.dut.reset, self.dut.reset_level
        for name in run["inputs"]:
            self.dut.write(f"{name}_valid", 0)
        port.value = active
        for level in (0, 1):
            self.dut.clk.value = level
            await self.half_period
        port.value = 1 - active

    async def play(self, run: dict[str, Any], stop_after: int | None = None) -> None:
        player = Player(self.dut, run["inputs"], run["outputs"], Stalls.of(run), self.board)
        while player.cycle != stop_after:
            if player.over:
                player.finish(run)
                return
            player.drive()
            self.dut.clk.value = 0
            await self.half_period
            player.sample()
            self.dut.clk.value = 1
            await self.half_period


@cocotb.test()
async def replay(dut: Any) -> None:
    vectors = read_vectors()
    board = Scoreboard(vectors["configuration"])
    try:
        for name, level in vectors.get("tie", {}).items():
            Wires(dut, [name]).write(level)
        bench = Bench(Renamed(dut, vectors.get("names", {})), board)
        await bench.reset(vectors["runs"][0])
        for number, run in enumerate(vectors["runs"]):
            board.run = number
            for cycles in run["resets_after"]:
                await bench.play(run, stop_after=cycles)
                await bench.reset(run)
            await bench.play(run)
    except PortMapError as error:
        board.save(refusal=str(error))
    else:
        board.save()
