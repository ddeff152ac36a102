"""Counts a program's cycles and traffic without running it, for many runs at once.

Registers are arrays with an element for each run. A loop's body is walked once, with an element
for each turn of each run, so the work does not grow with the number of rows or steps. That is
exact because each turn of a compiled loop finds the engines that it uses idle.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from hwsim.compiler import Executable
from hwsim.compiler.linking import Instruction, Program
from hwsim.compiler.segments import Entry
from hwsim.cost.counting.timeline import activity_counts
from hwsim.ir.graph import Array
from hwsim_rtl import isa
from hwsim_rtl.accelerator import registers, sequencer, timing
from hwsim_rtl.accelerator.config import WINDOW_INSTRUCTIONS
from hwsim_rtl.accelerator.throttle import Transfer, transfer_of
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.isa import Engine

# By the names of `registers.COUNTERS`. Beside those, `array_weights` counts each weight each time
# that it is loaded, without padding, and `UNIT_results` each result. `Work` has `dram_runs`.
ProgramCounts = Counter[str]
# By the name of an operation, and a unit. A cycle goes to what the sequencer is waiting for in it.
Breakdown = dict[tuple[str, str], ProgramCounts]

_SCALARS = ("compute", "minimum", "read")


def count_runs(
    executable: Executable,
    program: str,
    arguments: Array,
    entries: Mapping[str, Array] | None = None,
    keep_logits: bool = False,
) -> Breakdown:
    """The cost of starting `program` once for each row of `arguments`.

    `entries` has `[run, row]` for those fields of the host's entries that affect the cost:
    `source_tokens`, and in `encode_batch` the positions, which are in `cache_slot`.
    """
    if not len(arguments):
        return {}
    entries = entries or {}
    runs, weight = np.unique(np.hstack([arguments, *entries.values()]), axis=0, return_counts=True)
    widths = [arguments.shape[1], *(each.shape[1] for each in entries.values())]
    given, *fields, _ = np.hsplit(runs, np.cumsum(widths))
    turns = _Turns(np.arange(len(runs)), weight, dict(enumerate(given.T, start=1)))
    words = {Entry._fields.index(name): each for name, each in zip(entries, fields, strict=True)}
    return _Counter(executable, executable.programs[program], words, keep_logits).count(turns)


def count_run(
    executable: Executable,
    program: str,
    arguments: Sequence[int],
    entries: Sequence[Entry],
    keep_logits: bool = False,
) -> ProgramCounts:
    """The cost of starting `program` once."""
    fields = {
        name: np.array([each])
        for name, each in zip(Entry._fields, zip(*entries, strict=True), strict=False)
    }
    return total(
        [count_runs(executable, program, np.array([arguments], np.int64), fields, keep_logits)]
    )


def total(breakdowns: Sequence[Breakdown]) -> ProgramCounts:
    summed = ProgramCounts()
    for breakdown in breakdowns:
        for counts in breakdown.values():
            summed.update(counts)
    return summed


def counters(counts: ProgramCounts) -> dict[str, int]:
    """What the RTL's counters read."""
    return {name: counts[name] for name in registers.COUNTERS}


@dataclass
class _Turns:
    """Some runs, or some turns of a loop. Each stands for `weight` that are just like it."""

    run: Array
    weight: Array
    registers: dict[int, Any]
    # The cycles for which earlier instructions still have a throttled memory as each one begins.
    backlog: Array | None = None

    def value(self, instruction: Instruction, key: str) -> Any:
        value = instruction.fields.get(key, isa.FIELDS[key].default)
        if not isinstance(value, isa.Operand):
            return int(value)
        held = self.registers.get(value.register, 0)
        return (held + value.constant) % (1 << isa.FIELDS[key].bits)

    def total(self, each: Any) -> int:
        return int(self.weight @ each if np.ndim(each) else self.weight.sum() * each)

    def take(self, chosen: Array | slice) -> "_Turns":
        registers = {n: v[chosen] if np.ndim(v) else v for n, v in self.registers.items()}
        backlog = None if self.backlog is None else self.backlog[chosen]
        return _Turns(self.run[chosen], self.weight[chosen], registers, backlog)

    def at(self, loop: Instruction, parent: Array, first: Array) -> "_Turns":
        """The turns of `loop` that begin at the rows `first`, each within its `parent`."""
        turns = self.take(parent)
        size = np.minimum(turns.value(loop, "rows") - first, turns.value(loop, "step"))
        turns.registers |= {turns.value(loop, "size"): size, turns.value(loop, "result"): first}
        turns.registers.pop(0, None)
        return turns


class _Job(NamedTuple):
    """An instruction's cycles and transfer in each turn, and the counts of all turns together."""

    cycles: dict[Engine, Any]
    transfer: Transfer | None
    counts: ProgramCounts


class _Timeline:
    """A `Clock` that remembers whose instruction each engine has, and the work that it has seen."""

    def __init__(self, turns: _Turns) -> None:
        self.turns = turns
        self.clock = timing.Clock(memory_free=0 if turns.backlog is None else turns.backlog)
        self.owners: dict[Engine, tuple[str, str]] = {}
        self.known: dict[Any, tuple[_Job, Any]] = {}
        # Its cycles, by the keys of a breakdown.
        self.spent: Counter[tuple[str, str]] = Counter()

    def add_loop(self, inner: "_Timeline", cycles: Array) -> None:
        """A loop of stores may run beside a product, which then gets those cycles."""
        hidden = 0
        if owner := self.owners.get(Engine.STREAM):
            remaining = self.clock.idle_from[Engine.STREAM] - self.clock.now
            hidden = self.turns.total(np.clip(remaining, 0, cycles))
            self.spent[owner] += hidden
        for key, spent in inner.spent.most_common():
            self.spent[key] += max(spent - hidden, 0)
            hidden = max(hidden - spent, 0)
        self.clock.advance(cycles)


class _Counter:
    def __init__(
        self, executable: Executable, program: Program, words: dict[int, Array], keep_logits: bool
    ) -> None:
        self.config, self.program, self.words = executable.config, program, words
        self.entries, self.keep_logits = executable.address_of("entries"), keep_logits
        self.throttle = executable.throttle
        self.window = sequencer.Window(self.config)
        self.breakdown: Breakdown = defaultdict(ProgramCounts)

    def count(self, turns: _Turns) -> Breakdown:
        line = _Timeline(turns)
        self._walk(range(len(self.program.instructions)), line)
        for key, cycles in line.spent.items():
            self.breakdown[key]["cycles"] = cycles
        return dict(self.breakdown)

    def _walk(self, numbers: range, line: _Timeline) -> None:
        n = numbers.start
        while n in numbers:
            each = self.program.instructions[n]
            self._refill(n, line)
            opcode = isa.OPCODES[each.name]
            for engine in Engine(line.turns.value(each, "wait")) | opcode.engines:
                self._wait(engine, line)
            if opcode.unit in isa.UNITS:
                self._issue(each, line)
            elif each.name in _SCALARS:
                self._run_scalar(each, line.turns)
            self._spend(each.name, each.label, line)
            n = self._loop(n, line) if each.name == "loop" else n + 1

    def _refill(self, n: int, line: _Timeline) -> None:
        if self.window.misses(self.program.address + n * self.config.instruction_bytes):
            self._wait(Engine.STREAM, line)
            self._spend(None, self.program.instructions[n].label, line)

    def _wait(self, engine: Engine, line: _Timeline) -> None:
        if engine in line.owners:
            delay = line.turns.total(line.clock.wait(engine))
            line.spent[line.owners.pop(engine)] += delay

    def _spend(self, name: str | None, label: str, line: _Timeline) -> None:
        """The sequencer's own part of an instruction, or without a name a refill."""
        work = sequencer.work(self.config, name)
        times, key = line.turns.total(1), (label, "sequencer")
        if transfer := transfer_of(self.config, self.throttle, name, [work]):
            delay = line.clock.reserve_memory(transfer)
            line.clock.advance(delay)
            line.spent[key] += line.turns.total(delay)
            self.breakdown[key]["stalls"] += line.turns.total(delay)
        line.clock.advance(work.cycles)
        line.spent[key] += times * work.cycles
        for counter, count in work.counts.items():
            self.breakdown[key][counter] += times * count

    def _issue(self, each: Instruction, line: _Timeline) -> None:
        # Layers and heads differ only in their addresses, so most work has been seen before.
        sizes = [each.fields.get(key) for key in timing.SIZES]
        held = [
            line.turns.registers.get(size.register)
            for size in sizes
            if isinstance(size, isa.Operand)
        ]
        key = each.name, *sizes, *map(id, held), *map(each.fields.get, timing.MODES)
        if key not in line.known:
            line.known[key] = self._job(each, line.turns), held
        (cycles, transfer, counts), _ = line.known[key]
        unit = isa.OPCODES[each.name].unit
        owner = each.label, unit
        self.breakdown[owner].update(counts)
        if transfer:
            delay = line.clock.reserve_memory(transfer)
            cycles = {engine: busy + delay for engine, busy in cycles.items()}
            self.breakdown[owner][f"{unit}_busy"] += len(cycles) * line.turns.total(delay)
            if "read_bytes" in counts:
                self.breakdown[owner]["stalls"] += line.turns.total(delay)
        for engine, busy in cycles.items():
            line.clock.occupy(engine, busy)
            line.owners[engine] = owner

    def _job(self, each: Instruction, turns: _Turns) -> _Job:
        sizes = {key: turns.value(each, key) for key in timing.SIZES}
        runs, sizes["rows"] = sizes["rows"] > 0, np.maximum(sizes["rows"], 1)
        fields, counts = {**each.fields, **sizes}, ProgramCounts()
        works = timing.work(self.config, each.name, fields, self.keep_logits)
        for work in works.values():
            own = work.counts | activity_counts(each.name, fields, work.cycles)
            counts.update({name: turns.total(count * runs) for name, count in own.items()})
        if transfer := transfer_of(self.config, self.throttle, each.name, works.values()):
            transfer = transfer._replace(cycles=transfer.cycles * runs)
        return _Job({engine: w.cycles * runs for engine, w in works.items()}, transfer, counts)

    def _run_scalar(self, each: Instruction, turns: _Turns) -> None:
        i = {key: turns.value(each, key) for key in isa.OPCODES[each.name].fields}
        if each.name != "read":
            turns.registers[i["result"]] = sequencer.scalar_result(each.name, i)
            return
        address = each.fields["address"]
        assert isinstance(address, isa.Operand)
        # An image that is only counted may be larger than the addresses, which then wrap.
        offset = (i["address"] - self.entries) % (1 << isa.FIELDS["address"].bits)
        word, row = address.constant // 4, offset // isa.ENTRY_BYTES + i["index"]
        turns.registers[i["result"]] = self.words[word][turns.run, row] if word in self.words else 0

    def _loop(self, n: int, line: _Timeline) -> int:
        """Count all turns of the loop at `n`. Returns the number of the instruction after it."""
        loop, outer = self.program.instructions[n], line.turns
        end = outer.value(loop, "address")
        numbers = range(n + 1, (end - self.program.address) // self.config.instruction_bytes + 1)
        self.window.begin_loop(end)
        if len(numbers) <= WINDOW_INSTRUCTIONS:
            # Such a body is fetched once at most. A longer one is fetched again in each turn.
            self._refill(numbers.start, line)
        if self.program.instructions[numbers[-1]].name != "repeat":
            numbers = numbers[:-1]
        body = self.program.instructions[numbers.start : numbers.stop]
        parent, first = self._turns_of(loop, body, outer)
        starts = np.flatnonzero(np.diff(parent, prepend=-1))
        every = outer.at(loop, parent, first)
        if self.throttle:
            # A product that runs beside a loop of stores holds up only the first of them.
            every.backlog = np.zeros_like(first)
            every.backlog[starts] = np.maximum(line.clock.memory_free - line.clock.now, 0)
        turns, alike = self._distinct(body, every)
        inner = _Timeline(turns)
        self._walk(numbers, inner)

        # The scalar instructions that begin a turn run while the engines finish the one before.
        head = sequencer.INTERVAL * next(
            k for k, i in enumerate(body) if isa.OPCODES[i.name].engines
        )
        finished = reduce(np.maximum, inner.clock.idle_from.values(), inner.clock.now)
        inner.clock.advance(head)
        for engine in Engine:
            self._wait(engine, inner)
        cycles, last = (
            np.broadcast_to(each, turns.run.shape)[alike]
            for each in (inner.clock.now - head, finished)
        )
        ending = (last - cycles)[np.append(starts[1:], len(first)) - 1]
        inner.spent[loop.label, "sequencer"] += outer.total(ending)
        line.add_loop(inner, np.add.reduceat(cycles, starts) + ending)
        return numbers.stop

    def _turns_of(
        self, loop: Instruction, body: Sequence[Instruction], outer: _Turns
    ) -> tuple[Array, Array]:
        """For each turn, in order: which of the `outer` turns it belongs to, and its first row."""
        rows, start = (
            np.broadcast_to(outer.value(loop, key), outer.run.shape) for key in ("rows", "index")
        )
        step = outer.value(loop, "step")
        if body[-1].fields["index"] == isa.Operand(outer.value(loop, "result"), step):
            counts = np.maximum(ceil_div(rows - start, step), 1)
            parent = np.repeat(np.arange(len(counts)), counts)
            turn = np.arange(len(parent)) - (counts.cumsum() - counts)[parent]
            return parent, start[parent] + turn * step
        # Each turn works out where the next one begins.
        parent, first, found = np.arange(len(rows)), start, []
        while len(parent):
            found.append((parent, first))
            turns = outer.at(loop, parent, first)
            self._sizes_in(body, turns)
            following = turns.value(body[-1], "index")
            parent, first = (each[following < rows[parent]] for each in (parent, following))
        parent, first = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(parent, kind="stable")
        return parent[order], first[order]

    def _sizes_in(self, body: Sequence[Instruction], turns: _Turns) -> list[Array]:
        """Run the scalar instructions of a body without loops. Returns the sizes that vary."""
        sizes = {}
        for each in body[:-1]:
            if each.name in _SCALARS:
                self._run_scalar(each, turns)
            for size in map(each.fields.get, timing.SIZES):
                if isinstance(size, isa.Operand) and np.ndim(
                    held := turns.registers.get(size.register, 0)
                ):
                    sizes[id(held)] = held
        return list(sizes.values())

    def _distinct(self, body: Sequence[Instruction], turns: _Turns) -> tuple[_Turns, Array]:
        """One turn for all that cost the same, and for each turn which of those stands for it."""
        if any(each.name == "loop" for each in body):
            return turns, np.arange(len(turns.run))
        sizes = self._sizes_in(body, turns.take(slice(None))) or [np.zeros_like(turns.run)]
        if turns.backlog is not None:
            sizes.append(np.unique(turns.backlog, return_inverse=True)[1])
        key = np.ravel_multi_index(sizes, [size.max() + 1 for size in sizes])
        _, chosen, alike = np.unique(key, return_index=True, return_inverse=True)
        distinct = turns.take(chosen)
        distinct.weight = np.bincount(alike, turns.weight).astype(np.int64)
        return distinct, alike
