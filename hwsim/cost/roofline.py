"""Counts cycles and traffic as if loads and arithmetic overlapped perfectly: a lower bound."""

import numpy as np

from hwsim import graph as g
from hwsim.cost.activity import Activity, Arithmetic
from hwsim.cost.arithmetic import count_logic, count_macs, one_mac
from hwsim.cost.layout import Layout
from hwsim.cost.workload import Steps, Workload
from hwsim.design import Machine

BASIS = "roofline estimate"


def count(layout: Layout, workload: Workload, machine: Machine) -> tuple[Activity, Activity]:
    """The activity of the encoder, and that of the decoder."""
    return (
        _count(layout, layout.graph.encode, workload.encoder, machine),
        _count(layout, layout.graph.decode_step, workload.decoder, machine),
    )


def _count(layout: Layout, ops: tuple[g.Op, ...], steps: Steps, machine: Machine) -> Activity:
    macs, array, logic = np.zeros_like(steps.rows), Arithmetic(), Arithmetic()
    for op in ops:
        logic += count_logic(layout, op, steps)
        if isinstance(op, g.Linear | g.HeadProduct):
            in_op = count_macs(layout, op, steps)
            macs += in_op
            array += one_mac(layout, op) * int(in_op.sum())

    capacity = machine.sram_kib * 1024
    constant_bytes = _constant_bytes(layout, ops, steps)
    needed = constant_bytes + _bytes(layout.cache_bits(ops, steps))
    compulsory = np.maximum(needed - capacity, 0)
    loaded = compulsory.copy()
    loaded[0] = needed[0]  # nothing is resident before the first step
    # New cache entries go out only if the step does not fit on the chip.
    cache_writers = (op for op in ops if op.name in layout.caches)
    new_entries = _bytes(sum(layout.elements(op, steps) * op.out.bits for op in cache_writers))
    spilled = _spilled_bytes(layout, ops, steps, capacity)
    loaded += spilled
    stored = np.minimum(new_entries, compulsory) + spilled

    def cycles(dram_bytes: g.Array) -> int:
        computing = -(-macs // (machine.rows * machine.columns))
        return int(np.maximum(computing, -(-dram_bytes * 8 // machine.bus_bits)).sum())

    operand_bytes, result_bytes = _activation_traffic(layout, ops, steps, machine.columns)
    return Activity(
        cycles=cycles(loaded + stored),
        roofline_cycles=cycles(compulsory),
        macs=int(macs.sum()),
        array=array,
        logic=logic,
        # All that crosses the bus passes through the SRAM.
        sram_read_bytes=int((constant_bytes + operand_bytes + stored).sum()),
        sram_write_bytes=int((result_bytes + loaded).sum()),
        dram_bytes=int((loaded + stored).sum()),
    )


def _constant_bytes(layout: Layout, ops: tuple[g.Op, ...], steps: Steps) -> g.Array:
    """The packed constants that each step reads, each once. A gather reads only its rows."""
    whole = {
        constant.key: constant.packed_bytes
        for op in ops
        if not isinstance(op, g.Gather)
        for constant in layout.constants(op)
    }
    gathered_bits = np.zeros_like(steps.rows)
    for op in ops:
        if isinstance(op, g.Gather):
            entries = len(op.table)
            for constant in layout.constants(op):
                if constant.key not in whole:
                    share = np.minimum(steps.rows, entries) * constant.length
                    gathered_bits += -(-share // entries) * constant.bits
    return sum(whole.values()) + _bytes(gathered_bits)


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
        if isinstance(op, g.Linear | g.HeadProduct):
            # One read of an activation serves all the columns of the array, and no more.
            shared_reads = -(-count_macs(layout, op, steps) // columns)
            reads = np.maximum(layout.elements(sources[0], steps), shared_reads)
            read_bits += reads * sources[0].out.bits
            if isinstance(op, g.HeadProduct):
                read_bits += layout.key_bits(op, steps)
        else:
            read_bits += sum(layout.elements(s, steps) * s.out.bits for s in sources)
    return _bytes(read_bits), _bytes(written_bits)


def _bytes(bits: g.Array | int) -> g.Array:
    return np.asarray(-(-bits // 8))
