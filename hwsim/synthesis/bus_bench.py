"""The host and the main memory of a simulated accelerator, as backends/rtl/harness.cpp has them."""

from collections import deque
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np

from hwsim.backends.rtl.harness import SimulatedDevice
from hwsim.compiler import Executable
from hwsim.compiler.assembler import Instruction
from hwsim.errors import AcceleratorError
from hwsim.synthesis.power import Switching
from hwsim.synthesis.simulator import Simulator
from hwsim.synthesis.stream_bench import reset
from hwsim_rtl import isa
from hwsim_rtl.accelerator import timing

_REGISTER_CYCLES = 1000
_FETCHING = "sequencer"


class GateDevice(SimulatedDevice):
    """`on_fetch` hears of each instruction as the accelerator asks for it."""

    def __init__(
        self, simulator: Simulator, executable: Executable, on_cycles: Callable[[int], object]
    ) -> None:
        super().__init__(None, np.zeros(executable.memory.memory_bytes, np.uint8), executable, bool)
        self.write(0, executable.image())
        self.on_fetch: Callable[[Instruction], None] = lambda instruction: None
        self._simulator, self._config, self._advance = simulator, executable.config, on_cycles
        self._instructions = {
            program.address + n * self._config.instruction_bytes: instruction
            for program in executable.programs.values()
            for n, instruction in enumerate(program.instructions)
        }
        self._host, self._bus = (
            SimpleNamespace(**{n.removeprefix(prefix): p for n, p in simulator.ports.items()})
            for prefix in ("s_axil_", "m_axi_")
        )
        # When each word or answer is due. A word also has its address, and whether it is the last.
        self._words: deque[tuple[int, int, bool]] = deque()
        self._answers: deque[int] = deque()
        self._spent: dict[str, Switching] = {}
        self._busy_unit, self._since = _FETCHING, simulator.switching()
        self._next_unit = (-1, _FETCHING)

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
        requests = [host.awvalid, host.wvalid] if command == "w" else [host.arvalid]
        (host.awaddr if command == "w" else host.araddr).value, host.wdata.value = first, second
        for request in requests:
            request.value = 1
        answered = host.bvalid if command == "w" else host.rvalid
        if self._until(answered, _REGISTER_CYCLES) == _REGISTER_CYCLES:
            raise AcceleratorError("the mapped accelerator does not answer its host")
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
        """The accelerator offers a write's address and data together, and always takes answers."""
        bus, size, now = self._bus, self._config.bus_bytes, self._simulator.cycle
        due = now + self._config.latency_cycles
        if bus.rvalid.value:
            self._words.popleft()
        if bus.bvalid.value:
            self._answers.popleft()
        if now == self._next_unit[0] and self._next_unit[1] != self._busy_unit:
            self._hand_over(self._next_unit[1])
        if bus.arvalid.value:
            address, last = bus.araddr.value, bus.arlen.value
            self._words += ((due, address + n * size, n == last) for n in range(last + 1))
            if instruction := self._instructions.get(address):
                self._fetch(instruction)
        if bus.awvalid.value:
            word, strobes = self._memory[bus.awaddr.value :][:size], bus.wstrb.value
            for n, byte in enumerate(bus.wdata.value.to_bytes(size, "little")[: len(word)]):
                if strobes >> n & 1:
                    word[n] = byte
            self._answers.append(due)

    def _fetch(self, instruction: Instruction) -> None:
        self.on_fetch(instruction)
        if self._busy_unit != _FETCHING:
            self._hand_over(_FETCHING)
        # The fetch began a little before its request reached the bus.
        began = self._simulator.cycle - _request_cycles(self._config)
        self._next_unit = (
            began + timing.fetch_cycles(self._config),
            isa.OPCODES[instruction.name].unit,
        )


def _request_cycles(config: timing.AcceleratorConfig) -> int:
    return timing.first_word_cycles(config) - config.latency_cycles
