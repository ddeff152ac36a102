"""Bits and integers that are functions of unknown bits, each built only once.

A SAT solver cannot tell that two wide multipliers agree, or two sums in different orders. So each
sum and product is also kept as an exact polynomial, and words whose polynomials are the same modulo
`2^k` share their lowest `k` bits. The solver is left with the rest.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import zip_longest

from hwsim.ir.formats import signed_bits
from hwsim.verification.formal import polynomials
from hwsim.verification.formal.polynomials import Polynomial, weighted_sum

# A bit is twice the number of its node, plus one if it is inverted. Node 0 is the constant.
Bit = int
FALSE, TRUE = 0, 1
# An integer in two's complement, lowest bit first. The last bit is the sign.
Word = tuple[Bit, ...]

# A product with more terms than this is left to the solver.
_MOST_MONOMIALS = 1 << 19


def constant(value: int) -> Word:
    return tuple(value >> n & 1 for n in range(signed_bits(value, value)))


def value_of(word: Word) -> int | None:
    """The word's value, if it is a constant."""
    if max(word) > TRUE:
        return None
    return sum(bit << n for n, bit in enumerate(word)) - (word[-1] << len(word))


def resized(word: Word, bits: int) -> Word:
    return word[:bits] + word[-1:] * (bits - len(word))


def as_word(bits: Sequence[Bit], signed: bool) -> Word:
    """The shortest word for these bits."""
    word = list(bits) if signed else [*bits, FALSE]
    while len(word) > 1 and word[-1] == word[-2]:
        word.pop()
    return tuple(word)


@dataclass(frozen=True)
class And:
    left: Bit
    right: Bit


@dataclass(frozen=True, eq=False)
class Operation:
    """`left + right`, `left - right` or `left * right`, in `bits` bits, which always hold it."""

    symbol: str
    left: Word
    right: Word
    bits: int
    linear: bool


@dataclass(frozen=True)
class BitOf:
    operation: Operation
    index: int


@dataclass(frozen=True)
class _Integer:
    word: Word
    polynomial: Polynomial
    lowest: int
    highest: int


class Terms:
    """`nodes` holds None for an unknown. Without `algebra`, only the same operation is shared."""

    def __init__(self, algebra: bool = True) -> None:
        self.nodes: list[And | BitOf | None] = [None]
        self._algebra = algebra
        self._ands: dict[tuple[Bit, Bit], Bit] = {}
        self._results: dict[tuple[str, Word, Word], Word] = {}
        self._integers: dict[Word, _Integer] = {}
        self._by_parity: defaultdict[object, list[_Integer]] = defaultdict(list)
        self._definitions: dict[int, Polynomial] = {0: {}}

    def unknown(self, bits: int, signed: bool = False) -> Word:
        return as_word([self._new(None) for _ in range(bits)], signed)

    def both(self, a: Bit, b: Bit) -> Bit:
        a, b = min(a, b), max(a, b)
        if a in (FALSE, b ^ 1):
            return FALSE
        if a in (TRUE, b):
            return b
        if (a, b) not in self._ands:
            self._ands[a, b] = self._new(And(a, b))
        return self._ands[a, b]

    def either(self, a: Bit, b: Bit) -> Bit:
        return self.both(a ^ 1, b ^ 1) ^ 1

    def any(self, bits: Iterable[Bit]) -> Bit:
        return reduce(self.either, bits, FALSE)

    def choose(self, select: Bit, if_set: Bit, if_clear: Bit) -> Bit:
        if if_set == if_clear:
            return if_set
        return self.either(self.both(select, if_set), self.both(select ^ 1, if_clear))

    def xor(self, a: Bit, b: Bit) -> Bit:
        return self.choose(min(a, b), max(a, b) ^ 1, max(a, b))

    def differ(self, a: Word, b: Word) -> Bit:
        a, b = sorted((a, b), key=len)
        return self.any(self.xor(*pair) for pair in zip_longest(a, b, fillvalue=a[-1]))

    def compute(self, left: Word, symbol: str, right: Word) -> Word:
        """The exact sum, difference or product."""
        key = symbol, as_word(left, True), as_word(right, True)
        if key not in self._results:
            self._results[key] = self._compute(symbol, self._integer(key[1]), self._integer(key[2]))
        return self._results[key]

    def power_of_two(self, exponent: Word) -> Word:
        """`2^exponent`, for a short exponent that is never negative. A shift multiplies by it."""
        highest = self._integer(as_word(exponent, True)).highest
        word = as_word([self.differ(exponent, constant(n)) ^ 1 for n in range(highest + 1)], False)
        if word not in self._integers and value_of(word) is None:
            self._remember(_Integer(word, self._polynomial(word), 1, 1 << highest))
        return word

    def _new(self, node: And | BitOf | None) -> Bit:
        self.nodes.append(node)
        return 2 * (len(self.nodes) - 1)

    def _compute(self, symbol: str, a: _Integer, b: _Integer) -> Word:
        lowest, highest, polynomial = _combined(symbol, a, b)
        if lowest == highest:
            return constant(lowest)
        bits = signed_bits(lowest, highest)
        linear = polynomial is not None and all(len(monomial) < 2 for monomial in polynomial)
        operation = Operation(symbol, a.word, b.word, bits, linear)
        if polynomial is None or not self._algebra:
            return tuple(self._new(BitOf(operation, n)) for n in range(bits))

        shared: Word = ()
        for other in self._by_parity[polynomials.parity(polynomial)]:
            if other.polynomial == polynomial:
                return other.word
            agreeing = min(polynomials.agreeing_bits(polynomial, other.polynomial), bits)
            shared = max(shared, resized(other.word, agreeing), key=len)
        signed = lowest < 0
        own = [self._new(BitOf(operation, n)) for n in range(len(shared), bits - (not signed))]
        word = as_word([*shared, *own], signed)
        if own:
            # One bit is written in terms of the others. Any use of the word, whole or in slices,
            # then adds up to its polynomial again.
            node = own[0] >> 1
            as_it_stands = self._polynomial(word)
            weight = as_it_stands.pop(frozenset([node]))
            rest = weighted_sum([(1, polynomial), (-1, as_it_stands)])
            if not any(coefficient % weight for coefficient in rest.values()):
                self._definitions[node] = {key: c // weight for key, c in rest.items()}
        return self._remember(_Integer(word, polynomial, lowest, highest)).word

    def _integer(self, word: Word) -> _Integer:
        if word in self._integers:
            return self._integers[word]
        weights = _weights(word)
        lowest = weights.get(TRUE, 0) + sum(w for bit, w in weights.items() if w < 0 < bit >> 1)
        highest = weights.get(TRUE, 0) + sum(w for bit, w in weights.items() if w > 0 < bit >> 1)
        return self._remember(_Integer(word, self._polynomial(word), lowest, highest))

    def _remember(self, integer: _Integer) -> _Integer:
        self._integers.setdefault(integer.word, integer)
        self._by_parity[polynomials.parity(integer.polynomial)].append(integer)
        return integer

    def _polynomial(self, word: Word) -> Polynomial:
        terms = []
        for bit, weight in _weights(word).items():
            plain = self._definitions.get(bit >> 1, polynomials.variable(bit >> 1))
            terms += [(weight, polynomials.ONE), (-weight, plain)] if bit & 1 else [(weight, plain)]
        return weighted_sum(terms)


def _weights(word: Word) -> dict[Bit, int]:
    weights: dict[Bit, int] = defaultdict(int)
    for n, bit in enumerate(word):
        weights[bit] += -(1 << n) if n == len(word) - 1 else 1 << n
    return weights


def _combined(symbol: str, a: _Integer, b: _Integer) -> tuple[int, int, Polynomial | None]:
    """The least and greatest value of the result, and its polynomial."""
    polynomial = None
    if symbol == "*":
        corners = [x * y for x in (a.lowest, a.highest) for y in (b.lowest, b.highest)]
        if len(a.polynomial) * len(b.polynomial) <= _MOST_MONOMIALS:
            polynomial = polynomials.product(a.polynomial, b.polynomial)
    else:
        sign = {"+": 1, "-": -1}[symbol]
        corners = [x + sign * y for x in (a.lowest, a.highest) for y in (b.lowest, b.highest)]
        polynomial = weighted_sum([(1, a.polynomial), (sign, b.polynomial)])
    if polynomial is not None and not any(polynomial):
        corners = [polynomial.get(frozenset(), 0)]
    return min(corners), max(corners), polynomial
