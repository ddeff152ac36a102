"""The engine for whatever writes main memory or the weight SRAM: caches, spills and logits."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.accelerator import stream_timing
from hwsim_rtl.accelerator.burst_writer import flush_cycles
from hwsim_rtl.accelerator.config import BANKS, HALF_LOGIT_BITS, AcceleratorConfig
from hwsim_rtl.accelerator.engine import ENGINE_PORTS, Job, Work, busy_cycles
from hwsim_rtl.accelerator.loops import Loops
from hwsim_rtl.accelerator.result_writer import lane_of, next_element, word_of
from hwsim_rtl.accelerator.scratchpad import Shapes
from hwsim_rtl.arithmetic import CODE_BITS, ceil_div, ceil_div_signal
from hwsim_rtl.isa import Engine, Space
from hwsim_rtl.lanes import tree_levels
from hwsim_rtl.pipeline import Pipeline, assign, fired, join, stream_of
from hwsim_rtl.units import Append, Argmax
from hwsim_rtl.units.append import write_stream
from hwsim_rtl.units.rows import can_advance

SETUP = 2
# From the start of a job to its first beat from the scratchpad.
READ_LATENCY = 4


def work(c: AcceleratorConfig, name: str, i: Any, keep_logits: bool) -> Work:
    """The cost of an instruction with the fields `i`. `keep_logits` changes no cycle."""
    groups, first_beat, counts = i.groups, READ_LATENCY, {}
    match name:
        case "copy":
            first_beat = stream_timing.SETUP - SETUP + stream_timing.first_beat_cycles(c, i)
            groups, beats, run, beat_bits = i.rows, i.columns, i.columns, c.bus_bits
        case "argmax":
            first_beat += c.argmax.latency
            beats, run, beat_bits = i.rows, i.rows, CODE_BITS
        case _:
            lanes = 1 if i.single else c.bus_lanes
            row_beats = ceil_div(i.columns, lanes)
            beats = i.rows * row_beats
            run = beats if i.joined else row_beats
            beat_bits = lanes * (CODE_BITS if name == "logits" else i.bits)
            if i.space == Space.OPERANDS:
                counts["operands_reads"] = groups * beats * c.array.rows
            else:
                counts["vectors_reads"] = (
                    groups * beats * c.lanes * (BANKS if name == "logits" else 1)
                )
    if name != "logits" or keep_logits:
        runs = groups * (beats // run)
        written = runs * ceil_div(run * beat_bits, 8)
        if i.to_sram:
            counts["weight_sram_writes"] = written
        else:
            counts |= {"written_bytes": written, "dram_runs": runs}
    cycles = first_beat - 2 + c.append.cycles(groups, beats, run) + flush_cycles(c, i.to_sram)
    return Work(busy_cycles(SETUP, cycles), counts)


class StoreEngine(wiring.Component):
    """Packs `bus_lanes` codes into one element of the append unit, which packs them into words.

    ```
    scratchpad -+-----------+-> append -> words
                +-> argmax -+
    copied -----------------+
    ```
    """

    def __init__(self, config: AcceleratorConfig) -> None:
        self.config = c = config
        shapes = Shapes(c)
        super().__init__(
            {
                **ENGINE_PORTS,
                "keep_logits": In(1),
                "copied": In(stream_of(data=c.bus_bits)),
                "words": Out(write_stream(c.bus_bits)),
                "packing": Out(1),
                "to_sram": Out(1),
                "writing": In(1),
                "vectors_readers": Out(shapes.reader("vectors")).array(2),
                "operands_readers": Out(shapes.reader("operands")).array(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c = Module(), self.config
        m.submodules.append = append = Append(c.append)
        m.submodules.argmax = argmax = Argmax(c.argmax)
        job = Job(m, self, Engine.STORE, SETUP)
        copy, logits, reporting = (job.is_a(name) for name in ("copy", "logits", "argmax"))
        rows = job.rows[: c.block_rows.bit_length()]
        row_beats = Mux(job.single | copy, job.columns, ceil_div_signal(job.columns, c.bus_lanes))
        row_beats = job.derive("row_beats", row_beats[: len(job.columns)])
        beats = job.derive("beats", Mux(copy, row_beats, rows * row_beats))
        bits = job.derive("code_bits", Mux(job.is_a("store"), job.bits, CODE_BITS))

        m.d.comb += append.job.valid.eq(job.start)
        assign(
            m,
            append.job.payload,
            target=job.target,
            rows=Mux(copy, job.rows, job.groups),
            row_stride=job.group_stride,
            columns=beats,
            run=Mux(job.joined | reporting, beats, row_beats),
            run_stride=job.stride,
            bits=Mux(copy, c.bus_bits, Mux(job.single | reporting, bits, bits * c.bus_lanes)),
        )
        beat = self._read(m, job, rows, row_beats, bits)
        candidates, packed = argmax.elements, append.elements
        assign(
            m, candidates.payload, row=beat.payload.row, token=beat.payload.token, report=reporting
        )
        with m.If(copy):
            m.d.comb += packed.payload.eq(self.copied.payload)
            join(m, self.copied, packed)
        with m.Elif(reporting):
            m.d.comb += packed.payload.eq(argmax.results.payload.token)
            join(m, beat, candidates)
            join(m, argmax.results, packed)
        with m.Else():
            m.d.comb += packed.payload.eq(beat.payload.codes)
            join(m, beat, packed)
        with m.If(logits):
            assign(m, candidates.payload, logit=beat.payload.codes, allowed=beat.payload.allowed)
            m.d.comb += [
                candidates.valid.eq(fired(beat)),
                candidates.payload.first.eq(beat.payload.token == 0),
            ]

        # Logits that nobody wants are packed all the same, so the cycles do not depend on it.
        m.d.comb += [
            self.words.payload.eq(append.words.payload),
            self.words.valid.eq(append.words.valid & (self.keep_logits | ~logits)),
            append.words.ready.eq(self.words.ready),
        ]
        assign(m, self, packing=~append.job.ready, to_sram=job.to_sram)
        job.busy_while(self.writing)
        return m

    def _read(
        self, m: Module, job: Job, rows: Value, row_beats: Value, bits: Value
    ) -> stream.Interface:
        """For each group, row and beat: its codes side by side, with zeros beyond the row's end."""
        c, lanes = self.config, self.config.bus_lanes
        fields = {"codes": lanes * CODE_BITS, "allowed": lanes, "token": len(job.index)}
        beat = stream_of(**fields, row=range(c.block_rows)).create()
        advance = can_advance(m, beat)
        lengths = {"group": job.groups, "row": rows, "beat": row_beats}
        loops = Loops(m, "beats", job.start & ~job.is_a("copy"), advance, **lengths)
        width = Mux(job.single, 1, lanes)
        element = loops.address(
            "element",
            len(job.source),
            job.source,
            group=job.group_pitch,
            row=job.source_pitch,
            beat=lambda at: next_element(c, job, at, width),
        )
        last_lane = job.derive("last_lane", (job.columns - 1)[: tree_levels(lanes)])
        within = (~job.single & (~loops.last["beat"] | (n <= last_lane)) for n in range(1, lanes))
        tags = {
            "used": Cat(1, *within),
            "row": loops.address("row", len(beat.payload.row), row=1),
            "token": loops.address("token", len(job.index), job.index, beat=width),
        }

        (low, high), [operands] = self.vectors_readers, self.operands_readers
        from_operands, logits = job.space == Space.OPERANDS, job.is_a("logits")
        reading, word = loops.step & ~job.is_a("argmax"), word_of(element, c.lanes)
        assign(m, low, enable=reading & ~from_operands, address=word)
        assign(m, high, enable=reading & logits, address=word + c.vector_depth)
        assign(
            m, operands, enable=reading & from_operands, address=word_of(element, c.operand_pitch)
        )

        with Pipeline(m, loops.active, advance, **tags) as p:
            p.step(lane=lane_of(element, c.operand_pitch))
            vector_lane = lane_of(p.lane, c.lanes)
            lows, highs = (_beat_at(port.data, vector_lane, lanes) for port in (low, high))
            codes = [
                Mux(
                    logits,
                    Cat(lower[:HALF_LOGIT_BITS], upper),
                    Mux(from_operands, operand, lower.as_signed()),
                )
                for lower, upper, operand in zip(
                    lows, highs, _beat_at(operands.data, p.lane, lanes), strict=True
                )
            ]
            used = p.used
            codes = p.step_all(
                "code", [Mux(used[n], code[: CODE_BITS + 1], 0) for n, code in enumerate(codes)]
            )

            packed = Signal.like(beat.payload.codes, name="packed")
            with m.Switch(bits):
                for each in c.store_widths:
                    with m.Case(each):
                        m.d.comb += packed.eq(Cat(code[:each] for code in codes))
            p.step(codes=packed, allowed=p.used & ~Cat(code[CODE_BITS] for code in codes))
            assign(m, beat.payload, codes=p.codes, allowed=p.allowed, row=p.row, token=p.token)
            m.d.comb += beat.valid.eq(p.valid)
        return beat


def _beat_at(word: Any, lane: Value, lanes: int) -> list[Value]:
    """The `lanes` codes of a word from `lane` on. Unless that begins a beat, only the first."""
    bits, levels = len(word[0]), tree_levels(lanes)
    beat = Value.cast(word).word_select(lane[levels:], lanes * bits)
    return [
        beat.word_select(lane[:levels], bits),
        *(beat.word_select(n, bits) for n in range(1, lanes)),
    ]
