"""The fixed-point arithmetic of gemmlowp, which ACL and TFLite share. Values travel in int64 arrays.

Qn is a format with n integer bits: the raw value 2^(31 - n) stands for 1. `bits` counts those below the sign:
31, or 15 for the 16-bit forms.
"""

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.dtypes import Array

HIGHEST = 2**31 - 1
LEAST_SHIFT, MOST_SHIFT = -31, 31


def split_multiplier(real: ArrayLike) -> tuple[Array, Array]:
    """Integers with real = multiplier * 2^(shift - 31), and 2^30 <= multiplier < 2^31 unless it underflows to 0."""
    fraction, shift = np.frexp(np.minimum(np.asarray(real, np.float64), HIGHEST))
    multiplier = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carry = multiplier == 2**31
    multiplier, shift = multiplier >> carry, shift.astype(np.int64) + carry
    return multiplier * (shift >= LEAST_SHIFT), shift * (shift >= LEAST_SHIFT)


def saturating_shift_left(values: Array, shift: ArrayLike, bits: int = 31) -> Array:
    return np.asarray(np.clip(values << np.asarray(shift), -(1 << bits), (1 << bits) - 1))


def high_multiply(first: ArrayLike, second: ArrayLike, bits: int = 31) -> Array:
    """first * second / 2^bits with ties up, as Arm's SQRDMULH."""
    product = np.asarray(first, np.int64) * np.asarray(second)
    return np.asarray(np.minimum((product + (1 << bits >> 1)) >> bits, (1 << bits) - 1))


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


def divide_toward_zero(values: Array, divisor: int) -> Array:
    return np.asarray(np.sign(values) * (np.abs(values) // divisor))
