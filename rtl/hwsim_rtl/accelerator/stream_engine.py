"""The engine for whatever reads main memory or the weight SRAM: products, loads and gathers."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.accelerator import array_feeder
from hwsim_rtl.accelerator.config import HALF_LOGIT_BITS, AcceleratorConfig
from hwsim_rtl.accelerator.dma import LENGTH_BITS, READ
from hwsim_rtl.accelerator.engine import ENGINE_PORTS, Job
from hwsim_rtl.accelerator.result_writer import ResultWriter, word_of
from hwsim_rtl.accelerator.scratchpad import Shapes
from hwsim_rtl.accelerator.stream_timing import SETUP
from hwsim_rtl.accelerator.unpacker import Unpacker
from hwsim_rtl.accelerator.vector_engine import table_port
from hwsim_rtl.arithmetic import ceil_div_signal
from hwsim_rtl.array import OUTPUTS_BITS, TILES_BITS, MacArray
from hwsim_rtl.isa import Engine, Space
from hwsim_rtl.pipeline import Pipeline, assign, fired, join, stream_of
from hwsim_rtl.requantizer import Requantizer
from hwsim_rtl.units import Gather


class StreamEngine(wiring.Component):
    """Weights go from the bus straight into the array, so a product takes one instruction.

    ```
    words -> unpacker -+-> array --+-> scratchpad, or a unit's table
                       +-> gather -+
                       +-> load ---+
                       +-> copied, to the store engine
    ```
    """

    def __init__(self, config: AcceleratorConfig) -> None:
        self.config = c = config
        shapes = Shapes(c)
        self._element_bits = c.load_widths[-1]
        self._period = c.array.blocks.period(c.array.rows) if c.array.blocks else None
        self._unpacker = Unpacker(c.bus_bits, 8 * c.wide_bytes, c.beat_bits, self._period)
        super().__init__(
            {
                **ENGINE_PORTS,
                "start_read": Out(1),
                "read": Out(READ),
                "words": In(stream_of(data=8 * c.wide_bytes)),
                "copied": Out(stream_of(data=c.bus_bits)),
                "storing": In(1),
                "table": Out(table_port(c)),
                **{
                    f"{memory}_readers": Out(shapes.reader(memory)).array(1)
                    for memory in ("operands", "requant_params", "row_scales", "exponents")
                    if memory in shapes.ports
                },
                **{
                    f"{memory}_writers": Out(shapes.writer(memory)).array(1)
                    for memory in ("operands", "requant_params", "vector_params")
                },
                "vectors_writers": Out(shapes.writer("vectors")).array(2),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c, a = Module(), self.config, self.config.array
        m.submodules.unpacker = unpacker = self._unpacker
        m.submodules.array = array = MacArray(a)
        m.submodules.gather = gather = Gather(c.gather)
        job = Job(m, self, Engine.STREAM, SETUP)
        length = Mux(job.is_a("gather"), job.columns, job.inputs)[:TILES_BITS]
        self._tiles = job.derive("tiles", ceil_div_signal(length, a.rows)[:TILES_BITS])
        self._strips = job.derive("strips", ceil_div_signal(job.columns[:OUTPUTS_BITS], a.columns))
        # The results of a row come in so many beats.
        beats = Mux(job.broadcast, job.columns, ceil_div_signal(job.columns, c.bus_lanes))
        beats = Mux(job.is_a("matmul"), ceil_div_signal(job.columns, c.lanes), beats)
        self._beats = job.derive("beats", beats[: len(job.columns)])
        # Heads that share no matrix are the array's groups.
        self._grouped = job.heads & ~job.shared
        self._read(m, job)

        beat = unpacker.o
        weights = self._unpack_weights(m, job)
        assign(m, array.weights.payload, **weights, last=beat.payload.last)
        assign(m, gather.weights.payload, **weights)
        assign(m, gather.job.payload, columns=job.columns, line=job.index, signed=job.signed)
        m.d.comb += [
            gather.job.valid.eq(job.start & job.is_a("gather")),
            self.copied.payload.eq(beat.payload.data),
        ]
        sinks = {"matmul": array.weights, "gather": gather.weights, "copy": self.copied}
        m.d.comb += beat.ready.eq(1)
        for name, sink in sinks.items():
            with m.If(job.is_a(name)):
                join(m, beat, sink)

        writer = self._write(m, job, array, gather, self._multiply(m, job, array))
        copying = self.busy & job.is_a("copy") & self.storing
        job.busy_while(writer.active, ~gather.job.ready, copying)
        return m

    def _unpack_weights(self, m: Module, job: Job) -> dict[str, Value]:
        """The fields of a beat of weights. In one that has scales, each leads its segment."""
        a, beat = self.config.array, self._unpacker.o.payload
        widths = range(2, self.config.stored_weight_bits + 1)
        codes = Cat(_unpack(m, "weights", job, beat.data, a.weight_lanes, widths, a.weight_bits))
        if a.blocks is None:
            return {"codes": codes}
        scale_bits, segments = a.blocks.scale_bits, range(a.weight_lanes // a.segment)
        scales = Signal(a.scale_bits(a.weight_lanes), name="block_scales")
        scaled_codes = Signal.like(codes, name="scaled_codes")
        with m.Switch(job.bits[: a.weight_bits.bit_length()]):
            for width in range(2, a.weight_bits + 1):
                parts = [beat.data.word_select(n, scale_bits + a.segment * width) for n in segments]
                packed = Cat(part[scale_bits:] for part in parts)
                with m.Case(width):
                    m.d.comb += scales.eq(Cat(part[:scale_bits] for part in parts))
                    m.d.comb += scaled_codes.eq(
                        _widen(packed, a.weight_lanes, width, a.weight_bits, 1)
                    )
        has_scales = job.block_scaled & beat.has_scales
        codes = Mux(has_scales, scaled_codes, codes)
        return {"codes": codes, "block_scales": scales, "has_scales": has_scales}

    def _read(self, m: Module, job: Job) -> None:
        """Cut the read into segments: whole strips, or the tiles of keys, which lie apart."""
        c, a, unpacker = self.config, self.config.array, self._unpacker
        product, gather, copy = (job.is_a(name) for name in ("matmul", "gather", "copy"))
        apart = job.derive("apart", job.tile_stride.any())
        last_lines = job.columns - (self._strips - 1) * a.columns
        last_lines = last_lines[: a.columns.bit_length()]

        strip = Mux(
            job.transposed,
            ceil_div_signal(job.inputs * a.columns, a.weight_lanes),
            self._tiles * a.tile_beats,
        )
        length = Mux(gather, self._tiles * c.gather.tile_beats, Mux(copy, job.columns, self._beats))
        length = Mux(product, Mux(apart, a.tile_beats, strip), length)
        last_length = Mux(apart, ceil_div_signal(last_lines * a.rows, a.weight_lanes), length)
        lanes = Mux(job.broadcast, job.bits, job.bits * c.bus_lanes)
        bits = Mux(gather, job.bits * c.gather.lanes, Mux(copy, c.bus_bits, lanes))
        bits = job.derive(
            "beat_bits", Mux(product, job.bits * a.weight_lanes, bits)[: len(unpacker.bits)]
        )

        loops = {
            "groups": Mux(self._grouped, job.rows, 1),
            "strips": Mux(product, self._strips, job.rows),
            "tiles": Mux(apart, self._tiles, 1),
        }
        assign(m, unpacker.segments, **loops)
        assign(m, self.read.segments, **loops)
        scale_bits = self._locate_scales(m, job, bits, self._period) if self._period else None
        for name, value in (("length", length), ("last_length", last_length)):
            beats = job.derive(f"{name}_beats", value[:LENGTH_BITS])
            # The DMA first needs its lengths a cycle after the start, so there is time for a stage.
            size = beats * bits if scale_bits is None else beats * bits + scale_bits
            size = job.derive(f"{name}_bits", size)
            words = Mux(
                job.wide, ceil_div_signal(size, 8 * c.wide_bytes), ceil_div_signal(size, c.bus_bits)
            )
            m.d.comb += [
                unpacker.segments[name].eq(beats),
                self.read.segments[name].eq(job.derive(f"{name}_words", words[:LENGTH_BITS])),
            ]
        fields = ("address", "group_stride", "stride", "tile_stride", "from_sram", "wide")
        assign(m, self.read, **{name: getattr(job, name) for name in fields})
        assign(m, unpacker, start=job.start, bits=bits, wide=job.wide)
        m.d.comb += self.start_read.eq(job.start)
        wiring.connect(m, wiring.flipped(self.words), unpacker.words)

    def _locate_scales(self, m: Module, job: Job, bits: Value, period: int) -> Value:
        """Tell the unpacker which beats have block scales. Returns the bits of a strip's scales."""
        c, a, gather = self.config, self.config.array, job.is_a("gather")
        beat = Mux(gather, a.scale_bits(c.gather.lanes), a.scale_bits(a.weight_lanes))
        scaled_bits = job.derive("scaled_bits", bits + Mux(job.block_scaled, beat, 0))
        tile_beats = Mux(gather, c.gather.tile_beats, a.tile_beats)
        assign(m, self._unpacker, scaled_bits=scaled_bits, tile_beats=tile_beats)
        strip = ceil_div_signal(self._tiles, period) * a.scale_bits(a.rows * a.columns)
        return job.derive("strip_scale_bits", Mux(job.block_scaled, strip, 0))

    def _multiply(self, m: Module, job: Job, array: MacArray) -> Value:
        """Give the array its job and its operands. Returns which of its results are banned."""
        c, sizes = self.config, array.job.payload
        m.d.comb += array.job.valid.eq(job.start & job.is_a("matmul"))
        grouped = self._grouped
        assign(m, sizes, rows=Mux(grouped, 1, job.rows), groups=Mux(grouped, job.rows, 1))
        assign(m, sizes, outputs=job.columns, tiles=self._tiles, transposed=job.transposed)
        assign(m, sizes, activation_signed=job.source_signed, weight_signed=job.signed)
        assign(m, sizes, accumulator_bits=job.accumulator_bits)
        if c.array.zero_points:
            assign(m, sizes, activation_zero=job.zero, weight_zero=job.second_zero)
        if c.array.passes:
            assign(m, sizes, split=job.split)
        job.give_format(sizes.out)
        sources = *self.operands_readers, *(self.exponents_readers if c.block_range else ())
        array_feeder.feed_activations(m, c, job, array, self._strips, *sources)
        ports = *self.requant_params_readers, *self.row_scales_readers
        entering = array_feeder.feed_scales(m, c, job, array, self._beats, *ports)

        # Results are never held up, so each leaves a fixed time after its scales have entered.
        with Pipeline(m, fired(array.scales), banned=entering) as p:
            for _ in range(1 + Requantizer.latency):
                p.step()
            return Value.cast(p.banned)

    def _write(
        self, m: Module, job: Job, array: MacArray, gather: Gather, banned: Value
    ) -> ResultWriter:
        c, bits, beat = self.config, self._element_bits, self._unpacker.o
        product, gathering, loading = (job.is_a(name) for name in ("matmul", "gather", "load"))
        loaded = _unpack(m, "loaded", job, beat.payload.data, c.bus_lanes, c.load_widths, bits)
        codes = [Signal(bits, name=f"code_{n}") for n in range(c.lanes)]
        for n, code in enumerate(codes):
            with m.If(product):
                m.d.comb += code.eq(Cat(array.results.payload.code[n], banned[n]))
            with m.Elif(gathering):
                m.d.comb += code.eq(gather.results.payload.code[n % c.bus_lanes])
            with m.Else():
                m.d.comb += code.eq(Mux(job.broadcast, loaded[0], loaded[n % c.bus_lanes]))
        m.d.comb += [array.results.ready.eq(1), gather.results.ready.eq(1)]
        writer = ResultWriter(
            m,
            c,
            job,
            start=job.start & ~job.is_a("copy"),
            beats=self._beats,
            lanes=Mux(product | job.broadcast, c.lanes, Const(c.bus_lanes)),
            by_column=product & ~self._grouped,
            valid=array.results.valid | gather.results.valid | (loading & beat.valid),
            codes=codes,
        )

        first_bank, second_bank = self.vectors_writers
        upper = [code[HALF_LOGIT_BITS:] for code in writer.codes]
        writer.write(first_bank, Space.VECTORS, Space.LOGITS)
        writer.write(second_bank, Space.LOGITS, codes=upper, offset=c.vector_depth)
        writer.write(self.operands_writers[0], Space.OPERANDS)
        writer.write(self.requant_params_writers[0], Space.REQUANT_PARAMS)
        writer.write(self.vector_params_writers[0], Space.VECTOR_PARAMS)
        assign(m, self.table, index=word_of(writer.element, c.lanes), entry=writer.codes[0])
        assign(m, self.table, exponentials=writer.goes_to(Space.EXPONENTIALS))
        assign(m, self.table, segments=writer.goes_to(Space.SEGMENTS))
        return writer


def _unpack(
    m: Module, name: str, job: Job, beat: Value, lanes: int, widths: Sequence[int], bits: int
) -> list[Value]:
    """The codes of a beat, from `job.bits`, which is one of `widths`, to `bits` each."""
    codes = Signal(lanes * bits, name=name)
    with m.Switch(job.bits[: max(widths).bit_length()]):
        for width in widths:
            with m.Case(width):
                m.d.comb += codes.eq(_widen(beat, lanes, width, bits, job.signed))
    return [codes.word_select(n, bits) for n in range(lanes)]


def _widen(packed: Value, lanes: int, width: int, bits: int, is_signed: Any) -> Value:
    codes = (packed.word_select(n, width) for n in range(lanes))
    return Cat(Cat(x, (x[-1] & is_signed).replicate(max(bits - width, 0)))[:bits] for x in codes)
