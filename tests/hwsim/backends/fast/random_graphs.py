"""Small graphs with random formats, shapes and constants, well beyond what the quantizer makes."""

from dataclasses import replace

import numpy as np

from hwsim.backends.fast.binding import INSTRUCTION_SETS
from hwsim.backends.fast.forcing import Forcer
from hwsim.backends.fast.program import Program
from hwsim.backends.reference import executor
from hwsim.design.blocks import Blocks
from hwsim.design.limits import MAX_TOKENS
from hwsim.design.numerics import ROUNDING_MODES
from hwsim.ir import graph as g
from hwsim.ir.formats import Format, dot_product_bits
from hwsim.ir.validity import check_graph
from hwsim.quantization.lookup_tables import exponentials

ONE, ZERO = np.array([1]), np.array([0])
# One, primes, and each side of a vector, a tile and a block.
SIZES = (1, 2, 3, 5, 6, 7, 13, 15, 16, 17, 31, 33, 64, 97)


class Builder:
    """Adds operations to a graph. Row `i` of each input belongs to token `i`."""

    def __init__(self, *seed, rows=None, source_rows=None, rounding=None):
        self.random = np.random.default_rng(seed)
        self.rounding = rounding or self.pick(ROUNDING_MODES)
        self.rows = {"encode": source_rows or self.pick(SIZES), "decode": rows or self.pick(SIZES)}
        self.ops = {"encode": [], "decode": []}
        self.stack = "encode"
        self.input(Format(2), 1)
        self.stack = "decode"
        self.input(Format(2), 1)

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def format(self, bits):
        plain = Format(bits, signed=self.pick([True, True, False]))
        ends = [plain.lowest, plain.highest]
        return replace(plain, zero=self.pick([0, 0, 0, self.between(*ends), self.pick(ends)]))

    def codes(self, code_format, shape):
        """Each row is uniform, small, a mix of the two extremes, or all one extreme."""
        ends = code_format.lowest, code_format.highest
        uniform = self.random.integers(*ends, shape, endpoint=True)
        small = code_format.zero + (uniform - code_format.zero) // 8
        styles = [uniform, uniform, small, self.random.choice(ends, shape), *ends]
        return np.choose(self.random.integers(len(styles), size=(shape[0], 1)), styles)

    def blocks(self, bits, shape):
        """The block scales of a matrix, as the named constants of its operation."""
        scaling = self.pick(["multiplier", "exponent"]) if bits <= 9 else "multiplier"
        blocks = Blocks(self.pick([1, 4, 7, 32, 32, 1024]), scaling)
        scales = self.pick([blocks.scales, blocks.scales, blocks.scales[-1:]])
        scales = self.random.choice(scales, (shape[0], blocks.per_row(shape[1])))
        return {"block_scales": scales, "block": blocks.size, "block_scaling": scaling}

    def input(self, code_format, channels, codes=None):
        if codes is None:
            codes = self.codes(code_format, (self.rows[self.stack], channels))
        return self.add(g.Gather, [g.TOKENS], code_format, codes, code_format, ONE, ZERO)

    def add(self, kind, inputs, out, *constants, **named):
        names = tuple(getattr(source, "name", source) for source in inputs)
        ops = self.ops[self.stack]
        if issubclass(kind, g.HeadProduct):
            named["cross"] = inputs[1] not in ops
        ops.append(kind(f"{self.stack}{len(ops)}", names, out, *constants, **named))
        return ops[-1]

    def scaled(self, kind, inputs, out, columns, **constants):
        """Add an operation whose random requantizer leaves most results short of saturation."""
        blank = {"multiplier": ONE, "shift": ZERO}
        if issubclass(kind, g.Requantizing):
            blank["bias"] = ZERO
        op = self.add(kind, inputs, Format(62), **blank, **constants)
        peak, columns = op.value_peak(self.graph().operands(op)), self.pick([1, columns, columns])
        bits = min(self.pick([1, 1, 3, 16, 16, 24]), 60 - peak.bit_length())
        op = replace(op, multiplier=self.random.integers(1 << bits - 1, 1 << bits, columns))
        if "bias" in blank:
            bound = peak >> self.between(4, 12) | 3
            op = replace(op, bias=self.random.integers(-bound, bound, columns))
        return self.fit_shift(op, out, columns)

    def fit_shift(self, op, out, columns):
        self.ops[self.stack][-1] = op
        typical = int(np.quantile(np.abs(self.trace()[op.name].codes), 0.8))
        shift = max(typical.bit_length() - out.bits + 1, 0) + self.random.integers(0, 3, columns)
        if columns > 4:
            shift[:2] = self.pick([shift[:2], shift[:2], [0, 63]])
        self.ops[self.stack][-1] = replace(op, out=out, shift=shift)
        return self.ops[self.stack][-1]

    def accumulator_bits(self, left, right, length):
        enough = dot_product_bits(left, right, length)
        return self.pick([enough, enough, enough, self.between(min(4, enough), enough)])

    def graph(self):
        encode, decode = map(tuple, self.ops.values())
        entry_points = {
            g.ENCODE: g.EntryPoint(encode, encode[-1].name, one_sequence=True),
            g.DECODE_STEP: g.EntryPoint(decode, decode[-1].name, one_sequence=False),
        }
        return g.Graph(entry_points, self.rounding, 0)

    def trace(self):
        return executor.trace(self.graph(), range(self.rows["encode"]), range(self.rows["decode"]))

    def check(self):
        """Every instruction set must give the reference's result for the last operation."""
        self.ops["decode"][-1] = replace(self.ops["decode"][-1], name=g.LOGITS)
        check_graph(self.graph())
        expected, program = self.trace()[g.LOGITS].centred, Program(self.graph())
        tokens = range(self.rows["encode"]), range(self.rows["decode"])
        for name, kernels in INSTRUCTION_SETS.items():
            logits = Forcer(program, kernels).logits(*tokens, threads=2)
            np.testing.assert_array_equal(logits, expected, name)
        return expected


def any_output(build):
    return build.pick([build.format(build.between(2, 24)), Format(32)])


def attention(build, q, k, v, heads, probability_bits, causal):
    width = q.table.shape[1] // heads
    grouping = {"heads": heads, "group": q.table.shape[1] // build.graph().channels[k.name]}
    bits = build.accumulator_bits(q.out, k.out, width)
    score_format = Format(build.between(6, 24))
    scores = build.scaled(g.Scores, [q, k], score_format, heads, accumulator_bits=bits, **grouping)
    # Scores that span a few octaves give the most varied probabilities.
    index_bits = build.between(1, 12)
    fraction_bits = build.pick([index_bits, index_bits, build.between(0, index_bits)])
    coarser = max(score_format.bits - fraction_bits - build.pick([2, 3, 4, 12]), 0)
    build.ops[build.stack][-1] = replace(scores, shift=np.minimum(scores.shift + coarser, 63))
    table, table_shift = exponentials(index_bits, build.between(2, 24), probability_bits)
    bias = build.random.integers(-2, 3, (heads, 2 * build.between(0, 9) + 1)) << fraction_bits
    p = build.add(
        g.Softmax,
        [scores],
        Format(probability_bits, signed=False),
        table=table.long().numpy(),
        position_bias=bias if causal and build.pick([True, False]) else None,
        causal=causal,
        fraction_bits=fraction_bits,
        table_shift=table_shift,
        sum_bits=build.pick([probability_bits + 10, build.between(2, 32)]),
        reciprocal_bits=build.between(2, 16),
    )
    bits = build.accumulator_bits(p.out, v.out, MAX_TOKENS)
    build.scaled(
        g.Context, [p, v], any_output(build), heads * width, accumulator_bits=bits, **grouping
    )
