"""Simulates a netlist on unknown values, working out only what is asked for."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any

from hwsim.verification.formal.netlist import LEFT_SHIFTS, Net, Netlist
from hwsim.verification.formal.outcome import Deadline, Undecided
from hwsim.verification.formal.terms import (
    FALSE,
    TRUE,
    Bit,
    Terms,
    Word,
    as_word,
    constant,
    resized,
)
from hwsim_rtl.benches.files import Scoreboard
from hwsim_rtl.benches.player import Player, Stalls

Transfer = Mapping[str, Word | int]
# Yields each cell and cycle whose output it needs, and returns bits.
_Work = Generator[tuple[int, int], None, Sequence[Bit]]

_SYMBOLS = {"$add": "+", "$sub": "-", "$mul": "*"}
# Six bits and a sign.
_SHIFT_WORD_BITS = 7
_NO_STALLS = Stalls()


class Simulation:
    """Registers and memories start unknown, and so is any input in a cycle that leaves it alone."""

    def __init__(self, netlist: Netlist, terms: Terms, deadline: Deadline) -> None:
        self.netlist, self.cycle = netlist, 0
        self._terms, self._deadline = terms, deadline
        self._forced: dict[Net, Bit] = {"0": FALSE, "1": TRUE}
        self._inputs: dict[tuple[Net, int], Bit] = {}
        self._outputs: dict[tuple[int, int], Sequence[Bit]] = {}

    def drive(self, values: Transfer) -> None:
        """Set input ports for this cycle."""
        for port, value in values.items():
            nets = self.netlist.port(port)
            word = resized(constant(value) if isinstance(value, int) else value, len(nets))
            self._inputs |= {(net, self.cycle): bit for net, bit in zip(nets, word, strict=True)}

    def force(self, name: str, word: Word) -> None:
        """Cut an inner wire from its driver, and hold it at `word`."""
        nets = self.netlist.names[name]["bits"]
        self._forced |= dict(zip(nets, resized(word, len(nets)), strict=True))

    def read(self, port: str, cycle: int | None = None, part: slice = slice(None)) -> Word:
        """The port's bits, or `part` of them, as a signed number, now or in an earlier cycle."""
        return self._read(self.netlist.port(port)[part], self.cycle if cycle is None else cycle)

    def read_wire(self, name: str, cycle: int) -> Word:
        return self._read(self.netlist.names[name]["bits"], cycle)

    def _read(self, nets: Sequence[Net], cycle: int) -> Word:
        work = self._gather(nets, cycle)
        # A stack of its own, since a value's history is deeper than Python's.
        stack: list[tuple[Any, _Work]] = [(None, work)]
        while True:
            key, work = stack[-1]
            try:
                needed = next(work)
                stack.append((needed, self._evaluate(*needed)))
            except StopIteration as finished:
                stack.pop()
                if not stack:
                    return as_word(finished.value, signed=True)
                self._outputs[key] = finished.value

    def play(
        self, inputs: Mapping[str, Sequence[Transfer]], results: int, stalls: Stalls = _NO_STALLS
    ) -> list[int]:
        """Reset, then send each stream's transfers. Returns the cycle of each of the `results`."""
        reset, active = ("rst_n", 0) if "rst_n" in self.netlist.ports else ("rst", 1)
        self.drive({reset: active})
        # Nothing is expected of a result here: the caller reads it, and proves it.
        outputs: dict[str, list[Transfer]] = {"results": [{}] * results}
        player = Player(_Pins(self), inputs, outputs, stalls, Scoreboard())
        [sink] = player.sinks
        cycles: list[int] = []
        while sink.pending:
            if player.over:
                raise Undecided(f"the unit hangs after {len(cycles)} of {results} results")
            self._deadline.left()
            self.cycle += 1
            self.drive({reset: 1 - active})
            player.drive()
            player.sample()
            if len(cycles) + len(sink.pending) < results:
                cycles.append(self.cycle)
        return cycles

    def _gather(self, nets: Sequence[Net], cycle: int) -> _Work:
        bits = []
        for net in nets:
            if net in self._forced:
                bits.append(self._forced[net])
            elif net in self.netlist.drivers:
                cell, index = self.netlist.drivers[net]
                if (cell, cycle) not in self._outputs:
                    yield cell, cycle
                bits.append(self._outputs[cell, cycle][index])
            else:
                # Each x may be anything, whatever the others are.
                if isinstance(net, str) or (net, cycle) not in self._inputs:
                    self._inputs[net, cycle] = self._terms.unknown(1)[0]
                bits.append(self._inputs[net, cycle])
        return bits

    def _evaluate(self, number: int, cycle: int) -> _Work:
        terms, cell = self._terms, self.netlist.cells[number]
        kind, pins = cell["type"], cell["connections"]
        if kind == "$dff":
            if cycle == 0:
                return terms.unknown(len(pins["Q"]), signed=True)
            return (yield from self._gather(pins["D"], cycle - 1))
        if kind in ("$mux", "$_MUX_"):
            [select] = yield from self._gather(pins["S"], cycle)
            if select <= TRUE:
                return (yield from self._gather(pins["B" if select else "A"], cycle))
            if_clear = yield from self._gather(pins["A"], cycle)
            if_set = yield from self._gather(pins["B"], cycle)
            return [terms.choose(select, *pair) for pair in zip(if_set, if_clear, strict=True)]

        a = yield from self._gather(pins["A"], cycle)
        if kind == "$_NOT_":
            return [a[0] ^ 1]
        if (kind, a[0]) in (("$_AND_", FALSE), ("$_OR_", TRUE)):
            return a
        if kind == "$neg":
            negated = terms.compute(constant(0), "-", as_word(a, cell["parameters"]["A_SIGNED"]))
            return resized(negated, len(pins["Y"]))
        b = yield from self._gather(pins["B"], cycle)
        if kind in LEFT_SHIFTS:
            if len(amount := as_word(b, signed=False)) > _SHIFT_WORD_BITS:
                raise Undecided("the Verilog has a left shift that is too long for the algebra")
            shifted = as_word(a, cell["parameters"]["A_SIGNED"])
            return resized(terms.compute(shifted, "*", terms.power_of_two(amount)), len(pins["Y"]))
        if kind in _SYMBOLS:
            self._deadline.left()
            signed = cell["parameters"]["A_SIGNED"] and cell["parameters"]["B_SIGNED"]
            exact = terms.compute(as_word(a, signed), _SYMBOLS[kind], as_word(b, signed))
            return resized(exact, len(pins["Y"]))
        return [{"$_AND_": terms.both, "$_OR_": terms.either, "$_XOR_": terms.xor}[kind](*a, *b)]


class _Pins:
    """What the stream player drives. It reads only handshakes, which must be known."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation

    def width(self, port: str) -> int:
        return len(self._simulation.netlist.port(port))

    def write(self, port: str, value: Word | int) -> None:
        self._simulation.drive({port: value})

    def read(self, port: str) -> int:
        bit = self._simulation.read(port)[0]
        if bit > TRUE:
            raise Undecided(f"{port} depends on data, or on a register with no reset")
        return int(bit == TRUE)
