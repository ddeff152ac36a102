"""The bench of the whole accelerator: cocotbext-axi as the host, and as a memory that stalls."""

import logging
import random
import struct
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import FallingEdge, First, RisingEdge, Timer
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiSlave

from hwsim_rtl.accelerator.registers import OFFSETS
from hwsim_rtl.benches.files import Scoreboard, compare_words, read_vectors

PERIOD_NS = 2
BASE_REGISTER = OFFSETS["base"]
# The watchdog: stalls may slow a program by this much, and no register takes longer than this.
SLOWDOWN = 20
REGISTER_CYCLES = 1000


class Memory:
    """A run's image at its base, and noise after it. Any other address is a bus error."""

    def __init__(self) -> None:
        self.base, self.content = 0, bytearray()

    def load(self, run: dict[str, Any], rng: random.Random) -> None:
        self.base, self.content = run["base"], bytearray.fromhex(run["image"])
        self.content += rng.randbytes(run["memory_bytes"] - len(self.content))

    def span(self, address: int, size: int) -> slice:
        if not 0 <= address - self.base <= len(self.content) - size:
            raise IndexError(address)
        return slice(address - self.base, address - self.base + size)

    async def read(self, address: int, size: int) -> bytes:
        return bytes(self.content[self.span(address, size)])

    async def write(self, address: int, data: bytes) -> None:
        self.content[self.span(address, len(data))] = data


class Hang(Exception):
    """The accelerator did not answer in time."""


class Bench:
    def __init__(self, dut: Any, board: Scoreboard) -> None:
        self.dut, self.board, self.memory = dut, board, Memory()
        self.reset_port, self.active = (dut.rst_n, 0) if hasattr(dut, "rst_n") else (dut.rst, 1)
        self.rng, self.stall = random.Random(0), 0.0

    async def power_up(self) -> None:
        """The bus models join after the first reset, as they cannot read the X before it."""
        dut = self.dut
        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.ERROR)
        Clock(dut.clk, PERIOD_NS, "ns", impl="gpi").start(start_high=False)
        self.reset_port.value = self.active
        await RisingEdge(dut.clk)
        await FallingEdge(dut.clk)
        clk, reset, level = dut.clk, self.reset_port, bool(self.active)
        self.host = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), clk, reset, level)
        slave = AxiSlave(AxiBus.from_prefix(dut, "m_axi"), clk, reset, self.memory, level)
        await FallingEdge(dut.clk)
        self.reset_port.value = 1 - self.active
        channels = [
            getattr(side, f"{name}_channel")
            for port in (self.host, slave)
            for side, names in ((port.write_if, ("aw", "w", "b")), (port.read_if, ("ar", "r")))
            for name in names
        ]
        cocotb.start_soon(self._stall(channels))

    async def _stall(self, channels: list[Any]) -> None:
        while True:
            for channel in channels:
                channel.pause = self.rng.random() < self.stall
            await Timer(self.rng.randint(1, 8) * PERIOD_NS, "ns")

    async def within(self, cycles: int, trigger: Any) -> None:
        deadline = Timer(cycles * PERIOD_NS, "ns")
        if await First(trigger, deadline) is deadline:
            raise Hang

    async def access(self, transfer: Any) -> Any:
        task = cocotb.start_soon(transfer)
        await self.within(REGISTER_CYCLES, task.complete)
        return task.result()

    async def play(self, run: dict[str, Any]) -> None:
        self.rng, self.stall = random.Random(run["seed"]), run["stall"]
        self.memory.load(run, self.rng)
        await self.access(self.host.write_dword(BASE_REGISTER, run["base"]))
        for action in run["actions"]:
            await self.act(action)

    async def act(self, action: dict[str, Any]) -> None:
        content, address = self.memory.content, action.get("address", 0)
        match action["do"]:
            case "poke":
                struct.pack_into(f"<{len(action['words'])}I", content, address, *action["words"])
            case "peek":
                compare_words(self.board, action, content)
            case "set":
                await self.access(self.host.write_dword(address, action["value"]))
            case "get" if not action["timed"]:
                value = await self.access(self.host.read_dword(address))
                self.board.compare(action["element"], action["value"], value)
            case "irq":
                self.board.compare(action["element"], action["value"], int(self.dut.irq.value))
            case "wait" if self.dut.irq.value != 1:
                await self.within(SLOWDOWN * action["cycles"], RisingEdge(self.dut.irq))
            case "reset":
                await Timer(action["cycles"] * PERIOD_NS, "ns")
                for level in (self.active, 1 - self.active):
                    await FallingEdge(self.dut.clk)
                    self.reset_port.value = level
                await self.access(self.host.write_dword(BASE_REGISTER, self.memory.base))


@cocotb.test()
async def replay(dut: Any) -> None:
    vectors = read_vectors()
    board = Scoreboard(vectors["configuration"])
    bench = Bench(dut, board)
    await bench.power_up()
    ending: str | None = "X bits on a bus, or a breach of the protocol"
    try:
        for number, run in enumerate(vectors["runs"]):
            board.run = number
            await bench.play(run)
        ending = None
    except Hang:
        ending = "a hang"
    finally:
        # A bus model that objects cancels this test, which must still leave a report.
        if ending:
            board.compare(vectors["runs"][board.run]["name"], "an interrupt", ending)
        board.save()
