"""Counts cycles and traffic from the compiled programs. They equal the RTL's counters."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from hwsim.compiler import Executable
from hwsim.cost.counting.activity import ByLayerAndUnit, CyclesAndTraffic, Timing
from hwsim.cost.counting.programs import Breakdown, ProgramCounts, accumulate, count_runs, total
from hwsim.cost.counting.workload import PREFILL, Workload, input_lengths, live_rows
from hwsim.ir.graph import CLASSIFY, ENCODE, Array
from hwsim.tasks.task import Decoded
from hwsim_rtl import isa
from hwsim_rtl.accelerator import AcceleratorConfig

BASIS = "exact for the compiled program on fixed-latency memory"
STAND_IN_BASIS = "counted from a program with stand-in constants, on fixed-latency memory"


def count_workload(
    executable: Executable, workload: Workload, keep_logits: bool
) -> dict[str, list[Breakdown]]:
    """Every program that a host starts in order to do the workload, by phase.

    The one boot comes first in the first phase. Slots change no cost, so all runs get slot 0.
    """

    def count(phase: str) -> list[Breakdown]:
        if phase == ENCODE:
            return _count_encoding(executable, workload)
        if phase == PREFILL:
            prompts = np.array([[each.source_tokens, 0] for each in workload.sentences])
            return [count_runs(executable, "prefill", prompts, None, keep_logits)]
        if phase == CLASSIFY:
            sequences = np.array([[len(batch)] for batch in workload.batches])
            return [count_runs(executable, "classify", sequences, keep_logits=True)]
        decoding = _count_translating if workload.task == "translation" else _count_continuing
        return decoding(executable, workload, keep_logits)

    runs = {phase: count(phase) for phase in workload.steps}
    next(iter(runs.values())).insert(0, count_runs(executable, "boot", np.zeros((1, 0), np.int64)))
    return runs


def _count_encoding(executable: Executable, workload: Workload) -> list[Breakdown]:
    batches = [input_lengths(batch).tolist() for batch in workload.batches]
    return [
        count_runs(executable, "encode", np.array([each for each in batches if len(each) == 1])),
        _count_batches(executable, [each for each in batches if len(each) > 1]),
    ]


def _count_translating(
    executable: Executable, workload: Workload, keep_logits: bool
) -> list[Breakdown]:
    steps, sources = [], []
    for batch in workload.batches:
        live = live_rows(batch).T
        steps.append(np.stack([live.sum(axis=1), np.arange(len(live))], axis=1))
        sources.append(_by_row(executable, live, input_lengths(batch)))
    entries = {"source_tokens": np.concatenate(sources)}
    forks = np.concatenate([_fork_positions(sentence) for sentence in workload.sentences])
    return [
        count_runs(executable, "decode", np.concatenate(steps), entries, keep_logits),
        count_runs(executable, "fork", forks[:, None]),
    ]


def _count_continuing(
    executable: Executable, workload: Workload, keep_logits: bool
) -> list[Breakdown]:
    """Prompts differ in length, so each row's entry has its own position."""
    rows, positions = [], []
    for batch in workload.batches:
        live = live_rows(batch).T[1:]
        rows.append(live.sum(axis=1, keepdims=True))
        fed = np.arange(len(live))[:, None]
        positions.append(_by_row(executable, live, input_lengths(batch) + fed))
    entries = {"source_tokens": np.concatenate(positions)}
    return [count_runs(executable, "decode", np.concatenate(rows), entries, keep_logits)]


def _by_row(executable: Executable, live: Array, values: Array) -> Array:
    """Each input's value in each step, once for each of its `live` rows, and then zeros."""
    width = executable.capacity.hypotheses
    padded = np.zeros((len(live), width), np.int64)
    present = np.arange(width) < live.sum(axis=1, keepdims=True)
    padded[present] = np.repeat(np.broadcast_to(values, live.shape).ravel(), live.ravel())
    return padded


def _count_batches(executable: Executable, batches: Sequence[Sequence[int]]) -> Breakdown:
    """`encode_batch`, on sources of these lengths."""
    rows = np.array([[sum(batch)] for batch in batches], np.int64)
    positions, lengths = np.zeros((2, len(batches), rows.max(initial=0)), np.int64)
    for run, batch in enumerate(batches):
        positions[run, : sum(batch)] = np.concatenate([np.arange(length) for length in batch])
        lengths[run, : sum(batch)] = np.repeat(batch, batch)
    entries = {"cache_slot": positions, "source_tokens": lengths}
    return count_runs(executable, "encode_batch", rows, entries)


def timing(executable: Executable, workload: Workload) -> Timing:
    """Only a beam search needs the logits in memory. Greedy search reads the argmax results."""
    runs = count_workload(executable, workload, keep_logits=workload.beam > 1)
    c = executable.config
    totals = {name: movement_of(total(breakdowns), c) for name, breakdowns in runs.items()}
    parts = {name: _parts(breakdowns, c) for name, breakdowns in runs.items()}
    boot = next(iter(runs.values()))[0]
    return Timing(BASIS, totals, parts, total([boot])["cycles"])


def cycles_of(executable: Executable, workload: Workload) -> int:
    """The cycles of `timing` alone."""
    runs = count_workload(executable, workload, keep_logits=workload.beam > 1)
    breakdowns = (breakdown for phase in runs.values() for breakdown in phase)
    return sum(counts["cycles"] for breakdown in breakdowns for counts in breakdown.values())


def _fork_positions(sentence: Decoded) -> np.ndarray:
    forks = sentence.forks or [live - 1 for live in sentence.live]
    return np.repeat(np.arange(len(forks)), forks)


def movement_of(counts: ProgramCounts, c: AcceleratorConfig) -> CyclesAndTraffic:
    widths = {
        "vectors": c.code_bits,
        "operands": c.array.activation_bits,
        "requant_params": c.requant_params_bits,
        "vector_params": c.vector_params_bits,
        "weight_sram": 8,
    }

    def sram_bits(access: str) -> Counter[str]:
        return Counter({name: counts[f"{name}_{access}"] * bits for name, bits in widths.items()})

    return CyclesAndTraffic(
        cycles=counts["cycles"],
        sram_read_bits=sram_bits("reads"),
        sram_write_bits=sram_bits("writes"),
        dram_bytes=counts["read_bytes"] + counts["written_bytes"],
        dram_written_bytes=counts["written_bytes"],
        dram_runs=counts["dram_runs"],
        array_weights=counts["array_weights"],
        array_results=counts["array_results"],
        busy_cycles=Counter({unit: counts[f"{unit}_busy"] for unit in isa.UNITS}),
        results=Counter({unit: counts[f"{unit}_results"] for unit in isa.UNITS}),
    )


def _parts(breakdowns: Sequence[Breakdown], c: AcceleratorConfig) -> ByLayerAndUnit:
    def grouped(name_of: Callable[[str, str], str], *always: str) -> dict[str, CyclesAndTraffic]:
        groups = defaultdict(ProgramCounts, {name: ProgramCounts() for name in always})
        for breakdown in breakdowns:
            for key, counts in breakdown.items():
                accumulate(groups[name_of(*key)], counts)
        return {name: movement_of(counts, c) for name, counts in groups.items()}

    return ByLayerAndUnit(
        layers=grouped(lambda op, _: _layer(op)), units=grouped(lambda _, unit: unit, *isa.UNITS)
    )


@cache
def _layer(operation: str) -> str:
    """Such as `decoder.3.cross`, `encoder.embed`, `encoder.final`, `pooler` or `logits`."""
    operation = re.sub(r"\.(position|segment)", ".embed", operation)
    found = re.match(r"pooler|\w+\.(\d+\.\w+|embed|final)", operation)
    return found[0] if found else operation
