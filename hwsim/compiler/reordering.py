"""Puts the instructions between two loops in an order that keeps the engines busy.

Instructions start in order, so one that waits holds up all that follow it. This is list scheduling:
of those whose data allows it, the one that could start first goes next.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from hwsim.compiler.assembler import Assembler, Draft
from hwsim.compiler.footprints import Footprint, Footprints, union
from hwsim.compiler.linking import BITS_OF, ENGINES_OF
from hwsim_rtl.accelerator import AcceleratorConfig, sequencer, timing
from hwsim_rtl.isa import Operand

# An instruction overtakes fewer than so many others.
_WINDOW = 32


class _Task(NamedTuple):
    """All that decides an instruction's place. A model's layers have the same tasks."""

    engines: int
    cycles: int
    is_load: bool
    # What it uses while it runs, and the words and registers that tie it to its place.
    running: Footprint
    data: Footprint


def reorder(
    a: Assembler, first: int, config: AcceleratorConfig, rows: Mapping[Operand, int]
) -> None:
    """Reorder the drafts from `first` on, as is best if the registers hold so many `rows`.

    The loops within a stage stay as they are, and nothing passes one.
    """
    known: dict[tuple[object, ...], int] = {}
    footprints = Footprints(config)
    ends: list[int] = []
    tasks: list[tuple[int, _Task | None]] = []
    for n, draft in enumerate(a.drafts[first:], start=first):
        movable = len(ends) == 1 and n != ends[0]
        tasks.append((n, _task(draft, config, rows, footprints, known) if movable else None))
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
    footprints: Footprints,
    known: dict[tuple[object, ...], int],
) -> _Task | None:
    """None if it must stay where it is, as it steers the sequencer or has sizes that vary."""
    name, fields, _ = draft
    count = fields.get("rows", 1)
    if isinstance(count, Operand):
        fields = fields | {"rows": rows.get(count, count)}
    sizes = map(fields.get, timing.SIZES)
    if name in ("loop", "repeat", "fetch") or Operand in map(type, sizes):
        return None
    key = name, *map(fields.get, timing.TIMED_FIELDS)
    if key not in known:
        works = timing.work(config, name, fields, False).values() if ENGINES_OF[name] else ()
        known[key] = max((int(work.cycles) for work in works), default=0)
    running = footprints.of(draft)
    data = union((running.without(footprints.ports), footprints.of_registers(draft)))
    return _Task(ENGINES_OF[name], known[key], name == "load", running, data)


@lru_cache(maxsize=256)
def _order(tasks: tuple[_Task, ...]) -> Sequence[int]:
    """Of two that could start together a load goes first: it is short, and others await it."""
    data = [task.data for task in tasks]
    awaited = [
        {n for n in range(max(later - _WINDOW, 0), later) if each.collides(data[n])}
        for later, each in enumerate(data)
    ]
    running: dict[int, tuple[_Task, int]] = {}
    now, left, order = 0, list(range(len(tasks))), []

    def start_of(task: _Task) -> int:
        start = now
        for engine, (other, end) in running.items():
            if end > start and (engine & task.engines or other.running.collides(task.running)):
                start = end
        return start

    while left:
        near = left[: bisect_left(left, left[0] + _WINDOW)]
        ready = [n for n in near if awaited[n].isdisjoint(near)]
        start, _, chosen = min((start_of(tasks[n]), not tasks[n].is_load, n) for n in ready)
        task, now = tasks[chosen], start + sequencer.INTERVAL
        for engine in BITS_OF[task.engines]:
            running[engine] = task, start + sequencer.HANDOVER + task.cycles
        left.remove(chosen)
        order.append(chosen)
    return order
