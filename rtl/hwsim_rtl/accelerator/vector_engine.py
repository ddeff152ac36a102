"""The engine of the units that work row by row, from the vectors to the vectors or the operands."""

from typing import Any

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.accelerator.config import AcceleratorConfig, requant_layout
from hwsim_rtl.accelerator.engine import ENGINE_PORTS, Job, Work, busy_cycles
from hwsim_rtl.accelerator.result_writer import ResultWriter
from hwsim_rtl.accelerator.scratchpad import Shapes, write_counts
from hwsim_rtl.accelerator.vector_reader import (
    PAIRS,
    READ_LATENCY,
    TWO_PASSES,
    WITH_PARAMS,
    read_rows,
)
from hwsim_rtl.arithmetic import ceil_div, ceil_div_signal
from hwsim_rtl.isa import Engine, Space
from hwsim_rtl.pipeline import assign, join
from hwsim_rtl.units import Activation, Elementwise, Multipliers, Norm, Softmax, TokenRange
from hwsim_rtl.units.elementwise import ADD, MULTIPLY, RESCALE
from hwsim_rtl.units.rows import COLUMNS_BITS

SETUP = 1


def work(c: AcceleratorConfig, name: str, i: Any) -> Work:
    """The cost of an instruction with the fields `i`."""
    lanes = 1 if i.single else c.lanes
    beats = i.rows * ceil_div(i.columns, lanes)
    match name:
        case "move":
            cycles = 1 + beats
        case "activate":
            cycles = c.activation.cycles(i.columns, i.rows)
        case "norm":
            cycles = c.norm.cycles(i.columns, i.centered, i.rows)
        case "softmax":
            cycles = c.softmax.cycles(i.columns, i.rows)
        case "range":
            assert c.token_range
            cycles = c.token_range.cycles(i.columns, i.rows)
        case _:
            cycles = c.elementwise.cycles(i.columns, i.rows) + i.same_bank * beats
    passes = 1 + (name in TWO_PASSES) + i.centered
    counts = {
        "vectors_reads": (passes + (name in PAIRS)) * beats * c.lanes,
        "vector_params_reads": (passes if i.biased else name in WITH_PARAMS) * beats * c.lanes,
        **write_counts(i.space, beats * lanes),
    }
    return Work(busy_cycles(SETUP, READ_LATENCY - 2 + cycles), counts)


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
        super().__init__(
            {
                **ENGINE_PORTS,
                "table": In(table_port(c)),
                "vectors_readers": Out(shapes.reader("vectors")).array(2),
                "vector_params_readers": Out(shapes.reader("vector_params")).array(1),
                **{
                    f"{memory}_writers": Out(shapes.writer(memory)).array(1)
                    for memory in ("vectors", "operands", "row_scales")
                },
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c = Module(), self.config
        self._job = job = Job(m, self, Engine.VECTOR, SETUP)
        columns = job.columns[:COLUMNS_BITS]
        beats = job.derive("beats", Mux(job.single, columns, ceil_div_signal(columns, c.lanes)))
        self._elements = read_rows(
            m, c, job, beats, self.vectors_readers, *self.vector_params_readers
        )

        m.d.comb += self._elements.ready.eq(1)
        units, codes = self._attach_units(m)
        moved = job.is_a("move") & self._elements.valid

        writer = ResultWriter(
            m,
            c,
            job,
            start=job.start,
            beats=beats,
            lanes=Mux(job.single, 1, c.lanes),
            by_column=False,
            valid=Cat(moved, *(unit.results.valid for unit in units)).any(),
            codes=codes,
        )
        writer.write(self.vectors_writers[0], Space.VECTORS)
        writer.write(self.operands_writers[0], Space.OPERANDS)
        job.busy_while(writer.active, *(~unit.job.ready for unit in units))
        return m

    def _attach_units(self, m: Module) -> tuple[list[Any], list[Value]]:
        """Returns the units, and the codes of whichever has a result."""
        c, job, element = self.config, self._job, self._elements.payload

        def same(*names: str) -> dict[str, Value]:
            return {name: getattr(job, name) for name in names}

        softmax = Softmax(c.softmax)
        self._attach(m, "softmax", softmax, ("softmax",))
        assign(m, softmax.job.payload, **same("fraction_bits", "table_shift", "sum_bits"))
        assign(m, softmax.elements.payload, bias=element.bias, masked=element.masked)
        assign(m, softmax.table.payload, index=self.table.index, entry=self.table.entry)
        m.d.comb += softmax.table.valid.eq(self.table.exponentials)

        # The other units share their multipliers, which become part of the last of them.
        shared = Multipliers()
        activation = Activation(c.activation, shared)
        self._attach(m, "activation", activation, ("activate",), c.activation.requantizer)
        assign(m, activation.job.payload, segment_shift=job.table_shift, **same("zero", "segments"))
        layout = data.StructLayout(c.activation.segment)
        segment = layout(self.table.entry[: layout.size])
        assign(
            m,
            activation.table.payload,
            index=self.table.index,
            start=segment.start,
            end=segment.end,
        )
        m.d.comb += activation.table.valid.eq(self.table.segments)

        norm = Norm(c.norm, shared)
        self._attach(m, "norm", norm, ("norm",), c.norm)
        assign(m, norm.job.payload, centred=job.centered, **same("zero", "factor", "epsilon"))

        scaling: list[Any] = [softmax]
        if c.token_range:
            scaling.append(token_range := TokenRange(c.token_range, shared))
            self._attach(m, "token_range", token_range, ("range",))
            assign(m, token_range.job.payload, multiplier=job.factor, **same("shift", "code_shift"))
        self._write_row_scales(m, [unit.row_scales for unit in scaling])

        elementwise = Elementwise(c.elementwise, shared)
        self._attach(m, "elementwise", elementwise, ("rescale", *PAIRS), c.elementwise.requantizer)
        operation = Mux(job.is_a("add"), ADD, Mux(job.is_a("multiply"), MULTIPLY, RESCALE))
        settings = same("zero", "second_zero", "left_shift", "right_shift", "shift")
        assign(m, elementwise.job.payload, operation=operation, **settings)
        for n in range(c.lanes):
            m.d.comb += elementwise.elements.payload.second[n].eq(element.second[n])
        m.d.comb += elementwise.elements.payload.subtract.eq(element.subtract)

        # A move passes its elements straight on.
        sources = zip(
            element.code,
            softmax.results.payload.code,
            elementwise.results.payload.code,
            strict=True,
        )
        codes = [
            Mux(job.is_a("move"), moved, Mux(job.is_a("softmax"), weight, scaled))[: c.code_bits]
            for moved, weight, scaled in sources
        ]
        return [*scaling, activation, norm, elementwise], codes

    def _attach(
        self, m: Module, name: str, unit: Any, opcodes: tuple[str, ...], constants: Any = None
    ) -> None:
        """Connect what all units have. The `fields` of `constants` come from each lane's record."""
        m.submodules[name] = unit
        job, given, taken = self._job, self._elements.payload, unit.elements.payload
        assign(m, unit.job.payload, rows=job.rows, columns=job.columns)
        if "out" in unit.job.payload.shape().members:
            job.give_format(unit.job.payload.out)
        if constants:
            layout = requant_layout(constants.fields)
            for n, bits in enumerate(given.record):
                record = layout(bits[: layout.size])
                m.d.comb += [taken[field][n].eq(record[field]) for field in constants.fields]
        m.d.comb += unit.results.ready.eq(1)
        with m.If(job.is_a(*opcodes)):
            m.d.comb += unit.job.valid.eq(job.start)
            join(m, self._elements, unit.elements)
            # The other units see zeros, so their first adders hold still.
            m.d.comb += [taken.code[n].eq(code) for n, code in enumerate(given.code)]

    def _write_row_scales(self, m: Module, sources: list[Any]) -> None:
        [port] = self.row_scales_writers
        scale = Shapes(self.config).row_scale(port.data)
        for source in sources:
            m.d.comb += source.ready.eq(1)
            with m.If(source.valid):
                m.d.comb += port.enable.eq(1)
                assign(m, scale, **{n: source.payload[n] for n in source.payload.shape().members})
        with m.If(self._job.start | port.enable):
            m.d.sync += port.address.eq(
                Mux(self._job.start, self._job.row_scales, port.address + 1)
            )
