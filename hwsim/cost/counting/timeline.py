"""When each instruction of one run starts and ends."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from hwsim.compiler import Executable
from hwsim.compiler.execution import Step
from hwsim.compiler.linking import ENGINE_SETS, ENGINES_OF
from hwsim.compiler.segments import Entry
from hwsim_rtl import isa
from hwsim_rtl.accelerator import AcceleratorConfig, sequencer, timing
from hwsim_rtl.accelerator.engine import Work
from hwsim_rtl.accelerator.throttle import Throttle, held_up, transfer_of
from hwsim_rtl.isa import Engine

_timed_fields = itemgetter(*timing.TIMED_FIELDS)


class Span(NamedTuple):
    """An engine works on the instruction at `address` from the cycle `start` up to `end`.

    `engine` is `stream`, `vector`, `store` or `sequencer`. The sequencer has spans for its own
    instructions, and for a `refill` of its window. `counts` has what it adds to the RTL's counters.
    """

    engine: str
    name: str
    address: int
    start: int
    end: int
    counts: dict[str, int]


def timeline(
    executable: Executable,
    program: str,
    arguments: Sequence[int] = (),
    entries: Sequence[Entry] = (),
    keep_logits: bool = False,
) -> list[Span]:
    """In the order of their starts. The last is `halt`, whose `end` is the run's cycles."""
    steps = executable.follow(program, arguments, entries)
    return list(spans(executable.config, steps, keep_logits, executable.throttle))


def counts_of(run: Iterable[Span]) -> Counter[str]:
    """What the RTL's counters read after a whole run."""
    counts: Counter[str] = Counter()
    for span in run:
        counts.update(span.counts)
        counts["cycles"] = span.end
    return counts


def activity_counts(name: str, fields: Mapping[str, Any], cycles: Any) -> dict[str, Any]:
    """The busy cycles and the results of an engine's unit, and the weights that it loads."""
    unit = isa.OPCODES[name].unit
    rows, columns = fields["rows"], fields.get("columns", 1)
    counts = {f"{unit}_busy": cycles, f"{unit}_results": rows * columns}
    if name == "matmul":
        matrices = rows if fields.get("heads") and not fields.get("shared") else 1
        counts["array_weights"] = matrices * columns * fields["inputs"]
    return counts


def spans(
    config: AcceleratorConfig,
    steps: Iterable[Step],
    keep_logits: bool,
    throttle: Throttle | None = None,
) -> Iterator[Span]:
    clock = timing.Clock()
    known: dict[Hashable, dict[Engine, Work]] = {}

    def sequence(name: str | None, address: int) -> Span:
        work, start = sequencer.work(config, name), clock.now
        work = held_up(work, clock.reserve_memory(transfer_of(config, throttle, name, [work])))
        clock.advance(work.cycles)
        return Span("sequencer", name or "refill", address, start, clock.now, work.counts)

    for address, name, fields, missed in steps:
        if missed:
            clock.wait(Engine.STREAM)
            yield sequence(None, address)
        opcode = isa.OPCODES[name]
        for engine in ENGINE_SETS[fields["wait"] | ENGINES_OF[name]]:
            clock.wait(engine)
        if opcode.unit not in isa.UNITS:
            yield sequence(name, address)
            continue
        key = name, _timed_fields(fields)
        if key not in known:
            known[key] = timing.work(config, name, fields, keep_logits) if fields["rows"] else {}
        works = known[key]
        delay = clock.reserve_memory(transfer_of(config, throttle, name, works.values()))
        for engine in works:
            work = held_up(works[engine], delay)
            start = clock.occupy(engine, work.cycles)
            counts = work.counts | activity_counts(name, fields, work.cycles)
            yield Span(str(engine.name).lower(), name, address, start, start + work.cycles, counts)
        sequence(name, address)
