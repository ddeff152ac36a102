"""Puts the instructions between two loops in an order that keeps the engines busy.

Instructions start in order, so one that waits holds up all that follow it. This is list scheduling:
of those whose data allows it, the one that could start first goes next.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from hwsim.compiler.assembler import Assembler, Draft, Place
from hwsim.compiler.linking import Access, Port, accesses, collide
from hwsim_rtl import isa
from hwsim_rtl.accelerator import AcceleratorConfig, sequencer, timing
from hwsim_rtl.isa import Engine, Operand

# An instruction overtakes fewer than so many others.
_WINDOW = 32


class _Task(NamedTuple):
    """All that decides an instruction's place. A model's layers have the same tasks."""

    engines: Engine
    cycles: int
    is_load: bool
    # What it uses while it runs, and what the sequencer uses as it starts it.
    accesses: tuple[Access, ...]
    registers: tuple[Access, ...]


def reorder(
    a: Assembler, first: int, config: AcceleratorConfig, rows: Mapping[Operand, int]
) -> None:
    """Reorder the drafts from `first` on, as is best if the registers hold so many `rows`.

    The loops within a stage stay as they are, and nothing passes one.
    """
    known: dict[tuple[object, ...], int] = {}
    ends: list[int] = []
    tasks: list[tuple[int, _Task | None]] = []
    for n, draft in enumerate(a.drafts[first:], start=first):
        movable = len(ends) == 1 and n != ends[0]
        tasks.append((n, _task(draft, config, rows, known) if movable else None))
        if draft.name == "loop":
            ends.append(a.number_at(draft.fields["address"]))
        elif ends and n == ends[-1]:
            ends.pop()
    for _, group in groupby(tasks, key=lambda each: each[1] is None):
        run = [(n, task) for n, task in group if task]
        drafts = [a.drafts[n] for n, _ in run]
        for (n, _), chosen in zip(run, _order(tuple(task for _, task in run)), strict=True):
            a.drafts[n] = drafts[chosen]


def _task(
    draft: Draft,
    config: AcceleratorConfig,
    rows: Mapping[Operand, int],
    known: dict[tuple[object, ...], int],
) -> _Task | None:
    """None if it must stay where it is, as it steers the sequencer or has sizes that vary."""
    name, fields, opcode = draft.name, draft.fields, isa.OPCODES[draft.name]
    sizes = {key: fields[key] for key in (*timing.SIZES, *timing.MODES) if key in fields}
    if isinstance(count := sizes.get("rows"), Operand):
        sizes["rows"] = rows.get(count, count)
    if name in ("loop", "repeat", "fetch") or Operand in map(type, sizes.values()):
        return None
    key = name, *sizes.items()
    if key not in known:
        works = timing.work(config, name, sizes, False).values() if opcode.engines else ()
        known[key] = max((int(work.cycles) for work in works), default=0)

    values = (each.value if isinstance(each, Place) else each for each in fields.values())
    registers = [_register(each.register, False) for each in values if isinstance(each, Operand)]
    if isinstance(result := fields.get("result"), int):
        registers.append(_register(result, writes=True))
    used = tuple(accesses(draft, config))
    return _Task(opcode.engines, known[key], name == "load", used, tuple(registers))


def _register(number: int, writes: bool) -> Access:
    return Access("registers", range(number, number + 1), writes)


@lru_cache(maxsize=64)
def _order(tasks: tuple[_Task, ...]) -> Sequence[int]:
    """Of two that could start together a load goes first: it is short, and others await it."""
    data = [
        [*task.registers, *(each for each in task.accesses if not isinstance(each.memory, Port))]
        for task in tasks
    ]
    awaited = [
        {earlier for earlier in range(max(n - _WINDOW, 0), n) if collide(data[earlier], data[n])}
        for n in range(len(tasks))
    ]
    running: dict[Engine, tuple[_Task, int]] = {}
    now, left, order = 0, list(range(len(tasks))), []

    def start_of(task: _Task) -> int:
        ends = (
            end
            for engine, (other, end) in running.items()
            if end > now and (engine in task.engines or collide(other.accesses, task.accesses))
        )
        return max(ends, default=now)

    while left:
        near = [n for n in left[:_WINDOW] if n < left[0] + _WINDOW]
        ready = (n for n in near if awaited[n].isdisjoint(near))
        start, _, chosen = min((start_of(tasks[n]), not tasks[n].is_load, n) for n in ready)
        task, now = tasks[chosen], start + sequencer.INTERVAL
        running |= dict.fromkeys(task.engines, (task, start + sequencer.HANDOVER + task.cycles))
        left.remove(chosen)
        order.append(chosen)
    return order
