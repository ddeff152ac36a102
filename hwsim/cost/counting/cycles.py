"""Counts cycles and traffic from the compiled programs. They equal the RTL's counters."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from hwsim.compiler import Executable
from hwsim.cost.counting.activity import ByLayerAndUnit, CyclesAndTraffic, Timing
from hwsim.cost.counting.programs import Breakdown, ProgramCounts, count_runs, total
from hwsim.cost.counting.workload import Workload
from hwsim.ir.graph import DECODE_STEP, ENCODE
from hwsim.tasks.task import Decoded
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
    steps, lengths, forks = [], [], []
    for first in range(0, len(sentences), workload.batch):
        group = sentences[first : first + workload.batch]
        live = np.zeros((max(len(sentence.live) for sentence in group), len(group)), np.int64)
        for column, sentence in zip(live.T, group, strict=True):
            column[: len(sentence.live)] = sentence.live
            forks.append(_fork_positions(sentence))
        rows = live.sum(axis=1)
        steps.append(np.stack([rows, np.arange(len(rows))], axis=1))
        sources = np.tile([sentence.source_tokens for sentence in group], len(live))
        lengths.append(np.zeros((len(live), width), np.int64))
        lengths[-1][np.arange(width) < rows[:, None]] = np.repeat(sources, live.ravel())

    # Slots change only addresses, so every run is given slot 0.
    encodes = np.array([[sentence.source_tokens] for sentence in sentences])
    decodes = np.concatenate(steps), np.concatenate(lengths)
    return {
        ENCODE: [
            count_runs(executable, "boot", np.zeros((1, 0), np.int64)),
            count_runs(executable, "encode", encodes),
        ],
        DECODE_STEP: [
            count_runs(executable, "decode", *decodes, keep_logits),
            count_runs(executable, "fork", np.concatenate(forks)[:, None]),
        ],
    }


def timing(executable: Executable, workload: Workload) -> Timing:
    """Only a beam search needs the logits in memory. Greedy search reads the argmax results."""
    runs = count_workload(executable, workload, keep_logits=workload.beam > 1)
    totals = {name: movement_of(total(breakdowns)) for name, breakdowns in runs.items()}
    return Timing(BASIS, totals, {name: _parts(breakdowns) for name, breakdowns in runs.items()})


def _fork_positions(sentence: Decoded) -> np.ndarray:
    forks = sentence.forks or [live - 1 for live in sentence.live]
    return np.repeat(np.arange(len(forks)), forks)


def movement_of(counts: ProgramCounts) -> CyclesAndTraffic:
    return CyclesAndTraffic(
        cycles=counts.cycles,
        sram_read_bytes=ceil_div(counts.sram_read_bits, 8),
        sram_write_bytes=ceil_div(counts.sram_written_bits, 8),
        dram_bytes=counts.read_bytes + counts.written_bytes,
        array_weights=counts.array_weights,
        array_results=counts.array_results,
    )


def _parts(breakdowns: Sequence[Breakdown]) -> ByLayerAndUnit:
    def grouped(name_of: Callable[[str, str], str]) -> dict[str, CyclesAndTraffic]:
        groups: dict[str, ProgramCounts] = defaultdict(ProgramCounts)
        for breakdown in breakdowns:
            for key, counts in breakdown.items():
                groups[name_of(*key)] += counts
        return {name: movement_of(counts) for name, counts in groups.items()}

    return ByLayerAndUnit(
        layers=grouped(lambda op, _: _layer(op)), units=grouped(lambda _, unit: unit)
    )


def _layer(operation: str) -> str:
    """Such as `decoder.3.cross`, `encoder.embed`, `encoder.final` or `logits`."""
    found = re.match(r"\w+\.(\d+\.\w+|embed|final)", operation.replace(".position", ".embed"))
    return found[0] if found else operation
