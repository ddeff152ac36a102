"""Programs that only move codes, at every width and over long distances."""

import numpy as np

from hwsim.ir.formats import Format
from hwsim.ir.matrix import Matrix
from hwsim.verification.stimulus import array
from hwsim.verification.stimulus.vectors import random_codes
from hwsim_rtl.arithmetic import ceil_div
from hwsim_rtl.isa import Space
from tests.accelerator_checks.operations import place_blocks, tiles_of
from tests.accelerator_checks.program import ADDRESSES, Program, packed, wrapped


def width_program(config, seed):
    """Load, move and store each width, signed and unsigned."""
    p = Program(config, seed)
    for bits in config.store_widths:
        for signed in (True, False):
            shape = 1 + p.number(2), 3 * config.lanes + p.number(3)
            codes = random_codes(p.rng, Format(bits), shape)
            first = p.room(Space.VECTORS, *shape, signed, 2)
            p.load(Space.VECTORS, first, codes, bits, signed)
            codes = wrapped(codes, bits, signed)
            p.compare(Space.VECTORS, first, codes)
            space = Space.VECTORS if signed or bits > 8 else Space.OPERANDS
            second = p.room(space, *shape, not signed, 2)
            skip = p.pick(0, 1)
            fields = {"source": first[0] + skip, "source_pitch": first[1], "space": space}
            fields |= {"rows": shape[0], "columns": shape[1] - skip, "single": skip}
            p.emit("move", **fields, destination=second[0], pitch=second[1])
            p.compare(space, second, codes[:, skip:], bits)
    for bits in range(2, config.array.weight_bits + 1):
        _gather(p, Format(bits, p.pick(False, True)))
    return p


def scaled_gather_program(config, seed):
    p, a = Program(config, seed), config.array
    for bits in [*range(2, array.scaled_format(a.weight_bits, a.blocks).bits + 1)] * 2:
        columns, line = 1 + p.number(p.pick(2, 6, 8)), int(p.rng.integers(a.columns))
        table = random_codes(p.rng, Format(bits), (a.columns, columns))
        scales = array.random_scales(p.rng, a.blocks, (a.columns, ceil_div(columns, a.blocks.size)))
        fields = place_blocks(p, [(table, scales)], Format(bits))
        del fields["stride"], fields["group_stride"]
        room = p.room(Space.VECTORS, 1, columns + a.rows)
        p.emit("gather", **fields, columns=columns, index=line, destination=room[0])
        matrix = Matrix(table, Format(bits), scales, a.blocks.size, a.blocks.scaling)
        p.compare(Space.VECTORS, room, matrix.integers([line]))
        _gather(p, Format(bits))
    return p


def _gather(p, of):
    a, columns = p.c.array, 1 + p.number(p.pick(2, 5, 8))
    table, line = random_codes(p.rng, of, (a.columns, columns)), int(p.rng.integers(a.columns))
    [where] = p.place(packed(tiles_of(p, table), of.bits))
    room = p.room(Space.VECTORS, 1, columns + a.rows)
    fields = {"bits": of.bits, "signed": of.signed, "columns": columns, "index": line}
    p.emit("gather", **where, **fields, destination=room[0])
    p.compare(Space.VECTORS, room, table[None, line])


def copy_program(config, seed, shapes=((1, 1), (3, 17), (40, 1), (2, 100), (5, 2))):
    """Copies of so many rows and words, and then stores to any byte of the weight SRAM."""
    p, word = Program(config, seed), config.bus_bytes
    for rows, words in shapes:
        pieces = [p.rng.bytes(words * word) for _ in range(rows)]
        where, stride = p.place(pieces)
        target, pitch = p.anywhere(word), p.anywhere(word)
        for n, piece in enumerate(pieces):
            p.expect((target + n * pitch) % ADDRESSES, piece)
        fields = {"rows": rows, "columns": words, "stride": stride, "group_stride": pitch}
        p.emit("copy", **where, **fields, target=target)
    for _ in range(6):
        codes = random_codes(p.rng, Format(8), (1, 1 + p.number(4)))
        room = p.room(Space.VECTORS, *codes.shape)
        p.load(Space.VECTORS, room, codes, 8)
        content = bytearray(p.rng.bytes(8 * config.wide_bytes))
        [address], offset = p.to_sram(bytes(content), word), p.number(4)
        fields = {"source": room[0], "columns": codes.size, "single": 1}
        p.emit("store", **fields, target=address + offset, to_sram=1)
        content[offset : offset + codes.size] = packed(codes, 8)
        p.expect(target := p.anywhere(word), bytes(content))
        p.emit("copy", address=address, from_sram=1, columns=len(content) // word, target=target)
    return p


def long_program(config, seed):
    """Counts with many bits set. Rows that all go to one place leave the last of them."""
    p, c, a = Program(config, seed), config, config.array
    content = p.rng.bytes(8191 * c.bus_bytes)
    [address] = p.scatter(content, c.bus_bytes)
    for rows, words in ((1, 8191), (4095, 2)):
        p.expect(target := p.anywhere(c.bus_bytes), content[: rows * words * c.bus_bytes])
        strides = dict.fromkeys(("stride", "group_stride"), words * c.bus_bytes)
        p.emit("copy", address=address, target=target, rows=rows, columns=words, **strides)
    p.emit("load", address=address, rows=8191, stride=c.bus_bytes, signed=1)
    p.expect(target := p.anywhere(), content[-c.bus_bytes :][:1] * 2047)
    p.emit("store", groups=2047, group_stride=1, single=1, target=target)
    # The longest row that the vectors hold.
    columns = 2 * c.vector_depth * c.lanes
    p.emit("load", address=address, columns=columns, signed=1)
    p.emit("move", columns=columns, single=1)
    p.compare(Space.VECTORS, (0, 0), np.frombuffer(content, np.int8)[None, :columns], 8)
    inputs = 2 * c.operand_depth * a.rows
    codes = np.frombuffer(content, np.int8)[None, :inputs]
    p.emit("load", address=address, columns=inputs, space=Space.OPERANDS)
    p.compare(Space.OPERANDS, (0, 0), codes)
    # The vector engine fills the operands, up to a word beyond the first bank.
    half = (c.operand_depth + 1) * a.rows
    p.emit("move", source=c.lanes, columns=half, space=Space.OPERANDS)
    p.compare(Space.OPERANDS, (0, 0), codes[:, c.lanes :][:, :half])
    # Only the counters show what these did.
    for bits, shape in ((8, {"inputs": inputs}), (2, {"columns": 8191, "broadcast": 1})):
        fields = {"address": address, "bits": bits, "accumulator_bits": 8, "out_bits": 8}
        p.emit("matmul", **fields, **shape, space=Space.SEGMENTS)
    p.emit("gather", address=address, bits=2, columns=ceil_div(columns, 2))
    return p
