"""When instructions start and end, exactly, with memory of a fixed latency.

Such a memory takes a request on each channel in every cycle, answers `latency_cycles` later, and
then gives a word a cycle. `throttle` has the rule for a slower one. Each engine's own timing stands
beside its RTL. Sizes and times may be NumPy arrays, with an element for each of many runs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from hwsim_rtl import isa
from hwsim_rtl.accelerator import store_engine, stream_timing, vector_engine
from hwsim_rtl.accelerator.config import AcceleratorConfig
from hwsim_rtl.accelerator.engine import Work
from hwsim_rtl.accelerator.sequencer import HANDOVER
from hwsim_rtl.accelerator.throttle import Transfer
from hwsim_rtl.isa import Engine
from hwsim_rtl.lanes import larger

# The fields on which a cost depends. Only the first three may be arrays.
SIZES = ("rows", "columns", "inputs")
MODES = (
    *("groups", "bits", "space", "tile_stride", "from_sram", "to_sram", "wide", "broadcast"),
    *("transposed", "heads", "same_bank", "single", "joined", "centered", "biased"),
    *("rounds", "split", "track_peaks", "known_peaks", "shared", "block_scaled"),
)
TIMED_FIELDS = SIZES + MODES
_DEFAULTS = {key: isa.FIELDS[key].default for key in TIMED_FIELDS}


def work(
    config: AcceleratorConfig, name: str, fields: Mapping[str, Any], keep_logits: bool
) -> dict[Engine, Work]:
    """What each of an instruction's engines does, if it has any rows."""
    i = SimpleNamespace(**{key: fields.get(key, default) for key, default in _DEFAULTS.items()})
    match isa.OPCODES[name].engines:
        case Engine.STREAM:
            return {Engine.STREAM: stream_timing.work(config, name, i)}
        case Engine.VECTOR:
            return {Engine.VECTOR: vector_engine.work(config, name, i)}
        case Engine.STORE:
            return {Engine.STORE: store_engine.work(config, name, i, keep_logits)}
    # In a copy, the stream engine sees a cycle later that the store engine is done.
    writing = store_engine.work(config, name, i, keep_logits)
    reading = Work(writing.cycles + 1, stream_timing.work(config, name, i).counts)
    return {Engine.STREAM: reading, Engine.STORE: writing}


@dataclass
class Clock:
    """`now` is when the sequencer could dispatch the next instruction, counted from the first."""

    now: Any = 0
    idle_from: dict[Engine, Any] = field(default_factory=dict)
    # When the last turn at a throttled memory ends.
    memory_free: Any = 0

    def wait(self, engine: Engine) -> Any:
        """Hold the dispatch until an engine is idle. Returns the cycles that this takes."""
        delay = larger(self.idle_from.pop(engine, 0) - self.now, 0)
        self.now = self.now + delay
        return delay

    def occupy(self, engine: Engine, cycles: Any) -> Any:
        """Give an engine the instruction that is dispatched now. Returns its first busy cycle."""
        self.idle_from[engine] = self.now + HANDOVER + cycles
        return self.now + HANDOVER

    def reserve_memory(self, transfer: Transfer | None) -> Any:
        """Give the instruction dispatched now its turn. Returns the cycles that it is held up."""
        if transfer is None:
            return 0
        self.memory_free = larger(self.memory_free, self.now + transfer.start) + transfer.cycles
        late = self.memory_free - self.now - transfer.deadline
        return larger(late, 0) * (transfer.cycles > 0)

    def advance(self, cycles: Any) -> None:
        self.now = self.now + cycles
