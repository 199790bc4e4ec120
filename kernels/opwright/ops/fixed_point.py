"""The 32-bit fixed-point arithmetic of gemmlowp, which ACL and TFLite share. Values travel in int64 arrays.

Qn is a format with n integer bits: the raw value 2^(31 - n) stands for 1.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.dtypes import Array

LOWEST, HIGHEST = -(2**31), 2**31 - 1
LEAST_SHIFT, MOST_SHIFT = -31, 31


def split_multiplier(real: ArrayLike) -> tuple[Array, Array]:
    """Integers with real = multiplier * 2^(shift - 31), and 2^30 <= multiplier < 2^31 unless it underflows to 0."""
    fraction, shift = np.frexp(np.minimum(np.asarray(real, np.float64), HIGHEST))
    multiplier = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carry = multiplier == 2**31
    multiplier, shift = multiplier >> carry, shift.astype(np.int64) + carry
    return multiplier * (shift >= LEAST_SHIFT), shift * (shift >= LEAST_SHIFT)


def saturating_shift_left(values: Array, shift: ArrayLike) -> Array:
    return np.asarray(np.clip(values << np.asarray(shift), LOWEST, HIGHEST))


def high_multiply(first: ArrayLike, second: ArrayLike) -> Array:
    """first * second / 2^31 with ties up, as Arm's SQRDMULH."""
    return np.asarray(np.minimum((np.asarray(first, np.int64) * np.asarray(second) + 2**30) >> 31, HIGHEST))


def rounding_shift_right(values: Array, shift: ArrayLike) -> Array:
    """values / 2^shift with ties away from zero."""
    shift = np.asarray(shift, np.int64)
    return np.asarray(np.sign(values) * ((np.abs(values) + (1 << shift >> 1)) >> shift))


def scale_rounding_twice(values: Array, multiplier: ArrayLike, shift: ArrayLike) -> Array:
    """values * multiplier * 2^(shift - 31), rounded after the multiplication and again after the shift."""
    product = high_multiply(saturating_shift_left(values, np.maximum(shift, 0)), multiplier)
    return rounding_shift_right(product, -np.minimum(shift, 0))


def scale_by(values: Array, real: ArrayLike) -> Array:
    return scale_rounding_twice(values, *split_multiplier(real))


def bit_length(values: Array) -> Array:
    return np.asarray(np.frexp(values)[1], np.int64)


def _constant(real: float, integer_bits: int = 0) -> int:
    return round(math.ldexp(real, 31 - integer_bits))


def exp_of_negative(values: Array, integer_bits: int) -> Array:
    """exp of values that are at most 0, in Q0: a polynomial for the last quarter, and a factor for each bit above."""
    quarter = 1 << (29 - integer_bits)
    rest = (values & (quarter - 1)) - quarter
    x = (rest << integer_bits) + (1 << 28)
    x2 = high_multiply(x, x)
    x3, x4 = high_multiply(x2, x), high_multiply(x2, x2)
    higher_terms = rounding_shift_right(high_multiply(rounding_shift_right(x4, 2) + x3, _constant(1 / 3)) + x2, 1)
    centre = _constant(math.exp(-1 / 8))
    result = centre + high_multiply(centre, x + higher_terms)
    for exponent in range(-2, min(integer_bits, 5)):
        has_bit = (rest - values) & (quarter << (exponent + 2))
        result = np.where(has_bit, high_multiply(result, _constant(math.exp(-(2.0**exponent)))), result)
    if integer_bits > 5:
        result = np.where(values < -_constant(32, integer_bits), 0, result)
    return np.where(values == 0, HIGHEST, result)


def two_over_one_plus(values: Array) -> Array:
    """2 / (1 + x) in Q2 for x in Q0, by three steps of Newton's method."""
    half_denominator = (values + HIGHEST + 1) >> 1
    estimate = _constant(48 / 17, 2) + high_multiply(half_denominator, _constant(-32 / 17, 2))
    for _ in range(3):
        error = (1 << 29) - high_multiply(half_denominator, estimate)
        estimate = estimate + saturating_shift_left(high_multiply(estimate, error), 2)
    return estimate


def reciprocal(values: Array, integer_bits: int) -> tuple[Array, Array]:
    """1 / x for positive x, as a Q0 number and the count of bits to shift it right by."""
    headroom = 32 - bit_length(values)
    return saturating_shift_left(two_over_one_plus((values << headroom) - 2**31), 1), integer_bits - headroom


def inverse_square_root(values: Array) -> tuple[Array, Array]:
    """1 / sqrt(x) for whole numbers, as a multiplier and shift, by five steps of Newton's method in Q3."""
    pairs = (30 - bit_length(np.maximum(values, 1)) - 1) >> 1
    scaled = np.where(pairs < 0, values >> (2 * np.maximum(-pairs, 0)), values << (2 * np.maximum(pairs, 0)))
    half, estimate = rounding_shift_right(scaled >> 1, 1), np.full(np.shape(values), 1 << 28)
    for _ in range(5):
        cube = saturating_shift_left(high_multiply(high_multiply(estimate, estimate), estimate), 6)
        estimate = saturating_shift_left(high_multiply(3 << 27, estimate) - high_multiply(half, cube), 3)
    right = 11 - pairs
    multiplier = high_multiply(estimate, _constant(math.sqrt(0.5))) << np.maximum(-right, 0)
    return np.where(values <= 1, HIGHEST, multiplier), np.where(values <= 1, 0, -np.maximum(right, 0))
