"""Simulates a netlist cycle by cycle, and counts the toggles of every net."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hwsim.synthesis._gates import ffi, lib
from hwsim.synthesis.cells import CLOCK_GATE, CLOCK_PIN, DATA_PIN, FLOP
from hwsim.synthesis.netlist import CLOCK, HIGH, LOW, Netlist
from hwsim.synthesis.power import Switching

# Called before each edge, with every net's level and whether each of `clock_nets` ticks.
Observer = Callable[[np.ndarray, np.ndarray], None]
_C_TYPES = {"uint8_t": np.uint8, "int32_t": np.int32, "int64_t": np.int64, "uint64_t": np.uint64}


class Port:
    """Its `value` is a whole number from 0 up."""

    def __init__(self, gates: Any, nets: np.ndarray) -> None:
        self._gates, self._bits = gates, len(nets)
        self._nets = ffi.new("int32_t[]", nets.tolist())
        self._bytes = ffi.new("uint8_t[]", math.ceil(len(nets) / 8))
        self._buffer = ffi.buffer(self._bytes)

    def __len__(self) -> int:
        return self._bits

    @property
    def value(self) -> int:
        lib.gates_sample(self._gates, self._nets, self._bits, self._bytes)
        return int.from_bytes(self._buffer[:], "little")

    @value.setter
    def value(self, value: int) -> None:
        content = int(value).to_bytes(len(self._buffer), "little")
        lib.gates_drive(self._gates, self._nets, self._bits, content)


class Simulator:
    """Flops and SRAMs start with random bits, so nothing can lean on a simulator's zeros.

    Only a flop to which the RTL gives an initial value starts with that.
    A cycle is: set the inputs, `settle`, read the outputs, and `tick`.
    """

    def __init__(self, netlist: Netlist) -> None:
        self.netlist = n = netlist
        self._observer: Observer | None = None
        self._gates, rng = ffi.new("Gates *"), np.random.default_rng(0)
        self._kept: list[Any] = []

        level = rng.integers(2, size=n.nets)
        level[np.concatenate([[LOW], *n.input_ports.values(), n.clock_nets])], level[HIGH] = 0, 1
        level[list(n.initial)] = list(n.initial.values())
        counts = np.zeros(n.nets)
        self._level, self._toggles, self._high, _ = self._give(
            self._gates, level=level, toggles=counts, high=counts, changing=counts
        )
        self._add_gates()
        self._add_flops()
        self._add_srams(rng)
        self.ports = {name: self.port(nets) for name, nets in n.ports.items() if name != n.clock}
        self.settle()

    def port(self, nets: np.ndarray) -> Port:
        return Port(self._gates, nets)

    @property
    def cycle(self) -> int:
        return int(self._gates.cycle)

    @contextmanager
    def observed(self, observer: Observer | None) -> Iterator[None]:
        self._observer = observer
        try:
            yield
        finally:
            self._observer = None

    def settle(self) -> None:
        lib.gates_settle(self._gates)

    def tick(self) -> None:
        if self._observer:
            self._observer(self._level, self._level[self._enables])
        lib.gates_tick(self._gates)

    def switching(self) -> Switching:
        """All that has happened so far. The difference of two gives the cycles between them."""
        n, toggles = self.netlist, self._toggles.copy()
        high_cycles = self._high + self._level * float(self.cycle)
        toggles[n.clock_nets], high_cycles[n.clock_nets] = 2 * self._ticks, self._ticks / 2
        srams = [self._gates.srams[at] for at in range(len(n.srams))]
        reads = np.array([sram.reads for sram in srams])
        writes = np.array([sram.lane_writes / sram.lanes for sram in srams])
        return Switching(self.cycle, toggles, high_cycles, reads, writes)

    def _give(self, struct: Any, **arrays: Any) -> list[np.ndarray]:
        """Point fields of a C structure at copies of these arrays. Returns the copies."""
        copies = []
        for name, values in arrays.items():
            item = ffi.typeof(getattr(struct, name)).item.cname
            copies.append(np.array(values, _C_TYPES[item]))
            setattr(struct, name, ffi.from_buffer(f"{item}[]", copies[-1]))
        self._kept += copies
        return copies

    def _add_gates(self) -> None:
        n = self.netlist
        order = np.concatenate([np.zeros(0, int), *n.levels])
        inputs, self._gates.gates = n.inputs[order], len(order)
        gates, pins = np.nonzero(inputs > HIGH)
        by_net = np.argsort(inputs[gates, pins], kind="stable")
        stale = np.zeros(math.ceil(len(order) / 64) * 64, bool)
        stale[: len(order)] = True
        self._give(
            self._gates,
            first_pin=np.searchsorted(inputs[gates, pins][by_net], np.arange(n.nets + 1)),
            pins=(8 * gates + pins)[by_net],
            state=self._level[inputs] @ (1 << np.arange(inputs.shape[1])),
            truth=np.array([cell.truth for cell in n.library.cells], np.uint64)[n.cell[order]],
            output=n.output[order],
            stale=np.packbits(stale, bitorder="little").view("<u8"),
        )

    def _add_flops(self) -> None:
        n = self.netlist
        flops, clock_of = n.of_kind(FLOP), np.zeros(n.nets, int)
        clock_of[n.clock_nets] = np.arange(len(n.clock_nets))
        flops = flops[np.argsort(clock_of[n.inputs[flops, CLOCK_PIN]], kind="stable")]
        clocks = clock_of[n.inputs[flops, CLOCK_PIN]]
        self._gates.clocks, self._gates.flops_invert = len(n.clock_nets), n.library.flop.truth
        self._enables, self._ticks, *_ = self._give(
            self._gates,
            enable=[HIGH, *n.inputs[n.of_kind(CLOCK_GATE), DATA_PIN]] if n.clock else [],
            ticks=np.zeros(len(n.clock_nets)),
            first_flop=np.searchsorted(clocks, np.arange(len(n.clock_nets) + 1)),
            flop_data=n.inputs[flops, DATA_PIN],
            flop_output=n.output[flops],
        )

    def _add_srams(self, rng: np.random.Generator) -> None:
        structs = ffi.new("Sram[]", len(self.netlist.srams))
        self._kept.append(structs)
        self._gates.srams, self._gates.sram_count = structs, len(structs)
        for struct, sram in zip(structs, self.netlist.srams, strict=True):
            memory, pins = sram.memory, {k: nets for k, nets in sram.pins.items() if k != CLOCK}
            struct.depth, struct.width, struct.lanes = memory.depth, memory.width, memory.lanes
            struct.address_bits = len(pins["read_address"])
            [struct.read_enable] = pins.pop("read_enable").tolist()
            noise = rng.bytes(math.ceil(memory.depth * memory.width / 8))
            self._give(struct, bits=np.frombuffer(noise, np.uint8), **pins)
