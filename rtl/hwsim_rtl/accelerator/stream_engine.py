"""The engine for whatever reads main memory or the weight SRAM: products, loads and gathers."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.accelerator import array_feeder
from hwsim_rtl.accelerator.config import HALF_LOGIT_BITS, AcceleratorConfig
from hwsim_rtl.accelerator.dma import LENGTH_BITS, READ, first_word_cycles, read_counts
from hwsim_rtl.accelerator.engine import ENGINE_PORTS, Job, Work, busy_cycles
from hwsim_rtl.accelerator.result_writer import ResultWriter, word_of
from hwsim_rtl.accelerator.scratchpad import Shapes, write_counts
from hwsim_rtl.accelerator.unpacker import Unpacker, unpacking_cycles
from hwsim_rtl.accelerator.vector_engine import table_port
from hwsim_rtl.arithmetic import ceil_div, ceil_div_signal
from hwsim_rtl.array import OUTPUTS_BITS, TILES_BITS, Feed, MacArray
from hwsim_rtl.isa import Engine, Space
from hwsim_rtl.lanes import larger
from hwsim_rtl.pipeline import Pipeline, assign, fired, join, stream_of
from hwsim_rtl.requantizer import Requantizer
from hwsim_rtl.units import Gather

SETUP = 3


def first_beat_cycles(c: AcceleratorConfig, i: Any) -> int:
    """From the start of a job to the first beat that its first word completes."""
    return first_word_cycles(c, i.from_sram) + Unpacker.latency


def work(c: AcceleratorConfig, name: str, i: Any) -> Work:
    """The cost of an instruction with the fields `i`. For a copy, that of reading alone."""
    match name:
        case "matmul":
            cycles, read_bytes, counts = _matmul_work(c, i)
        case "gather":
            tiles = ceil_div(i.columns, c.array.rows)
            cycles, read_bytes = _segment(c, i, tiles * c.gather.tile_beats, c.gather.lanes)
            cycles += c.gather.held_cycles(tiles)
            counts = write_counts(i.space, ceil_div(i.columns, c.bus_lanes) * c.bus_lanes)
        case "load":
            lanes = 1 if i.broadcast else c.bus_lanes
            beats = ceil_div(i.columns, lanes)
            cycles, read_bytes = (i.rows * each for each in _segment(c, i, beats, lanes))
            counts = write_counts(i.space, i.rows * beats * (c.lanes if i.broadcast else lanes))
        case _:
            cycles, read_bytes, counts = 0, i.rows * i.columns * c.bus_bytes, {}
    cycles = busy_cycles(SETUP, first_beat_cycles(c, i) - 1 + cycles)
    return Work(cycles, counts | read_counts(c, read_bytes, i.from_sram))


def _segment(c: AcceleratorConfig, i: Any, beats: Any, lanes: int) -> tuple[Any, Any]:
    """The cycles and the bytes of a segment's first `beats`."""
    word_bytes, beat_bits = c.wide_bytes if i.wide else c.bus_bytes, lanes * i.bits
    words = ceil_div(beats * beat_bits, 8 * word_bytes)
    return unpacking_cycles(beats, beat_bits, 8 * word_bytes), words * word_bytes


def _matmul_work(c: AcceleratorConfig, i: Any) -> tuple[Any, Any, dict[str, Any]]:
    a = c.array
    rows, groups = (1, i.rows) if i.heads else (i.rows, 1)
    tiles, strips = ceil_div(i.inputs, a.rows), ceil_div(i.columns, a.columns)

    def segment(beats: Any) -> tuple[Any, Any]:
        return _segment(c, i, beats, a.weight_lanes)

    if i.tile_stride:
        last_beats = ceil_div((i.columns - (strips - 1) * a.columns) * a.rows, a.weight_lanes)
        (load, size), (last_load, last_size) = segment(a.tile_beats), segment(last_beats)
        feed = a.feed(rows, i.columns, tiles, load, last_strip_load=last_load)
        read_bytes = tiles * ((strips - 1) * size + last_size)
    else:
        # Tiles that share words take turns at being a cycle longer, which their sum accounts for.
        inputs = i.inputs if i.transposed else tiles * a.rows
        whole, size = segment(ceil_div(inputs * a.columns, a.weight_lanes))
        leading, earlier = segment(a.tile_beats)[0], segment((tiles - 1) * a.tile_beats)[0]
        final = larger(whole - earlier, rows)
        strip = larger(earlier, (tiles - 1) * rows) + final
        first = larger(earlier, leading + (tiles - 2) * rows) + final
        feed = Feed(first * (tiles > 1) + whole * (tiles == 1), strip, strip)
        read_bytes = strips * size
    outputs = ceil_div(i.columns, c.lanes) * c.lanes
    counts = {
        "operands_reads": i.rows * strips * tiles * a.rows,
        "requant_params_reads": groups * outputs,
        **write_counts(i.space, i.rows * outputs),
    }
    return a.cycles(rows, i.columns, tiles, groups, feed), groups * read_bytes, counts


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
        self._unpacker = Unpacker(c.bus_bits, 8 * c.wide_bytes, c.beat_bits)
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
        self._read(m, job)

        beat = unpacker.o
        widths = range(2, c.stored_weight_bits + 1)
        weights = Cat(_unpack(m, "weights", job, beat, a.weight_lanes, widths, a.weight_bits))
        assign(m, array.weights.payload, codes=weights, last=beat.payload.last)
        assign(m, gather.job.payload, columns=job.columns, line=job.index, signed=job.signed)
        m.d.comb += [
            gather.job.valid.eq(job.start & job.is_a("gather")),
            gather.weights.payload.eq(weights),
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
            "groups": Mux(job.heads, job.rows, 1),
            "strips": Mux(product, self._strips, job.rows),
            "tiles": Mux(apart, self._tiles, 1),
        }
        assign(m, unpacker.segments, **loops)
        assign(m, self.read.segments, **loops)
        for name, value in (("length", length), ("last_length", last_length)):
            beats = job.derive(f"{name}_beats", value[:LENGTH_BITS])
            # The DMA first needs its lengths a cycle after the start, so there is time for a stage.
            size = job.derive(f"{name}_bits", beats * bits)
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

    def _multiply(self, m: Module, job: Job, array: MacArray) -> Value:
        """Give the array its job and its operands. Returns which of its results are banned."""
        c, sizes = self.config, array.job.payload
        m.d.comb += array.job.valid.eq(job.start & job.is_a("matmul"))
        assign(m, sizes, rows=Mux(job.heads, 1, job.rows), groups=Mux(job.heads, job.rows, 1))
        assign(m, sizes, outputs=job.columns, tiles=self._tiles, transposed=job.transposed)
        assign(m, sizes, activation_signed=job.source_signed, weight_signed=job.signed)
        assign(m, sizes, accumulator_bits=job.accumulator_bits)
        if c.array.zero_points:
            assign(m, sizes, activation_zero=job.zero, weight_zero=job.second_zero)
        job.give_format(sizes.out)
        array_feeder.feed_activations(m, c, job, array, self._strips, *self.operands_readers)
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
        loaded = _unpack(m, "loaded", job, beat, c.bus_lanes, c.load_widths, bits)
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
            by_column=product & ~job.heads,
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
    m: Module, name: str, job: Job, beat: Any, lanes: int, widths: Sequence[int], bits: int
) -> list[Value]:
    """The codes of a beat, from `job.bits`, which is one of `widths`, to `bits` each."""
    codes = Signal(lanes * bits, name=name)
    with m.Switch(job.bits[: max(widths).bit_length()]):
        for width in widths:
            packed = (beat.payload.data.word_select(n, width) for n in range(lanes))
            extended = (
                Cat(x, (x[-1] & job.signed).replicate(max(bits - width, 0))) for x in packed
            )
            with m.Case(width):
                m.d.comb += codes.eq(Cat(code[:bits] for code in extended))
    return [codes.word_select(n, bits) for n in range(lanes)]
