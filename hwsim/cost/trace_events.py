"""The engines' timeline in Chrome's trace-event format, which Perfetto opens."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from hwsim.compiler import Executable
from hwsim.compiler.segments import Entry
from hwsim.cost.counting.timeline import spans
from hwsim.cost.counting.workload import PREFILL, Workload
from hwsim.ir.graph import CLASSIFY, DECODE_STEP, ENCODE
from hwsim.progress import counted
from hwsim_rtl import isa

# For each of the two runs. An event takes under 200 bytes.
MAX_EVENTS = 50_000
TRACKS = {
    "stream": "Stream engine",
    "vector": "Vector engine",
    "store": "Store engine",
    "sequencer": "Sequencer",
}
_TRACK_IDS = {engine: number for number, engine in enumerate(TRACKS, start=1)}


class _Run(NamedTuple):
    title: str
    program: str
    arguments: tuple[int, ...]
    entries: Sequence[Entry]


def trace_events(name: str, executable: Executable, workload: Workload) -> str:
    """One run of each phase of a typical batch, such as its encoder and a decoding step.

    The format counts microseconds. One stands for a cycle here, so that all times are exact.
    """
    batch, events = workload.typical_batch(), []
    for process, phase in enumerate(batch.steps, start=1):
        run = _RUNS[phase](batch)
        title = f"{name} {run.title} (1 µs is 1 cycle)"
        events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": title}})
        for engine, track in TRACKS.items():
            place = _place(process, engine)
            events.append({"ph": "M", "name": "thread_name", **place, "args": {"name": track}})
        slices = _slices(
            executable, run, process, keep_logits=workload.beam > 1 or phase == CLASSIFY
        )
        events += islice(slices, MAX_EVENTS)
        if following := next(slices, None):
            note = f"cut off after {MAX_EVENTS:,} instructions"
            place = _place(process, "sequencer")
            events.append({"ph": "i", "name": note, **place, "ts": following["ts"], "s": "p"})
    lines = ",\n".join(json.dumps(event, separators=(",", ":")) for event in events)
    return f'{{"traceEvents":[\n{lines}\n]}}\n'


def _encoder_run(batch: Workload) -> _Run:
    lengths = [sentence.source_tokens for sentence in batch.sentences]
    entries = [
        Entry(0, position, slot, length)
        for slot, length in enumerate(lengths)
        for position in range(length)
    ]
    title = f"encoder, {counted(len(entries), 'token')} of {counted(len(lengths), 'input')}"
    if len(lengths) == 1:
        return _Run(title, "encode", (len(entries), 0), entries)
    return _Run(title, "encode_batch", (len(entries),), entries)


def _prefill(batch: Workload) -> _Run:
    tokens = batch.sentences[0].source_tokens
    title = f"prefill of {counted(tokens, 'token')}"
    return _Run(title, "prefill", (tokens, 0), [Entry(0)] * tokens)


def _decoder_step(batch: Workload) -> _Run:
    """Half-way through the shortest output, so the batch is still full. Slots change no time."""
    step = min(len(sentence.live) for sentence in batch.sentences) // 2
    translates = batch.task == "translation"
    if not translates:
        step = max(step, 1)  # The prefill takes the first.
    entries = [
        Entry(0, 0, slot, sentence.source_tokens + (0 if translates else step - 1))
        for slot, sentence in enumerate(batch.sentences)
        for _ in range(sum(sentence.live[step : step + 1]))
    ]
    title = f"decoder, step {step + 1} with {counted(len(entries), 'row')}"
    return _Run(title, "decode", (len(entries), step) if translates else (len(entries),), entries)


def _classifier_run(batch: Workload) -> _Run:
    rows = len(batch.sentences)
    return _Run(f"classifier, {counted(rows, 'row')}", "classify", (rows,), [Entry(0)] * rows)


_RUNS = {
    ENCODE: _encoder_run,
    PREFILL: _prefill,
    DECODE_STEP: _decoder_step,
    CLASSIFY: _classifier_run,
}


def _slices(
    executable: Executable, run: _Run, process: int, keep_logits: bool
) -> Iterator[dict[str, Any]]:
    config, program = executable.config, executable.programs[run.program]
    steps = executable.follow(run.program, run.arguments, run.entries)
    for span in spans(config, steps, keep_logits, executable.throttle):
        if span.engine != "sequencer":
            number = (span.address - program.address) // config.instruction_bytes
            name = f"{span.name} {program.instructions[number].label}"
            unit = isa.OPCODES[span.name].unit
        elif span.name in ("refill", "fetch", "halt"):
            name, unit = span.name, "sequencer"
        else:
            continue  # Scalar instructions and loops are many, and take a few cycles each.
        dram_bytes = span.counts.get("read_bytes", 0) + span.counts.get("written_bytes", 0)
        yield {
            "ph": "X",
            "name": name,
            "cat": unit,
            **_place(process, span.engine),
            "ts": int(span.start),
            "dur": int(span.end - span.start),
            "args": {"dram_bytes": int(dram_bytes)},
        }


def _place(process: int, engine: str) -> dict[str, int]:
    """As on Linux, no two processes have a thread of the same number."""
    return {"pid": process, "tid": 10 * process + _TRACK_IDS[engine]}
