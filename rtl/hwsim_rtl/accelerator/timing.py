"""What one instruction costs, exactly, with memory of a fixed latency.

Such a memory takes a request on each channel in every cycle, answers `latency_cycles` later, and
then gives a word a cycle. No cost depends on data or on an address, so each has a closed form.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hwsim_rtl.accelerator.config import AcceleratorConfig
from hwsim_rtl.accelerator.dma import READ_OVERHEAD
from hwsim_rtl.accelerator.scratchpad import READ_LATENCY
from hwsim_rtl.accelerator.sequencer import SEQUENCER_CYCLES
from hwsim_rtl.accelerator.unpacker import Unpacker
from hwsim_rtl.arithmetic import CODE_BITS
from hwsim_rtl.units import Argmax

# The fields on which the cost depends. The first three may be NumPy arrays.
SIZES = ("rows", "columns", "inputs", "bits", "run", "centred")


class Work(NamedTuple):
    """An instruction's cost, from its issue on. The bytes go to main memory or the weight SRAM."""

    cycles: Any
    read_bytes: Any = 0
    written_bytes: Any = 0


def first_word_cycles(config: AcceleratorConfig, on_chip: bool = False) -> int:
    """From a read's job to its first word. All but the first of these cycles count as stalls."""
    return READ_OVERHEAD + (1 if on_chip else config.latency_cycles)


def fetch_cycles(config: AcceleratorConfig) -> int:
    """What every instruction takes beyond its `work`. It hides the answers to earlier writes."""
    return first_word_cycles(config) + config.instruction_words + SEQUENCER_CYCLES


def work(config: AcceleratorConfig, name: str, sizes: Mapping[str, Any], on_chip: bool) -> Work:
    """`on_chip` is whether the instruction's `address` is in the weight SRAM."""
    c, a = config, config.array
    rows, columns, inputs, bits, run, centred = (sizes[key] for key in SIZES)
    first_word = first_word_cycles(c, on_chip)
    first_beat = first_word + Unpacker.latency

    def unpack(beats: Any, beat_bits: int) -> tuple[Any, Any]:
        words = _ceil(beats * beat_bits, c.bus_bits)
        return (words if beat_bits > c.bus_bits else beats), words * c.bus_bytes

    match name:
        case "halt":
            return Work(0)
        case "compute" | "loop" | "repeat":
            return Work(1)
        case "read":
            return Work(first_word + 1, c.bus_bytes)
        case "load":
            cycles, read = unpack(columns, bits)
            return Work(first_beat + rows * cycles, rows * read)
        case "store":
            runs, rest = columns // run, columns % run
            written = rows * (runs * _ceil(run * bits, 8) + _ceil(rest * bits, 8))
            return Work(READ_LATENCY - 1 + c.append.cycles(rows, columns, run), 0, written)
        case "copy":
            moved = rows * columns * c.bus_bytes
            return Work(first_beat - 1 + c.append.cycles(rows, columns, columns), moved, moved)
        case "gather":
            tiles = _ceil(columns, a.rows)
            cycles, read = unpack(tiles * c.gather.tile_beats, c.gather.lanes * bits)
            return Work(first_beat + cycles + c.gather.held_cycles(tiles), read)
        case "matmul" | "logits":
            tiles, is_logits = _ceil(inputs, a.rows), name == "logits"
            first_load, _ = unpack(a.tile_beats, a.weight_lanes * bits)
            strip_load, read = unpack(tiles * a.tile_beats, a.weight_lanes * bits)
            cycles = first_beat + a.cycles(rows, columns, tiles, first_load, strip_load)
            written = rows * columns * CODE_BITS // 8 if is_logits else 0
            return Work(cycles + 2 * is_logits, _ceil(columns, a.columns) * read, written)
        case "argmax":
            cycles = READ_LATENCY + Argmax.latency - 1 + c.append.cycles(rows, 1, 1)
            return Work(cycles, 0, rows * CODE_BITS // 8)
        case "add" | "multiply":
            # The two operands share a port, so each element but the first waits a cycle.
            return Work(READ_LATENCY + 1 + rows * (c.elementwise.cycles(columns) + columns - 1))
        case "norm":
            return Work(READ_LATENCY + rows * c.norm.cycles(columns, centred))
    units: dict[str, Any] = {
        "rescale": c.elementwise,
        "activate": c.activation,
        "softmax": c.softmax,
        "range": c.token_range,
    }
    return Work(READ_LATENCY + rows * units[name].cycles(columns))


def _ceil(x: Any, divisor: int) -> Any:
    return (x + (divisor - 1)) // divisor
