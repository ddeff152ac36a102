"""What the proofs take on trust, against plain integers and the golden model."""

from itertools import product
from operator import add, mul, sub

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hwsim_golden as golden
from hwsim.design.numerics import ROUNDING_MODES
from hwsim.verification.formal import polynomials
from hwsim.verification.formal.arithmetic_proofs import specified
from hwsim.verification.formal.outcome import Deadline
from hwsim.verification.formal.row_unit_proofs import hadamard_sums
from hwsim.verification.formal.solver import can_be_set, evaluate, find
from hwsim.verification.formal.terms import FALSE, Terms, as_word, constant, resized, value_of

OPERATORS = {"+": add, "-": sub, "*": mul}
VARIABLES = 4
POLYNOMIALS = st.dictionaries(
    st.frozensets(st.integers(0, VARIABLES - 1)), st.integers(-64, 64).filter(bool), max_size=6
)
POINTS = [{n for n, bit in enumerate(bits) if bit} for bits in product((0, 1), repeat=VARIABLES)]
# Each step makes a word from two earlier ones and a small number.
KINDS = (
    *OPERATORS,
    *OPERATORS,
    "wrap",
    "mask",
    "up",
    "down",
    "invert",
    "xor",
    "choose",
    "constant",
)
STEPS = st.tuples(st.sampled_from(KINDS), st.integers(0, 20), st.integers(0, 20), st.integers(1, 6))


def at(polynomial, ones):
    return sum(coefficient for monomial, coefficient in polynomial.items() if monomial <= ones)


@given(POLYNOMIALS, POLYNOMIALS, st.integers(-9, 9))
def test_polynomials_add_and_multiply_as_their_values_do(a, b, weight):
    total, times = polynomials.weighted_sum([(1, a), (weight, b)]), polynomials.product(a, b)
    for ones in POINTS:
        assert at(total, ones) == at(a, ones) + weight * at(b, ones)
        assert at(times, ones) == at(a, ones) * at(b, ones)
    assert all(total.values()) and all(times.values())


@given(POLYNOMIALS, POLYNOMIALS.filter(bool), st.integers(0, 5))
def test_polynomials_agree_in_exactly_the_low_bits_that_their_values_do(a, difference, shift):
    b = polynomials.weighted_sum([(1, a), (1 << shift, difference)])
    bits = polynomials.agreeing_bits(a, b)
    gaps = [at(a, ones) - at(b, ones) for ones in POINTS]
    assert not any(gap % (1 << bits) for gap in gaps)
    assert any(gap % (2 << bits) for gap in gaps)
    assert (polynomials.parity(a) == polynomials.parity(b)) == (bits > 0)


def on_words(terms, kind, a, b, n):
    pairs = list(zip(*(resized(word, max(len(a), len(b))) for word in (a, b)), strict=True))
    return {
        **{symbol: lambda: terms.compute(a, kind, b) for symbol in OPERATORS},
        "wrap": lambda: resized(a, n),
        "mask": lambda: as_word(resized(a, n), signed=False),
        "up": lambda: (FALSE,) * n + a,
        "down": lambda: a[n:] or a[-1:],
        "invert": lambda: tuple(bit ^ 1 for bit in a),
        "xor": lambda: tuple(terms.xor(*pair) for pair in pairs),
        "choose": lambda: tuple(terms.choose(terms.differ(a, constant(n)), *p) for p in pairs),
        "constant": lambda: constant(n * n - 9),
    }[kind]()


def on_integers(kind, a, b, n):
    if kind in OPERATORS:
        return OPERATORS[kind](a, b)
    half = 1 << n - 1
    return {
        **{"wrap": (a + half) % (1 << n) - half, "mask": a % (1 << n), "up": a << n},
        **{"down": a >> n, "invert": ~a, "xor": a ^ b, "choose": a if a != n else b},
        "constant": n * n - 9,
    }[kind]


@settings(max_examples=300)
@given(st.lists(STEPS, min_size=4, max_size=12), st.booleans())
def test_words_keep_their_values_whatever_bits_they_share(steps, algebra):
    terms = Terms(algebra)
    words = [terms.unknown(3, signed=True), terms.unknown(2)]
    for kind, i, j, n in steps:
        words.append(on_words(terms, kind, words[~i % len(words)], words[j % len(words)], n))
    for x, y in product(range(-4, 4), range(4)):
        values = [x, y]
        for kind, i, j, n in steps:
            values.append(on_integers(kind, values[~i % len(values)], values[j % len(values)], n))
        bits = [*zip(words[0], resized(constant(x), 3), strict=True)]
        bits += zip(words[1], resized(constant(y), 3), strict=True)
        assert evaluate(terms, words, {bit >> 1 for bit, level in bits if level}) == values


def test_equal_wide_expressions_become_one_word_and_unequal_ones_do_not():
    terms = Terms()
    a, b, c = (terms.unknown(32, signed=True) for _ in range(3))
    do = terms.compute
    factored = do(do(a, "+", b), "*", c)
    assert factored == do(do(c, "*", b), "+", do(a, "*", c))
    # A sum that wraps on its way ends with the same low bits.
    wrapped = do(resized(do(a, "+", b), 20), "*", c)
    assert wrapped[:20] == factored[:20] and wrapped[20] != factored[20]


@pytest.mark.parametrize(("target", "factors"), [(-35, [-7, 5]), (-37, None)])
def test_the_solver_finds_factors_only_where_there_are_some(target, factors):
    terms, deadline = Terms(), Deadline(600)
    a, b = terms.unknown(4, signed=True), terms.unknown(3)
    hit = terms.differ(terms.compute(a, "*", b), constant(target)) ^ 1
    goal = terms.both(hit, terms.compute(a, "+", b)[-1])
    assert can_be_set(terms, goal, deadline)
    assert find(terms, goal, [a, b], deadline) == factors


def specification(function, **inputs):
    words = {name: constant(int(value)) for name, value in inputs.items()}
    value, legal = specified(function, words, Terms(), Deadline(600))
    return value_of(value), bool(legal)


@st.composite
def formats(draw):
    signed = draw(st.booleans())
    plain = golden.Format(draw(st.integers(2, 31 + signed)), signed, 0)
    zero = draw(st.integers(max(plain.lowest, -(1 << 24)), min(plain.highest, (1 << 24) - 1)))
    return golden.Format(plain.bits, signed, zero)


def out_ports(out, mode):
    return {"out_bits": out.bits, "out_signed": out.signed, "out_zero": out.zero, "mode": mode}


BYTE = golden.Format(8, True, 0)
UNSCALED = {"row_multiplier": 1, "row_shift": 0, "bias": 0, "multiplier": 1, "shift": 0}
CODES, SHIFTS = st.integers(-(1 << 20), 1 << 20), st.integers(0, 3) | st.integers(0, 38)


@settings(max_examples=15)
@given(CODES, CODES, st.integers(0, 999), SHIFTS, SHIFTS, formats(), st.integers(0, 4))
def test_the_specification_requantizes_and_adds_as_the_golden_model_does(a, b, m, s, e, out, mode):
    common = {"shift": s, "out": out, "rounding": ROUNDING_MODES[mode]}
    ports = {"shift": s, **out_ports(out, mode)}
    code = golden.requantize([[a]], bias=b, multiplier=m, row_scale=([3], [e]), **common).item()
    inputs = {"value": a, "bias": b, "multiplier": m, "row_multiplier": 3, "row_shift": e}
    assert specification("requantize", **inputs, **ports) == (code, True)

    shifts = {"left_shift": e, "right_shift": m % 9}
    operands = [[a]], golden.Format(24, True, m), [[b]], golden.Format(24, True, -7)
    code = golden.add(*operands, **shifts, **common).item()
    assert specification("add", a=a, a_zero=m, b=b, b_zero=-7, **shifts, **ports) == (code, True)


@pytest.mark.parametrize("mode", range(len(ROUNDING_MODES)))
def test_the_specification_breaks_ties_as_the_golden_model_does(mode):
    quarters = [-6, -3, -2, -1, 1, 2, 3, 6]
    ports = {**UNSCALED, "shift": 2, **out_ports(BYTE, mode)}
    rounded = [specification("requantize", value=x, **ports)[0] for x in quarters]
    assert rounded == golden.round_shift(quarters, 2, ROUNDING_MODES[mode]).tolist()


@pytest.mark.parametrize(
    ("value", "legal"), [(2**62 - 1, True), (2**62, False), (-(2**62), True), (-(2**62) - 1, False)]
)
def test_only_an_intermediate_of_over_63_bits_is_left_out_of_a_proof(value, legal):
    assert specification("requantize", value=value, **UNSCALED, **out_ports(BYTE, 0))[1] == legal


WIDE = golden.Format(24, True, 0)
AS_IT_IS = {"multiplier": 1, "shift": 0, "out": golden.Format(32, True, 0), "rounding": "half_up"}


def test_the_specification_turns_a_row_as_the_golden_model_does():
    x, of = [901, -77, 5, 0, -3000, 41, 12, 263], golden.Format(24, True, -9)
    pair = {"even": x[0], "odd": x[1], "zero": of.zero, "cos": -1234, "sin": 567}
    turned = golden.rotary([x[:2]], of, [0], table=[[-1234, 567]], **AS_IT_IS)
    assert [[specification("rotary", **pair, is_odd=n)[0] for n in (0, 1)]] == turned.tolist()

    def on_constants(function, **inputs):
        return specified(function, inputs, Terms(), Deadline(600))

    sums = map(value_of, hadamard_sums([constant(code) for code in x], on_constants))
    assert [list(sums)] == golden.rotate([x], WIDE, block=8, **AS_IT_IS).tolist()


@pytest.mark.parametrize("x", [[0, 0], [7, -8], [-9, 3], [15, 1], [-128, 100], [127, -1]])
def test_the_specification_ranges_a_row_as_the_golden_model_does(x):
    peak = 0
    for code in x:
        peak, _ = specification("peak_step", peak=peak, x=code)
    out = {"out": golden.Format(4, True, 0), "rounding": "half_up"}
    codes, exponents = golden.block_range([x], BYTE, block=2, **out)
    exponent, _ = specification("block_exponent", peak=peak, highest=BYTE.highest, out_bits=4)
    own = [specification("block_code", x=n, exponent=exponent, out_bits=4, mode=0)[0] for n in x]
    assert ([own], [[exponent]]) == (codes.tolist(), exponents.tolist())

    factor = {"multiplier": 9, "shift": 1, "step_bits": 9}
    _, (step, _) = golden.token_range([x], BYTE, **factor, code_shift=0, reciprocal_bits=8, **out)
    assert specification("token_step", peak=peak, **factor) == (step.item(), True)


def test_the_specification_of_an_odd_function_is_the_golden_models():
    x, table = range(-4, 5), [40, 17, 6, 0]
    odd = golden.activation([list(x)], BYTE, table=table, segment_shift=0, height=50, **AS_IT_IS)
    settings = {"zero": 0, "segments": 3, "height": 50}
    own = [specification("odd_function", x=n, knot=table[abs(n) % 3], **settings)[0] for n in x]
    assert [own] == odd.tolist()
