"""The host and the main memory of a simulated accelerator, as backends/rtl/harness.cpp has them."""

from collections import deque
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np

from hwsim.backends.rtl.harness import SimulatedDevice
from hwsim.compiler import Executable
from hwsim.compiler.segments import Entry
from hwsim.cost.counting.timeline import Span, timeline
from hwsim.errors import AcceleratorError
from hwsim.synthesis.power import Switching
from hwsim.synthesis.simulator import Simulator
from hwsim.synthesis.stream_bench import reset
from hwsim_rtl import isa
from hwsim_rtl.accelerator import registers, sequencer

_REGISTER_CYCLES = 1000
# The cycles of a run in which no unit is busy, those in which several are, and those between runs.
_IDLE, _SEVERAL, BETWEEN_RUNS = "sequencer", "several", "host"


class Stopped(Exception):
    """A run has reached its `stop_at`."""


class GateDevice(SimulatedDevice):
    """The cycle model tells it which unit is busy when. A run ends early at cycle `stop_at`."""

    def __init__(
        self, simulator: Simulator, executable: Executable, on_cycles: Callable[[int], object]
    ) -> None:
        super().__init__(None, np.zeros(executable.memory.memory_bytes, np.uint8))
        self.programs = executable.programs
        self.write(0, executable.image())
        self.stop_at: int | None = None
        self._executable, self._settings = executable, dict.fromkeys(registers.OFFSETS.values(), 0)
        self._simulator, self._config, self._advance = simulator, executable.config, on_cycles
        self._host, self._bus = (
            SimpleNamespace(**{n.removeprefix(prefix): p for n, p in simulator.ports.items()})
            for prefix in ("s_axil_", "m_axi_")
        )
        # When each word or answer is due. A word also has its address, and whether it is the last.
        self._words: deque[tuple[int, int, bool]] = deque()
        self._answers: deque[int] = deque()
        self._spent: dict[str, Switching] = {}
        self._busy_unit, self._since = BETWEEN_RUNS, simulator.switching()
        # For each cycle that is left of the run, the unit that is busy.
        self._units: deque[str] = deque()
        self._write_address = 0

        host, bus = self._host, self._bus
        for port in (bus.rvalid, bus.bvalid, host.awvalid, host.wvalid, host.arvalid):
            port.value = 0
        for port in (bus.arready, bus.awready, bus.wready, host.bready, host.rready):
            port.value = 1
        host.wstrb.value = 0xF
        reset(simulator)

    def take_spent(self) -> dict[str, Switching]:
        """What has happened since the last call, by the unit that was busy."""
        self._hand_over(self._busy_unit)
        spent, self._spent = self._spent, {}
        return spent

    def _hand_over(self, unit: str) -> None:
        now = self._simulator.switching()
        if (part := now - self._since).cycles:
            before = self._spent.get(self._busy_unit)
            self._spent[self._busy_unit] = before + part if before else part
        self._busy_unit, self._since = unit, now

    def _ask(self, command: str, first: int, second: int = 0) -> int:
        host = self._host
        if command == "t":
            return self._until(host.irq, first)
        if command == "w":
            self._settings[first] = second
        requests = [host.awvalid, host.wvalid] if command == "w" else [host.arvalid]
        (host.awaddr if command == "w" else host.araddr).value, host.wdata.value = first, second
        for request in requests:
            request.value = 1
        answered = host.bvalid if command == "w" else host.rvalid
        if self._until(answered, _REGISTER_CYCLES) == _REGISTER_CYCLES:
            raise AcceleratorError("the mapped accelerator does not answer its host")
        if command == "w" and first == registers.OFFSETS["control"] and second & registers.START:
            self._units = deque(busy_units(self._timeline())[: self.stop_at])
        answer: int = host.rdata.value
        for request in requests:
            request.value = 0
        self._until(None, 1)
        return answer

    def _until(self, signal: object, limit: int) -> int:
        """Run until an output is high, or for `limit` cycles. Returns the cycles."""
        for cycle in range(limit):
            self._answer()
            self._simulator.settle()
            if getattr(signal, "value", 0):
                return cycle
            self._take_requests()
            self._follow_units()
            self._simulator.tick()
            self._advance(1)
        return limit

    def _answer(self) -> None:
        bus, now = self._bus, self._simulator.cycle
        bus.rvalid.value = due = bool(self._words) and self._words[0][0] <= now
        if due:
            _, address, bus.rlast.value = self._words[0]
            bus.rdata.value = int.from_bytes(self.read(address, self._config.bus_bytes), "little")
        bus.bvalid.value = bool(self._answers) and self._answers[0] <= now

    def _take_requests(self) -> None:
        """The accelerator offers a burst's address with its first word, and takes all answers."""
        bus, size = self._bus, self._config.bus_bytes
        due = self._simulator.cycle + self._config.latency_cycles
        if bus.rvalid.value:
            self._words.popleft()
        if bus.bvalid.value:
            self._answers.popleft()
        if bus.arvalid.value:
            address, last = bus.araddr.value, bus.arlen.value
            self._words += ((due, address + n * size, n == last) for n in range(last + 1))
        if bus.awvalid.value:
            self._write_address = bus.awaddr.value
        if bus.wvalid.value:
            word, strobes = self._memory[self._write_address :][:size], bus.wstrb.value
            for n, byte in enumerate(bus.wdata.value.to_bytes(size, "little")[: len(word)]):
                if strobes >> n & 1:
                    word[n] = byte
            self._write_address += size
            if bus.wlast.value:
                self._answers.append(due)

    def _follow_units(self) -> None:
        unit = self._units.popleft() if self._units else BETWEEN_RUNS
        if unit != self._busy_unit:
            self._hand_over(unit)
        if self.stop_at and unit not in (_IDLE, BETWEEN_RUNS) and not self._units:
            raise Stopped

    def _timeline(self) -> list[Span]:
        """That of the run which the host has just started."""
        executable = self._executable
        address, *arguments = (
            self._settings[registers.OFFSETS[name]]
            for name in ("program", *(f"argument_{n + 1}" for n in range(isa.ARGUMENTS)))
        )
        [program] = (name for name, each in executable.programs.items() if each.address == address)
        region = executable.memory.regions["entries"]
        words = np.frombuffer(self.read(region.address, region.size), "<u4").tolist()
        entries = [Entry(*words[at : at + 4]) for at in range(0, len(words) - 3, 4)]
        return timeline(executable, program, arguments, entries)


def busy_units(spans: list[Span]) -> list[str]:
    """For each cycle of a run, from its start."""
    units = [_IDLE] * spans[-1].end
    for span in spans:
        if span.engine != "sequencer":
            unit = isa.OPCODES[span.name].unit
            for cycle in range(
                span.start + sequencer.LEAD_CYCLES, span.end + sequencer.LEAD_CYCLES
            ):
                units[cycle] = unit if units[cycle] in (_IDLE, unit) else _SEVERAL
    return units
