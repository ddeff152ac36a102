"""Random, corner and real rows for each unit that works row by row."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hwsim.ir import graph as g
from hwsim.ir.formats import LOGIT_BITS, MAX_SHIFT, Format
from hwsim.ir.ops.rotary import ANGLE_FORMAT
from hwsim.ir.validity import INTERMEDIATE_LIMIT
from hwsim.verification.stimulus.real_tensors import Trace, one_of_each_kind
from hwsim.verification.stimulus.row_jobs import Row
from hwsim.verification.stimulus.vectors import random_codes, random_format

Rng = np.random.Generator
# Lengths of 1 and primes.
_COLUMNS = (1, 2, 3, 7, 13, 31, 17, 5)


def _constants(
    rng: Rng, columns: int, peak: int, config: Any, out: Format, ties: bool
) -> tuple[g.Array, g.Array, g.Array]:
    """A bias, multiplier and shift that keep most results inside `out`, or that make many ties."""
    if ties:
        bias, shift = rng.integers(-3, 4, columns), rng.integers(3, size=columns)
        return bias, np.ones(columns, np.int64), shift
    bias_peak = min(peak, 1 << config.bias_bits - 1)
    largest = min((1 << config.multiplier_bits) - 1, INTERMEDIATE_LIMIT // (2 * peak + 1))
    shift = (peak * largest).bit_length() - out.bits + rng.integers(-1, 2, columns)
    multiplier = rng.integers((largest + 1) // 2, largest + 1, columns)
    return rng.integers(-bias_peak, bias_peak, columns), multiplier, np.clip(shift, 0, MAX_SHIFT)


def _cases(
    rng: Rng, code_bits: int, count: int = 1
) -> Iterator[tuple[int, bool, Format, list[Any]]]:
    """A length, whether to aim at ties, an output format, and each operand's codes and format.

    Ties come from small codes, small shifts and a 3-bit result, so they also round into saturation.
    """
    for n, columns in enumerate(_COLUMNS):
        ties = n in (4, 5)
        out = Format(LOGIT_BITS)
        if n != 3:
            out = random_format(rng, 3 if ties else int(rng.integers(4, 25)))
        plain = Format(min(3 if ties else 24, code_bits))
        zeros = [int(random_codes(rng, plain, ())) for _ in range(count)]
        formats = [replace(plain, zero=zero) if n % 3 == 0 else plain for zero in zeros]
        yield columns, ties, out, [(random_codes(rng, each, columns), each) for each in formats]


def elementwise_rows(config: Any, rng: Rng) -> Iterator[Row]:
    for kind, count in ((g.Rescale, 1), (g.Multiply, 2)):
        for columns, ties, out, inputs in _cases(rng, config.code_bits, count):
            peak = int(np.prod([each.peak for _, each in inputs]))
            constants = _constants(rng, columns, peak, config.requantizer, out, ties)
            yield Row(kind(f"{kind.kind} of {columns}", (), out, *constants), inputs)
    for n, (columns, ties, out, inputs) in enumerate(_cases(rng, config.code_bits, 2)):
        left, right = map(int, rng.integers(2 if ties else 36, size=2))
        shift = 1 + n % 2 if ties else max(max(left, right) + inputs[0][1].bits - out.bits, 0)
        op = g.Add(f"add of {columns}", (), out, left, right, shift)
        yield Row(op, inputs, subtract=n % 3 == 1)


def activation_rows(config: Any, rng: Rng) -> Iterator[Row]:
    segments = min(1 << config.index_bits, 64)
    knots = random_codes(rng, Format(min(config.knot_bits, 26)), segments + 1)
    knots[:4], knots[-1] = rng.integers(-3, 4, 4), 0
    for n, (columns, ties, out, inputs) in enumerate(_cases(rng, config.code_bits)):
        x_format = inputs[0][1]
        shift = 1 if ties else max(x_format.bits - segments.bit_length() - n % 2, 0)
        if n == 7:
            shift = 0
        peak = x_format.peak + int(np.abs(knots).max())
        height = None
        if config.height_bits and n % 2:
            height = int(random_codes(rng, Format(3 if ties else config.height_bits), ()))
            peak += abs(height)
        constants = _constants(rng, columns, peak, config.requantizer, out, ties)
        op = g.Activation(f"activation of {columns}", (), out, *constants, knots, shift, height)
        yield Row(op, inputs)


def norm_rows(config: Any, rng: Rng) -> Iterator[Row]:
    bits, widest = config.norm_bits, Format(min(config.code_bits, 24))
    cases = list(_cases(rng, config.code_bits))
    for code in (0, widest.lowest):
        cases += 2 * [(33, False, Format(LOGIT_BITS), [(np.full(33, code), widest)])]
    for n, (columns, ties, out, inputs) in enumerate(cases):
        gain = rng.integers(1 - (1 << bits), 1 << bits, columns)
        bias = rng.integers(-(1 << bits), 1 << bits, columns) << bits
        shift = np.clip(2 * bits + 4 - out.bits + rng.integers(-1, 2, columns), 0, MAX_SHIFT)
        if ties:
            # Without a gain, each bias reaches the rounding as it is.
            gain = np.zeros_like(gain)
            bias, shift = rng.integers(-18, 18, columns), rng.integers(3, size=columns)
        epsilon = 1 << 61 if n == 7 else int(rng.integers(1, 1000))
        constants = gain, bias, shift, n % 2 == 0, epsilon, bits
        yield Row(g.Norm(f"norm {n}, of {columns}", (), out, *constants), inputs)


def softmax_rows(config: Any, rng: Rng) -> Iterator[Row]:
    out, scores = Format(config.probability_bits, False), Format(config.score_bits)
    table_shift = max(config.exponential_bits - out.bits, 0)
    largest = ((1 << min(config.exponential_bits, out.bits)) - 1) << table_shift
    table = np.sort(rng.integers(largest // 2, largest + 1, 1 << config.index_bits))[::-1].copy()
    # Halving these two makes a tie above an even number, and one above an odd number.
    table[0], table[len(table) // 2] = largest - (2 << table_shift), largest

    def row(name: str, codes: g.Array, fraction_bits: int, sum_bits: int = 32, **more: Any) -> Row:
        constants = fraction_bits, table_shift, sum_bits, config.reciprocal_bits
        op = g.Softmax(name, (), out, table, None, False, *constants)
        return Row(op, [(codes, scores)], **more)

    for n, columns in enumerate(_COLUMNS):
        fraction_bits = int(rng.integers(config.index_bits + 1))
        near = scores if n == 3 else Format(min(fraction_bits + 3, scores.bits))
        bias = random_codes(rng, near, columns)
        masked = rng.random(columns) < (0.3 if n % 2 else 0)
        codes, sum_bits = random_codes(rng, near, columns), out.bits if n == 5 else 32
        yield row(f"softmax of {columns}", codes, fraction_bits, sum_bits, bias=bias, masked=masked)
    yield row("ties", -np.arange(8), 1)
    yield row("one dominant score", np.array([scores.lowest, scores.highest, 0]), 0)
    yield row("512 equal scores", np.full(512, scores.lowest), 0)
    yield row("a row that is all masked", np.arange(5), 0, masked=np.ones(5, bool))


def token_range_rows(config: Any, rng: Rng) -> Iterator[Row]:
    for n, (columns, ties, out, [(codes, x_format)]) in enumerate(_cases(rng, config.code_bits)):
        multiplier = int(rng.integers(1 << config.multiplier_bits - 1, 1 << config.multiplier_bits))
        shift = max(x_format.bits + config.multiplier_bits - int(rng.integers(11)), 0)
        code_shift = 1 if ties else max(x_format.bits - out.bits - 6, 0)
        constants = multiplier, shift, code_shift, config.reciprocal_bits, config.step_bits
        op = g.TokenRange(f"token range of {columns}", (), replace(out, zero=0), *constants)
        inputs = [(0 * codes if n == 2 else codes, replace(x_format, zero=0))]
        yield Row(op, inputs, known_peaks=bool(config.takes_peaks and n % 2))
    # A step of 1 has an odd reciprocal, so odd multiples of half its unit make ties.
    bits, x_format = config.reciprocal_bits, Format(min(config.code_bits, 24))
    codes = np.clip(np.arange(-4, 5) << bits - 1, x_format.lowest, x_format.highest)
    yield Row(g.TokenRange("ties", (), Format(24), 1, MAX_SHIFT, 0, bits), [(codes, x_format)])


def block_range_rows(config: Any, rng: Rng) -> Iterator[Row]:
    """Each block is of another size. Some rows end a block, and some just begin one."""
    block = config.block
    for n, columns in enumerate(
        (*_COLUMNS[:4], block - 1, block, block + 1, 2 * block, 3 * block + 2)
    ):
        out = Format(min(2 + n % 7, config.code_bits))
        of = Format(min(out.bits + (1 << config.exponent_bits) - 1, config.code_bits, 24))
        shifts = np.repeat(rng.integers(of.bits + 1 - out.bits, size=columns), block)[:columns]
        op = g.BlockRange(f"block range of {columns}", (), out, block)
        yield Row(op, [(random_codes(rng, of, columns) >> shifts, of)])


def hadamard_rows(config: Any, rng: Rng) -> Iterator[Row]:
    for n, (blocks, ties, out, [(_, of)]) in enumerate(_cases(rng, config.code_bits)):
        block = 1 << min((1, 0, 3, 2, 2, 1, 4, 5)[n], config.max_rounds)
        columns = block * min(blocks, max(64 // block, 2))
        peak = of.peak * int(block**0.5)
        constants = _constants(rng, columns, peak, config.requantizer, out, ties)
        op = g.Hadamard(f"{columns} in blocks of {block}", (), out, *constants, block)
        yield Row(op, [(random_codes(rng, of, columns), of)])


def rotary_rows(config: Any, rng: Rng) -> Iterator[Row]:
    for n, (pairs, ties, out, [(_, of)]) in enumerate(_cases(rng, config.code_bits)):
        heads, angles = 1 + n % 3 * (pairs < 10), Format(2) if ties else ANGLE_FORMAT
        columns, table = 2 * pairs * heads, random_codes(rng, angles, (3, 2 * pairs))
        constants = _constants(rng, columns, of.peak * angles.peak, config.requantizer, out, ties)
        op = g.Rotary(f"rotary of {columns}", (), out, *constants, table)
        yield Row(op, [(random_codes(rng, of, columns), of)], position=n % 3)


ROW_UNITS: dict[str, tuple[Callable[[Any, Rng], Iterator[Row]], Any]] = {
    "elementwise": (elementwise_rows, g.Rescale | g.Multiply | g.Add),
    "activation": (activation_rows, g.Activation),
    "norm": (norm_rows, g.Norm),
    "softmax": (softmax_rows, g.Softmax),
    "token_range": (token_range_rows, g.TokenRange),
    "block_range": (block_range_rows, g.BlockRange),
    "hadamard": (hadamard_rows, g.Hadamard),
    "rotary": (rotary_rows, g.Rotary),
}


def real_rows(top: str, trace: Trace, rng: Rng) -> Iterator[Row]:
    """A row of each kind of operation that the unit serves, from a real sentence."""
    for op in one_of_each_kind(trace.graph, ROW_UNITS[top][1], rng):
        codes, bias = [trace.codes[name] for name in op.inputs if name != g.POSITIONS], None
        if isinstance(op, g.Softmax):
            # The last query of the first head. It sees every key.
            codes = [codes[0][0]]
            if op.position_bias is not None:
                reach, keys = op.position_bias.shape[1] // 2, codes[0].shape[1]
                bias = op.position_bias[0, np.maximum(np.arange(1 - keys, 1), -reach) + reach]
        inputs = zip((each[-1] for each in codes), trace.graph.input_formats(op), strict=False)
        yield Row(op, list(inputs), bias, position=len(codes[0]) - 1)
