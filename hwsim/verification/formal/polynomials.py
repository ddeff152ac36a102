"""Polynomials with integer coefficients, in variables that are 0 or 1."""

from collections.abc import Iterable
from functools import reduce
from operator import or_

# The coefficient of each product of variables. None is 0, so equal functions are equal dicts.
Polynomial = dict[frozenset[int], int]

ONE: Polynomial = {frozenset(): 1}


def variable(number: int) -> Polynomial:
    return {frozenset([number]): 1}


def weighted_sum(terms: Iterable[tuple[int, Polynomial]]) -> Polynomial:
    total: Polynomial = {}
    for weight, polynomial in terms:
        for monomial, coefficient in polynomial.items():
            total[monomial] = total.get(monomial, 0) + weight * coefficient
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def product(a: Polynomial, b: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for left, x in a.items():
        for right, y in b.items():
            total[left | right] = total.get(left | right, 0) + x * y
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def parity(polynomial: Polynomial) -> frozenset[frozenset[int]]:
    """Polynomials that agree in this always agree in their lowest bit."""
    return frozenset(monomial for monomial, coefficient in polynomial.items() if coefficient & 1)


def agreeing_bits(a: Polynomial, b: Polynomial) -> int:
    """The largest `k` for which two unequal polynomials are the same modulo `2^k`."""
    differences = reduce(or_, weighted_sum([(1, a), (-1, b)]).values())
    return (differences & -differences).bit_length() - 1
