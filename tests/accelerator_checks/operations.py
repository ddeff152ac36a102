"""The units' own random and corner jobs, as instructions. The golden model gives the answers."""

import math
from dataclasses import replace

import numpy as np

import hwsim_golden
from hwsim.compiler.packing import (
    RequantParams,
    in_whole_bytes,
    matrix_fields,
    pack_matrix,
    strip_bytes,
)
from hwsim.ir import graph as g
from hwsim.ir.formats import LOGIT_BITS, Format, width_of
from hwsim.ir.matrix import Matrix
from hwsim.verification.stimulus import array
from hwsim.verification.stimulus.products import Product, golden_product, passes_of
from hwsim.verification.stimulus.row_jobs import Row, golden_row, similar_row
from hwsim.verification.stimulus.rows import ROW_UNITS
from hwsim.verification.stimulus.vectors import golden_format, out_fields, random_codes
from hwsim.verification.stimulus.wide_rows import WIDE_ROWS
from hwsim_rtl.arithmetic import SHIFT_BITS, ceil_div
from hwsim_rtl.isa import FIELDS, Space
from hwsim_rtl.units.argmax import TOKEN_BITS
from hwsim_rtl.units.norm import mean_factor
from tests.accelerator_checks.program import Program, packed

# One with a constant for each column must fit in a memory of parameters.
_MOST_COLUMNS = 300


def row_program(config, unit, seed):
    p, own = Program(config, seed), getattr(config, unit)
    for rows in (list(ROW_UNITS[unit][0](own, p.rng)), *WIDE_ROWS[unit](own, p.rng)):
        _load_table(p, rows[0].op)
        for row in rows:
            if len(row.inputs[0][0]) <= _MOST_COLUMNS:
                _run_rows(p, replace(row, subtract=False, bias=None, masked=None))
    return p


def peak_program(config, seed):
    """A rotation in pieces, each with constants for all its columns, and then a token range."""
    p, of, rounding = Program(config, seed), Format(12), config.array.requantizer.rounding
    for count, pieces, size in ((1, 1, 2), (config.block_rows, 3, 2), (3, 2, 16), (2, 1, 8)):
        size = max(size, config.lanes)
        codes = random_codes(p.rng, of, (count, pieces * size))
        codes >>= p.rng.integers(of.bits, size=(count, pieces)).repeat(size, axis=1)
        source, results = (p.room(Space.VECTORS, *codes.shape, n, 2) for n in range(2))
        p.load(Space.VECTORS, source, codes, 32)
        op = g.Hadamard("rotate", (), Format(16), *np.array([[5], [3], [2]]), size)
        params, _ = room = p.room(Space.VECTOR_PARAMS, 1, config.lanes)
        _load_fields(p, Space.VECTOR_PARAMS, room, RequantParams.of(op, config).fields, broadcast=1)
        rows = {"rows": count, "source_pitch": source[1]}
        for n in range(pieces):
            fields = {"source": source[0] + n * size, "destination": source[0] + n * size}
            fields |= {"pitch": source[1], "columns": size, "rounds": size.bit_length() - 1}
            fields |= {"params": params, "broadcast": 1, "track_peaks": 1, "merge_peaks": n > 0}
            p.emit("rotate", **rows, **fields, **out_fields(op.out))
        ranged = g.TokenRange("range", (), Format(16), 3, 5, 0, config.softmax.reciprocal_bits)
        fields = {"source": source[0], "destination": results[0], "pitch": results[1]}
        fields |= {"columns": pieces * size, "factor": 3, "shift": 5, "known_peaks": 1}
        p.emit("range", **rows, **fields, **out_fields(ranged.out))
        rotated = (golden_row(Row(op, [(row, of)]), rounding)[0] for row in codes)
        answers = [golden_row(Row(ranged, [(row, op.out)]), rounding) for row in rotated]
        p.compare(Space.VECTORS, results, np.array([each for each, _ in answers]))
        _show_row_scales(p, 0, np.array([scale for _, scale in answers]))
    return p


def _load_fields(p, space, room, fields, **more):
    fields = in_whole_bytes([(np.atleast_2d(values), bits) for values, bits in fields])
    p.load(space, room, fields, sum(bits for _, bits in fields), **more)


def _load_table(p, op):
    if isinstance(op, g.Softmax):
        entries = [(op.table, p.c.softmax.exponential_bits)]
        _load_fields(p, Space.EXPONENTIALS, (0, 0), entries, broadcast=1)
    if isinstance(op, g.Activation):
        knots = [(each, p.c.activation.knot_bits) for each in (op.table[:-1], op.table[1:])]
        _load_fields(p, Space.SEGMENTS, (0, 0), knots, broadcast=1)


def _run_rows(p, row):
    """Some rows with the codes of `row`, each rotated by one more place."""
    c, op, columns = p.c, row.op, len(row.inputs[0][0])
    count = 1 if columns > 40 or isinstance(op, g.Requantizing) else p.pick(1, 2, 3)
    rows = [
        replace(row, inputs=[(np.roll(codes, n), of) for codes, of in row.inputs])
        for n in range(count)
    ]
    if isinstance(op, g.Hadamard | g.Rotary) and columns <= 40:
        rows += [similar_row(row, c, p.rng) for _ in range(p.pick(0, 1, 2))]
        count = len(rows)
    parts = p.rng.permutation(4).tolist()
    source, results = (p.room(Space.VECTORS, count, columns, n, 4) for n in parts[::2])
    # The two operands have one pitch, and so lie alike in their quarters of the vectors.
    second = source[0] + (parts[1] - parts[0]) * (c.vector_depth // 2) * c.lanes
    for n, first in enumerate((source[0], second)[: len(row.inputs)]):
        p.load(Space.VECTORS, (first, source[1]), np.array([r.inputs[n][0] for r in rows]), 32)
    fields = {"rows": count, "columns": columns, "source": source[0], "source_pitch": source[1]}
    if len(row.inputs) > 1:
        banks = [
            {(first + at) // c.lanes // c.vector_depth for at in (0, count * source[1] - 1)}
            for first in (source[0], second)
        ]
        same_bank = bool(banks[0] & banks[1]) or p.pick(0, 1)
        fields["second"] = (second - source[0]) % (1 << FIELDS["second"].bits)
        fields |= {"second_zero": row.inputs[1][1].zero, "same_bank": same_bank}
    space = p.pick(Space.VECTORS, Space.OPERANDS) if op.out.bits <= 8 else Space.VECTORS
    if space is Space.OPERANDS:
        results = p.room(space, count, columns)
    is_split = isinstance(op, g.Softmax) and c.splits_probabilities and p.pick(0, 1, 1)
    if is_split:
        space, (results, upper, halves) = Space.OPERANDS, _halves(p, count, columns, parts[:2])
        fields |= halves
    if isinstance(op, g.Rotary):
        fields |= _load_angles(p, rows, parts[1])
    fields |= {"destination": results[0], "pitch": results[1], "space": space}
    scales_at = int(p.rng.integers(c.row_scale_slots * c.block_rows - count + 1))

    if isinstance(op, g.Softmax):
        rows = _softmax(p, rows, fields | {"row_scales": scales_at})
    elif isinstance(op, g.TokenRange):
        fields |= {"factor": op.multiplier, "shift": op.shift, "code_shift": op.code_shift}
        p.emit(
            "range", **fields, **out_fields(op.out), step_bits=op.step_bits, row_scales=scales_at
        )
    elif isinstance(op, g.BlockRange):
        largest = op.max_exponent(row.inputs[0][1])
        p.emit("block_range", **fields, **out_fields(op.out), max_exponent=largest)
    else:
        name, own = _own_fields(p, op, columns)
        p.emit(name, **fields, **own, **out_fields(op.out), zero=row.inputs[0][1].zero)
    codes, scales = zip(*(golden_row(r, c.array.requantizer.rounding) for r in rows), strict=True)
    p.compare(space, results, np.array(codes))
    if is_split:
        p.compare(space, upper, np.array(codes) >> c.array.activation_bits)
    if isinstance(op, g.Softmax | g.TokenRange):
        _show_row_scales(p, scales_at, np.array(scales))


def _halves(p, count, columns, quarters):
    """Room for both halves of some probabilities, and the fields that split them."""
    lower = p.room(Space.OPERANDS, count, columns, quarters[0], 4)
    second = (quarters[1] - quarters[0]) * (p.c.operand_depth // 2) * p.c.operand_pitch
    words = (lower[0] + at + n for at in (0, second) for n in (0, count * lower[1] - 1))
    banks = [at // p.c.operand_pitch // p.c.operand_depth for at in words]
    same_bank = bool(set(banks[:2]) & set(banks[2:])) or p.pick(0, 1)
    fields = {"split": 1, "second": second % (1 << FIELDS["second"].bits), "same_bank": same_bank}
    return lower, (lower[0] + second, lower[1]), fields


def _load_angles(p, rows, quarter):
    table = rows[0].op.table
    period = math.lcm(table.shape[1], p.c.lanes)
    first, _ = p.room(Space.VECTORS, 1, len(rows) * period, quarter, 4)
    angles = np.array([np.resize(table[row.position], period) for row in rows])
    p.load(Space.VECTORS, (first, period), angles, 16)
    return {"angles": first, "period": period}


def _own_fields(p, op, columns):
    if isinstance(op, g.Add):
        return "add", {key: getattr(op, key) for key in ("left_shift", "right_shift", "shift")}
    room = p.room(Space.VECTOR_PARAMS, 1, columns)
    _load_fields(p, Space.VECTOR_PARAMS, room, RequantParams.of(op, p.c).fields)
    fields = {"params": room[0]}
    if isinstance(op, g.Norm):
        fields |= {"centered": op.centred, "epsilon": op.epsilon, "factor": mean_factor(columns)}
    if isinstance(op, g.Hadamard):
        fields["rounds"] = op.block.bit_length() - 1
    if isinstance(op, g.Activation):
        fields |= {"odd": op.height is not None, "height": op.height or 0}
        return "activate", fields | {"segments": len(op.table) - 1, "table_shift": op.segment_shift}
    return op.kind, fields


def _softmax(p, rows, fields):
    """Queries at any position, with or without a mask and biases. Returns the rows with those."""
    op, lanes, keys = rows[0].op, p.c.lanes, np.arange(fields["columns"])
    causal, biased, heads = (p.pick(0, 1) for _ in range(3))
    position, reach = p.number(p.pick(1, 3, 5, 15)), p.number(p.pick(1, 3, 5))
    limits = Format(p.pick(op.fraction_bits + 2, p.c.softmax.score_bits))
    table = random_codes(p.rng, limits, (len(rows), reach + 1 if causal else 2 * reach + 1))
    # A table may begin at any record.
    skew = int(p.rng.integers(lanes))
    padded = np.pad(table, ((0, 0), (skew + lanes - 1, lanes - 1)), mode="edge")
    room = p.room(Space.VECTOR_PARAMS, *padded.shape)
    _load_fields(p, Space.VECTOR_PARAMS, room, [(padded, width_of(padded))])
    fields |= {key: getattr(op, key) for key in ("fraction_bits", "table_shift", "sum_bits")}
    fields |= {"causal": causal, "biased": biased, "heads": heads, "reach": reach}
    p.emit("softmax", **fields, index=position, params=room[0] + skew, params_pitch=room[1])
    offsets = [keys - position - (0 if heads else n) for n in range(len(rows))]
    return [
        replace(
            row,
            bias=np.take(biases, offset + reach, mode="clip") if biased else None,
            masked=offset > 0 if causal else None,
        )
        for row, biases, offset in zip(rows, table, offsets, strict=True)
    ]


def _show_row_scales(p, first, scales):
    """No instruction stores a row scale, so a product applies it."""
    ones = np.ones((len(scales), 1), np.int64)
    product = Product(
        name="row scales",
        x=ones,
        x_format=Format(2),
        weight=np.ones((2, 1), np.int64),
        weight_format=Format(2),
        accumulator_bits=8,
        out=Format(LOGIT_BITS),
        bias=[0, 0],
        multiplier=[1, 32769],
        shift=[0, 0],
        row_scale=tuple(scales.T),
    )
    _run_product(p, product, row_scaled=1, row_scales=first)


def product_program(config, seed):
    p, a = Program(config, seed), config.array
    makers = array.random_products, array.attention_products, array.wide_products
    products = [product for make in makers for product in make(a, p.rng)]
    widths = range(2, a.weight_bits)
    for n, product in enumerate(products):
        ones = np.ones(len(product.x), np.int64)
        product = replace(product, row_scale=(ones, 0 * ones))
        _run_product(p, product)
        # Every narrower width of weights, signed and unsigned.
        narrow = Format(widths[n % len(widths)], bool(n // len(widths) % 2))
        weight = random_codes(p.rng, narrow, product.weight.shape)
        shift = np.maximum(product.shift - (a.weight_bits - narrow.bits), 0)
        _run_product(p, replace(product, weight=weight, weight_format=narrow, shift=shift))
    return p


def scaled_program(config, seed):
    """Products in two passes, and with block scales at each width."""
    p, a = Program(config, seed), config.array
    for product in array.split_products(a, p.rng) * 2:
        _run_product(p, product)
    widest = array.scaled_format(a.weight_bits, a.blocks).bits
    for n, product in enumerate(array.scaled_products(a, p.rng) * 5):
        of = Format(2 + n % (widest - 1))
        weight = random_codes(p.rng, of, product.weight.shape)
        _run_product(p, replace(product, weight=weight, weight_format=of))
    return p


def _load_activations(p, product):
    """Into the lower half of the operands. Returns the product as it arrives, and its fields."""
    c, bits, (rows, inputs) = p.c, p.c.array.activation_bits, product.x.shape
    source, fields = p.room(Space.OPERANDS, rows, inputs, 0, 2), {}
    if passes_of(product, c.array) == 2:
        source, upper, halves = _halves(p, rows, inputs, p.pick((0, 1), (1, 0)))
        p.load(Space.OPERANDS, upper, product.x >> bits, bits)
        fields = {"split": 1, "second": halves["second"]}
    if product.exponents is None:
        p.load(Space.OPERANDS, source, product.x, bits)
    else:
        # Only a block range writes exponents.
        size, largest = c.array.blocks.size, c.array.blocks.max_activation_exponent
        wide = product.x << product.exponents.repeat(size, axis=1)[:, :inputs]
        room = p.room(Space.VECTORS, rows, inputs)
        p.load(Space.VECTORS, room, wide, 32)
        places = {"source": room[0], "source_pitch": room[1], "space": Space.OPERANDS}
        places |= {"destination": source[0], "pitch": source[1], "rows": rows, "columns": inputs}
        p.emit("block_range", **places, **out_fields(product.x_format), max_exponent=largest)
        formats = {"out": golden_format(product.x_format), "rounding": c.block_range.rounding}
        x, exponents = hwsim_golden.block_range(
            wide.tolist(), golden_format(Format(bits + largest)), block=size, **formats
        )
        product, fields = (
            replace(product, x=x.numpy(), exponents=exponents.numpy()),
            {"exponents": 1},
        )
    return product, fields | {"source": source[0], "source_pitch": source[1]}


def _run_product(p, product, **more):
    """In any layout of the weights. With `heads`, each row has the outputs in its own order.

    If the heads share their weights, only the constants are in that order.
    """
    c, (outputs, inputs), rows = p.c, product.weight.shape, len(product.x)
    heads = p.pick(0, 1) if rows * (outputs + c.lanes) < _MOST_COLUMNS else 0
    shared = p.pick(0, heads)
    orders = [np.roll(np.arange(outputs), n) for n in range(rows if heads else 1)]
    product, source = _load_activations(p, product)

    banned = np.append(0, p.rng.integers(2, size=outputs - 1))
    constants = [np.broadcast_to(getattr(product, key), outputs) for key in _CONSTANTS]
    widths = 1, SHIFT_BITS, c.array.requantizer.multiplier_bits, width_of(constants[-1])
    records = [(v[np.array(orders)], n) for v, n in zip([banned, *constants], widths, strict=True)]
    pitch = ceil_div(outputs, c.lanes) * c.lanes
    params, _ = p.room(Space.REQUANT_PARAMS, 1, len(orders) * pitch)
    _load_fields(p, Space.REQUANT_PARAMS, (params, pitch), records)

    # Last, as the loads above may pass through the weight SRAM too.
    own = orders[:1] if shared else orders
    if product.block_scales is None:
        fields = _place_weights(p, [product.weight[order] for order in own], product.weight_format)
    else:
        matrices = [(product.weight[order], product.block_scales[order]) for order in own]
        fields = place_blocks(p, matrices, product.weight_format, p.pick(False, True))
    space = p.pick(Space.VECTORS, Space.OPERANDS) if product.out.bits <= 8 else Space.VECTORS
    if product.out.bits == LOGIT_BITS:
        space = Space.LOGITS
    results = p.room(space, rows, outputs, 1, 2)
    fields |= {"rows": rows, "columns": outputs, "inputs": inputs, "heads": heads, "params": params}
    fields |= {**source, "zero": product.x_format.zero, "shared": shared}
    fields |= {"destination": results[0], "pitch": results[1], "space": space}
    fields["source_signed"] = product.x_format.signed
    fields["accumulator_bits"] = product.accumulator_bits
    p.emit("matmul", **fields, **out_fields(product.out), **more)

    order = np.broadcast_to(orders, (rows, outputs))
    expected = np.take_along_axis(golden_product(product, c.array), order, axis=1)
    for row in range(rows if shared else 0):
        rolled = {key: v[order[row]] for key, v in zip(_CONSTANTS, constants, strict=True)}
        expected[row] = golden_product(replace(product, **rolled), c.array)[row]
    if space is Space.LOGITS:
        _compare_logits(p, results, expected, banned[order])
    else:
        p.compare(space, results, expected)


_CONSTANTS = ("shift", "multiplier", "bias")


def tiles_of(p, matrix):
    """`[strip, tile, output, input]`, with noise beyond the matrix."""
    a, (outputs, inputs) = p.c.array, matrix.shape
    strips, tiles = ceil_div(outputs, a.columns), ceil_div(inputs, a.rows)
    whole = p.rng.integers(1 << a.weight_bits, size=(strips * a.columns, tiles * a.rows))
    whole[:outputs, :inputs] = matrix
    return whole.reshape(strips, a.columns, tiles, a.rows).swapaxes(1, 2)


def _place_weights(p, matrices, of):
    layout, tiled = p.pick("strips", "transposed", "apart"), [tiles_of(p, m) for m in matrices]
    fields = {"bits": of.bits, "signed": of.signed, "second_zero": of.zero}
    if layout == "transposed":
        tiled, fields["transposed"] = [each.swapaxes(2, 3) for each in tiled], 1
    if layout == "apart":
        pieces = [[[packed(tile, of.bits) for tile in strip] for strip in each] for each in tiled]
    else:
        pieces = [[packed(strip, of.bits) for strip in each] for each in tiled]
    where, *strides = p.place(pieces, wide=p.pick(False, False, True))
    names = "group_stride", "stride", "tile_stride"
    return fields | where | dict(zip(names, strides, strict=False))


def place_blocks(p, matrices, of, wide=False):
    """Pairs of codes and block scales, as the compiler packs them."""
    blocks, pieces = p.c.array.blocks, []
    for codes, scales in matrices:
        matrix = Matrix(codes, of, scales, blocks.size, blocks.scaling)
        content, size = pack_matrix(matrix, p.c), strip_bytes(matrix, p.c)
        pieces.append([content[at : at + size] for at in range(0, len(content), size)])
    where, group_stride, stride = p.place(pieces, wide)
    return matrix_fields(matrix) | where | {"group_stride": group_stride, "stride": stride}


def _compare_logits(p, room, logits, banned):
    """The first column goes as token 0, and then all of them as tokens from anywhere on."""
    rows, columns = logits.shape
    later = 1 + p.number(TOKEN_BITS - 1)
    for index, part, single in ((0, logits[:, :1], 1), (later, logits, p.pick(0, 1))):
        target, stride, spare = (
            p.anywhere(),
            p.anywhere(),
            0 if single else -columns % p.c.bus_lanes,
        )
        for n, row in enumerate(part):
            p.expect(target + n * stride, packed(np.pad(row, (0, spare)), LOGIT_BITS))
        fields = {"rows": rows, "columns": part.shape[1], "source": room[0], "single": single}
        p.emit("logits", **fields, source_pitch=room[1], index=index, target=target, stride=stride)
    best = np.where(banned, -(1 << LOGIT_BITS), logits).argmax(axis=1)
    p.expect(target := p.anywhere(), packed(np.where(best, best + later, 0), LOGIT_BITS))
    p.emit("argmax", rows=rows, target=target)
