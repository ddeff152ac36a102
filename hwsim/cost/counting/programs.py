"""Counts a program's cycles and traffic without running it, for many runs at once.

Registers are arrays with an element for each run. A loop's body is walked once, with an element
for each turn of each run, so the work does not grow with the number of rows or steps.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from hwsim.compiler.assembler import Instruction
from hwsim.compiler.emitter import ENTRY_BYTES, Entry
from hwsim.compiler.executable import Executable
from hwsim.ir.graph import Array
from hwsim.ir.ops.counts import Additive
from hwsim_rtl import isa
from hwsim_rtl.accelerator import AcceleratorConfig, timing
from hwsim_rtl.accelerator.instruction import PAIRS, PRODUCTS, ROW_BY_ROW
from hwsim_rtl.arithmetic import ceil_div


@dataclass(frozen=True)
class ProgramCounts(Additive):
    """The first four are the RTL's counters. The bits are those of the SRAM's four memories.

    The array's weights are counted each time that they are loaded, without their padding.
    """

    cycles: int = 0
    stalls: int = 0
    read_bytes: int = 0
    written_bytes: int = 0
    sram_read_bits: int = 0
    sram_written_bits: int = 0
    array_weights: int = 0
    array_results: int = 0

    @property
    def counters(self) -> tuple[int, ...]:
        return astuple(self)[:4]


# By the name of an operation, and the unit that works.
Breakdown = dict[tuple[str, str], ProgramCounts]


@dataclass
class _Turns:
    """Some runs, or some turns of a loop. Each stands for `weight` that are just like it."""

    run: Array
    weight: Array
    registers: dict[int, Any]

    def value(self, instruction: Instruction, key: str) -> Any:
        value = instruction.fields.get(key, isa.FIELDS[key].default)
        if not isinstance(value, isa.Operand):
            return int(value)
        return self.registers.get(value.register, 0) + value.constant

    def total(self, each: Any) -> int:
        return int(self.weight @ each if np.ndim(each) else self.weight.sum() * each)


def count_runs(
    executable: Executable,
    program: str,
    arguments: Array,
    source_tokens: Array | None = None,
    keep_logits: bool = False,
) -> Breakdown:
    """The cost of starting `program` once for each row of `arguments`.

    `source_tokens[run, row]` is that field of the host's entries. No other one affects a cost.
    """
    if not len(arguments):
        return {}
    lengths = np.zeros((len(arguments), 1), np.int64) if source_tokens is None else source_tokens
    runs, weight = np.unique(np.hstack([arguments, lengths]), axis=0, return_counts=True)
    given, lengths = np.hsplit(runs, [arguments.shape[1]])
    turns = _Turns(np.arange(len(runs)), weight, dict(enumerate(given.T, start=1)))
    counter = _Counter(executable, lengths, keep_logits)
    counter.walk(iter(executable.programs[program].instructions), turns)
    return dict(counter.breakdown)


def total(breakdowns: Sequence[Breakdown]) -> ProgramCounts:
    return sum((counts for each in breakdowns for counts in each.values()), ProgramCounts())


class _Counter:
    def __init__(self, executable: Executable, source_tokens: Array, keep_logits: bool) -> None:
        self.config, self.source_tokens, self.keep_logits = (
            executable.config,
            source_tokens,
            keep_logits,
        )
        self.entries = executable.address_of("entries")
        self.breakdown: Breakdown = defaultdict(ProgramCounts)

    def walk(self, instructions: Iterator[Instruction], turns: _Turns) -> None:
        """Count up to the end of the program, or of the loop that `turns` belong to."""
        # Heads differ only in their addresses, so most costs have been worked out before.
        known: dict[Any, ProgramCounts] = {}
        for each in instructions:
            self.breakdown[each.label, "sequencer"] += self._fetch(turns.total(1))
            key = _cost_key(each)
            if key not in known:
                known[key] = self._work(each, turns)
            self.breakdown[each.label, isa.OPCODES[each.name].unit] += known[key]
            if each.name == "repeat":
                return
            if each.name == "loop":
                self.walk(instructions, _turns_of(each, turns))
            elif each.name in ("compute", "read"):
                turns.registers[turns.value(each, "result")] = self._scalar(each, turns)
                known.clear()

    def _fetch(self, times: int) -> ProgramCounts:
        c = self.config
        stalls = timing.first_word_cycles(c) - 1
        return ProgramCounts(
            times * timing.fetch_cycles(c), times * stalls, times * c.instruction_bytes
        )

    def _scalar(self, each: Instruction, turns: _Turns) -> Any:
        address = turns.value(each, "address")
        if each.name == "compute":
            product = turns.value(each, "index") * turns.value(each, "factor")
            return (address + (product >> turns.value(each, "shift"))) & 0xFFFFFFFF
        row, offset = np.divmod(address - self.entries, ENTRY_BYTES)
        is_length = np.all(offset == 4 * Entry._fields.index("source_tokens"))
        return self.source_tokens[turns.run, row] if is_length else 0

    def _work(self, each: Instruction, turns: _Turns) -> ProgramCounts:
        sizes = {key: turns.value(each, key) for key in timing.SIZES}
        from_sram, to_sram = _on_chip(each, "address"), _on_chip(each, "target")
        work = timing.work(self.config, each.name, sizes, from_sram)
        if each.name == "logits" and not self.keep_logits:
            work = work._replace(written_bytes=0)
        cycles, read, written = map(turns.total, work)
        stalls = turns.total(timing.first_word_cycles(self.config, from_sram) - 1) if read else 0
        read_bits, written_bits = map(turns.total, _scratchpad_bits(self.config, each, sizes))
        outputs = sizes["columns"] if each.name in PRODUCTS else 0
        return ProgramCounts(
            cycles=cycles,
            stalls=stalls,
            read_bytes=0 if from_sram else read,
            written_bytes=0 if to_sram else written,
            sram_read_bits=read_bits + (8 * read if from_sram else 0),
            sram_written_bits=written_bits + (8 * written if to_sram else 0),
            array_weights=turns.total(outputs * sizes["inputs"]),
            array_results=turns.total(outputs * sizes["rows"]),
        )


def _on_chip(each: Instruction, key: str) -> bool:
    """A register only ever adds an offset within a region, so the constant tells."""
    value = each.fields.get(key, 0)
    return (value.constant if isinstance(value, isa.Operand) else value) >= isa.WEIGHT_SRAM_BASE


def _cost_key(each: Instruction) -> tuple[Any, ...]:
    fields = (each.fields.get(key) for key in (*timing.SIZES, "space", "biased"))
    return each.name, _on_chip(each, "address"), _on_chip(each, "target"), *fields


def _turns_of(loop: Instruction, outer: _Turns) -> _Turns:
    rows, step = (
        np.broadcast_to(outer.value(loop, "rows"), outer.run.shape),
        outer.value(loop, "run"),
    )
    counts = ceil_div(rows, step)
    parent = np.repeat(np.arange(len(counts)), counts)
    first = (np.arange(len(parent)) - (counts.cumsum() - counts)[parent]) * step
    registers = {n: v[parent] if np.ndim(v) else v for n, v in outer.registers.items()}
    registers[outer.value(loop, "result")] = first
    registers[outer.value(loop, "size")] = np.minimum(rows[parent] - first, step)
    registers[0] = 0
    return replace(outer, run=outer.run[parent], weight=outer.weight[parent], registers=registers)


def _scratchpad_bits(c: AcceleratorConfig, each: Instruction, sizes: Any) -> tuple[Any, Any]:
    """The bits that an instruction reads from the scratchpad, and those that it writes."""
    a, name, elements = c.array, each.name, sizes["rows"] * sizes["columns"]
    widths: dict[Any, int] = {
        isa.Space.VECTORS: c.code_bits,
        isa.Space.OPERANDS: a.activation_bits,
        isa.Space.SCALES: c.requant_bits,
    }
    has_results = "destination" in isa.OPCODES[name].fields
    written = elements * widths.get(each.fields.get("space", 0), 0) if has_results else 0
    if name in PRODUCTS:
        strips, tiles = ceil_div(sizes["columns"], a.columns), ceil_div(sizes["inputs"], a.rows)
        words = strips * tiles * sizes["rows"]
        return words * a.rows * a.activation_bits + sizes["columns"] * c.requant_bits, written
    if name not in (*ROW_BY_ROW, "store"):
        return 0, written
    codes = 1 + (name in (*PAIRS, "norm", "softmax", "range")) + sizes["centred"]
    scale_words = ("broadcast" in isa.OPCODES[name].fields) + 2 * bool(each.fields.get("biased"))
    return elements * (codes * c.code_bits + scale_words * c.requant_bits), written
