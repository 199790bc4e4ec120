"""Transcendental functions in fixed point, with the very steps that give gemmlowp's and TFLite's last bits."""

import math

import numpy as np

from opwright.core.dtypes import Array
from opwright.numerics.fixed_point import (
    HIGHEST,
    bit_length,
    high_multiply,
    rounding_shift_right,
    saturating_shift_left,
)


def _constant(real: float, integer_bits: int = 0, bits: int = 31) -> int:
    return round(math.ldexp(real, bits - integer_bits))


def exp_of_negative(values: Array, integer_bits: int, bits: int = 31) -> Array:
    """exp of values that are at most 0, in Q0: a polynomial for the last quarter, and a factor for each bit above."""
    quarter, one = 1 << (bits - 2 - integer_bits), (1 << bits) - 1
    rest = (values & (quarter - 1)) - quarter
    x = (rest << integer_bits) + (1 << (bits - 3))
    x2 = high_multiply(x, x, bits)
    x3, x4 = high_multiply(x2, x, bits), high_multiply(x2, x2, bits)
    thirds = high_multiply(rounding_shift_right(x4, 2) + x3, _constant(1 / 3, 0, bits), bits)
    centre = _constant(math.exp(-1 / 8), 0, bits)
    result = np.minimum(centre + high_multiply(centre, x + rounding_shift_right(thirds + x2, 1), bits), one)
    for exponent in range(-2, min(integer_bits, 5)):
        has_bit, factor = (rest - values) & (quarter << (exponent + 2)), math.exp(-(2.0**exponent))
        result = np.where(has_bit, high_multiply(result, _constant(factor, 0, bits), bits), result)
    if integer_bits > 5:
        result = np.where(values < -_constant(32, integer_bits, bits), 0, result)
    return np.where(values == 0, one, result)


def _two_over_one_plus(values: Array, bits: int = 31) -> Array:
    """2 / (1 + x) in Q2 for x in Q0, by three steps of Newton's method."""
    half_denominator = (values + (1 << bits)) >> 1
    estimate = _constant(48 / 17, 2, bits) + high_multiply(half_denominator, _constant(-32 / 17, 2, bits), bits)
    for _ in range(3):
        error = (1 << (bits - 2)) - high_multiply(half_denominator, estimate, bits)
        estimate = estimate + saturating_shift_left(high_multiply(estimate, error, bits), 2, bits)
    return estimate


def _one_over_one_plus(values: Array, bits: int = 31) -> Array:
    return saturating_shift_left(_two_over_one_plus(values, bits), 1, bits)


def reciprocal(values: Array, integer_bits: int) -> tuple[Array, Array]:
    """1 / x for positive x, as a Q0 number and the count of bits to shift it right by."""
    headroom = 32 - bit_length(values)
    return _one_over_one_plus((values << headroom) - 2**31), integer_bits - headroom


def logistic16(values: Array) -> Array:
    """From 16-bit Q3 to 16-bit Q0."""
    upper = _one_over_one_plus(exp_of_negative(-np.abs(values), 3, 15), 15)
    return np.where(values == 0, 1 << 14, np.where(values > 0, upper, 2**15 - 1 - upper))


def tanh16(values: Array, integer_bits: int) -> Array:
    """From 16 bits with up to 6 integer bits to 16-bit Q0."""
    doubled = _two_over_one_plus(exp_of_negative(-np.abs(values), integer_bits + 1, 15), 15)
    return np.asarray(np.sign(values) * saturating_shift_left(doubled - (1 << 13), 2, 15))


def logarithm(values: Array, integer_bits: int, result_bits: int) -> Array:
    """log x for x >= 1: x is split into a power of sqrt(2) and a rest near 2^-1/4, which a Pade form takes."""
    root_half, centre, fraction_bits = _constant(0.5**0.5), _constant(0.5**0.25), 30 - result_bits
    headroom, lower_headroom = 31 - bit_length(values), 31 - bit_length(high_multiply(values, root_half))
    rest = np.minimum(
        saturating_shift_left(high_multiply(values << headroom, root_half), 1),
        saturating_shift_left(values, lower_headroom),
    )
    quarters = np.maximum(4 * (integer_bits - headroom) - 3, 4 * (integer_bits - lower_headroom) - 1)
    middle, offset = (rest + centre + 1) >> 1, 2 * (rest - centre)
    square = high_multiply(offset, offset)
    numerator = high_multiply(offset, rest) + high_multiply(high_multiply(offset, square), 117049297)
    series = 1057819769 + offset + high_multiply(127690142, square)
    inverse = _one_over_one_plus(high_multiply(middle, series) + high_multiply(638450708, offset))
    whole = high_multiply(quarters << (fraction_bits - 2), _constant(math.log(2)))
    return saturating_shift_left(whole + high_multiply(rounding_shift_right(numerator, result_bits + 1), inverse), 1)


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
