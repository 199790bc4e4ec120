"""Rounding wide values to stored ones, in plain NumPy."""

import numpy as np

from opwright.core.dtypes import Array, DType
from opwright.core.schema import Choice

_E8M0_BIAS, _E8M0_NAN = 127, 255


class Rounding(Choice):
    """How a real number becomes an integer."""

    HALF_EVEN = "half_even"
    HALF_AWAY = "half_away"
    HALF_UP = "half_up"
    TRUNCATE = "truncate"
    FLOOR = "floor"


class Overflow(Choice):
    """What becomes of a value that an integer type or a narrow float cannot hold."""

    WRAP = "wrap"
    SATURATE = "saturate"


class ExponentRounding(Choice):
    """How a number becomes a power of two. The nearest is the upper one in a tie."""

    NEAREST = "nearest"
    UP = "up"
    DOWN = "down"


def round_to_integer(values: Array, rounding: Rounding) -> Array:
    """Whole numbers, still in the floating type of `values`."""
    whole: Array
    with np.errstate(invalid="ignore"):
        # Adding a half before flooring would itself round, so the fraction is compared instead.
        match rounding:
            case Rounding.HALF_EVEN:
                whole = np.rint(values)
            case Rounding.HALF_AWAY:
                whole = np.trunc(values) + np.sign(values) * (np.abs(values - np.trunc(values)) >= 0.5)
            case Rounding.HALF_UP:
                whole = np.floor(values) + (values - np.floor(values) >= 0.5)
            case Rounding.TRUNCATE:
                whole = np.trunc(values)
            case Rounding.FLOOR:
                whole = np.floor(values)
    return whole


def saturate(whole: Array, dtype: DType) -> Array:
    """Whole numbers clamped into an integer type of at most 32 bits."""
    return np.asarray(np.clip(whole, *dtype.limits)).astype(dtype.numpy)


def round_to_float(values: Array, dtype: DType) -> Array:
    """Rounded once, to nearest, ties to even. What overflows becomes infinite, or else NaN, or else the largest."""
    values = np.asarray(values)
    if dtype is DType.FLOAT8_E8M0FNU:
        return round_to_power_of_two(values, ExponentRounding.NEAREST)
    with np.errstate(over="ignore", invalid="ignore"):
        if values.dtype == np.float64 and (dtype is DType.BFLOAT16 or dtype.is_narrow):
            # ml_dtypes goes through float32. Rounding that step to odd makes the second one exact.
            narrow = values.astype(np.float32)
            inexact = np.isfinite(narrow) & (narrow != values)
            truncated = narrow.view(np.uint32) - (inexact & (np.abs(narrow) > np.abs(values)))
            values = np.asarray(truncated | inexact, np.uint32).view(np.float32)
        return values.astype(dtype.numpy)


def round_to_power_of_two(values: Array, rounding: ExponentRounding) -> Array:
    """As float8_e8m0fnu, which has no sign, zero or infinity. Those, and what is too large, become NaN."""
    wide = np.asarray(values, np.float64)
    fraction, exponent = np.frexp(wide)
    up = {ExponentRounding.UP: fraction > 0.5, ExponentRounding.NEAREST: fraction >= 0.75}.get(rounding, False)
    biased = np.clip(exponent - 1 + up + _E8M0_BIAS, 0, _E8M0_NAN)
    bits = np.where(np.isfinite(wide) & (wide > 0), biased, _E8M0_NAN)
    return bits.astype(np.uint8).view(DType.FLOAT8_E8M0FNU.numpy)


def round_to_narrow(
    values: Array, dtype: DType, overflow: Overflow, exponents: ExponentRounding = ExponentRounding.NEAREST
) -> Array:
    """float64 values as a narrow float. Saturating clamps infinities too, and keeps NaN if the type has it."""
    values = np.asarray(np.clip(values, *dtype.limits)) if overflow is Overflow.SATURATE else values
    return round_to_power_of_two(values, exponents) if dtype is DType.FLOAT8_E8M0FNU else round_to_float(values, dtype)
