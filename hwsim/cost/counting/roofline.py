"""Counts cycles and traffic as if loads and arithmetic overlapped perfectly: a lower bound."""

from collections import Counter

import numpy as np

from hwsim.cost.counting.activity import CyclesAndTraffic, Timing
from hwsim.cost.counting.tensor_sizes import Layout
from hwsim.cost.counting.workload import PREFILL, Steps, Workload
from hwsim.design import Machine
from hwsim.ir import graph as g
from hwsim_rtl.arithmetic import ceil_div


def timing(layout: Layout, workload: Workload, machine: Machine) -> Timing:
    """An ideal program, which stores no activation in DRAM and never waits for a unit."""
    has_prefill = PREFILL in workload.steps
    totals = {
        # A language model decodes with the constants that its prefill brought.
        phase: _movement(layout, steps, machine, cold=phase == PREFILL or not has_prefill)
        for phase, steps in workload.steps.items()
    }
    return Timing("roofline estimate", totals)


def roofline_cycles(layout: Layout, ops: tuple[g.Op, ...], steps: Steps, machine: Machine) -> int:
    """Step by step, the longer of the useful MACs and the compulsory bytes."""
    compulsory = _compulsory_bytes(layout, ops, steps, machine)
    computing = _computing_cycles(layout, ops, steps, machine)
    return int(np.maximum(computing, _bus_cycles(compulsory, machine)).sum())


def _movement(layout: Layout, steps: Steps, machine: Machine, cold: bool) -> CyclesAndTraffic:
    """If the phase starts `cold`, none of its constants is on the chip."""
    ops = layout.ops(steps)
    constant_bytes = _constant_bytes(layout, ops, steps)
    compulsory = _compulsory_bytes(layout, ops, steps, machine)
    loaded = compulsory.copy()
    if cold:
        loaded[0] = max(loaded[0], constant_bytes[0])
    computing = _computing_cycles(layout, ops, steps, machine)
    cycles = int(np.maximum(computing, _bus_cycles(loaded, machine)).sum())

    operand_bytes, result_bytes = _activation_traffic(layout, ops, steps, machine.columns)
    # As on the accelerator, what is not resident streams past the SRAM into the array.
    resident = np.maximum(constant_bytes - compulsory, 0)
    read = constant_bytes + operand_bytes - compulsory
    products = [op for op in ops if isinstance(op, g.Product)]
    return CyclesAndTraffic(
        cycles=cycles,
        sram_read_bits=_bits(weight_sram=resident, operands=read - resident),
        sram_write_bits=_bits(weight_sram=loaded - compulsory, vectors=result_bytes),
        dram_bytes=int(loaded.sum()),
        array_weights=sum(_array_weights(layout, op, steps) for op in products),
        array_results=sum(int(layout.elements(op, steps).sum()) for op in products),
        busy_cycles=Counter(array=cycles),
    )


def _bits(**bytes_by_step: g.Array) -> Counter[str]:
    return Counter({memory: 8 * int(each.sum()) for memory, each in bytes_by_step.items()})


def _computing_cycles(
    layout: Layout, ops: tuple[g.Op, ...], steps: Steps, machine: Machine
) -> g.Array:
    macs = sum(layout.macs(op, steps) for op in ops if isinstance(op, g.Product))
    return np.asarray(ceil_div(macs, machine.rows * machine.columns))


def _array_weights(layout: Layout, op: g.Product, steps: Steps) -> int:
    """Each weight, key and value enters the array once in each step."""
    if isinstance(op, g.HeadProduct):
        return int(layout.keys(op, steps).sum())
    return op.macs(layout.graph.operands(op)) * len(steps.rows)


def _bus_cycles(dram_bytes: g.Array, machine: Machine) -> g.Array:
    return np.ceil(dram_bytes / machine.dram_bytes_per_cycle).astype(np.int64)


def _compulsory_bytes(
    layout: Layout, ops: tuple[g.Op, ...], steps: Steps, machine: Machine
) -> g.Array:
    """The constants and cache entries that each step reads, less what fits in SRAM."""
    needed = _constant_bytes(layout, ops, steps) + _bytes(layout.cache_bits(ops, steps))
    return np.maximum(needed - machine.sram_kib * 1024, 0)


def _constant_bytes(layout: Layout, ops: tuple[g.Op, ...], steps: Steps) -> g.Array:
    """The packed constants that each step reads, each once. Of a table it reads only its rows."""
    whole: dict[object, int] = {}
    looked_up_bits: dict[object, g.Array] = {}
    for op in ops:
        for constant in layout.constants(op):
            if constant.table_rows:
                share = np.minimum(steps.rows, constant.table_rows) * constant.length
                looked_up_bits[constant.key] = ceil_div(share, constant.table_rows) * constant.bits
            else:
                whole[constant.key] = constant.packed_bytes
    apart = (bits for key, bits in looked_up_bits.items() if key not in whole)
    return sum(whole.values()) + _bytes(sum(apart, np.zeros_like(steps.rows)))


def _activation_traffic(
    layout: Layout, ops: tuple[g.Op, ...], steps: Steps, columns: int
) -> tuple[g.Array, g.Array]:
    """The bytes of activations and caches that each step reads from SRAM, and writes to it."""
    read_bits, written_bits = np.zeros_like(steps.rows), np.zeros_like(steps.rows)
    for op in ops:
        if isinstance(op, g.Append):  # its input was written in its place in the cache
            continue
        if op.name != g.LOGITS:
            written_bits += layout.elements(op, steps) * op.out.bits
        sources = [layout.graph.ops[name] for name in op.inputs if name in layout.graph.ops]
        if isinstance(op, g.Product):
            # One read of an activation serves all the columns of the array, and no more.
            shared_reads = ceil_div(layout.macs(op, steps), columns)
            reads = np.maximum(layout.elements(sources[0], steps), shared_reads)
            read_bits += reads * sources[0].out.bits
            if isinstance(op, g.HeadProduct):
                read_bits += layout.key_bits(op, steps)
        else:
            read_bits += sum(layout.elements(s, steps) * s.out.bits for s in sources)
    return _bytes(read_bits), _bytes(written_bits)


def _bytes(bits: g.Array | int) -> g.Array:
    return np.asarray(ceil_div(bits, 8))
