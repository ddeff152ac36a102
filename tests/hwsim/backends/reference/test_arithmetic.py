"""The scalar functions against Python's own integers and fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hwsim.backends.reference import arithmetic
from hwsim.design.numerics import ROUNDING_MODES
from hwsim.ir.formats import Format, dot_product_bits

HALF = Fraction(1, 2)
RULES = {
    "half_up": lambda x: math.floor(x + HALF),
    "half_even": round,
    "half_away": lambda x: math.floor(x + HALF) if x >= 0 else math.ceil(x - HALF),
    "floor": math.floor,
    "toward_zero": math.trunc,
}
INTERMEDIATES = st.integers(-(2**62) + 1, 2**62 - 1)


@pytest.mark.parametrize("rounding", ROUNDING_MODES)
def test_every_small_tie_of_both_signs(rounding):
    values = range(-40, 41)
    for shift in range(5):
        expected = [RULES[rounding](Fraction(x, 2**shift)) for x in values]
        assert arithmetic.round_shift(values, shift, rounding).tolist() == expected


@given(INTERMEDIATES, st.integers(0, 130), st.sampled_from(ROUNDING_MODES))
def test_round_shift_at_any_size(x, shift, rounding):
    assert arithmetic.round_shift(x, shift, rounding) == RULES[rounding](Fraction(x, 2**shift))


@given(st.integers(1, 2**32), st.integers(2, 20))
def test_reciprocal_is_just_under_the_truth(x, bits):
    r, e = map(int, arithmetic.reciprocal(np.array(x), bits))
    assert r.bit_length() == bits
    assert r * x < 2**e <= (r + 1) * x


@given(st.integers(0, 2**42))
def test_isqrt(x):
    assert arithmetic.isqrt(np.array([x])) == math.isqrt(x)


@given(st.integers(-(2**60), 2**60), st.integers(4, 48))
def test_wrap_keeps_the_low_bits(x, bits):
    wrapped = int(arithmetic.wrap(np.array(x), bits))
    assert (wrapped - x) % 2**bits == 0
    assert -(2 ** (bits - 1)) <= wrapped < 2 ** (bits - 1)


@pytest.mark.parametrize("power", [24, 31, 53, 60])
def test_a_large_sum_keeps_its_last_bit(power):
    left, right = [2 ** (power // 2), 1], [2 ** (power - power // 2), 1]
    product = arithmetic.exact_product(np.array([left]), np.array([right]).T, 2**power)
    assert product.item() == 2**power + 1


@pytest.mark.parametrize(("length", "bits"), [(511, 24), (512, 25), (513, 25)])
def test_an_accumulator_holds_products_of_the_most_negative_codes(length, bits):
    # 512 products of -128 by -128 make 2^23, which 24 signed bits just miss.
    assert dot_product_bits(Format(8), Format(8), length) == bits
