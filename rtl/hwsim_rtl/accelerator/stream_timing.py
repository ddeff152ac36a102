"""The cycles and the accesses of the stream engine's instructions."""

from typing import Any

from hwsim_rtl.accelerator.config import AcceleratorConfig
from hwsim_rtl.accelerator.dma import first_word_cycles, read_counts
from hwsim_rtl.accelerator.engine import Work, busy_cycles
from hwsim_rtl.accelerator.scratchpad import write_counts
from hwsim_rtl.accelerator.unpacker import Unpacker, tile_cycles, unpacking_cycles
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.array_config import Feed
from hwsim_rtl.lanes import larger

SETUP = 3


def first_beat_cycles(c: AcceleratorConfig, i: Any) -> int:
    """From the start of a job to the first beat that its first word completes."""
    return first_word_cycles(c, i.from_sram) + Unpacker.latency


def work(c: AcceleratorConfig, name: str, i: Any) -> Work:
    """The cost of an instruction with the fields `i`. For a copy, that of reading alone."""
    runs = 1
    match name:
        case "matmul":
            cycles, read_bytes, runs, counts = _matmul_work(c, i)
        case "gather":
            tiles = ceil_div(i.columns, c.array.rows)
            if i.block_scaled:
                cycles, _, read_bytes = _scaled_strip(c, i, tiles, c.gather.tile_beats, 1)
            else:
                cycles, read_bytes = _segment(c, i, tiles * c.gather.tile_beats, c.gather.lanes)
            cycles += c.gather.held_cycles(tiles)
            counts = write_counts(i.space, ceil_div(i.columns, c.bus_lanes) * c.bus_lanes)
        case "load":
            lanes = 1 if i.broadcast else c.bus_lanes
            beats = ceil_div(i.columns, lanes)
            cycles, read_bytes = (i.rows * each for each in _segment(c, i, beats, lanes))
            counts = write_counts(i.space, i.rows * beats * (c.lanes if i.broadcast else lanes))
        case _:
            cycles, read_bytes, runs, counts = 0, i.rows * i.columns * c.bus_bytes, i.rows, {}
    cycles = busy_cycles(SETUP, first_beat_cycles(c, i) - 1 + cycles)
    return Work(cycles, counts | read_counts(c, read_bytes, i.from_sram, runs))


def _segment(c: AcceleratorConfig, i: Any, beats: Any, lanes: int) -> tuple[Any, Any]:
    """The cycles and the bytes of a segment's first `beats`."""
    word_bytes, beat_bits = c.wide_bytes if i.wide else c.bus_bytes, lanes * i.bits
    words = ceil_div(beats * beat_bits, 8 * word_bytes)
    return unpacking_cycles(beats, beat_bits, 8 * word_bytes), words * word_bytes


def _scaled_strip(
    c: AcceleratorConfig, i: Any, tiles: Any, tile_beats: int, least: Any
) -> tuple[Any, Any, int]:
    """A strip with block scales, whose tiles each stay for at `least` so many cycles.

    Returns its cycles behind another strip and at the start of a job, and its bytes.
    """
    a, word_bytes = c.array, c.wide_bytes if i.wide else c.bus_bytes
    assert a.blocks, "this hardware has no block scales"
    weights, period = a.rows * a.columns, a.blocks.period(a.rows)
    sizes = tile_beats, weights * i.bits, a.scale_bits(weights), period, 8 * word_bytes
    [leading], loads = tile_cycles(1, *sizes), tile_cycles(int(tiles), *sizes)
    cycles = sum(count * larger(load, least) for load, count in loads.items())
    words = ceil_div(a.strip_bits(int(tiles), i.bits, scaled=True), 8 * word_bytes)
    return cycles, cycles - larger(leading, least) + leading, words * word_bytes


def _matmul_work(c: AcceleratorConfig, i: Any) -> tuple[Any, Any, Any, dict[str, Any]]:
    """Its cycles, the bytes that it reads, the runs in which they lie, and its other counts."""
    a = c.array
    rows, groups = (1, i.rows) if i.heads and not i.shared else (i.rows, 1)
    passes = 2 if i.split else 1
    stay = passes * rows
    tiles, strips = ceil_div(i.inputs, a.rows), ceil_div(i.columns, a.columns)

    def segment(beats: Any) -> tuple[Any, Any]:
        return _segment(c, i, beats, a.weight_lanes)

    if i.tile_stride:
        last_beats = ceil_div((i.columns - (strips - 1) * a.columns) * a.rows, a.weight_lanes)
        (load, size), (last_load, last_size) = segment(a.tile_beats), segment(last_beats)
        feed = a.feed(stay, i.columns, tiles, load, last_strip_load=last_load)
        read_bytes = tiles * ((strips - 1) * size + last_size)
    elif i.block_scaled:
        strip, first, size = _scaled_strip(c, i, tiles, a.tile_beats, stay)
        feed, read_bytes = Feed(first, strip, strip), strips * size
    else:
        # Tiles that share words take turns at being a cycle longer, which their sum accounts for.
        inputs = i.inputs if i.transposed else tiles * a.rows
        whole, size = segment(ceil_div(inputs * a.columns, a.weight_lanes))
        leading, earlier = segment(a.tile_beats)[0], segment((tiles - 1) * a.tile_beats)[0]
        final = larger(whole - earlier, stay)
        strip = larger(earlier, (tiles - 1) * stay) + final
        first = larger(earlier, leading + (tiles - 2) * stay) + final
        feed = Feed(first * (tiles > 1) + whole * (tiles == 1), strip, strip)
        read_bytes = strips * size
    outputs = ceil_div(i.columns, c.lanes) * c.lanes
    counts = {
        "operands_reads": passes * i.rows * strips * tiles * a.rows,
        "requant_params_reads": (i.rows if i.heads else 1) * outputs,
        **write_counts(i.space, i.rows * outputs),
    }
    # Weights lie together. Keys and values lie in a plane for each tile's worth of channels.
    runs = tiles if i.tile_stride else strips if i.transposed else 1
    cycles = a.cycles(rows, i.columns, tiles, groups, feed, passes)
    return cycles, groups * read_bytes, groups * runs, counts
