"""Two tiles of unknown operands, as the specification and the array's streams each take them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from hwsim.verification.formal.terms import Bit, Terms, Word, constant, resized
from hwsim_rtl import ArrayConfig

Transfers = list[dict[str, Any]]
# Evaluates a module of specification.v.
Specified = Callable[..., tuple[Word, Bit]]
Sum = tuple[Word, dict[str, Any]]


class Operands:
    """Plain codes with zero points."""

    passes = 1

    def __init__(self, config: ArrayConfig, terms: Terms, signs: Sequence[bool], rows: int) -> None:
        self._config, self._terms, self.signs, c = config, terms, signs, config
        self.x = self._unknowns(rows, 2 * c.rows, self.passes * c.activation_bits, signs[0])
        self._weights = self._unknowns(c.columns, 2 * c.rows, c.weight_bits, signs[1])
        self._transposed = signs[0] != signs[1]
        self.zeros = {"x_zero": constant(0), "weight_zero": constant(0)}
        if c.zero_points:
            self.zeros["x_zero"] = terms.unknown(c.activation_bits, signs[0])
            self.zeros["weight_zero"] = terms.unknown(c.weight_bits, signs[1])

    def _unknowns(self, rows: int, count: int, bits: int, signed: bool = False) -> list[list[Word]]:
        return [[self._terms.unknown(bits, signed) for _ in range(count)] for _ in range(rows)]

    def add(self, specified: Specified, total: Word, row: int, column: int, span: range) -> Sum:
        """`total` plus the products of these inputs, and the unknowns that this depends on."""
        x, weights = [self.x[row][k] for k in span], [self._weights[column][k] for k in span]
        for code, weight in zip(x, weights, strict=True):
            total, _ = specified("mac_step", sum=total, x=code, weight=weight, **self.zeros)
        return total, {"x": x, "weight": weights, **self.zeros}

    def job(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"transposed": self._transposed}
        fields |= {"activation_signed": self.signs[0], "weight_signed": self.signs[1]}
        if self._config.zero_points:
            fields["activation_zero"] = self.zeros["x_zero"]
            fields["weight_zero"] = self.zeros["weight_zero"]
        return fields

    def weight_transfers(self) -> Transfers:
        c, tiles = self._config, _tiles(self._weights)
        if self._transposed:
            tiles = [list(map(list, zip(*tile, strict=True))) for tile in tiles]
        return [{"codes": word} for word in _packed(tiles, c.weight_lanes, c.weight_bits)]

    def activation_transfers(self) -> Transfers:
        c, bits = self._config, self._config.activation_bits
        parts = [
            [resized(code, self.passes * bits)[n * bits :][:bits] for code in row]
            for row in self.x
            for n in range(self.passes)
        ]
        return [{"codes": word} for word in _packed(_tiles(parts), c.rows, bits)]


class Split(Operands):
    """Activations of twice the width, with no zero point."""

    passes = 2

    def __init__(self, config: ArrayConfig, terms: Terms, signs: Sequence[bool], rows: int) -> None:
        super().__init__(config, terms, signs, rows)
        self.zeros["x_zero"] = constant(0)

    def job(self) -> dict[str, Any]:
        return super().job() | {"split": 1}


class Scaled(Operands):
    """Weights with block scales and no zero point, and activations with any exponents.

    The second tile brings scales of its own if the activations are unsigned, and otherwise keeps
    those of the first.
    """

    def __init__(self, config: ArrayConfig, terms: Terms, signs: Sequence[bool], rows: int) -> None:
        super().__init__(config, terms, signs, rows)
        assert config.blocks
        c, self._blocks, self._keeps, self._transposed = config, config.blocks, signs[0], False
        self.zeros["weight_zero"] = constant(0)
        self._exponents = self._unknowns(rows, 2 * c.segments, c.exponent_bits)
        self._scales = self._unknowns(c.columns, 2 * c.segments, self._blocks.scale_bits)

    def add(self, specified: Specified, total: Word, row: int, column: int, span: range) -> Sum:
        c, shown = self._config, defaultdict[str, list[Word]](list)
        for first in span[:: c.segment]:
            inputs, segment = range(first, first + c.segment), first // c.segment
            part, codes = super().add(specified, constant(0), row, column, inputs)
            scale = self._scales[column][segment % c.segments if self._keeps else segment]
            scales = {"multiplier": constant(1), "exponent": scale}
            if self._blocks.scaling == "multiplier":
                multiplier = self._terms.compute(scale, "+", constant(1))
                scales = {"multiplier": multiplier, "exponent": constant(0)}
            scales["x_exponent"] = self._exponents[row][segment]
            total, _ = specified("scaled_step", sum=total, part=part, **scales)
            for key in ("x", "weight"):
                shown[key] += codes[key]
            for key, word in scales.items():
                shown[key].append(word)
        return total, {**shown, **self.zeros}

    def weight_transfers(self) -> Transfers:
        c, transfers = self._config, super().weight_transfers()
        words = _packed(_tiles(self._scales), c.weight_lanes // c.segment, self._blocks.scale_bits)
        return [
            {**transfer, "block_scales": word, "has_scales": n < c.tile_beats or not self._keeps}
            for n, (transfer, word) in enumerate(zip(transfers, words, strict=True))
        ]

    def activation_transfers(self) -> Transfers:
        c, transfers = self._config, super().activation_transfers()
        if not c.exponent_bits:
            return transfers
        words = _packed(_tiles(self._exponents), c.segments, c.exponent_bits)
        return [{**each, "exponents": word} for each, word in zip(transfers, words, strict=True)]


def _tiles(lines: list[list[Word]]) -> list[list[list[Word]]]:
    """The first half of each line, and then the second."""
    half = len(lines[0]) // 2
    return [[line[:half] for line in lines], [line[half:] for line in lines]]


def _packed(tiles: list[list[list[Word]]], lanes: int, bits: int) -> list[Word]:
    """Words of `lanes` codes each, with the first in the lowest bits."""
    flat = [bit for tile in tiles for line in tile for code in line for bit in resized(code, bits)]
    size = lanes * bits
    return [tuple(flat[at : at + size]) for at in range(0, len(flat), size)]
