"""Connects the units as the instruction under way requires."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.accelerator import instruction
from hwsim_rtl.accelerator.config import AcceleratorConfig, requant_layout
from hwsim_rtl.accelerator.dma import WORDS_BITS, read_stream
from hwsim_rtl.accelerator.instruction import PAIRS, PRODUCTS, Opcodes, is_one_of
from hwsim_rtl.accelerator.scratchpad import Scratchpad
from hwsim_rtl.accelerator.unpacker import Unpacker
from hwsim_rtl.arithmetic import CODE_BITS, ceil_div_signal, extend, low_ones
from hwsim_rtl.array import OUTPUTS_BITS, TILES_BITS, MacArray
from hwsim_rtl.isa import Space
from hwsim_rtl.pipeline import assign, fired, stream_of, with_registered_ready
from hwsim_rtl.units import (
    Activation,
    Append,
    Argmax,
    ArgmaxConfig,
    Elementwise,
    Gather,
    Norm,
    Softmax,
    TokenRange,
)
from hwsim_rtl.units.append import write_stream
from hwsim_rtl.units.elementwise import ADD, MULTIPLY, RESCALE


class Datapath(wiring.Component):
    """Runs one instruction, from `issue` until `busy` falls.

    What follows from its fields is worked out beforehand, in three cycles of `settling`.

    ```
    words -> unpacker -> array, gather, load -> scratchpad <-> row-by-row units
                |          | logits                 | store
                | copy     +-> argmax -+            |
                +----------+-----------+-> append <-+-> writes
    ```
    """

    def __init__(self, config: AcceleratorConfig) -> None:
        self.config = c = config
        a = c.array
        beat_bits = max(a.weight_lanes * c.stored_weight_bits, c.element_bits, c.bus_bits)
        self._unpacker = Unpacker(c.bus_bits, beat_bits)
        self._pad = Scratchpad(c)
        self._append = Append(c.append)
        super().__init__(
            {
                "instruction": In(instruction.signature()),
                "settling": In(1),
                "issue": In(1),
                "busy": Out(1),
                "keep_logits": In(1),
                "reads": Out(read_stream()),
                "words": In(stream_of(data=c.bus_bits)),
                "writes": Out(write_stream(c.bus_bits)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, pad = Module(), self._pad
        m.submodules.unpacker, m.submodules.append = self._unpacker, self._append
        m.submodules.scratchpad = pad
        self._is = Opcodes(m, self.instruction)
        wiring.connect(m, wiring.flipped(self.instruction), pad.instruction)
        m.d.comb += pad.issue.eq(self.issue)

        weights = self._unpack(m)
        array, results = self._multiply(m, weights)
        units = [self._gather(m, weights), *self._row_by_row(m), self._unpacker, self._append]
        self._write(m, array, results)
        unfinished = [pad.writing, *(~unit.job.ready for unit in units)]
        m.d.comb += self.busy.eq(Cat(unfinished).any())
        return m

    def _settled(self, m: Module, name: str, value: Value) -> Signal:
        """`value` behind a register, which takes one of the cycles of `settling`."""
        held = Signal.like(value, name=name, reset_less=True)
        with m.If(self.settling):
            m.d.sync += held.eq(value)
        return held

    def _out_format(self, m: Module, job: Any) -> None:
        i = self.instruction
        assign(m, job.out, bits=i.out_bits, signed=i.out_signed, zero=i.out_zero)

    def _constants(self, fields: dict[str, Any]) -> dict[str, Value]:
        """The requantizer parameters of the scratchpad's element, as a unit's `fields`."""
        layout = requant_layout(fields)
        params = layout(self._pad.requant_params[: layout.size])
        return {name: params[name] for name in fields}

    def _collect(self, m: Module, results: Any, *opcodes: str) -> None:
        """Let a unit's results into the scratchpad."""
        m.d.comb += results.ready.eq(1)
        with m.If(self._is(*opcodes)):
            m.d.comb += self._pad.results.valid.eq(fired(results))
            m.d.comb += self._pad.results.payload.code.eq(results.payload.code)

    def _unpack(self, m: Module) -> Value:
        """Start the read and the unpacker. Returns each beat as lanes of weights."""
        c, a, i = self.config, self.config.array, self.instruction
        unpacker, pad, job = self._unpacker, self._pad, self._unpacker.job.payload
        product, gather = self._is(*PRODUCTS), self._is("gather")
        length = Mux(is_one_of(i, "gather"), i.columns, i.inputs)[:TILES_BITS]
        tiles = self._settled(m, "tiles", ceil_div_signal(length, a.rows)[:TILES_BITS])
        strips = self._settled(m, "strips", ceil_div_signal(i.columns[:OUTPUTS_BITS], a.columns))
        assign(m, pad, tiles=tiles, strips=strips)
        tile_beats = Mux(product, tiles * a.tile_beats, tiles * c.gather.tile_beats)
        lane_bits = Mux(product, i.bits * a.weight_lanes, i.bits * c.gather.lanes)
        counts = {
            "beats": Mux(product | gather, tile_beats, i.columns),
            "bits": Mux(product | gather, lane_bits, Mux(self._is("copy"), c.bus_bits, i.bits)),
            "segments": Mux(product, strips, i.rows),
        }
        for name, value in counts.items():
            m.d.comb += job[name].eq(self._settled(m, name, value[: len(job[name])]))
        words = ceil_div_signal(job.beats * job.bits, c.bus_bits)
        words = self._settled(m, "word_count", words[:WORDS_BITS])

        start = self.issue & self._is(*PRODUCTS, "gather", "load", "copy")
        read = {"address": i.address, "stride": i.stride, "segments": job.segments, "words": words}
        assign(m, self.reads.payload, **read)
        m.d.comb += [self.reads.valid.eq(start), unpacker.job.valid.eq(start)]
        wiring.connect(m, wiring.flipped(self.words), unpacker.words)

        beat = unpacker.o.payload.data
        mask = self._settled(m, "load_mask", low_ones(i.bits, c.element_bits))
        with m.If(self._is("load")):
            code = extend(beat[: c.element_bits], mask, i.signed)
            m.d.comb += [pad.results.valid.eq(unpacker.o.valid), pad.results.payload.code.eq(code)]
            m.d.comb += unpacker.o.ready.eq(1)

        weights = Signal(a.weight_lanes * a.weight_bits)
        with m.Switch(i.bits[: c.stored_weight_bits.bit_length()]):
            for bits in range(2, c.stored_weight_bits + 1):
                codes = (beat.word_select(n, bits) for n in range(a.weight_lanes))
                with m.Case(bits):
                    m.d.comb += weights.eq(Cat(_resize(x, a.weight_bits, i.signed) for x in codes))
        return weights

    def _multiply(self, m: Module, weights: Value) -> tuple[MacArray, Any]:
        """Returns the array, and the stream of its results."""
        a, i, pad, beats = self.config.array, self.instruction, self._pad, self._unpacker.o
        m.submodules.array = array = MacArray(a)
        job, product = array.job.payload, self._is(*PRODUCTS)
        assign(m, job, rows=i.rows, outputs=i.columns, tiles=pad.tiles, transposed=i.transposed)
        assign(m, job, activation_signed=i.source_signed, weight_signed=i.signed)
        assign(m, job, accumulator_bits=i.accumulator_bits)
        if a.zero_points:
            assign(m, job, activation_zero=i.zero, weight_zero=i.second_zero)
        self._out_format(m, job)
        row_scale = {"row_multiplier": pad.row_scale.multiplier, "row_shift": pad.row_scale.shift}
        assign(m, array.scales.payload, **self._constants(a.requantizer.fields), **row_scale)
        wiring.connect(m, pad.activations, array.activations)
        m.d.comb += [array.job.valid.eq(self.issue & product), array.weights.payload.eq(weights)]
        with m.If(product):
            _join(m, beats, array.weights)
            _join(m, pad.elements, array.scales)
        results = with_registered_ready(m, array.results, "products")
        self._collect(m, results, *PRODUCTS)
        return array, results

    def _gather(self, m: Module, weights: Value) -> Gather:
        i = self.instruction
        m.submodules.gather = gather = Gather(self.config.gather)
        assign(m, gather.job.payload, columns=i.columns, line=i.index, signed=i.signed)
        with m.If(self._is("gather")):
            m.d.comb += [gather.job.valid.eq(self.issue), gather.weights.payload.eq(weights)]
            _join(m, self._unpacker.o, gather.weights)
        self._collect(m, gather.results, "gather")
        return gather

    def _row_by_row(self, m: Module) -> list[Any]:
        c, i, pad, units = self.config, self.instruction, self._pad, []
        element = pad.elements.payload

        def attach(unit: Any, opcodes: tuple[str, ...], job: dict[str, Any], **fields: Any) -> Any:
            m.submodules[type(unit).__name__.lower()] = unit
            assign(m, unit.job.payload, columns=i.columns, **job)
            assign(m, unit.elements.payload, **fields)
            if "out" in unit.job.payload.shape().members:
                self._out_format(m, unit.job.payload)
            with m.If(self._is(*opcodes)):
                # An element that waits at an idle unit is the first of another row.
                m.d.comb += unit.job.valid.eq(pad.elements.valid)
                _join(m, pad.elements, unit.elements)
                # The other units see a zero, so their first adders hold still.
                m.d.comb += unit.elements.payload.code.eq(element.code)
                if hasattr(unit, "row_scales"):
                    _join(m, unit.row_scales, pad.row_scales)
                    m.d.comb += pad.row_scales.payload.multiplier.eq(
                        unit.row_scales.payload.multiplier
                    )
            self._collect(m, unit.results, *opcodes)
            units.append(unit)
            return unit

        def same(*names: str) -> dict[str, Value]:
            return {name: getattr(i, name) for name in names}

        operation = Mux(
            self._is("add"), ADD + i.subtract, Mux(self._is("multiply"), MULTIPLY, RESCALE)
        )
        job = same("zero", "second_zero", "left_shift", "right_shift", "shift")
        fields = {"second": element.second, **self._constants(c.elementwise.requantizer.fields)}
        job["operation"] = operation
        attach(Elementwise(c.elementwise), ("rescale", *PAIRS), job, **fields)

        job = {**same("zero", "segments"), "segment_shift": i.table_shift}
        fields = self._constants(c.activation.requantizer.fields)
        activation = attach(Activation(c.activation), ("activate",), job, **fields)

        job = same("zero", "centred", "factor", "epsilon")
        attach(Norm(c.norm), ("norm",), job, **self._constants(c.norm.fields))

        job = same("fraction_bits", "table_shift", "sum_bits")
        fields = {"masked": element.masked, "bias": Mux(i.biased, pad.requant_params, 0)}
        softmax = attach(Softmax(c.softmax), ("softmax",), job, **fields)
        row_shift = Mux(self._is("softmax"), softmax.row_scales.payload.shift, 0)
        m.d.comb += pad.row_scales.payload.shift.eq(row_shift)

        if c.token_range:
            job = {**same("shift", "code_shift"), "multiplier": i.factor}
            attach(TokenRange(c.token_range), ("range",), job)

        loaded, layout = pad.written, data.StructLayout(c.activation.segment)
        segment = layout(loaded.code[: layout.size])
        assign(m, activation.table.payload, start=segment.start, end=segment.end)
        assign(m, softmax.table.payload, entry=loaded.code)
        for unit, space in ((activation, Space.SEGMENTS), (softmax, Space.EXPONENTIALS)):
            m.d.comb += unit.table.payload.index.eq(loaded.column)
            m.d.comb += unit.table.valid.eq(loaded.valid & (i.space == space))
        return units

    def _write(self, m: Module, array: MacArray, results: Any) -> None:
        """Feed the append unit, and with it the argmax."""
        c, i, pad, append = self.config, self.instruction, self._pad, self._append
        m.submodules.argmax = argmax = Argmax(ArgmaxConfig(block_rows=c.array.block_rows))
        job, code, candidate = append.job.payload, append.elements.payload.code, argmax.elements
        assign(m, job, target=i.target, row_stride=i.row_stride, run_stride=i.run_stride)
        assign(m, job, rows=i.rows, columns=i.columns, run=i.columns, bits=CODE_BITS)
        writes = self._is("store", "copy", "logits", "argmax")
        m.d.comb += append.job.valid.eq(self.issue & writes)

        # Whether each token is banned, kept while its logit is in the array's requantizer.
        banned = Signal(1 << MacArray.drain_latency.bit_length())
        entering = Signal(range(len(banned)))
        leaving = Signal(range(len(banned)))
        m.d.sync += leaving.eq(leaving + fired(results))
        with m.If(fired(array.scales)):
            m.d.sync += [
                banned.bit_select(entering, 1).eq(pad.requant_params[0]),
                entering.eq(entering + 1),
            ]
        logits = i.rows[: c.array.block_rows.bit_length()] * i.columns[:OUTPUTS_BITS]
        logits = self._settled(m, "logits", logits)

        with m.If(self._is("store")):
            assign(m, job, run=i.run, bits=i.bits)
            m.d.comb += code.eq(pad.elements.payload.code)
            _join(m, pad.elements, append.elements)
        with m.If(self._is("copy")):
            m.d.comb += [job.bits.eq(c.bus_bits), code.eq(self._unpacker.o.payload.data)]
            _join(m, self._unpacker.o, append.elements)
        with m.If(self._is("logits")):
            logit, token = results.payload.code, i.index + pad.column
            assign(m, job, rows=1, columns=logits, run=logits)
            assign(m, candidate.payload, row=pad.row, token=token, logit=logit, first=token == 0)
            m.d.comb += candidate.payload.allowed.eq(~banned.bit_select(leaving, 1))
            m.d.comb += [code.eq(logit), candidate.valid.eq(fired(results))]
            _join(m, results, append.elements)
        with m.If(self._is("argmax")):
            assign(m, candidate.payload, row=pad.elements.payload.row, report=1)
            m.d.comb += code.eq(argmax.results.payload.token)
            _join(m, pad.elements, candidate)
            _join(m, argmax.results, append.elements)

        # Logits that nobody wants are packed all the same, so the cycles do not depend on it.
        m.d.comb += [
            self.writes.payload.eq(append.words.payload),
            self.writes.valid.eq(append.words.valid & (self.keep_logits | ~self._is("logits"))),
            append.words.ready.eq(self.writes.ready),
        ]


def _join(m: Module, source: Any, sink: Any) -> None:
    """Connect the handshake of two streams whose payloads are wired apart."""
    m.d.comb += [sink.valid.eq(source.valid), source.ready.eq(sink.ready)]


def _resize(code: Value, bits: int, is_signed: Value) -> Value:
    return Cat(code, (code[-1] & is_signed).replicate(max(bits - len(code), 0)))[:bits]
