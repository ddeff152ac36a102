"""Constants as main memory holds them: at their true widths, lowest bit first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hwsim.ir import graph as g
from hwsim.ir.formats import width_of
from hwsim.ir.matrix import Matrix
from hwsim_rtl import ArrayConfig
from hwsim_rtl.accelerator import AcceleratorConfig
from hwsim_rtl.arithmetic import SHIFT_BITS, ceil_div

# Bounds the temporary array of single bits.
_CODES_AT_ONCE = 1 << 20
_ZERO = np.zeros(1, np.int8)

# The values of one field, and its width.
Field = tuple[g.Array, int]


def padded_bytes(bits: int, config: AcceleratorConfig) -> int:
    """The size of so many bits, in whole bus words."""
    return ceil_div(bits, config.bus_bits) * config.bus_bytes


def row_bytes(entries: int, bits: int, config: AcceleratorConfig) -> int:
    """The size of a row that is loaded or stored in whole beats."""
    return padded_bytes(ceil_div(entries, config.bus_lanes) * config.bus_lanes * bits, config)


def in_whole_bytes(fields: Sequence[Field]) -> list[Field]:
    """With the last field, which is signed, widened so that `load` can unpack an entry."""
    *lower, (values, bits) = fields
    return [*lower, (values, bits + -sum(bits for _, bits in fields) % 8)]


def pack_rows(fields: Sequence[Field], stride: int) -> bytes:
    """Each field is `[rows, entries]`. An entry's fields lie together, and rows are padded."""
    rows, entries = fields[0][0].shape
    packed = np.zeros((rows, stride), np.uint8)
    at_once = max(_CODES_AT_ONCE // entries, 1)
    for first in range(0, rows, at_once):
        parts = [_bits(values[first : first + at_once], bits) for values, bits in fields]
        joined = np.concatenate(parts, axis=-1).reshape(len(parts[0]), -1)
        part = np.packbits(joined, axis=-1, bitorder="little")
        packed[first : first + at_once, : part.shape[1]] = part
    return packed.tobytes()


def _bits(values: g.Array, bits: int) -> g.Array:
    if bits > 64:
        return np.concatenate([_bits(values, 64), _bits(values >> 63, bits - 64)], axis=-1)
    size = next(size for size in (1, 2, 4, 8) if 8 * size >= bits)
    octets = np.ascontiguousarray(values, f"<i{size}").view(np.uint8)
    return np.unpackbits(octets, bitorder="little").reshape(*values.shape, -1)[..., :bits]


def matrix_fields(matrix: Matrix) -> dict[str, int]:
    """What `matmul` and `gather` must know about how a matrix is packed."""
    of = matrix.format
    return {"bits": of.bits, "signed": of.signed, "block_scaled": matrix.blocks is not None}


def strip_bytes(matrix: Matrix, config: AcceleratorConfig) -> int:
    """The size of the tiles that give one strip of outputs."""
    a, scaled = config.array, matrix.blocks is not None
    bits = a.strip_bits(ceil_div(matrix.codes.shape[1], a.rows), matrix.format.bits, scaled)
    # Scales seldom fill a word of all the weight SRAM's banks, on which a wide read must begin.
    word_bytes = config.wide_bytes if scaled else config.bus_bytes
    return ceil_div(bits, 8 * word_bytes) * word_bytes


def pack_matrix(matrix: Matrix, config: AcceleratorConfig) -> bytes:
    """`[outputs, inputs]` in the order in which the array takes it: strip, tile, output, input.

    A block's scale stands just before its codes. Where neither the array's rows nor the block
    divides the other, so does a copy of it before each further segment.
    """
    a, (outputs, inputs) = config.array, matrix.codes.shape
    stride = strip_bytes(matrix, config)
    at_once = max(_CODES_AT_ONCE // (a.columns * inputs), 1) * a.columns
    pieces = []
    for first in range(0, outputs, at_once):
        lines = slice(first, first + at_once)
        bits = _bits(_in_tiles(matrix.codes[lines], a.columns, a.rows), matrix.format.bits)
        if matrix.blocks:
            bits = _with_scales(bits, matrix, lines, a)
        strips = np.packbits(bits.reshape(len(bits), -1), axis=-1, bitorder="little")
        pieces.append(np.pad(strips, ((0, 0), (0, stride - strips.shape[1]))).tobytes())
    return b"".join(pieces)


def _in_tiles(values: g.Array, lines: int, length: int) -> g.Array:
    """A matrix as `[strip, tile, line, entry]`, padded with zeros."""
    whole = np.pad(values, ((0, -len(values) % lines), (0, -values.shape[1] % length)))
    return whole.reshape(-1, lines, whole.shape[1] // length, length).swapaxes(1, 2)


def _with_scales(code_bits: g.Array, matrix: Matrix, lines: slice, a: ArrayConfig) -> g.Array:
    """The bits of each strip, from those of its tiles' codes."""
    blocks, scales, (strips, tiles) = matrix.blocks, matrix.block_scales, code_bits.shape[:2]
    assert blocks and a.blocks and scales is not None
    of_segment = np.arange(0, matrix.codes.shape[1], a.segment) // blocks.size
    stored = _in_tiles(scales[lines][:, of_segment] - blocks.scales[0], a.columns, a.segments)
    by_segment = code_bits.reshape(*stored.shape, -1)
    bits = np.concatenate([_bits(stored, blocks.scale_bits), by_segment], axis=-1)
    kept = np.ones(bits.shape[1:], bool)
    kept[np.arange(tiles) % a.blocks.period(a.rows) > 0, ..., : blocks.scale_bits] = False
    return bits.reshape(strips, -1).compress(kept.ravel(), axis=1)


@dataclass(frozen=True)
class RequantParams:
    """An operation's requantizer parameters: a set for each column, or one for all of them.

    Each of the `constants` has `count` values, or one that all the sets share.
    """

    constants: Sequence[Field]
    count: int

    @staticmethod
    def of(op: g.Op, config: AcceleratorConfig, banned: g.Array | None = None) -> "RequantParams":
        """The fields are those of `requant_layout`, with the bias as narrow as it can be."""
        if isinstance(op, g.Norm):
            scale = op.gain, config.norm.norm_bits + 1
        else:
            scale = vars(op)["multiplier"], config.array.requantizer.multiplier_bits
        bias = getattr(op, "bias", _ZERO)
        bias_bits = 1 if bias is _ZERO else width_of(bias)
        flags = _ZERO if banned is None else banned
        constants = ((flags, 1), (vars(op)["shift"], SHIFT_BITS), scale, (bias, bias_bits))
        return RequantParams(constants, max([len(values) for values, _ in constants]))

    @property
    def fields(self) -> list[Field]:
        return [(np.broadcast_to(values, self.count), bits) for values, bits in self.constants]

    @property
    def bits(self) -> int:
        """The width of a set in memory, which is whole bytes."""
        return 8 * ceil_div(sum([bits for _, bits in self.constants]), 8)

    def at(self, columns: g.Array | range) -> "RequantParams":
        """The sets of some columns. A shared one is repeated for each."""
        index = slice(columns.start, columns.stop) if isinstance(columns, range) else columns
        chosen = [(each[index] if len(each) > 1 else each, bits) for each, bits in self.constants]
        return RequantParams(chosen, len(columns))

    def pack(self, group: int, stride: int) -> bytes:
        """A table with rows of `group` sets."""
        spare = -self.count % group
        rows = [(np.pad(each, (0, spare)).reshape(-1, group), bits) for each, bits in self.fields]
        return pack_rows(in_whole_bytes(rows), stride)
