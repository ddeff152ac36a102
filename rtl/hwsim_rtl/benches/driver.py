"""Drives a MAC array of any make, as its port map describes it."""

import random
from collections.abc import Awaitable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cocotb.triggers import RisingEdge, Timer

from hwsim_rtl.benches.collector import Collector, Matrix, ResultPlaces
from hwsim_rtl.benches.files import PortMapError, Scoreboard
from hwsim_rtl.benches.portmap import CONSTANTS, PortMap, Stream
from hwsim_rtl.benches.tiling import Job, Product, Step, jobs, with_lane_counts
from hwsim_rtl.benches.wires import Bus, Flag, Wires, find_port

PERIOD_NS = 10


class HangError(AssertionError):
    """The module took no input and gave no result for `patience` cycles."""


class InputStream:
    """An input stream, and the beat that it offers."""

    def __init__(self, dut: Any, key: str, spec: Stream) -> None:
        self.bus = Bus.of(dut, key, spec)
        self.flags = {
            role: Flag(dut, names, self.bus.lanes, spec.msb_first, spec.skew)
            for role in ("valid", "first", "last")
            if (names := getattr(spec, role, ()))
        }
        self.ready = Flag(dut, spec.ready, self.bus.lanes, spec.msb_first) if spec.ready else None
        self.index = Wires(dut, [name]) if (name := getattr(spec, "index", "")) else None
        self.codes: list[int] | None = None
        self.levels: dict[str, bool] = {}
        # Where each lane has a handshake of its own: those that have taken their part of the beat.
        self._taken_lanes: set[int] = set()

    def offer(self, codes: list[int], index: int, first: bool = False, last: bool = False) -> None:
        self.codes, self.levels = codes, {"valid": True, "first": first, "last": last}
        if self.index:
            self.index.write(index)

    def withdraw(self, filler: list[int] | None = None) -> None:
        self.codes, self.levels = filler, {}
        self._taken_lanes = set()

    def drive(self) -> None:
        self.bus.write(self.codes)
        for role, flag in self.flags.items():
            level = self.levels.get(role, False)
            flag.write_lanes([level and n not in self._taken_lanes for n in range(flag.bus.lanes)])

    def sample_ready(self) -> bool:
        """Returns whether the whole beat has now been taken."""
        if self.ready is None:
            return True
        ready = {lane for lane, bit in enumerate(self.ready.read()) if bit == "1"}
        if self.flags["valid"].bus.lanes == self.ready.bus.lanes:
            self._taken_lanes |= ready
        return len(ready | self._taken_lanes) == self.ready.bus.lanes


class ArrayDriver:
    """Runs matrix products on `dut`. The caller runs the clock.

    `ports` is a `PortMap`, its file or that file's content. `stall` is the chance of an idle cycle
    on each stream that allows one. Breaches of the handshake are recorded on `board`.
    """

    def __init__(
        self,
        dut: Any,
        ports: PortMap | Mapping[str, Any] | str | Path,
        *,
        board: Scoreboard | None = None,
        stall: float = 0.0,
        seed: int = 0,
    ) -> None:
        if not isinstance(ports, PortMap):
            ports = PortMap.from_dict(ports) if isinstance(ports, Mapping) else PortMap.load(ports)
        self.ports = ports = with_lane_counts(ports)
        self.board, self._stall, self._rng = board or Scoreboard(), stall, random.Random(seed)
        self._edge = self._edge_of(dut)
        self._x = InputStream(dut, "activations", ports.activations)
        self._w = InputStream(dut, "weights", ports.weights)
        self.results = Collector(dut, ports.results, self.board)
        self.held = {
            name: Bus.of(dut, name, spec)
            for name in CONSTANTS
            if (spec := getattr(ports, name)).data
        }
        sums = ports.partial_sums
        self._sums = Bus.of(dut, "partial_sums", sums) if sums.data else None
        self._sum_codes: list[int] | None = None
        length = ports.activations.length
        self._length = Wires(dut, [length]) if length else None
        # One port may be both the reset and the clear.
        pulses = {ports.reset, ports.activations.clear, ports.weights.commit} - {""}
        self._pulses = {name: Flag(dut, [name]) for name in pulses}
        self._ties = [(Wires(dut, [name]), level) for name, level in ports.tie.items()]
        self._waited = 0

    def _edge_of(self, dut: Any) -> Awaitable[Any]:
        """What ends a cycle. After it, outputs read as they were just before the clock rose."""
        clock = self.ports.clock
        return RisingEdge(find_port(dut, clock)) if clock else Timer(PERIOD_NS, "ns")

    @property
    def widths(self) -> dict[str, Any]:
        """The lanes and bits of each constant, a result's bits, and the most steps of a job."""
        return {
            "lanes": {name: [bus.lanes, bus.bits] for name, bus in self.held.items()},
            "result_bits": self.results.bits,
            "max_length": (1 << self._length.width) - 1 if self._length else None,
        }

    async def reset(self) -> None:
        """Put every input at rest, and pulse the reset if there is one."""
        for stream in (self._x, self._w):
            stream.withdraw()
            for bus in (stream.bus, *(flag.bus for flag in stream.flags.values())):
                bus.forget()
        counters = (self._length, self._x.index, self._w.index)
        for wires in (*counters, *(bus.wires for bus in self.held.values())):
            if wires:
                wires.write(0)
        for wires, level in self._ties:
            wires.write(level)
        self._sum_codes = None
        self.results.forget()
        for name, flag in self._pulses.items():
            flag.write(name == self.ports.reset)
        for _ in range(self.ports.reset_cycles):
            self._drive()
            await self._edge
        for flag in self._pulses.values():
            flag.write(False)

    async def multiply(
        self, x: Any, weight: Any, *, bias: Any = None, multiplier: Any = None, shift: Any = None
    ) -> Matrix:
        """The array's results for `x`, [rows, inputs], by `weight`, [outputs, inputs].

        Any size is cut into tiles. Where the array keeps no sum from one tile to the next, its raw
        results are added here. A result with X or Z bits is None.
        """
        product = Product.of(x, weight, bias=bias, multiplier=multiplier, shift=shift)
        places: list[ResultPlaces] = []
        await self.run([product], places)
        return self.results.values(places[0])

    async def run(self, products: Sequence[Product], places: list[ResultPlaces]) -> None:
        """Play products back to back, and add to `places` for each that is begun."""
        ports, self._waited = self.ports, 0
        assert ports.rows and ports.columns
        for product in products:
            self._check(product)
            placed = ResultPlaces(len(product.x), len(product.weight), adds=not self._sums)
            places.append(placed)
            for job in jobs(product, ports):
                await self._play(job, placed)
                if not ports.overlap or self._sums:
                    await self._drain()
                    # With no result to wait for, allow the job the time to cross the array.
                    if not job.steps[-1].results:
                        await self.idle(ports.results.latency or ports.rows + ports.columns)
                await self.idle(ports.gap)
        await self._drain()

    async def idle(self, cycles: int) -> None:
        """Wait, and watch for results that should not come."""
        for _ in range(cycles):
            self._waited = 0
            await self._cycle()

    def _check(self, product: Product) -> None:
        """Refuse what the ports would silently cut short."""
        ports = self.ports
        matrices = [
            ("x", product.x, self._x.bus, ports.activations.signed),
            ("weight", product.weight, self._w.bus, ports.weights.signed),
        ]
        for name, values in product.constants.items():
            if name not in self.held:
                raise PortMapError(f"the port map has no port for the {name}")
            if self.held[name].lanes == 1 < (ports.columns or 0) and len(set(values)) > 1:
                raise ValueError(f"the array has one {name} for all its columns")
            matrices.append((name, [values], self.held[name], name == "bias"))
        for name, matrix, bus, signed in matrices:
            lowest = -(1 << bus.bits - 1) if signed else 0
            for code in (min(map(min, matrix)), max(map(max, matrix))):
                if not lowest <= code < lowest + (1 << bus.bits):
                    raise ValueError(f"{name} holds {code}, which does not fit {bus.bits} bits")
        one_tile = not ports.accumulates and (not ports.is_raw or "bias" in self.held)
        if one_tile and len(product.x[0]) > self._x.bus.lanes:
            raise ValueError(f"this array's sums have at most {self._x.bus.lanes} products")

    async def _play(self, job: Job, placed: ResultPlaces) -> None:
        ports = self.ports
        for name, bus in self.held.items():
            neutral = 1 if name == "multiplier" else 0
            bus.write(job.constants.get(name, [neutral] * bus.lanes))
        if self._length:
            if len(job.steps) >= 1 << self._length.width:
                raise ValueError(f"{self._length.name} cannot count {len(job.steps)} steps")
            self._length.write(len(job.steps))
        for index, codes in enumerate(job.load):
            await self._pause(self._w)
            self._w.offer(codes, len(job.load) - 1 - index if ports.weights.reverse else index)
            await self._send([self._w])
        if job.load:
            if "valid" not in self._w.flags:
                self._w.withdraw(job.load[0])
            await self.idle(self._w.bus.lag)
            await self._pulse(ports.weights.commit)
            await self.idle(ports.gap)
        if job.steps[0].first:
            await self._pulse(ports.activations.clear)
        for index, step in enumerate(job.steps):
            await self._step(step, index, placed)

    async def _step(self, step: Step, index: int, placed: ResultPlaces) -> None:
        streams = [self._x] if step.weights is None else [self._x, self._w]
        await self._pause(*streams)
        self._x.offer(step.activations, index, step.first, step.last)
        if step.weights is not None:
            self._w.offer(step.weights, index)
        if self._sums:
            self._sum_codes = [self.results.value(placed, element) or 0 for element in step.sums]
        await self._send(streams, step, placed)
        self._sum_codes = None

    async def _send(
        self,
        streams: list[InputStream],
        step: Step | None = None,
        placed: ResultPlaces | None = None,
    ) -> None:
        """Hold each beat until it is taken. A stream without `ready` goes with the others."""
        waiting = [stream for stream in streams if stream.ready] or streams
        followers = [stream for stream in streams if stream not in waiting]
        while waiting:
            self._drive()
            await self._edge
            taken = [stream for stream in waiting if stream.sample_ready()]
            waiting = [stream for stream in waiting if stream not in taken]
            if not waiting:
                taken += followers
            for stream in taken:
                stream.withdraw()
            if step and placed and not waiting:
                self.results.expect(step.results, placed)
            self._watch(progress=bool(taken))

    async def _pause(self, *streams: InputStream) -> None:
        """Stall, if the first stream can. Meanwhile lanes without a skew hold noise."""
        if not self.ports.stalls or "valid" not in streams[0].flags:
            return
        while self._rng.random() < self._stall:
            for stream in streams:
                noise = [self._rng.getrandbits(stream.bus.bits) for _ in range(stream.bus.lanes)]
                stream.withdraw(None if any(each.bus.skew for each in streams) else noise)
            await self.idle(1)

    async def _pulse(self, name: str) -> None:
        if name:
            self._pulses[name].write(True)
            await self.idle(1)
            self._pulses[name].write(False)

    async def _drain(self) -> None:
        while self.results.is_busy:
            await self._cycle()

    async def _cycle(self) -> None:
        self._drive()
        await self._edge
        self._watch(progress=False)

    def _drive(self) -> None:
        self._x.drive()
        self._w.drive()
        if self._sums:
            self._sums.write(self._sum_codes)
        self.results.drive(stall=self._rng.random() < self._stall)

    def _watch(self, progress: bool) -> None:
        self._waited = 0 if self.results.sample() or progress else self._waited + 1
        if self._waited > self.ports.patience + (self.ports.results.latency or 0):
            stuck = "takes no input" if self._x.levels or self._w.levels else "gives no result"
            raise HangError(f"the module {stuck} in {self.ports.patience} cycles")
