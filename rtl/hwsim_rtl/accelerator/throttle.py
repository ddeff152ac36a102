"""Main memory that sustains less than a word per cycle. docs/dram.md explains the rule.

Instructions take turns at it, in the order in which they start, and a turn lasts as long as its
bytes take. An instruction that would end too soon for its turn is held up by the difference.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from hwsim_rtl.accelerator.config import AcceleratorConfig
from hwsim_rtl.accelerator.dma import first_word_cycles
from hwsim_rtl.accelerator.engine import Work
from hwsim_rtl.accelerator.sequencer import HANDOVER, INTERVAL, REQUEST
from hwsim_rtl.arithmetic import ceil_div


class Transfer(NamedTuple):
    """An instruction's turn at main memory. `start` and `deadline` count from its dispatch.

    The turn takes `cycles`, and holds the instruction up if it ends after the `deadline`.
    """

    start: int
    cycles: Any
    deadline: Any


class Throttle(NamedTuple):
    """Only a beam search needs its logits. Where they are merely looked at, they take no time."""

    bytes_per_million_cycles: int
    needs_logits: bool = True


def transfer_of(
    config: AcceleratorConfig, throttle: Throttle | None, name: str | None, works: Collection[Work]
) -> Transfer | None:
    """That of an instruction, or without a name of a refill. None if it needs no turn."""
    if throttle is None or (name == "logits" and not throttle.needs_logits):
        return None
    keys = ("read_bytes", "written_bytes")
    if not (moved := [work.counts[key] for work in works for key in keys if key in work.counts]):
        return None
    # A copy has two engines, and the second ends first.
    *_, work = works
    if name in ("fetch", None):
        start, busy = REQUEST, work.cycles - INTERVAL
    else:
        start, busy = HANDOVER, work.cycles
    cycles = ceil_div(sum(moved) * 10**6, throttle.bytes_per_million_cycles)
    return Transfer(start, cycles, start + busy - first_word_cycles(config))


def held_up(work: Work, delay: Any) -> Work:
    """A read waits for its first word, which is a stall, and a write for its last response."""
    if "read_bytes" not in work.counts:
        return Work(work.cycles + delay, work.counts)
    return Work(work.cycles + delay, work.counts | {"stalls": work.counts["stalls"] + delay})
