"""Counts a program's cycles and traffic without running it, for many runs at once.

Registers are arrays with an element for each run. A loop's body is walked once, with an element
for each turn of each run, so the work does not grow with the number of rows or steps. That is
exact because each turn of a compiled loop finds the engines that it uses idle. Layers and heads
differ only in their addresses, so an instruction or a loop that has been seen is not counted again.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from hwsim.compiler import Executable
from hwsim.compiler.linking import ENGINE_SETS, ENGINES_OF, Instruction, Program
from hwsim.compiler.segments import Entry
from hwsim.cost.counting.timeline import activity_counts
from hwsim.ir.graph import Array
from hwsim_rtl import isa
from hwsim_rtl.accelerator import registers, sequencer, timing
from hwsim_rtl.accelerator.config import WINDOW_INSTRUCTIONS
from hwsim_rtl.accelerator.throttle import Transfer, transfer_of
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.isa import Engine
from hwsim_rtl.lanes import larger

# By the names of `registers.COUNTERS`. Beside those, `array_weights` counts each weight each time
# that it is loaded, without padding, and `UNIT_results` each result. `Work` has `dram_runs`.
ProgramCounts = Counter[str]
# By the name of an operation, and a unit. A cycle goes to what the sequencer is waiting for in it.
Breakdown = dict[tuple[str, str], ProgramCounts]

_SCALARS = ("compute", "minimum", "read")
_LOOP_FIELDS = ("rows", "step", "result", "size", "index")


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
    turns = _Turns(np.arange(len(runs)), weight, dict(enumerate(map(_collapsed, given.T), start=1)))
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
            accumulate(summed, counts)
    return summed


def accumulate(summed: ProgramCounts, counts: Mapping[str, int]) -> None:
    """`summed.update(counts)`, in a third of the time."""
    for name, count in counts.items():
        summed[name] = summed.get(name, 0) + count


def counters(counts: ProgramCounts) -> dict[str, int]:
    """What the RTL's counters read."""
    return {name: counts[name] for name in registers.COUNTERS}


def _collapsed(values: Any) -> Any:
    """A register that is the same in every turn is held as an integer, which is far quicker."""
    if isinstance(values, np.ndarray) and (values != values[0]).any():
        return values
    return int(np.ravel(values)[0])


@dataclass
class _Turns:
    """Some runs, or some turns of a loop. Each stands for `weight` that are just like it."""

    run: Array
    weight: Array
    registers: dict[int, Any]
    # The cycles for which earlier instructions still have a throttled memory as each one begins.
    backlog: Array | None = None

    @cached_property
    def count(self) -> int:
        return int(self.weight.sum())

    def value(self, instruction: Instruction, key: str) -> Any:
        value = instruction.fields.get(key, isa.FIELDS[key].default)
        if not isinstance(value, isa.Operand):
            return int(value)
        held = self.registers.get(value.register, 0)
        return (held + value.constant) % (1 << isa.FIELDS[key].bits)

    def contents(self, values: Iterable[Any]) -> tuple[Hashable, ...]:
        """What the operands among the `values` find in their registers, as a key."""
        held = [self.registers.get(v.register) for v in values if type(v) is isa.Operand]
        return tuple([each.tobytes() if type(each) is np.ndarray else each for each in held])

    def total(self, each: Any) -> int:
        return int(self.weight.dot(each) if type(each) is np.ndarray else self.count * each)

    def take(self, chosen: Array | slice) -> "_Turns":
        registers = {n: v[chosen] if np.ndim(v) else v for n, v in self.registers.items()}
        backlog = None if self.backlog is None else self.backlog[chosen]
        return _Turns(self.run[chosen], self.weight[chosen], registers, backlog)

    def at(self, loop: Instruction, parent: Array, first: Array) -> "_Turns":
        """The turns of `loop` that begin at the rows `first`, each within its `parent`."""
        turns = self.take(parent)
        size = np.minimum(turns.value(loop, "rows") - first, turns.value(loop, "step"))
        turns.registers[turns.value(loop, "size")] = _collapsed(size)
        turns.registers[turns.value(loop, "result")] = _collapsed(first)
        turns.registers.pop(0, None)
        return turns


class _Job(NamedTuple):
    """An instruction's cycles and transfer in each turn, and the counts of all turns together."""

    cycles: dict[Engine, Any]
    transfer: Transfer | None
    counts: dict[str, int]


class _Loop(NamedTuple):
    """A loop's cycles in each turn that contains it, and its part of a timeline's sums."""

    cycles: Any
    spent: Counter[tuple[str, str]]
    breakdown: Breakdown

    def labelled(self, label: str) -> "_Loop":
        """The same for another operation."""
        spent = Counter({(label, unit): cycles for (_, unit), cycles in self.spent.items()})
        breakdown = {(label, unit): counts for (_, unit), counts in self.breakdown.items()}
        return _Loop(self.cycles, spent, breakdown)


@dataclass
class _Seen:
    """The work that has been counted for one set of turns, by all that its cost depends on."""

    jobs: dict[Hashable, _Job] = field(default_factory=dict)
    loops: dict[Hashable, _Loop] = field(default_factory=dict)


class _Timeline:
    """A `Clock` that remembers whose instruction each engine has."""

    def __init__(self, turns: _Turns, seen: _Seen) -> None:
        self.turns, self.jobs, self.loops = turns, seen.jobs, seen.loops
        self.clock = timing.Clock(memory_free=0 if turns.backlog is None else turns.backlog)
        self.owners: dict[Engine, tuple[str, str]] = {}
        # All its counts but the cycles, which are in `spent`.
        self.breakdown: Breakdown = defaultdict(ProgramCounts)
        self.spent: Counter[tuple[str, str]] = Counter()

    def add(self, owner: tuple[str, str], counts: Mapping[str, int]) -> None:
        accumulate(self.breakdown[owner], counts)

    def add_loop(self, loop: _Loop) -> None:
        """A loop of stores may run beside a product, which then gets those cycles."""
        for key, counts in loop.breakdown.items():
            self.add(key, counts)
        hidden = 0
        if owner := self.owners.get(Engine.STREAM):
            remaining = self.clock.idle_from[Engine.STREAM] - self.clock.now
            hidden = self.turns.total(np.minimum(larger(remaining, 0), loop.cycles))
            self.spent[owner] += hidden
        for key, spent in loop.spent.most_common():
            self.spent[key] += max(spent - hidden, 0)
            hidden = max(hidden - spent, 0)
        self.clock.advance(loop.cycles)


class _Counter:
    def __init__(
        self, executable: Executable, program: Program, words: dict[int, Array], keep_logits: bool
    ) -> None:
        self.config, self.program, self.words = executable.config, program, words
        self.entries, self.keep_logits = executable.address_of("entries"), keep_logits
        self.throttle = executable.throttle
        self.window = sequencer.Window(self.config)
        self.own_work = {name: sequencer.work(self.config, name) for name in (*isa.OPCODES, None)}
        self.seen: dict[Hashable, _Seen] = defaultdict(_Seen)

    def _timeline(self, turns: _Turns) -> _Timeline:
        return _Timeline(turns, self.seen[turns.run.tobytes(), turns.weight.tobytes()])

    def count(self, turns: _Turns) -> Breakdown:
        line = self._timeline(turns)
        self._walk(range(len(self.program.instructions)), line)
        for key, cycles in line.spent.items():
            line.breakdown[key]["cycles"] = cycles
        return dict(line.breakdown)

    def _walk(self, numbers: range, line: _Timeline) -> None:
        n = numbers.start
        while n in numbers:
            each = self.program.instructions[n]
            self._refill(n, line)
            for engine in ENGINE_SETS[line.turns.value(each, "wait") | ENGINES_OF[each.name]]:
                self._wait(engine, line)
            if each.name in _SCALARS:
                self._run_scalar(each, line.turns)
            elif isa.OPCODES[each.name].unit != "sequencer":
                self._issue(each, line)
            self._spend(each.name, each.label, line)
            n = self._loop(n, line) if each.name == "loop" else n + 1

    def _misses(self, n: int) -> bool:
        return self.window.misses(self.program.address + n * self.config.instruction_bytes)

    def _refill(self, n: int, line: _Timeline) -> None:
        if self._misses(n):
            self._wait(Engine.STREAM, line)
            self._spend(None, self.program.instructions[n].label, line)

    def _wait(self, engine: Engine, line: _Timeline) -> None:
        if engine in line.owners:
            delay = line.turns.total(line.clock.wait(engine))
            line.spent[line.owners.pop(engine)] += delay

    def _spend(self, name: str | None, label: str, line: _Timeline) -> None:
        """The sequencer's own part of an instruction, or without a name a refill."""
        work, times, key = self.own_work[name], line.turns.count, (label, "sequencer")
        if work.counts:
            if transfer := transfer_of(self.config, self.throttle, name, [work]):
                delay = line.clock.reserve_memory(transfer)
                line.clock.advance(delay)
                line.spent[key] += line.turns.total(delay)
                line.add(key, {"stalls": line.turns.total(delay)})
            line.add(key, {counter: times * count for counter, count in work.counts.items()})
        line.clock.advance(work.cycles)
        line.spent[key] += times * work.cycles

    def _issue(self, each: Instruction, line: _Timeline) -> None:
        timed = tuple(map(each.fields.get, timing.TIMED_FIELDS))
        key = each.name, timed, line.turns.contents(timed[: len(timing.SIZES)])
        if not (job := line.jobs.get(key)):
            job = line.jobs[key] = self._job(each, line.turns)
        cycles, transfer, counts = job
        unit = isa.OPCODES[each.name].unit
        owner = each.label, unit
        line.add(owner, counts)
        if transfer:
            delay = line.clock.reserve_memory(transfer)
            cycles = {engine: busy + delay for engine, busy in cycles.items()}
            line.add(owner, {f"{unit}_busy": len(cycles) * line.turns.total(delay)})
            if "read_bytes" in counts:
                line.add(owner, {"stalls": line.turns.total(delay)})
        for engine, busy in cycles.items():
            line.clock.occupy(engine, busy)
            line.owners[engine] = owner

    def _job(self, each: Instruction, turns: _Turns) -> _Job:
        sizes = {key: turns.value(each, key) for key in timing.SIZES}
        runs, sizes["rows"] = sizes["rows"] > 0, larger(sizes["rows"], 1)
        fields, counts = {**each.fields, **sizes}, ProgramCounts()
        works = timing.work(self.config, each.name, fields, self.keep_logits)
        for work in works.values():
            own = work.counts | activity_counts(each.name, fields, work.cycles)
            accumulate(counts, {name: turns.total(count * runs) for name, count in own.items()})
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
        told = _collapsed(self.words[word][turns.run, row]) if word in self.words else 0
        turns.registers[i["result"]] = told

    def _loop(self, n: int, line: _Timeline) -> int:
        """Count all turns of the loop at `n`. Returns the number of the instruction after it."""
        loop = self.program.instructions[n]
        end = line.turns.value(loop, "address")
        numbers = range(n + 1, (end - self.program.address) // self.config.instruction_bytes + 1)
        self.window.begin_loop(end)
        if is_short := len(numbers) <= WINDOW_INSTRUCTIONS:
            # Such a body is fetched once at most. A longer one is fetched again in each turn.
            self._refill(numbers.start, line)
        if self.program.instructions[numbers[-1]].name != "repeat":
            numbers = numbers[:-1]
        backlog = larger(line.clock.memory_free - line.clock.now, 0) if self.throttle else 0
        signature = self._signature(range(n, numbers.stop), line.turns)
        key = signature, is_short, np.asarray(backlog).tobytes()
        if signature and key in line.loops:
            for each in numbers[::WINDOW_INSTRUCTIONS]:
                self._misses(each)
            line.add_loop(line.loops[key].labelled(loop.label))
        else:
            line.loops[key] = self._count_loop(loop, numbers, line.turns, backlog)
            line.add_loop(line.loops[key])
        return numbers.stop

    def _signature(self, numbers: range, outer: _Turns) -> Hashable:
        """All that the cost of a loop within one operation depends on. None for any other loop."""
        loop, *body = self.program.instructions[numbers.start : numbers.stop]
        if any(each.name == "loop" or each.label != loop.label for each in body):
            return None
        texts, read = [], set[Any]()
        for name, fields, _ in (loop, *body):
            if name in _SCALARS:
                text = operands = tuple(map(fields.get, isa.OPCODES[name].fields))
            elif name in ("loop", "repeat"):
                text = operands = tuple(map(fields.get, _LOOP_FIELDS))
            else:
                text = tuple(map(fields.get, timing.TIMED_FIELDS))
                operands = text[: len(timing.SIZES)]
            texts.append((name, fields["wait"], text))
            read.update(operands)
        operands = tuple(sorted(each for each in read if type(each) is isa.Operand))
        return tuple(texts), outer.contents(operands)

    def _count_loop(self, loop: Instruction, numbers: range, outer: _Turns, backlog: Any) -> _Loop:
        body = self.program.instructions[numbers.start : numbers.stop]
        parent, first = self._turns_of(loop, body, outer)
        starts = np.flatnonzero(np.diff(parent, prepend=-1))
        every = outer.at(loop, parent, first)
        if self.throttle:
            # A product that runs beside a loop of stores holds up only the first of them.
            every.backlog = np.zeros_like(first)
            every.backlog[starts] = backlog
        turns, alike = self._distinct(body, every)
        inner = self._timeline(turns)
        self._walk(numbers, inner)

        # The scalar instructions that begin a turn run while the engines finish the one before.
        head = sequencer.INTERVAL * next(k for k, i in enumerate(body) if ENGINES_OF[i.name])
        finished = reduce(larger, inner.clock.idle_from.values(), inner.clock.now)
        inner.clock.advance(head)
        for engine in Engine:
            self._wait(engine, inner)
        cycles, last = (
            np.full(turns.run.shape, each)[alike] for each in (inner.clock.now - head, finished)
        )
        ending = (last - cycles)[np.append(starts[1:], len(first)) - 1]
        inner.spent[loop.label, "sequencer"] += outer.total(ending)
        cycles = _collapsed(np.add.reduceat(cycles, starts) + ending)
        return _Loop(cycles, inner.spent, inner.breakdown)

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
            following = np.full(parent.shape, turns.value(body[-1], "index"))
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
        weight = np.bincount(alike, turns.weight).astype(np.int64)
        return replace(turns.take(chosen), weight=weight), alike
