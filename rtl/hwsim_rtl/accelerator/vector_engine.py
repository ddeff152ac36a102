"""The engine of the units that work row by row, from the vectors to the vectors or the operands."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl import units
from hwsim_rtl.accelerator.config import AcceleratorConfig, requant_layout
from hwsim_rtl.accelerator.engine import ENGINE_PORTS, Job, Work, busy_cycles
from hwsim_rtl.accelerator.result_writer import ResultWriter, word_of
from hwsim_rtl.accelerator.row_peaks import PEAK_LATENCY, RowPeaks, tracking_cycles
from hwsim_rtl.accelerator.scratchpad import Shapes, write_counts
from hwsim_rtl.accelerator.vector_reader import (
    PAIRS,
    READ_LATENCY,
    TWO_PASSES,
    WITH_PARAMS,
    read_records,
    read_rows,
)
from hwsim_rtl.arithmetic import ceil_div, ceil_div_signal
from hwsim_rtl.isa import OPCODES, Engine, Space
from hwsim_rtl.pipeline import assign, fired, join
from hwsim_rtl.units.elementwise import ADD, MULTIPLY, RESCALE
from hwsim_rtl.units.rows import COLUMNS_BITS

SETUP = 1


def work(c: AcceleratorConfig, name: str, i: Any) -> Work:
    """The cost of an instruction with the fields `i`."""
    lanes = 1 if i.single else c.lanes
    beats = i.rows * ceil_div(i.columns, lanes)
    cycles = _unit_cycles(c, name, i, beats) + i.track_peaks * tracking_cycles(c.lanes)
    passes = 1 + (name in TWO_PASSES) - i.known_peaks + i.centered
    with_params = passes if i.biased else name in (*WITH_PARAMS, "rotate")
    counts = {
        "vectors_reads": (passes + (name in (*PAIRS, "rotary"))) * beats * c.lanes,
        "vector_params_reads": with_params * beats * c.lanes,
        **write_counts(i.space, (1 + i.split) * beats * lanes),
    }
    return Work(busy_cycles(SETUP, READ_LATENCY - 2 + cycles), counts)


def _unit_cycles(c: AcceleratorConfig, name: str, i: Any, beats: Any) -> Any:
    """With those that the unit loses, or gains, by how the engine serves it."""
    match name:
        case "move":
            return 1 + beats
        case "rescale" | "add" | "multiply":
            return c.elementwise.cycles(i.columns, i.rows) + i.same_bank * beats
        case "activate":
            return c.activation.cycles(i.columns, i.rows)
        case "norm":
            return c.norm.cycles(i.columns, i.centered, i.rows)
        case "softmax":
            return c.softmax.cycles(i.columns, i.rows) + i.split * i.same_bank * beats
        case "range" if c.token_range:
            head_start = i.known_peaks * (READ_LATENCY - PEAK_LATENCY)
            return c.token_range.cycles(i.columns, i.rows, i.known_peaks) - head_start
        case "rotate" if c.hadamard:
            return c.hadamard.cycles(i.columns, i.rounds, i.rows)
        case "rotary" if c.rotary:
            return 1 + c.rotary.cycles(i.columns, i.rows)
        case "block_range" if c.block_range:
            return c.block_range.cycles(i.columns, i.rows)
    raise ValueError(f"this accelerator has no unit for {name}")


def table_port(c: AcceleratorConfig) -> wiring.Signature:
    """Writes one entry of the softmax's `exponentials`, or of the activation's `segments`."""
    index_bits = max(c.softmax.index_bits, c.activation.index_bits)
    entry_bits = max(c.softmax.exponential_bits, 2 * c.activation.knot_bits)
    return wiring.Signature(
        {
            "exponentials": Out(1),
            "segments": Out(1),
            "index": Out(index_bits),
            "entry": Out(entry_bits),
        }
    )


class VectorEngine(wiring.Component):
    """One unit works at a time, on a beat of `lanes` elements a cycle."""

    def __init__(self, config: AcceleratorConfig) -> None:
        self.config = c = config
        shapes = Shapes(c)
        writers = {"vectors": 1, "operands": 2 if c.splits_probabilities else 1, "row_scales": 1}
        if c.block_range:
            writers["exponents"] = 1
        super().__init__(
            {
                **ENGINE_PORTS,
                "table": In(table_port(c)),
                "vectors_readers": Out(shapes.reader("vectors")).array(2),
                "vector_params_readers": Out(shapes.reader("vector_params")).array(1),
                **{
                    f"{memory}_writers": Out(shapes.writer(memory)).array(count)
                    for memory, count in writers.items()
                },
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c = Module(), self.config
        self._job = job = Job(m, self, Engine.VECTOR, SETUP, c.opcodes)
        columns = job.columns[:COLUMNS_BITS]
        beats = Mux(job.single, columns, ceil_div_signal(columns, c.lanes))
        self._beats = job.derive("beats", beats)
        self._elements = read_rows(
            m, c, job, self._beats, self.vectors_readers, *self.vector_params_readers
        )
        m.d.comb += self._elements.ready.eq(1)

        self._units: dict[str, Any] = {}
        self._attach_softmax(m)
        if c.block_range:
            self._attach(m, "block_range", units.BlockRange(c.block_range), "max_exponent")
        # The other units share their multipliers, which become part of the last of them.
        shared = units.Multipliers()
        self._attach_activation(m, shared)
        self._attach_norm(m, shared)
        if c.token_range:
            self._attach_token_range(m, units.TokenRange(c.token_range, shared))
        if c.hadamard:
            self._attach_hadamard(m, units.Hadamard(c.hadamard, shared))
        if c.rotary:
            self._attach(m, "rotary", units.Rotary(c.rotary, shared), "zero", second="angle")
        self._attach_elementwise(m, shared)

        self._write_row_scales(m)
        writer = self._write_results(m)
        working = [writer.active, *(~unit.job.ready for unit in self._units.values())]
        if c.token_range and c.token_range.takes_peaks:
            peaks = RowPeaks(m, c.token_range, job, platform)
            working.append(peaks.track(self._beats, writer.valid, writer.codes))
            peaks.feed(self._units["token_range"].peaks)
        job.busy_while(*working)
        return m

    def _attach(self, m: Module, name: str, unit: Any, *settings: str, second: str = "") -> Any:
        """Connect what all units have, and the `settings` that its job and the instruction share.

        An element's field `second` gets the second operand. Returns the unit's job.
        """
        m.submodules[name] = self._units[name] = unit
        job, given, taken = self._job, self._elements.payload, unit.elements.payload
        fields = unit.job.payload.shape().members
        same = (key for key in ("rows", "columns", *settings) if key in fields)
        assign(m, unit.job.payload, **{key: getattr(job, key) for key in same})
        if "out" in fields:
            job.give_format(unit.job.payload.out)
        if "shift" in taken.shape().members:
            _give_constants(m, unit, taken, given.record)
        if second:
            m.d.comb += [taken[second][n].eq(code) for n, code in enumerate(given.second)]
        m.d.comb += unit.results.ready.eq(1)
        with m.If(job.is_a(*(key for key, each in OPCODES.items() if each.unit == name))):
            m.d.comb += unit.job.valid.eq(job.start)
            join(m, self._elements, unit.elements)
            # The other units see zeros, so their first adders hold still.
            m.d.comb += [taken.code[n].eq(code) for n, code in enumerate(given.code)]
        return unit.job.payload

    def _attach_softmax(self, m: Module) -> None:
        softmax, element = units.Softmax(self.config.softmax), self._elements.payload
        self._attach(m, "softmax", softmax, "fraction_bits", "table_shift", "sum_bits")
        assign(m, softmax.elements.payload, bias=element.bias, masked=element.masked)
        assign(m, softmax.table.payload, index=self.table.index, entry=self.table.entry)
        m.d.comb += softmax.table.valid.eq(self.table.exponentials)

    def _attach_activation(self, m: Module, shared: units.Multipliers) -> None:
        activation = units.Activation(self.config.activation, shared)
        settings = self._attach(m, "activation", activation, "zero", "segments", "odd", "height")
        assign(m, settings, segment_shift=self._job.table_shift)
        layout, table = data.StructLayout(self.config.activation.segment), activation.table
        segment = layout(self.table.entry[: layout.size])
        assign(m, table.payload, index=self.table.index, start=segment.start, end=segment.end)
        m.d.comb += table.valid.eq(self.table.segments)

    def _attach_norm(self, m: Module, shared: units.Multipliers) -> None:
        norm = units.Norm(self.config.norm, shared)
        settings = self._attach(m, "norm", norm, "zero", "factor", "epsilon")
        assign(m, settings, centred=self._job.centered)

    def _attach_token_range(self, m: Module, unit: units.TokenRange) -> None:
        same = "shift", "code_shift", "step_bits", "known_peaks"
        assign(m, self._attach(m, "token_range", unit, *same), multiplier=self._job.factor)

    def _attach_hadamard(self, m: Module, unit: units.Hadamard) -> None:
        self._attach(m, "hadamard", unit, "zero", "rounds")
        [params] = self.vector_params_readers
        records = read_records(m, self.config, self._job, self._beats, params, unit.scales)
        _give_constants(m, unit, unit.scales.payload, records)

    def _attach_elementwise(self, m: Module, shared: units.Multipliers) -> None:
        unit, job = units.Elementwise(self.config.elementwise, shared), self._job
        same = "zero", "second_zero", "left_shift", "right_shift", "shift"
        operation = Mux(job.is_a("add"), ADD, Mux(job.is_a("multiply"), MULTIPLY, RESCALE))
        assign(m, self._attach(m, "elementwise", unit, *same, second="second"), operation=operation)

    def _write_results(self, m: Module) -> ResultWriter:
        c, job = self.config, self._job
        # A move passes its elements straight on. The units that share multipliers share results.
        sources = {"move": self._elements.payload}
        for name in ("softmax", "block_range"):
            if name in self._units:
                sources[name] = self._units[name].results.payload
        codes = list(self._units["elementwise"].results.payload.code)
        for name, source in sources.items():
            codes = [Mux(job.is_a(name), *pair) for pair in zip(source.code, codes, strict=True)]
        moved = job.is_a("move") & self._elements.valid

        writer = ResultWriter(
            m,
            c,
            job,
            start=job.start,
            beats=self._beats,
            lanes=Mux(job.single, 1, c.lanes),
            by_column=False,
            valid=Cat(moved, *(fired(unit.results) for unit in self._units.values())).any(),
            codes=[code[: c.code_bits] for code in codes],
        )
        writer.write(self.vectors_writers[0], Space.VECTORS)
        writer.write(self.operands_writers[0], Space.OPERANDS)
        if c.splits_probabilities:
            self._write_upper_halves(m, writer)
        if c.block_range:
            self._write_exponents(m, writer, c.block_range)
        return writer

    def _write_upper_halves(self, m: Module, writer: ResultWriter) -> None:
        """In one bank, each result waits a cycle, in which the last one's upper half is written."""
        c, job, results = self.config, self._job, self._units["softmax"].results
        in_turn, lower_written = job.split & job.same_bank, job.split & writer.valid
        has_waited = Signal()
        upper_due = Signal()
        m.d.sync += [has_waited.eq(results.valid & ~results.ready), upper_due.eq(lower_written)]
        m.d.comb += results.ready.eq(has_waited | ~in_turn)
        writer.write(
            self.operands_writers[1],
            Space.OPERANDS,
            codes=[code >> c.array.activation_bits for code in writer.codes],
            offset=word_of(job.second, c.operand_pitch),
            when=Mux(in_turn, upper_due, lower_written),
        )

    def _write_exponents(
        self, m: Module, writer: ResultWriter, unit: units.BlockRangeConfig
    ) -> None:
        c, results = self.config, self._units["block_range"].results
        exponents = Signal.like(results.payload.exponent, reset_less=True)
        with m.If(results.valid):
            m.d.sync += exponents.eq(results.payload.exponent)
        writer.write(
            self.exponents_writers[0],
            Space.OPERANDS,
            codes=[
                exponents.word_select(n // unit.block, unit.exponent_bits) for n in range(c.lanes)
            ],
            when=writer.goes_to(Space.OPERANDS) & self._job.is_a("block_range"),
            group=c.exponent_lanes,
        )

    def _write_row_scales(self, m: Module) -> None:
        [port] = self.row_scales_writers
        scale = Shapes(self.config).row_scale(port.data)
        for source in (u.row_scales for u in self._units.values() if hasattr(u, "row_scales")):
            m.d.comb += source.ready.eq(1)
            with m.If(source.valid):
                m.d.comb += port.enable.eq(1)
                assign(m, scale, **{n: source.payload[n] for n in source.payload.shape().members})
        with m.If(self._job.start | port.enable):
            m.d.sync += port.address.eq(
                Mux(self._job.start, self._job.row_scales, port.address + 1)
            )


def _give_constants(m: Module, unit: Any, payload: Any, records: Any) -> None:
    """Drive a beat's constants from each lane's record."""
    fields = getattr(unit.config, "requantizer", unit.config).fields
    layout = requant_layout(fields)
    for n, bits in enumerate(records):
        record = layout(bits[: layout.size])
        m.d.comb += [payload[field][n].eq(record[field]) for field in fields]
