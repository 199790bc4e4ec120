"""The complementary error function, which NumPy lacks, for whole arrays and to float64's precision."""

import math
from functools import cache

import numpy as np

from opwright.core.dtypes import Array

_UNDERFLOW = 27.5
# At most 1/512 from a knot, the ninth term is below 1e-14 of the value even where it is about to underflow.
_KNOTS_PER_UNIT, _TERMS = 256, 9


@cache
def _taylor_coefficients() -> list[Array]:
    """The n-th derivative of erfc is (-1)^n * 2/sqrt(pi) * exp(-x^2) times Hermite's polynomial n - 1."""
    knots = np.arange(_UNDERFLOW * _KNOTS_PER_UNIT + 1) / _KNOTS_PER_UNIT
    coefficients = [np.array([math.erfc(knot) for knot in knots])]
    previous, hermite = np.zeros_like(knots), 2 / math.sqrt(math.pi) * np.exp(-knots * knots)
    for n in range(1, _TERMS):
        coefficients.append((-1) ** n * hermite / math.factorial(n))
        previous, hermite = hermite, 2 * knots * hermite - 2 * (n - 1) * previous
    return coefficients


def erfc(values: Array) -> Array:
    distance = np.minimum(np.abs(values), _UNDERFLOW)
    knot = np.rint(np.nan_to_num(distance) * _KNOTS_PER_UNIT).astype(np.intp)
    step, tail = distance - knot / _KNOTS_PER_UNIT, np.zeros(np.shape(values))
    for coefficients in reversed(_taylor_coefficients()):
        tail = tail * step + coefficients[knot]
    return np.where(values < 0, 2 - tail, tail)


def erf(values: Array) -> Array:
    """Near 0, where 1 - erfc would cancel, by its own series."""
    series = np.zeros(np.shape(values))
    for n in reversed(range(_TERMS)):
        series = series * -np.square(values) + 1 / (math.factorial(n) * (2 * n + 1))
    return np.where(np.abs(values) < 0.25, 2 / math.sqrt(math.pi) * values * series, 1 - erfc(values))
