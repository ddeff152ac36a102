"""The scratchpad memories, and the loops that read and write them for the instruction under way."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hwsim_rtl.accelerator import instruction
from hwsim_rtl.accelerator.config import AcceleratorConfig
from hwsim_rtl.accelerator.instruction import PAIRS, PRODUCTS, ROW_BY_ROW, Opcodes
from hwsim_rtl.arithmetic import SHIFT_BITS
from hwsim_rtl.array import TILES_BITS
from hwsim_rtl.isa import Space
from hwsim_rtl.pipeline import Pipeline, assign, count, skid, stream_of
from hwsim_rtl.ram import Ram
from hwsim_rtl.units.rows import can_advance
from hwsim_rtl.verilog import place

# From an instruction's issue to its first element.
READ_LATENCY = 5


class Scratchpad(wiring.Component):
    """Four memories, each with one reader and one writer, so nothing ever contends for a port.

    * *vectors* holds a wide code a word, for the units that work row by row.
    * *operands* holds a lane for each row of the array a word, for its activations.
    * *scales* holds a column's requantizer parameters a word, and *row scales* a row's.

    `elements` walks the vectors row by row, as many times as the unit needs, with each column's
    `requant_params`. For a product it walks the results, column by column, with those and the
    row scales. `results` go where the instruction says, in the same order; `row` and `column` tell
    the place. They are `written` a cycle later. Every memory has a register on either side.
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
                "requant_params": Out(c.requant_bits),
                "row_scale": Out(self._row_scale),
                "results": In(stream_of(code=c.element_bits)),
                "row_scales": In(stream_of(**row_scale)),
                "written": Out(
                    data.StructLayout({"valid": 1, "code": c.element_bits, "column": 24})
                ),
                "row": Out(24),
                "column": Out(24),
                "writing": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, c, a = Module(), self.config, self.config.array
        self._is = Opcodes(m, self.instruction)
        shapes = {
            "vectors": Ram(c.vector_depth, c.code_bits),
            "operands": Ram(c.operand_depth, a.rows * a.activation_bits, a.rows),
            "scales": Ram(c.scale_depth, c.requant_bits),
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
        m.d.sync += active.eq(Mux(self.issue, self._is(*opcodes), active & ~done))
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
        with Pipeline(m, active, advance) as p:
            lanes = Mux(last_tile, i.inputs - tile * a.rows, a.rows)[: a.rows.bit_length()]
            p.step(word=word[: operands.address_bits], lanes=lanes)
            assign(m, operands, read_enable=p.valid & advance, read_address=p.word)
            p.step()
            codes = (operands.read_data.word_select(n, a.activation_bits) for n in range(a.rows))
            zero = i.zero[: a.activation_bits]
            p.step(slice=Cat(Mux(n < p.lanes, code, zero) for n, code in enumerate(codes)))
            assign(m, self.activations, valid=p.valid, payload=p.slice)

    def _read_elements(self, m: Module, vectors: Ram, scales: Ram, row_scales: Ram) -> None:
        """For each row, pass and column, and then for each operand or each row of a product."""
        i, out = self.instruction, self.elements
        product, pair = self._is(*PRODUCTS), self._is(*PAIRS)
        step = Signal(name="element_step")
        moving = Signal(name="elements_moving")
        row = Signal.like(i.rows, name="read_row")
        column = Signal.like(i.columns, name="read_column")
        inner = Signal(range(self.config.array.block_rows))
        passes = Signal(2)
        last_inner = count(m, inner, Mux(product, i.rows, 1 + pair), step)
        column_done = step & last_inner
        pass_done = column_done & count(m, column, i.columns, column_done)
        pass_count = 1 + self._is("norm", "softmax", "range") + i.centred
        last_pass = count(m, passes, pass_count, pass_done)
        row_done = pass_done & last_pass
        done = row_done & count(m, row, Mux(product, 1, i.rows), row_done)
        active = self._until(m, "reading", (*PRODUCTS, *ROW_BY_ROW, "store", "argmax"), done)
        m.d.comb += step.eq(active & moving)

        row_start = Signal(vectors.address_bits, reset_less=True)
        offset = Signal(vectors.address_bits)
        with m.If(self.issue | row_done):
            m.d.sync += row_start.eq(Mux(self.issue, i.source, row_start + i.source_pitch))
        with m.If(column_done):
            m.d.sync += offset.eq(Mux(pass_done, 0, offset + i.skip + 1))
        address = row_start + offset + Mux(inner[0], i.second, 0)
        wants_code = self._is(*ROW_BY_ROW, "store")
        scaled = self._is(*PRODUCTS, "rescale", "multiply", "activate", "norm")
        tags = {
            "address": address[: vectors.address_bits],
            "column": column[: scales.address_bits],
            "row": row[: len(out.payload.row)],
            "inner": inner,
            "wants_params": i.biased | (scaled & last_pass & (inner == 0)),
            "is_second": pair & last_inner,
        }

        code = Signal.like(out.payload.code, name="code", reset_less=True)
        second = Signal.like(code, name="second", reset_less=True)
        params = Signal.like(self.requant_params, name="read_params", reset_less=True)
        with Pipeline(m, active, moving, **tags) as p:
            p.step(distance=column - (i.index + row))
            # A causal softmax has no biases for the keys that it masks.
            distance, ahead = p.distance, Mux(i.causal, 0, i.reach)
            from_first = distance + i.reach
            bias = Mux(distance > ahead, i.reach + ahead, Mux(from_first < 0, 0, from_first))
            entry = i.scales + Mux(i.biased, bias, Mux(i.broadcast, 0, p.column))
            p.step(entry=entry[: scales.address_bits], masked=i.causal & (distance > 0))

            reading = p.valid & moving
            assign(m, vectors, read_enable=reading & wants_code, read_address=p.address)
            assign(m, scales, read_enable=reading & p.wants_params, read_address=p.entry)
            row_entry = i.row_scales + p.inner
            assign(m, row_scales, read_enable=reading & i.row_scaled, read_address=row_entry)
            p.step()

            with m.If(p.valid & moving):
                with m.If(p.is_second):
                    m.d.sync += second.eq(vectors.read_data)
                with m.Elif(wants_code):
                    m.d.sync += code.eq(vectors.read_data)
                with m.If(p.wants_params):
                    m.d.sync += params.eq(scales.read_data)
            unscaled = self._row_scale.const({"multiplier": 1})
            p.step(row_scale=Mux(i.row_scaled, row_scales.read_data, unscaled))

            element = Signal.like(out.payload, name="element")
            assign(m, element, code=code, second=second, masked=p.masked, row=p.row)
            valid, whole = p.valid & (p.is_second | ~pair), Cat(element, params, p.row_scale)
        valid, whole = skid(m, moving, can_advance(m, out), valid, whole)
        m.d.comb += [
            out.valid.eq(valid),
            Cat(out.payload, self.requant_params, self.row_scale).eq(whole),
        ]

    def _write_results(self, m: Module, vectors: Ram, operands: Ram, scales: Ram) -> None:
        c, a, i = self.config, self.config.array, self.instruction
        by_column, step = self._is(*PRODUCTS), self.results.valid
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

        address = Signal.like(i.destination, name="write_address", reset_less=True)
        line_start = Signal.like(i.destination, name="line_start", reset_less=True)
        next_line = Mux(by_column, along(line_start), line_start + i.pitch)
        with m.If(self.issue):
            m.d.sync += [address.eq(i.destination), line_start.eq(i.destination)]
        with m.Elif(step & Mux(by_column, last_row, last_column)):
            m.d.sync += [address.eq(next_line), line_start.eq(next_line)]
        with m.Elif(step):
            m.d.sync += address.eq(Mux(by_column, address + i.pitch, along(address)))

        with Pipeline(m, step & ~self._is("logits")) as p:
            p.step(result=self.results.payload.code, place=address, written_column=self.column)
            assign(m, self.written, valid=p.valid, code=p.result, column=p.written_column)
            valid, code, place = p.valid, p.result, p.place
        for ram, space in ((vectors, Space.VECTORS), (scales, Space.SCALES)):
            enable = valid & (i.space == space)
            assign(m, ram, write_enable=enable, write_address=place, write_data=code)
        lane = Const(1) << place[: c.lane_bits]
        assign(
            m,
            operands,
            write_enable=Mux(valid & (i.space == Space.OPERANDS), lane, 0),
            write_address=place[c.lane_bits :],
            write_data=code[: a.activation_bits].replicate(a.rows),
        )
