"""The instructions of each operation but attention, for one block of rows."""

import math

from hwsim.compiler.assembler import FIRST, SIZE, Fields, Place, Value
from hwsim.compiler.buffers import Buffer
from hwsim.compiler.emitter import Emitter, destination, out_fields, source
from hwsim.compiler.memory_map import Kind
from hwsim.compiler.packing import RequantParams, matrix_fields
from hwsim.ir import graph as g
from hwsim.ir.formats import LOGIT_BITS, Format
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
    table, load = e.table(op.name, "scales", params.in_rows(group), Kind.SELDOM_READ)
    loaded = e.params_at(Space.VECTOR_PARAMS, range(group))
    with e.segments(most=1) as segment:
        index = segment.entry("token") if op.inputs == (g.TOKENS,) else segment.position()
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
    e.a.emit(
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
    (x, *others), formats = (e.held[name] for name in op.inputs), e.graph.input_formats(op)
    fields = {**source(x, columns.start), **destination(out, columns.start)}
    fields |= {"columns": len(columns), "zero": formats[0].zero, **out_fields(op.out)}
    for y in others:
        offset = (y.address(columns.start) - x.address(columns.start)) % MAX_ELEMENTS
        fields |= {"second": y.at()._replace(value=offset), "second_zero": formats[1].zero}
        fields["same_bank"] = e.buffers.share_a_bank(x, y)
    return fields


def scaled(e: Emitter, name: str, op: g.Op, out: Buffer, columns: range, **fields: Value) -> None:
    """An instruction that ends in each column's own parameters."""
    for piece, params in e.pieces(op, columns, e.config.lanes):
        e.a.emit(name, **_row_fields(e, op, out, piece), **params, **fields)


def activation(e: Emitter, op: g.Activation, out: Buffer, columns: range) -> None:
    bits = e.config.activation.knot_bits
    knots = [(op.table[None, :-1], bits), (op.table[None, 1:], bits)]
    e.load_table(Space.SEGMENTS, op.table, knots)
    scaled(
        e, "activate", op, out, columns, segments=len(op.table) - 1, table_shift=op.segment_shift
    )


def add(e: Emitter, op: g.Add, out: Buffer, columns: range) -> None:
    shifts = {"left_shift": op.left_shift, "right_shift": op.right_shift, "shift": op.shift}
    e.a.emit("add", **_row_fields(e, op, out, columns), **shifts)


def norm(e: Emitter, op: g.Norm, out: Buffer, columns: range) -> None:
    [(_, params)] = e.pieces(op, columns, len(columns))
    fields = {"centered": op.centred, "epsilon": op.epsilon, "factor": mean_factor(len(columns))}
    e.a.emit("norm", **_row_fields(e, op, out, columns), **params, **fields)


def token_range(e: Emitter, op: g.TokenRange, out: Buffer, columns: range) -> None:
    e.row_scales[op.name] = e.buffers.take_row_scales()
    fields = _row_fields(e, op, out, columns)
    del fields["zero"]
    fields |= {"factor": op.multiplier, "shift": op.shift, "code_shift": op.code_shift}
    e.a.emit("range", **fields, row_scales=e.row_scales[op.name])


def hadamard(e: Emitter, op: g.Hadamard, out: Buffer, columns: range) -> None:
    for piece, params in e.pieces(op, columns, max(op.block, e.config.lanes)):
        fields = _row_fields(e, op, out, piece)
        e.a.emit("rotate", **fields, **params, rounds=op.block.bit_length() - 1)
