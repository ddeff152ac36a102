"""Counts cycles and traffic as if loads and arithmetic overlapped perfectly: a lower bound."""

from collections import Counter

import numpy as np

from hwsim.cost.counting.activity import CyclesAndTraffic, Timing
from hwsim.cost.counting.tensor_sizes import Layout
from hwsim.cost.counting.workload import Steps, Workload
from hwsim.design import Machine
from hwsim.ir import graph as g
from hwsim_rtl.arithmetic import ceil_div


def timing(layout: Layout, workload: Workload, machine: Machine) -> Timing:
    totals = {
        phase: _movement(layout, layout.ops(steps), steps, machine)
        for phase, steps in workload.steps.items()
    }
    return Timing("roofline estimate", totals)


def roofline_cycles(layout: Layout, ops: tuple[g.Op, ...], steps: Steps, machine: Machine) -> int:
    """Step by step, the longer of the useful MACs and the compulsory bytes."""
    compulsory = _compulsory_bytes(layout, ops, steps, machine)
    computing = _computing_cycles(layout, ops, steps, machine)
    return int(np.maximum(computing, _bus_cycles(compulsory, machine)).sum())


def _movement(
    layout: Layout, ops: tuple[g.Op, ...], steps: Steps, machine: Machine
) -> CyclesAndTraffic:
    constant_bytes = _constant_bytes(layout, ops, steps)
    compulsory = _compulsory_bytes(layout, ops, steps, machine)
    spilled = _spilled_bytes(layout, ops, steps, machine.sram_kib * 1024)
    loaded = compulsory.copy()
    loaded[0] = max(loaded[0], constant_bytes[0])  # nothing is resident before the first step
    loaded += spilled
    # New cache entries go out only if the step does not fit on the chip.
    cache_writers = (op for op in ops if op.name in layout.caches)
    new_entries = _bytes(sum(layout.elements(op, steps) * op.out.bits for op in cache_writers))
    stored = np.minimum(new_entries, compulsory) + spilled

    roofs = [
        _computing_cycles(layout, ops, steps, machine),
        _intake_cycles(layout, ops, steps, machine),
        _bus_cycles(loaded + stored, machine),
    ]
    operand_bytes, result_bytes = _activation_traffic(layout, ops, steps, machine.columns)
    # As on the accelerator, what is not resident streams past the SRAM into the array.
    read = constant_bytes + operand_bytes + stored - compulsory
    resident = np.maximum(constant_bytes - compulsory, 0)
    return CyclesAndTraffic(
        cycles=int(np.max(roofs, axis=0).sum()),
        sram_read_bits=_bits(weight_sram=resident, operands=read - resident),
        sram_write_bits=_bits(weight_sram=loaded - compulsory, vectors=result_bytes),
        dram_bytes=int((loaded + stored).sum()),
    )


def _bits(**bytes_by_step: g.Array) -> Counter[str]:
    return Counter({memory: 8 * int(each.sum()) for memory, each in bytes_by_step.items()})


def _computing_cycles(
    layout: Layout, ops: tuple[g.Op, ...], steps: Steps, machine: Machine
) -> g.Array:
    macs = sum(layout.macs(op, steps) for op in ops if isinstance(op, g.Product))
    return np.asarray(ceil_div(macs, machine.rows * machine.columns))


def _intake_cycles(
    layout: Layout, ops: tuple[g.Op, ...], steps: Steps, machine: Machine
) -> g.Array:
    """The time to bring each weight, key and value into the array once.

    The array takes them just fast enough to keep up with the bus, even from SRAM. This is why a
    product of one row cannot keep it busy.
    """
    linears = [op for op in ops if isinstance(op, g.Linear)]
    values = np.full_like(steps.rows, sum(op.weight.size for op in linears))
    values += sum(layout.keys(op, steps) for op in ops if isinstance(op, g.HeadProduct))
    everywhere = (op for op in layout.graph.ops.values() if isinstance(op, g.Linear))
    narrowest, tile = (
        min(op.weight_format.bits for op in everywhere),
        machine.rows * machine.columns,
    )
    fast_enough = range(ceil_div(machine.bus_bits, narrowest), tile)
    return ceil_div(values, next((lanes for lanes in fast_enough if tile % lanes == 0), tile))


def _bus_cycles(dram_bytes: g.Array, machine: Machine) -> g.Array:
    return ceil_div(dram_bytes * 8, machine.bus_bits)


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


def _spilled_bytes(layout: Layout, ops: tuple[g.Op, ...], steps: Steps, capacity: int) -> g.Array:
    """The part of each result that finds the SRAM full of other activations."""
    excesses = (
        np.clip(alive_bits - 8 * capacity, 0, result_bits)
        for result_bits, alive_bits in layout.occupancy(ops, steps)
    )
    return _bytes(sum(excesses))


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
