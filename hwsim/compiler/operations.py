"""The instructions of each operation but attention, for one block of rows."""

from hwsim.compiler import packing
from hwsim.compiler.assembler import FIRST, ROW, SECOND_ARGUMENT, SIZE, Value, plus
from hwsim.compiler.buffers import Buffer
from hwsim.compiler.emitter import Emitter, Fields, out_fields
from hwsim.compiler.memory_map import Kind
from hwsim.compiler.packing import RequantParams
from hwsim.ir import graph as g
from hwsim.ir.formats import LOGIT_BITS, Format
from hwsim_rtl.accelerator.config import MAX_ELEMENTS
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.isa import Operand, Space
from hwsim_rtl.units.norm import mean_factor

LOGIT_BYTES = LOGIT_BITS // 8


def position(e: Emitter) -> Value:
    """The position of the row of `each_row`. A decoder's rows are all at the same one."""
    return Operand(SECOND_ARGUMENT) if e.decoding else e.a.linear(Operand(FIRST), (Operand(ROW), 1))


def gather(e: Emitter, op: g.Gather, out: Buffer) -> None:
    """Pick each row's codes from their strip, and rescale them with their column's parameters."""
    a, lines, table_format = e.a, e.config.array.columns, op.table_format
    entries, columns = op.table.shape
    table, stride = e.matrix(op.table, table_format.bits, range(entries), Kind.TABLE)
    params, codes = RequantParams.of(op, e.config), e.buffers.take(Space.VECTORS, columns)
    group = min(lines, params.count)
    group_bytes = packing.padded_bytes(group * params.bits, e.config)
    size = ceil_div(params.count, group) * group_bytes
    scales = e.constant(
        (op.name, 0), "scales", size, lambda: params.pack(group, group_bytes), Kind.TABLE
    )
    e.need_scale_words(group)
    with e.each_row():
        index = e.entry("token")[0] if op.inputs == (g.TOKENS,) else position(e)
        strip = a.quotient(index, lines)
        line = a.linear(index, (strip, -lines))
        a.emit(
            "gather",
            address=a.linear(table, (strip, stride)),
            index=line,
            columns=columns,
            bits=table_format.bits,
            signed=table_format.signed,
            destination=codes.at(),
        )
        address = a.linear(scales, (strip, group_bytes)) if params.count > 1 else scales
        a.emit(
            "load", address=address, columns=group, bits=params.bits, signed=1, space=Space.SCALES
        )
        a.emit(
            "rescale",
            source=codes.at(),
            columns=columns,
            zero=table_format.zero,
            scales=line if params.count > 1 else 0,
            broadcast=1,
            destination=plus(e.row_offset(out.space), out.at()),
            space=out.space,
            **out_fields(op.out),
        )
    e.buffers.free(codes)


def product_fields(e: Emitter, op: g.Linear | g.HeadProduct, left: Format) -> Fields:
    bits = min(op.accumulator_bits, e.config.array.accumulator_bits)
    formats = {"source_signed": left.signed, "zero": left.zero, **out_fields(op.out)}
    return {"accumulator_bits": bits, **formats}


def row_scale_entry(e: Emitter, slot: range) -> int:
    return slot.start * e.config.array.block_rows


def linear(e: Emitter, op: g.Linear, out: Buffer | None) -> None:
    """Without `out`, these are the logits, which go to the argmax and to the host."""
    a, (x,), (outputs, inputs) = e.a, op.inputs, op.weight.shape
    w, strip_outputs = op.weight_format, e.config.array.columns
    fields = {**e.source(e.held[x]), **product_fields(e, op, e.graph.ops[x].out), "inputs": inputs}
    fields |= {"bits": w.bits, "signed": w.signed, "second_zero": w.zero}
    if x in e.row_scales:
        fields |= {"row_scaled": 1, "row_scales": row_scale_entry(e, e.row_scales[x])}
    for group in e.groups(op.name):
        matrix, stride = e.matrix(op.weight, w.bits, group)
        for piece, scales in e.pieces(op, group, strip_outputs):
            address = matrix + (piece.start - group.start) // strip_outputs * stride
            part = {**fields, **scales, "address": address, "stride": stride, "columns": len(piece)}
            if out:
                a.emit("matmul", **part, **e.destination(out, piece.start))
                continue
            logits = e.host_region("logits", e.capacity.hypotheses * outputs * LOGIT_BYTES)
            earlier = (
                (Operand(FIRST), outputs * LOGIT_BYTES),
                (Operand(SIZE), piece.start * LOGIT_BYTES),
            )
            a.emit("logits", **part, index=piece.start, target=a.linear(logits, *earlier))
            a.release()
    if not out:
        target = a.linear(
            e.host_region("argmax_out", 4 * e.capacity.hypotheses), (Operand(FIRST), 4)
        )
        a.emit("argmax", rows=Operand(SIZE), target=target, row_stride=4)


def _row_fields(e: Emitter, op: g.Op, out: Buffer, columns: range) -> Fields:
    """What the row-by-row instructions share, for some of the columns."""
    (x, *others), formats = (e.held[name] for name in op.inputs), e.graph.input_formats(op)
    fields = {**e.source(x, columns.start), **e.destination(out, columns.start)}
    fields |= {"columns": len(columns), "zero": formats[0].zero, **out_fields(op.out)}
    for second in others:
        fields |= {"second": (second.at() - x.at()) % MAX_ELEMENTS, "second_zero": formats[1].zero}
    return fields


def _scaled(e: Emitter, name: str, op: g.Op, out: Buffer, **fields: Value) -> None:
    for piece, scales in e.pieces(op, range(e.graph.channels[op.name])):
        e.a.emit(name, **_row_fields(e, op, out, piece), **scales, **fields)


def rescale(e: Emitter, op: g.Rescale, out: Buffer) -> None:
    _scaled(e, "rescale", op, out)


def multiply(e: Emitter, op: g.Multiply, out: Buffer) -> None:
    _scaled(e, "multiply", op, out)


def activation(e: Emitter, op: g.Activation, out: Buffer) -> None:
    bits = e.config.activation.knot_bits
    e.load_table(
        Space.SEGMENTS, op.table, [(op.table[None, :-1], bits), (op.table[None, 1:], bits)]
    )
    _scaled(e, "activate", op, out, segments=len(op.table) - 1, table_shift=op.segment_shift)


def add(e: Emitter, op: g.Add, out: Buffer) -> None:
    shifts = {"left_shift": op.left_shift, "right_shift": op.right_shift, "shift": op.shift}
    e.a.emit("add", **_row_fields(e, op, out, range(e.graph.channels[op.name])), **shifts)


def norm(e: Emitter, op: g.Norm, out: Buffer) -> None:
    columns = range(e.graph.channels[op.name])
    [(_, scales)] = e.pieces(op, columns, len(columns))
    fields = {"centred": op.centred, "epsilon": op.epsilon, "factor": mean_factor(len(columns))}
    e.a.emit("norm", **_row_fields(e, op, out, columns), **scales, **fields)


def token_range(e: Emitter, op: g.TokenRange, out: Buffer) -> None:
    slot = e.row_scales[op.name] = e.buffers.row_scales.take(1)
    fields = _row_fields(e, op, out, range(e.graph.channels[op.name]))
    del fields["zero"]
    fields |= {"factor": op.multiplier, "shift": op.shift, "code_shift": op.code_shift}
    e.a.emit("range", **fields, row_scales=row_scale_entry(e, slot))


def rotate(e: Emitter, op: g.Hadamard, out: Buffer) -> None:
    """A fast Hadamard transform whose rounds are all alike, so that each is two instructions.

    A round puts the sums of neighbours in the first half of the row, and their differences in the
    second. In the end, output `m` of block `b` is at `m * blocks + b`.
    """
    columns = e.graph.channels[op.name]
    half, blocks = columns // 2, columns // op.block
    x, zero = e.held[op.inputs[0]], e.graph.input_formats(op)[0].zero
    spares = [e.buffers.take(Space.VECTORS, columns) for _ in range(2)]
    for turn in range(op.block.bit_length() - 1):
        fields = {**e.source(x), "columns": half, "skip": 1, "second": 1, "zero": zero}
        fields |= {"second_zero": zero, **out_fields(Format(e.config.code_bits))}
        x, zero = spares[turn % 2], 0
        for subtract in (0, 1):
            e.a.emit("add", **fields, **e.destination(x, subtract * half), subtract=subtract)
    for group in e.groups(op.name, op.block if op.block > 1 else None):
        for piece, scales in e.pieces(op, group):
            block, m = divmod(piece.start, op.block)
            fields = {
                **e.source(x, m * blocks + block),
                **e.destination(out, piece.start),
                **scales,
            }
            fields |= {"columns": len(piece), "skip": blocks - 1 if op.block > 1 else 0}
            e.a.emit("rescale", **fields, zero=zero, **out_fields(op.out))
    e.buffers.free(*spares)
