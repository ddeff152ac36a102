"""The instructions of each operation but attention, for one block of rows."""

import math

import numpy as np

from hwsim.compiler.assembler import FIRST, SIZE, Fields, Place, Value
from hwsim.compiler.buffers import Buffer
from hwsim.compiler.emitter import Emitter, destination, out_fields, source
from hwsim.compiler.memory_map import Kind
from hwsim.compiler.packing import RequantParams, matrix_fields
from hwsim.compiler.segments import SECOND_TEXT, Segment
from hwsim.ir import graph as g
from hwsim.ir.formats import LOGIT_BITS, Format
from hwsim.ir.ops.rotary import ANGLE_FORMAT
from hwsim_rtl.accelerator.config import BANKS, MAX_ELEMENTS
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.isa import Space
from hwsim_rtl.units.norm import mean_factor

LOGIT_BYTES = LOGIT_BITS // 8
# The most tokens whose parameters are loaded in order to get at those of one.
_TOKENS_PER_LOAD = 16
# The most lines of a tile that are loaded in order to get at one.
_LINES_PER_LOAD = 4


def gather(e: Emitter, op: g.Gather, out: Buffer) -> None:
    """Pick each row's codes out of the table, and rescale them with their token's parameters."""
    a, c, columns = e.a, e.config, op.table.shape[1]
    params = RequantParams.of(op, c)
    group = min(_TOKENS_PER_LOAD, c.vector_params_depth, params.count)
    table, load = e.params_table(op.name, params, group, Kind.SELDOM_READ)
    loaded = e.params_at(Space.VECTOR_PARAMS, range(group))
    with e.segments(most=1) as segment:
        index = _index(e, op, segment)
        with a.scope():
            codes = _read_entry(e, op, index)
        own: Value = 0
        if params.count > 1:
            row = a.quotient(index, group)
            load["address"] = Place(
                a.linear(0, (row, table.size // ceil_div(params.count, group))), table
            )
            own = a.linear(0, (index, c.lanes), (row, -group * c.lanes))
        a.emit("load", **load, destination=loaded, space=Space.VECTOR_PARAMS, broadcast=1)
        a.emit(
            "rescale",
            source=codes,
            columns=columns,
            zero=op.table_format.zero,
            params=loaded._replace(value=own),
            broadcast=1,
            destination=out.at(0, a.linear(0, (segment.row, out.pitch))),
            space=out.space,
            **out_fields(op.out),
        )
    if e.pair and op.inputs != (g.POSITIONS,):
        e.fetch_entries()


def _index(e: Emitter, op: g.Gather, segment: Segment) -> Value:
    """The row of the table that a token wants."""
    if op.inputs == (g.POSITIONS,):
        return segment.position()
    if e.pair:
        # The sequencer holds the entries of only one block.
        with e.a.scope():
            e.fetch_entries(segment.row)
    word = segment.entry("token")
    if g.SEGMENTS not in e.schedule.entry_point.inputs:
        return word
    is_second = e.a.quotient(word, SECOND_TEXT)
    return is_second if op.inputs == (g.SEGMENTS,) else e.a.linear(word, (is_second, -SECOND_TEXT))


def _read_entry(e: Emitter, op: g.Gather, index: Value) -> Place:
    """Bring one entry of a table, which lies in tiles, to spare room. Returns where it is.

    It is a line of each tile of a strip. Where a few lines make whole words, only those are read.
    """
    a, array, columns, bits = e.a, e.config.array, op.table.shape[1], op.table_format.bits
    table, strip_bytes = e.matrix(op.matrix, Kind.SELDOM_READ)
    tiles, line_bits = ceil_div(columns, array.rows), array.rows * bits
    lines = e.config.bus_bits // math.gcd(line_bits, e.config.bus_bits)
    by_lines = (
        array.columns % lines == 0
        and lines <= _LINES_PER_LOAD
        and tiles <= e.config.block_rows
        and op.matrix.blocks is None
    )
    size = tiles * array.rows * (lines if by_lines else 1)
    room = e.buffers.room(Space.VECTORS, words=e.buffers.row_words(Space.VECTORS, size))
    codes = e.buffers.lay_out(Space.VECTORS, room.start, 1, size)

    strip = a.quotient(index, array.columns)
    fields: Fields = {"bits": bits, "signed": op.table_format.signed, "destination": codes.at()}
    if not by_lines:
        address = Place(a.linear(0, (strip, strip_bytes)), table)
        a.emit(
            "gather",
            **{**fields, **matrix_fields(op.matrix)},
            address=address,
            index=a.linear(index, (strip, -array.columns)),
            columns=columns,
        )
        return codes.at()
    group, group_codes = a.quotient(index, lines) if lines > 1 else index, lines * array.rows
    tile_bytes = array.columns * line_bits // 8
    address = Place(
        a.linear(0, (group, lines * line_bits // 8), (strip, strip_bytes - tile_bytes)), table
    )
    a.emit(
        "load",
        **fields,
        address=address,
        stride=tile_bytes,
        rows=tiles,
        columns=group_codes,
        pitch=group_codes,
    )
    if lines > 1:
        # The wanted lines close up, each towards the start of the buffer.
        wanted = codes.at(0, a.linear(0, (index, array.rows), (group, -group_codes)))
        shape = {
            "rows": tiles,
            "columns": array.rows,
            "source_pitch": group_codes,
            "pitch": array.rows,
        }
        a.emit("move", source=wanted, destination=codes.at(), **shape)
    return codes.at()


def product_fields(e: Emitter, op: g.Product, left: Format) -> Fields:
    bits = min(op.accumulator_bits, e.config.array.accumulator_bits)
    formats: Fields = {"source_signed": left.signed, "zero": left.zero, **out_fields(op.out)}
    return {"accumulator_bits": bits, **formats}


def _multiply_piece(e: Emitter, op: g.Linear, out: Buffer, piece: range, params: Fields) -> None:
    c, (x,), w = e.config, op.inputs, op.weight_format
    matrix, stride = e.matrix(op.matrix)
    fields = {**source(e.held[x]), **destination(out, piece.start), **params}
    fields |= product_fields(e, op, e.graph.ops[x].out)
    if x in e.row_scales:
        fields |= {"row_scaled": 1, "row_scales": e.row_scales[x]}
    if e.graph.results[x].block:
        fields["exponents"] = 1
    e.emit(
        "matmul",
        **fields,
        address=Place(piece.start // c.array.columns * stride, matrix),
        stride=stride,
        wide=stride % c.wide_bytes == 0,
        **matrix_fields(op.matrix),
        second_zero=w.zero,
        columns=len(piece),
        inputs=op.weight.shape[1],
    )


def linear(e: Emitter, op: g.Linear, out: Buffer, columns: range) -> None:
    for piece, params in e.pieces(op, columns, e.config.array.columns):
        _multiply_piece(e, op, out, piece, params)


def logits(e: Emitter, op: g.Linear) -> None:
    """While one piece is multiplied, the one before goes to the argmax and to the host."""
    a, c, buffers, tokens = e.a, e.config, e.buffers, len(op.weight)
    room = buffers.room(
        Space.VECTORS, 2 * BANKS * buffers.row_words(Space.VECTORS, c.array.columns)
    )
    assert room.start == 0, "the logits need both banks of the vectors"
    half = len(room) // BANKS // 2
    region = e.host_region("logits", tokens * LOGIT_BYTES)
    pieces = e.pieces(op, range(tokens), c.array.columns, most=half // buffers.rows * c.lanes)
    for n, (piece, params) in enumerate(pieces):
        out = buffers.lay_out(Space.LOGITS, n % 2 * half, buffers.rows, len(piece))
        out = out.from_column(piece.start)
        _multiply_piece(e, op, out, piece, params)
        whole_beats = len(piece) // c.bus_lanes * c.bus_lanes
        for part, single in ((piece[:whole_beats], False), (piece[whole_beats:], True)):
            if part:
                target = a.linear(part.start * LOGIT_BYTES, (FIRST, tokens * LOGIT_BYTES))
                fields = {**source(out, part.start), "columns": len(part), "single": single}
                fields |= {"target": Place(target, region), "stride": tokens * LOGIT_BYTES}
                a.emit("logits", **fields, index=part.start)
    target = a.linear(0, (FIRST, 4))
    a.emit("argmax", rows=SIZE, target=Place(target, e.host_region("argmax_out", 4)))


def _row_fields(e: Emitter, op: g.Op, out: Buffer, columns: range) -> Fields:
    """What the row-by-row instructions share, for some of the columns."""
    x, *others = (e.held[name] for name in e.schedule.row_inputs(op))
    formats = e.graph.input_formats(op)
    fields = {**source(x, columns.start), **destination(out, columns.start)}
    fields |= {"columns": len(columns), "zero": formats[0].zero, **out_fields(op.out)}
    for y in others:
        offset = (y.address(columns.start) - x.address(columns.start)) % MAX_ELEMENTS
        fields |= {"second": y.at()._replace(value=offset), "second_zero": formats[1].zero}
        fields["same_bank"] = e.buffers.share_a_bank(x, y)
    return fields


def scaled(
    e: Emitter,
    name: str,
    op: g.Op,
    out: Buffer,
    columns: range,
    multiple: int = 1,
    **fields: Value | Place,
) -> None:
    """An instruction that ends in each column's own parameters. It may be cut at any `multiple`."""
    for piece, params in e.pieces(op, columns, math.lcm(multiple, e.config.lanes)):
        if _tracks_peaks(e, op):
            fields |= {"track_peaks": 1, "merge_peaks": piece.start > 0}
        e.emit(name, **_row_fields(e, op, out, piece), **params, **fields)


def _tracks_peaks(e: Emitter, op: g.Op) -> bool:
    """Whether it saves the token range that follows it a pass. One block's peaks can be kept."""
    readers = e.schedule.readers[op.name]
    can_track = isinstance(op, g.Rescale | g.Multiply | g.Activation | g.Norm | g.Hadamard)
    return can_track and not e.pair and list(map(type, readers)) == [g.TokenRange]


def activation(e: Emitter, op: g.Activation, out: Buffer, columns: range) -> None:
    bits = e.config.activation.knot_bits
    knots = [(op.table[None, :-1], bits), (op.table[None, 1:], bits)]
    e.load_table(Space.SEGMENTS, op.table, knots)
    fields: Fields = {"segments": len(op.table) - 1, "table_shift": op.segment_shift}
    if op.height is not None:
        fields |= {"odd": 1, "height": op.height}
    scaled(e, "activate", op, out, columns, 1, **fields)


def add(e: Emitter, op: g.Add, out: Buffer, columns: range) -> None:
    shifts = {"left_shift": op.left_shift, "right_shift": op.right_shift, "shift": op.shift}
    e.emit("add", **_row_fields(e, op, out, columns), **shifts)


def norm(e: Emitter, op: g.Norm, out: Buffer, columns: range) -> None:
    fields = {"centered": op.centred, "epsilon": op.epsilon, "factor": mean_factor(len(columns))}
    scaled(e, "norm", op, out, columns, len(columns), **fields)


def token_range(e: Emitter, op: g.TokenRange, out: Buffer, columns: range) -> None:
    e.row_scales[op.name] = e.buffers.take_row_scales(e.buffers.rows)
    fields = _row_fields(e, op, out, columns)
    del fields["zero"]
    fields |= {"factor": op.multiplier, "shift": op.shift, "code_shift": op.code_shift}
    fields["known_peaks"] = _tracks_peaks(e, e.graph.ops[op.inputs[0]])
    e.emit("range", **fields, step_bits=op.step_bits, row_scales=e.row_scales[op.name])


def block_range(e: Emitter, op: g.BlockRange, out: Buffer, columns: range) -> None:
    fields = _row_fields(e, op, out, columns)
    del fields["zero"]
    e.emit("block_range", **fields, max_exponent=e.graph.results[op.name].max_exponent)


def hadamard(e: Emitter, op: g.Hadamard, out: Buffer, columns: range) -> None:
    scaled(e, "rotate", op, out, columns, op.block, rounds=op.block.bit_length() - 1)


def rotary(e: Emitter, op: g.Rotary, out: Buffer, columns: range) -> None:
    angles = e.angles[id(op.table)]
    scaled(e, "rotary", op, out, columns, angles.pitch, angles=angles.at(), period=angles.pitch)


def load_angles(e: Emitter, op: g.Rotary) -> Buffer:
    """The table's rows for the block's positions, each repeated until it ends on a whole beat."""
    a, width = e.a, op.table.shape[1]
    period = math.lcm(width, e.config.lanes)
    repeated = [(np.tile(op.table, period // width), ANGLE_FORMAT.bits)]
    table, load = e.table((id(op.table), "angles"), "angles", repeated, Kind.SELDOM_READ)
    angles = e.buffers.take(Space.VECTORS, period)
    with e.segments() as segment:
        address = a.linear(0, (segment.position(), table.size // len(op.table)))
        load |= {"address": Place(address, table), "rows": segment.rows, "pitch": period}
        a.emit("load", **load, destination=angles.at(0, a.linear(0, (segment.row, period))))
    return angles
