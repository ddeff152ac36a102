"""`rotate` of docs/numerics.md: a Walsh-Hadamard transform, in one pass."""

from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.arithmetic import CodeFormat, ceil_div, check_range, trimmed
from hwsim_rtl.lanes import Lane, count_beats
from hwsim_rtl.pipeline import assign, count, fired
from hwsim_rtl.ram import Ram
from hwsim_rtl.requantizer import RequantizerConfig
from hwsim_rtl.units.multipliers import Multipliers
from hwsim_rtl.units.rows import Passes, RowUnitConfig, job_done
from hwsim_rtl.verilog import place

# A delay line of so many beats or more is a memory.
LONG_DELAY = 32


@dataclass(frozen=True, kw_only=True)
class HadamardConfig(RowUnitConfig):
    """The longest block has `2^max_rounds` channels."""

    code_bits: int = 21
    max_rounds: int = 8
    requantizer: RequantizerConfig = RequantizerConfig(bias_bits=48)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("code_bits", self.code_bits, 2, 25)
        check_range("max_rounds", self.max_rounds, 1, 12)

    @property
    def stages(self) -> list[tuple[int, int]]:
        """For each round in turn, the distance between its partners and its results' width.

        The longest distance comes first, so that the longest delay line is the narrowest.
        """
        rounds = range(1, self.max_rounds + 1)
        return [(1 << self.max_rounds - n, self.code_bits + 1 + n) for n in rounds]

    @property
    def delays(self) -> list[tuple[int, int]]:
        """For each round whose partners are in different beats, the beats and bits of its delay."""
        lanes = self.lanes or 1
        return [(distance // lanes, bits) for distance, bits in self.stages if distance >= lanes]

    def cycles(self, columns: Any, rounds: int, rows: Any = 1) -> Any:
        block_beats = ceil_div(1 << rounds, self.lanes or 1)
        return self.pass_cycles(columns, rows) + block_beats + self.max_rounds + 5


class Hadamard(wiring.Component):
    """One beat of results a cycle, in blocks of `2^rounds` channels, which must divide `columns`.

    * `elements`: the codes.
    * `scales`: each result's constants. They are taken about a block later than its code.
    """

    def __init__(self, config: HadamardConfig, multipliers: Multipliers | None = None) -> None:
        self.config = c = config
        self._multipliers = (multipliers or Multipliers()).reserve()
        code = signed(c.code_bits)
        super().__init__(
            {
                "job": In(c.job_stream(zero=code, rounds=4, out=CodeFormat)),
                "elements": In(c.element_stream(code=code)),
                "scales": In(c.element_stream(**c.requantizer.fields)),
                "results": Out(c.result_stream()),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c, multipliers = Module(), self.config, self._multipliers
        has_sums = Signal()
        has_room = multipliers.advance & (self.scales.valid | ~has_sums)
        passes = Passes(m, self, job_done(self.results), has_room)
        job, network = passes.job, _Network(m, platform, passes.in_step(has_room), ~passes.busy)

        network.register("input", [e.code - job.zero for _, _, e in passes.lanes()], Cat(1))
        for distance, bits in c.stages:
            network.butterflies(distance, bits, job.rounds >= distance.bit_length())

        given = fired(self.scales)
        last, used = count_beats(m, "result_beat", job.columns, c.lanes, given)
        if c.block_rows:
            row = Signal(range(c.block_rows), name="result_row")
            last &= count(m, row, job.rows, given & last)
        finished = Signal()
        m.d.sync += finished.eq(passes.busy & (finished | (given & last)))
        m.d.comb += has_sums.eq(network.filled & ~finished)
        m.d.comb += self.scales.ready.eq(has_sums & network.step)
        for n, total in enumerate(network.values):
            scale = Lane(self.scales.payload, n)
            factor = {"multiplier": scale.multiplier, "shift": scale.shift}
            biased = trimmed(total + scale.bias)
            multipliers.scale(m, n, given & used[n], last, value=biased, **factor)
        multipliers.connect(m, self, job.out, c.requantizer.rounding)
        return m


class _Network:
    """Stages that all move on by one beat with each `step`, so that no gap ever enters them.

    `values` is the beat in the last stage so far, which is `filled` once a job's first reaches it.
    """

    def __init__(self, m: Module, platform: Any, step: Value, clear: Value) -> None:
        self._m, self._platform, self.step, self._clear = m, platform, step, clear

    def register(self, name: str, values: list[Value], filled: Value) -> None:
        m = self._m
        self.values: list[Value] = [
            Signal(value.shape(), name=f"{name}_{n}", reset_less=True)
            for n, value in enumerate(values)
        ]
        self.filled = Signal(name=f"{name}_filled")
        with m.If(self.step):
            m.d.sync += [held.eq(value) for held, value in zip(self.values, values, strict=True)]
        m.d.sync += self.filled.eq(~self._clear & Mux(self.step, filled, self.filled))

    def butterflies(self, distance: int, bits: int, active: Value) -> None:
        """Unless the round is left out, each pair `(a, b)` becomes `(a + b, a - b)`."""
        name, x, filled = f"distance_{distance}", self.values, Value.cast(self.filled)
        if distance < len(x):
            partners = (x[n ^ distance] for n in range(len(x)))
            y = [p - x[n] if n & distance else x[n] + p for n, p in enumerate(partners)]
        else:
            y, delayed = self._across_beats(name, distance // len(x), bits, active)
            filled &= delayed | ~active
        results = [trimmed(Mux(active, *each), bits) for each in zip(y, x, strict=True)]
        self.register(name, results, filled)

    def _across_beats(
        self, name: str, beats: int, bits: int, active: Value
    ) -> tuple[list[Value], Value]:
        """A delay line holds each `a` until its `b` comes, and then `a - b` until its turn.

        Returns the results, which are `beats` late, and whether the first of them has come.
        """
        m, moving = self._m, self.step & self.filled & active
        beat = Signal(range(2 * beats), name=f"{name}_beat")
        lapped = Signal(name=f"{name}_lapped")
        second_half = beat[-1]
        with m.If(self._clear):
            m.d.sync += [beat.eq(0), lapped.eq(0)]
        with m.Elif(moving):
            m.d.sync += [beat.eq(beat + 1), lapped.eq(lapped | second_half)]

        layout = data.ArrayLayout(signed(bits), len(self.values))
        entering = Signal(layout, name=f"{name}_entering")
        leaving = layout(self._delayed(f"{name}_delay", Value.cast(entering), beat[:-1], moving))
        results = []
        for n, x in enumerate(self.values):
            m.d.comb += entering[n].eq(Mux(second_half, leaving[n] - x, x))
            results.append(leaving[n] + Mux(second_half, x, 0))
        return results, lapped | second_half

    def _delayed(self, name: str, value: Value, place_in_line: Value, moving: Value) -> Value:
        """`value` as it was when the counter `place_in_line` last stood where it does now."""
        m, beats = self._m, 1 << len(place_in_line)
        if beats >= LONG_DELAY:
            line = Ram(beats, len(value), holds="a delay line of the Hadamard transform")
            place(m, name, line, self._platform)
            assign(m, line, write_enable=moving, write_address=place_in_line, write_data=value)
            assign(m, line, read_enable=moving, read_address=place_in_line + 1)
            return Value.cast(line.read_data)
        for n in range(beats):
            held = Signal(len(value), name=f"{name}_{n}", reset_less=True)
            with m.If(moving):
                m.d.sync += held.eq(value)
            value = held
        return value
