"""Counts cycles and traffic from the compiled programs. They equal the RTL's counters."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from hwsim.compiler import Executable
from hwsim.cost.counting.activity import ByLayerAndUnit, CyclesAndTraffic, Timing
from hwsim.cost.counting.programs import Breakdown, ProgramCounts, count_runs, total
from hwsim.cost.counting.workload import Workload
from hwsim.ir.graph import DECODE_STEP, ENCODE
from hwsim.tasks.task import Decoded
from hwsim_rtl import isa
from hwsim_rtl.accelerator import AcceleratorConfig
from hwsim_rtl.arithmetic import ceil_div

BASIS = "exact for the compiled program on fixed-latency memory"
STAND_IN_BASIS = "counted from a program with stand-in constants, on fixed-latency memory"


def count_workload(
    executable: Executable, workload: Workload, keep_logits: bool
) -> dict[str, list[Breakdown]]:
    """Every program that a host starts in order to translate the workload, by entry point.

    The one boot counts with the encoder, and the forks of the beams with the decoder.
    """
    sentences, width = workload.sentences, executable.capacity.hypotheses
    batches, steps, lengths, forks = [], [], [], []
    for first in range(0, len(sentences), workload.batch):
        group = sentences[first : first + workload.batch]
        live = np.zeros((max(len(sentence.live) for sentence in group), len(group)), np.int64)
        for column, sentence in zip(live.T, group, strict=True):
            column[: len(sentence.live)] = sentence.live
            forks.append(_fork_positions(sentence))
        rows = live.sum(axis=1)
        steps.append(np.stack([rows, np.arange(len(rows))], axis=1))
        batches.append([sentence.source_tokens for sentence in group])
        sources = np.tile(batches[-1], len(live))
        lengths.append(np.zeros((len(live), width), np.int64))
        lengths[-1][np.arange(width) < rows[:, None]] = np.repeat(sources, live.ravel())

    # Slots change only addresses, so every run is given slot 0.
    decodes = np.concatenate(steps), {"source_tokens": np.concatenate(lengths)}
    return {
        ENCODE: [
            count_runs(executable, "boot", np.zeros((1, 0), np.int64)),
            count_runs(
                executable, "encode", np.array([each for each in batches if len(each) == 1])
            ),
            _count_batches(executable, [each for each in batches if len(each) > 1]),
        ],
        DECODE_STEP: [
            count_runs(executable, "decode", *decodes, keep_logits),
            count_runs(executable, "fork", np.concatenate(forks)[:, None]),
        ],
    }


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
    return Timing(BASIS, totals, {name: _parts(breakdowns, c) for name, breakdowns in runs.items()})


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

    def sram_bytes(access: str) -> int:
        return ceil_div(sum(counts[f"{name}_{access}"] * bits for name, bits in widths.items()), 8)

    return CyclesAndTraffic(
        cycles=counts["cycles"],
        sram_read_bytes=sram_bytes("reads"),
        sram_write_bytes=sram_bytes("writes"),
        dram_bytes=counts["read_bytes"] + counts["written_bytes"],
        array_weights=counts["array_weights"],
        array_results=counts["array_results"],
        busy_cycles=Counter({unit: counts[f"{unit}_busy"] for unit in isa.UNITS}),
    )


def _parts(breakdowns: Sequence[Breakdown], c: AcceleratorConfig) -> ByLayerAndUnit:
    def grouped(name_of: Callable[[str, str], str], *always: str) -> dict[str, CyclesAndTraffic]:
        groups = defaultdict(ProgramCounts, {name: ProgramCounts() for name in always})
        for breakdown in breakdowns:
            for key, counts in breakdown.items():
                groups[name_of(*key)].update(counts)
        return {name: movement_of(counts, c) for name, counts in groups.items()}

    return ByLayerAndUnit(
        layers=grouped(lambda op, _: _layer(op)), units=grouped(lambda _, unit: unit, *isa.UNITS)
    )


def _layer(operation: str) -> str:
    """Such as `decoder.3.cross`, `encoder.embed`, `encoder.final` or `logits`."""
    found = re.match(r"\w+\.(\d+\.\w+|embed|final)", operation.replace(".position", ".embed"))
    return found[0] if found else operation
