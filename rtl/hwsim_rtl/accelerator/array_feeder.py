"""Reads what the array needs from the scratchpad: activations, and each result's scales."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value

from hwsim_rtl.accelerator.config import AcceleratorConfig, requant_layout
from hwsim_rtl.accelerator.engine import Job
from hwsim_rtl.accelerator.loops import Loops, Stride
from hwsim_rtl.accelerator.result_writer import word_of
from hwsim_rtl.accelerator.scratchpad import Shapes
from hwsim_rtl.array import MacArray
from hwsim_rtl.pipeline import Pipeline, assign, skid
from hwsim_rtl.units.rows import can_advance


def feed_activations(
    m: Module,
    c: AcceleratorConfig,
    job: Job,
    array: MacArray,
    strips: Value,
    operands: Any,
    exponents: Any = None,
) -> None:
    """For each group, strip, tile, row and half. Lanes beyond the inputs hold the zero point."""
    a, sizes = c.array, array.job.payload
    advance = can_advance(m, array.activations)
    lengths = {"group": sizes.groups, "strip": strips, "tile": sizes.tiles, "row": sizes.rows}
    first, pitch = (word_of(each, c.operand_pitch) for each in (job.source, job.source_pitch))
    strides: dict[str, Stride] = {"group": pitch, "tile": 1, "row": pitch}
    if a.passes:
        lengths["half"], strides["half"] = job.split + 1, word_of(job.second, c.operand_pitch)
    loops = Loops(m, "activations", array.job.valid, advance, **lengths)
    word = loops.address("word", len(operands.address), first, **strides)
    last_lanes = job.inputs - (sizes.tiles - 1) * a.rows
    last_lanes = job.derive("last_lanes", last_lanes[: a.rows.bit_length()])

    assign(m, operands, enable=loops.step, address=word)
    with Pipeline(m, loops.active, advance) as p:
        p.step(lanes=Mux(loops.last["tile"], last_lanes, a.rows))
        zero = job.zero[: a.activation_bits]
        beat = [Mux(n < p.lanes, code, zero) for n, code in enumerate(operands.data)]
        if exponents is not None:
            assign(m, exponents, enable=loops.step & job.exponents, address=word)
            for n, exponent in enumerate(exponents.data):
                beat.append(Mux(job.exponents & (n * a.segment < p.lanes), exponent, 0))
        p.step(slice=Cat(beat))
        assign(m, array.activations, valid=p.valid, payload=p.slice)


def feed_scales(
    m: Module,
    c: AcceleratorConfig,
    job: Job,
    array: MacArray,
    chunks: Value,
    params: Any,
    row_scales: Any,
) -> Value:
    """For each group, chunk and row. Returns which lanes of `array.scales` are banned tokens."""
    sizes, scales, fields = array.job.payload, array.scales, c.array.requantizer.fields
    moving = Signal(name="scales_moving")
    lengths = {"group": sizes.groups, "chunk": chunks, "row": sizes.rows}
    loops = Loops(m, "scales", array.job.valid, moving, **lengths)
    head = Mux(job.broadcast, 1, chunks)
    strides = {"group": head, "chunk": ~job.broadcast, "row": Mux(job.shared, head, 0)}
    word = loops.address("word", len(params.address), word_of(job.params, c.lanes), **strides)
    entry = loops.address("entry", len(row_scales.address), job.row_scales, group=1, row=1)

    # Unless they are heads, the rows of a chunk have the same records, which the first reads.
    first_row = Signal(init=1)
    with m.If(loops.step):
        m.d.sync += first_row.eq(loops.last["row"])
    assign(m, params, enable=loops.step & (first_row | job.shared), address=word)
    assign(m, row_scales, enable=loops.step & job.row_scaled, address=entry)
    layout = Shapes(c).row_scale
    with Pipeline(m, loops.active, moving) as p:
        p.step()
        row_scale = Mux(job.row_scaled, row_scales.data[0], layout.const({"multiplier": 1}))
        valid, beat = p.valid, Cat(params.data, row_scale)
    with Pipeline(m, valid, moving) as p:
        p.step(scales=beat)
        valid, beat = skid(m, moving, can_advance(m, scales), p.valid, p.scales)

    records = [
        requant_layout(fields)(beat.word_select(n, c.requant_params_bits)) for n in range(c.lanes)
    ]
    for n, record in enumerate(records):
        m.d.comb += [scales.payload[name][n].eq(record[name]) for name in fields]
    row_scale = layout(beat[-layout.size :])
    assign(m, scales.payload, row_multiplier=row_scale.multiplier, row_shift=row_scale.shift)
    m.d.comb += scales.valid.eq(valid)
    return Cat(record.banned for record in records)
