"""The working memories, and the loops that read and write them for the instruction under way."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.accelerator import instruction
from hwsim_rtl.accelerator.config import AcceleratorConfig
from hwsim_rtl.accelerator.instruction import PAIRS, PRODUCTS, ROW_BY_ROW, is_one_of
from hwsim_rtl.arithmetic import SHIFT_BITS
from hwsim_rtl.array import TILES_BITS
from hwsim_rtl.isa import Space
from hwsim_rtl.pipeline import Pipeline, assign, count, stream_of
from hwsim_rtl.ram import Ram
from hwsim_rtl.units.rows import can_advance
from hwsim_rtl.verilog import place

# From an instruction's issue to its first element.
READ_LATENCY = 2


class Scratchpad(wiring.Component):
    """Four memories, each with one reader and one writer, so nothing ever contends for a port.

    * *vectors* holds a wide code a word, for the units that work row by row.
    * *operands* holds a lane for each row of the array a word, for its activations.
    * *scales* holds a column's constants a word, and *row scales* a row's.

    `elements` walks the vectors row by row, as many times as the unit needs, with each column's
    record. For a product it walks the results, column by column, with their records and row scales.
    `results` go where the instruction says, in the same order; `row` and `column` tell the place.
    """

    def __init__(self, config: AcceleratorConfig) -> None:
        self.config = c = config
        a, code = c.array, signed(c.code_bits)
        row_scale = {"multiplier": a.row_multiplier_bits, "shift": SHIFT_BITS}
        self._row_scale = data.StructLayout(row_scale)
        element = {"code": code, "second": code, "masked": 1, "row": range(a.block_rows)}
        super().__init__(
            {
                "instruction": In(instruction.signature()),
                "issue": In(1),
                "tiles": In(TILES_BITS),
                "strips": In(24),
                "activations": Out(stream_of(codes=a.rows * a.activation_bits)),
                "elements": Out(stream_of(**element)),
                "record": Out(c.record_bits),
                "row_scale": Out(self._row_scale),
                "results": In(stream_of(code=c.element_bits)),
                "row_scales": In(stream_of(**row_scale)),
                "row": Out(24),
                "column": Out(24),
                "writing": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c, a = Module(), self.config, self.config.array
        shapes = {
            "vectors": Ram(c.vector_depth, c.code_bits),
            "operands": Ram(c.operand_depth, a.rows * a.activation_bits, a.rows),
            "scales": Ram(c.scale_depth, c.record_bits),
            "row_scales": Ram(c.row_scale_slots * a.block_rows, self._row_scale.size),
        }
        vectors, operands, scales, row_scales = (place(m, *r, platform) for r in shapes.items())
        self._read_activations(m, operands)
        self._read_elements(m, vectors, scales, row_scales)
        self._write_results(m, vectors, operands, scales)

        entry = Signal.like(self.instruction.row_scales, name="row_scale_entry")
        arriving = self.row_scales.valid
        m.d.sync += entry.eq(Mux(self.issue, self.instruction.row_scales, entry + arriving))
        m.d.comb += self.row_scales.ready.eq(1)
        assign(m, row_scales, write_enable=arriving, write_address=entry)
        m.d.comb += row_scales.write_data.eq(self.row_scales.payload)
        return m

    def _until(self, m: Module, name: str, opcodes: tuple[str, ...], done: Value) -> Signal:
        """High from the issue of one of `opcodes` until `done`."""
        active = Signal(name=name)
        m.d.sync += active.eq(
            Mux(self.issue, is_one_of(self.instruction, *opcodes), active & ~done)
        )
        return active

    def _read_activations(self, m: Module, operands: Ram) -> None:
        """For each strip, for each tile, for each row. Lanes beyond the inputs hold the zero."""
        c, a, i = self.config, self.config.array, self.instruction
        step = Signal(name="activation_step")
        advance = can_advance(m, self.activations)
        row = Signal(range(a.block_rows), name="activation_row")
        tile = Signal.like(self.tiles, name="tile")
        strip = Signal.like(self.strips, name="strip")
        last_row = count(m, row, i.rows, step)
        last_tile = count(m, tile, self.tiles, step & last_row)
        last_strip = count(m, strip, self.strips, step & last_row & last_tile)
        active = self._until(m, "feeding", PRODUCTS, step & last_row & last_tile & last_strip)
        m.d.comb += step.eq(active & advance)

        row_offset = Signal(operands.address_bits)
        with m.If(step):
            m.d.sync += row_offset.eq(Mux(last_row, 0, row_offset + i.source_pitch[c.lane_bits :]))
        word = i.source[c.lane_bits :] + row_offset + tile
        assign(m, operands, read_enable=step, read_address=word)
        with Pipeline(m, active, advance) as p:
            p.step(lanes=Mux(last_tile, i.inputs - tile * a.rows, a.rows)[: a.rows.bit_length()])
            codes = (operands.read_data.word_select(n, a.activation_bits) for n in range(a.rows))
            zero = i.zero[: a.activation_bits]
            padded = Cat(Mux(n < p.lanes, code, zero) for n, code in enumerate(codes))
            m.d.comb += [self.activations.valid.eq(p.valid), self.activations.payload.eq(padded)]

    def _read_elements(self, m: Module, vectors: Ram, scales: Ram, row_scales: Ram) -> None:
        """For each row, pass and column, and then for each operand or each row of a product."""
        i, out = self.instruction, self.elements
        product, pair = is_one_of(i, *PRODUCTS), is_one_of(i, *PAIRS)
        step = Signal(name="element_step")
        advance = can_advance(m, out)
        row = Signal.like(i.rows, name="read_row")
        column = Signal.like(i.columns, name="read_column")
        inner = Signal(range(self.config.array.block_rows))
        passes = Signal(2)
        last_inner = count(m, inner, Mux(product, i.rows, 1 + pair), step)
        column_done = step & last_inner
        pass_done = column_done & count(m, column, i.columns, column_done)
        pass_count = 1 + is_one_of(i, "norm", "softmax", "range") + i.centred
        last_pass = count(m, passes, pass_count, pass_done)
        row_done = pass_done & last_pass
        done = row_done & count(m, row, Mux(product, 1, i.rows), row_done)
        active = self._until(m, "reading", (*PRODUCTS, *ROW_BY_ROW, "store", "winners"), done)
        m.d.comb += step.eq(active & advance)

        row_start = Signal(vectors.address_bits)
        offset = Signal(vectors.address_bits)
        with m.If(self.issue | row_done):
            m.d.sync += row_start.eq(Mux(self.issue, i.source, row_start + i.source_pitch))
        with m.If(column_done):
            m.d.sync += offset.eq(Mux(pass_done, 0, offset + i.skip + 1))
        address = row_start + offset + Mux(inner[0], i.second, 0)
        wants_code = is_one_of(i, *ROW_BY_ROW, "store")
        assign(m, vectors, read_enable=step & wants_code, read_address=address)

        # A causal softmax has no biases for the keys that it masks.
        distance, ahead = column - (i.index + row), Mux(i.causal, 0, i.reach)
        clamped = Mux(distance > ahead, ahead, Mux(distance < -i.reach, -i.reach, distance))
        record = i.scales + Mux(i.biased, i.reach + clamped, Mux(i.broadcast, 0, column))
        scaled = is_one_of(i, *PRODUCTS, "rescale", "multiply", "activate", "norm")
        wants_record = i.biased | (scaled & last_pass & (inner == 0))
        assign(m, scales, read_enable=step & wants_record, read_address=record)
        assign(m, row_scales, read_enable=step & i.row_scaled, read_address=i.row_scales + inner)

        first = Signal(self.config.code_bits, reset_less=True)
        with m.If(step & pair & last_inner):
            m.d.sync += first.eq(vectors.read_data)
        with Pipeline(m, active & (last_inner | product), advance) as p:
            p.step(masked=i.causal & (distance > 0), row=row[: len(out.payload.row)])
            code = Mux(pair, first, vectors.read_data)
            assign(m, out.payload, code=code, second=vectors.read_data, masked=p.masked, row=p.row)
            m.d.comb += out.valid.eq(p.valid)
        unscaled = self._row_scale.const({"multiplier": 1})
        row_scale = Mux(i.row_scaled, row_scales.read_data, unscaled)
        assign(m, self, record=scales.read_data, row_scale=row_scale)

    def _write_results(self, m: Module, vectors: Ram, operands: Ram, scales: Ram) -> None:
        c, a, i = self.config, self.config.array, self.instruction
        by_column, step = is_one_of(i, *PRODUCTS), self.results.valid
        last_row = Signal()
        last_column = Signal()
        m.d.comb += [
            self.results.ready.eq(1),
            last_row.eq(count(m, self.row, i.rows, step & (by_column | last_column))),
            last_column.eq(count(m, self.column, i.columns, step & (~by_column | last_row))),
        ]
        opcodes = (*PRODUCTS, *ROW_BY_ROW, "load", "gather")
        active = self._until(m, "expecting", opcodes, step & last_row & last_column)
        m.d.comb += self.writing.eq(active)

        def along(address: Value) -> Value:
            """The next column's place. The array's rows need not be a power of two."""
            last_lane = (i.space == Space.OPERANDS) & (address[: c.lane_bits] == a.rows - 1)
            return Mux(last_lane, address | (1 << c.lane_bits) - 1, address) + 1

        address = Signal.like(i.destination, name="write_address")
        line_start = Signal.like(i.destination, name="line_start")
        next_line = Mux(by_column, along(line_start), line_start + i.pitch)
        with m.If(self.issue):
            m.d.sync += [address.eq(i.destination), line_start.eq(i.destination)]
        with m.Elif(step & Mux(by_column, last_row, last_column)):
            m.d.sync += [address.eq(next_line), line_start.eq(next_line)]
        with m.Elif(step):
            m.d.sync += address.eq(Mux(by_column, address + i.pitch, along(address)))

        def goes_to(space: Space) -> Value:
            return step & (i.space == space) & ~is_one_of(i, "logits")

        code = self.results.payload.code
        for ram, space in ((vectors, Space.VECTORS), (scales, Space.SCALES)):
            assign(m, ram, write_enable=goes_to(space), write_address=address, write_data=code)
        assign(
            m,
            operands,
            write_enable=Mux(goes_to(Space.OPERANDS), Const(1) << address[: c.lane_bits], 0),
            write_address=address[c.lane_bits :],
            write_data=code[: a.activation_bits].replicate(a.rows),
        )
