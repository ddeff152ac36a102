"""Reads the rows of a vector instruction, as often as its unit needs, with their parameters."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream

from hwsim_rtl.accelerator.config import AcceleratorConfig
from hwsim_rtl.accelerator.engine import Job
from hwsim_rtl.accelerator.loops import Loops
from hwsim_rtl.accelerator.result_writer import lane_of, word_of
from hwsim_rtl.lanes import per_lane
from hwsim_rtl.pipeline import Pipeline, assign, skid, stream_of
from hwsim_rtl.units.rows import COLUMNS_BITS, can_advance

# From the start of a job to its first beat.
READ_LATENCY = 5
PAIRS = ("add", "multiply")
TWO_PASSES = ("norm", "softmax", "range")
WITH_PARAMS = ("rescale", "multiply", "activate", "norm", "rotary")


def read_rows(
    m: Module, c: AcceleratorConfig, job: Job, beats: Value, vectors: Any, params: Any
) -> stream.Interface:
    """For each pass, each row and each of `beats` beats. `vectors` is a port for each operand."""
    code, score = signed(c.code_bits), signed(c.softmax.score_bits)
    fields = {"code": code, "second": code, "record": c.vector_params_bits, "bias": score}
    elements = stream_of(**per_lane(c.lanes, **fields, masked=1)).create()
    moving = Signal(name="elements_moving")
    passes = 1 + (job.is_a(*TWO_PASSES) & ~job.known_peaks) + job.centered
    # A rotary unit takes two cycles a beat anyway, so its angles may lie in either bank.
    pair, in_turn = (
        job.is_a(*PAIRS, "rotary"),
        job.same_bank & job.is_a(*PAIRS) | job.is_a("rotary"),
    )
    lengths = {"each_pass": passes, "row": job.rows[: c.block_rows.bit_length()], "beat": beats}
    loops = Loops(m, "elements", job.start, moving, **lengths, operand=1 + in_turn)
    last_operand = loops.last["operand"]
    tags = {
        "row_start": loops.address("row_start", len(job.source), job.source, row=job.source_pitch),
        "column": loops.address("column", COLUMNS_BITS, beat=Mux(job.single, 1, c.lanes)),
        "row_params": loops.address("params", len(job.params), job.params, row=job.params_pitch),
        "wants_code": ~in_turn | ~last_operand,
        "wants_second": pair & last_operand,
        "wants_record": last_operand
        & (job.biased | job.is_a(*WITH_PARAMS) & loops.last["each_pass"]),
        "complete": last_operand,
    }
    position = loops.address("position", COLUMNS_BITS, job.index, row=~job.heads)
    if c.rotary:
        tags |= _angle_addresses(c, job, loops)

    element = Signal.like(elements.payload, name="element", reset_less=True)
    with Pipeline(m, loops.active, moving, **tags) as p:
        p.step(offset=tags["column"] - position)
        second = p.row_start + p.column + job.second
        if c.rotary:
            second = Mux(job.is_a("rotary"), p.row_angles + p.angle, second)
        record = p.row_params + Mux(
            job.biased, _bias_index(c, job, p.offset), Mux(job.broadcast, 0, p.column)
        )
        p.step(
            first=(p.row_start + p.column)[: len(job.source)],
            second=second[: len(job.source)],
            record=record[: len(job.params)],
            masked=Cat(job.causal & (p.offset > -n) for n in range(c.lanes)),
        )

        reading = p.valid & moving
        assign(m, vectors[0], enable=reading & p.wants_code, address=word_of(p.first, c.lanes))
        assign(m, vectors[1], enable=reading & p.wants_second, address=word_of(p.second, c.lanes))
        assign(m, params, enable=reading & p.wants_record, address=word_of(p.record, c.lanes))
        m.d.comb += params.first_lane.eq(lane_of(p.record, c.lanes))
        p.step(lane=lane_of(p.first, c.lanes), bias_lane=params.first_lane)

        codes, one_code = vectors[0].data, vectors[0].data[p.lane]
        biases = _rotated([record[: score.width] for record in params.data], p.bias_lane)
        with m.If(p.valid & moving):
            m.d.sync += element.masked.eq(p.masked)
            with m.If(p.wants_code):
                m.d.sync += element.code.eq(Cat(Mux(job.single, one_code, each) for each in codes))
            with m.If(p.wants_second):
                m.d.sync += element.second.eq(vectors[1].data)
            with m.If(job.is_a("softmax")):
                m.d.sync += element.bias.eq(Mux(job.biased, Cat(biases), 0))
            with m.Elif(p.wants_record):
                m.d.sync += element.record.eq(params.data)
        p.step()
        valid = p.valid & p.complete
    valid, payload = skid(m, moving, can_advance(m, elements), valid, element)
    assign(m, elements, valid=valid, payload=payload)
    return elements


def read_records(
    m: Module, c: AcceleratorConfig, job: Job, beats: Value, params: Any, scales: Any
) -> data.View:
    """A rotation's records come apart from its codes. Drives `scales.valid`, and returns them."""
    advance, rotating = can_advance(m, scales), job.is_a("rotate")
    rows = job.rows[: c.block_rows.bit_length()]
    loops = Loops(m, "records", job.start & rotating, advance, row=rows, beat=beats)
    first = word_of(job.params, c.lanes)
    word = loops.address("word", len(params.address), first, beat=~job.broadcast)
    with m.If(rotating):
        assign(m, params, enable=loops.step, address=word, first_lane=0)
    with Pipeline(m, loops.active, advance) as p:
        p.step()
        p.step(records=params.data)
        m.d.comb += scales.valid.eq(p.valid)
        return p.records


def _angle_addresses(c: AcceleratorConfig, job: Job, loops: Loops) -> dict[str, Value]:
    """Where the row's angles begin, and where the beat's lie among them."""
    last = job.derive("last_angles", job.period - c.lanes)
    return {
        "row_angles": loops.address("row_angles", len(job.angles), job.angles, row=job.period),
        "angle": loops.address(
            "angle", len(job.period), beat=lambda at: Mux(at == last, 0, at + c.lanes)
        ),
    }


def _bias_index(c: AcceleratorConfig, job: Job, offset: Value) -> Value:
    """Where the biases begin for keys from `offset` after the query on.

    A table repeats its first and its last bias in all but one lane, so a beat is clamped as a
    whole. A causal one ends at offset 0.
    """
    behind = job.derive("behind", job.reach + (c.lanes - 1))
    ahead = job.derive("ahead", Mux(job.causal, 0, job.reach))
    return Mux(offset > ahead, behind + ahead, Mux(offset + behind < 0, 0, offset + behind))


def _rotated(lanes: list[Value], first: Value) -> list[Value]:
    """The lanes from `first` on, and then those before it."""
    for bit, is_set in enumerate(first):
        turned = lanes[1 << bit :] + lanes[: 1 << bit]
        lanes = [Mux(is_set, *pair) for pair in zip(turned, lanes, strict=True)]
    return lanes
